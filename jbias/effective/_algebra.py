"""The few matrix operations that the equations need, for eigenvalues and for dense covariances.

An index a runs over 0 (the penalty, with the identity as its covariance) and the groups 1..K. Given a weight w_a for
each, the share of a is P_a = (sum_b w_b Sigma_b)^-1 w_a Sigma_a, and the shares sum to the identity. The true weights
of group a are `sources[a]` times independent standard normal numbers, and `sources[0]` is zero.

The methods take NumPy or JAX arrays. Weights and traces have the index a first, and the points after it.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jbias.effective._backend import Array, chunks
from jbias.effective._inputs import EPS, NULL, Population, root, spectrum


class Extent(NamedTuple):
    rank: float  # the fraction of directions in which some group has variance
    variances: Array  # (K,), each group's mean eigenvalue
    least: float  # the least eigenvalue that is not zero
    rounding: float  # the relative error of a trace


class Atoms(NamedTuple):
    """Covariances that commute. A share has the axes (a, atom, *points)."""

    covariances: Array  # (K + 1, D)
    sources: Array  # (K + 1, source, D)
    fractions: Array
    extent: Extent

    @property
    def cost(self) -> int:
        """About how many numbers one point takes."""
        return int(self.covariances.size * len(self.covariances))

    def shares(self, weights: Array) -> Array:
        terms = _spread(self.covariances, weights.ndim - 1) * weights[:, None]
        return terms / total(terms)

    def traces(self, P: Array) -> Array:
        return total(_spread(self.fractions, P.ndim - 2) * P, 1)

    def overlaps(self, P: Array, Q: Array) -> Array:
        """tr(P_a Q_b)."""
        return total((_spread(self.fractions, P.ndim - 2) * P)[:, None] * Q, 2)

    def errors(self, P: Array, Q: Array) -> Array:
        """The mean of (w_a - sum_j P_j w_j)' Sigma_a (w_a - sum_j Q_j w_j) over the true weights."""
        sources = _spread(self.sources, P.ndim - 2)
        left = _misses(P[:, None], sources, operator.mul)
        right = left if Q is P else _misses(Q[:, None], sources, operator.mul)
        return total(_spread(self.covariances * self.fractions, P.ndim - 2) * total(left * right, 1), 1)


class Dense(NamedTuple):
    """Any covariances, on the span of their ranges. A share has the axes (a, *points, row, column)."""

    covariances: Array  # (K + 1, r, r)
    sources: Array  # (K + 1, r, source)
    dimension: float
    extent: Extent

    @property
    def cost(self) -> int:
        return int(self.covariances.size)

    def shares(self, weights: Array) -> Array:
        xp = weights.__array_namespace__()
        terms = _stacked(self.covariances, weights.ndim - 1) * weights[..., None, None]
        matrix = total(terms)
        scale = abs(xp.linalg.diagonal(matrix)) ** -0.5  # weights can differ by a factor of 1e40
        scale = scale[..., None] * scale[..., None, :]
        return (xp.linalg.inv(matrix * scale + EPS * xp.eye(matrix.shape[-1])) * scale) @ terms

    def traces(self, P: Array) -> Array:
        return P.__array_namespace__().linalg.trace(P) / self.dimension

    def overlaps(self, P: Array, Q: Array) -> Array:
        return _inner(P[:, None], Q.mT[None]) / self.dimension

    def errors(self, P: Array, Q: Array) -> Array:
        found = 0
        for chunk in chunks(self.sources.shape[-1], 128):  # all at once would take several times the memory of P
            sources = _stacked(self.sources[..., chunk], P.ndim - 3)
            left = _misses(P, sources, operator.matmul)
            right = left if Q is P else _misses(Q, sources, operator.matmul)
            found = found + _inner(_stacked(self.covariances, P.ndim - 3) @ left, right)
        return found


Algebra = Atoms | Dense


def total(array: Array, axis: int = 0) -> Array:
    """Sum over an axis. A short one is written out, because XLA then fuses the sum with its neighbours."""
    if not 0 < array.shape[axis] <= 4:
        return array.sum(axis)
    first, *others = (array[(slice(None),) * axis + (index,)] for index in range(array.shape[axis]))
    return sum(others, first)


def _misses(P: Array, sources: Array, times: Any) -> Array:
    """w_a - sum_j P_j w_j, arranged so that what all groups have in common is never subtracted."""
    offsets = sources - sources[1]
    return times(P[0], sources) + times(total(P[1:]), offsets) - total(times(P[1:], offsets[1:]))


def _inner(x: Array, y: Array) -> Array:
    return (x.reshape(*x.shape[:-2], 1, -1) @ y.reshape(*y.shape[:-2], -1, 1))[..., 0, 0]


def _spread(array: Array, axes: int) -> Array:
    return array.reshape(array.shape + (1,) * axes)


def _stacked(array: Array, axes: int) -> Array:
    return array.reshape(array.shape[:1] + (1,) * axes + array.shape[1:])


def atoms(population: Population) -> Atoms:
    """Return the algebra of a population that is given by eigenvalues."""
    features, fractions = population.features, population.fractions
    assert fractions is not None
    groups = len(features)
    sources = [np.broadcast_to(np.sqrt(population.common), features.shape)]
    sources += [np.outer(np.arange(groups) == j, np.sqrt(x)) for j, x in enumerate(population.shifts) if x.any()]
    if population.means is not None:
        sources.append(population.means / np.sqrt(fractions))
    rounding = EPS * (8 + np.sqrt(len(fractions)))
    extent = Extent(fractions @ features.any(0), features @ fractions, features[features > 0].min(), rounding)
    padded = np.zeros((groups + 1, len(sources), len(fractions)))
    padded[1:] = np.stack(sources, 1)
    return Atoms(np.vstack([np.ones_like(fractions), features]), padded, fractions, extent)


def alone(population: Population, group: int) -> Atoms:
    """Return the algebra of one group. Only the diagonal of its weights' covariance, in its own eigenbasis, counts."""
    features, prior = population.features[group], population.common + population.shifts[group]
    mean = np.zeros(len(features)) if population.means is None else population.means[group]
    fractions = population.fractions
    if fractions is None:
        size = len(features)
        values, vectors = spectrum(features)
        prior = np.maximum((vectors * (prior @ vectors)).sum(0), 0)
        features, prior, mean = (np.pad(x, (0, size - len(values))) for x in (values, prior, mean @ vectors))
        fractions = np.full(size, 1 / size)
    return atoms(Population(features[None], prior + mean**2 / fractions, np.zeros((1, 1)), None, fractions))


def dense(population: Population, order: Sequence[int]) -> Dense:
    """Return the algebra in a basis that spans the range of the first group in `order`, then of the first two, ...

    Each covariance is then exactly zero outside its block. If the heavier groups come first, their rounding cannot
    drown the lighter ones in the directions that only those have.
    """
    groups, size = population.features.shape[:2]
    roots = [root(matrix) for matrix in population.features]
    basis, used, ends = np.eye(size), 0, {}
    for j in order:
        if used < size:
            turn, lengths, _ = np.linalg.svd(basis[:, used:].T @ roots[j])
            basis[:, used:] = basis[:, used:] @ turn
            used += int((lengths**2 > NULL / 2 * (roots[j][:, -1] ** 2).sum()).sum())
        ends[j] = used
    basis = basis[:, :used]
    turned = [(basis.T @ roots[j]) * (np.arange(used) < ends[j])[:, None] for j in range(groups)]
    covariances = np.stack([np.eye(used), *(factor @ factor.T for factor in turned)])

    sources = [np.ones((groups, 1, 1)) * root(population.common / size)]
    sources += [(np.arange(groups) == j)[:, None, None] * root(x / size) for j, x in enumerate(population.shifts)]
    sources.append(np.zeros((groups, size, 1)) if population.means is None else population.means[..., None])
    padded = np.pad(basis.T @ np.concatenate(sources, 2), ((1, 0), (0, 0), (0, 0)))
    least = min((factor[:, 0] ** 2).sum() for factor in roots)
    extent = Extent(used / size, np.linalg.trace(covariances[1:]) / size, least, 256 * EPS)
    return Dense(covariances, padded, float(size), extent)
