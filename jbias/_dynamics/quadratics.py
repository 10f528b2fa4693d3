"""A majority's and a minority's quadratic loss, kept as triangular factors.

A Hessian would square the condition number, and subtracting two minimisers would lose a small gap. Neither is used.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from jbias._dynamics.triangles import by_reflections, triangle

# Least over largest singular value of a factor, which is the square root of that ratio for its Hessian.
_COLLINEAR = 1e-6  # of the majority's, with columns of length 1: a solution can lose twice this many digits
_UNEVEN = 1e-11  # of the majority's as it stands: its least eigenvalue can lose this many
_RANK = 1e-10  # of the minority's, with columns of length 1


class Eigen(NamedTuple):
    values: np.ndarray  # descending
    vectors: np.ndarray  # one to a column

    @classmethod
    def of(cls, factor: np.ndarray) -> "Eigen":
        """Diagonalise factor' factor."""
        _, singular, rows = np.linalg.svd(factor, full_matrices=False)
        return cls(singular**2, rows.T)

    @property
    def condition(self) -> float:
        return float(self.values[0] / self.values[-1])


@dataclasses.dataclass(frozen=True, eq=False)
class Quadratic:
    """|factor x - target|^2 / 2 + rest, with a square upper triangular factor."""

    factor: np.ndarray
    target: np.ndarray
    rest: float = 0.0

    @classmethod
    def of_rows(cls, X: np.ndarray, y: np.ndarray) -> "Quadratic":
        """|X x - y|^2 / 2."""
        return cls._of_triangle(triangle(X, y), 0.0)

    @classmethod
    def _of_triangle(cls, both: np.ndarray, rest: float) -> "Quadratic":
        return cls(both[:-1, :-1], both[:-1, -1], rest + float(both[-1, -1]) ** 2 / 2)

    @classmethod
    def sum(cls, terms: Iterable[tuple[float, "Quadratic"]]) -> "Quadratic":
        # Householder reflections keep the small rows accurate if the large ones come first.
        ordered = sorted(terms, key=lambda term: -np.sqrt(term[0]) * norm(term[1].factor))
        ordered = [term for term in ordered if term[0]] or ordered[:1]
        X = np.concatenate([np.sqrt(weight) * term.factor for weight, term in ordered])
        y = np.concatenate([np.sqrt(weight) * term.target for weight, term in ordered])
        rest = sum(weight * term.rest for weight, term in ordered)
        return cls(X, y, rest) if len(ordered) == 1 else cls._of_triangle(by_reflections(X, y), rest)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return ((points @ self.factor.T - self.target) ** 2).sum(-1) / 2 + self.rest

    def gradient(self, point: np.ndarray) -> np.ndarray:
        return (self.factor @ point - self.target) @ self.factor

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """The Hessian times each vector along the last axis."""
        return vectors @ self.factor.T @ self.factor

    @functools.cached_property
    def hessian(self) -> np.ndarray:
        return self.factor.T @ self.factor

    @functools.cached_property
    def eigen(self) -> Eigen:
        return Eigen.of(self.factor)

    @functools.cached_property
    def curvatures(self) -> np.ndarray:
        """`eigen.values`, at a third of the cost."""
        return np.linalg.svd(self.factor, compute_uv=False) ** 2

    @functools.cached_property
    def scales(self) -> np.ndarray:
        """The lengths of the factor's columns, or 1 for a column of zeros."""
        lengths = norm(self.factor, axis=0)
        return np.where(lengths > 0, lengths, 1)


class Pair:
    """L1 and L0, with Hessians A (positive definite) and B, and S = A + B. They are least at x1, x0 and x*."""

    def __init__(self, majority: Quadratic, minority: Quadratic) -> None:
        self.majority, self.minority = majority, minority
        self.size = len(majority.target)
        sensitivity = _checked_condition(majority)
        self.stereotype = np.linalg.solve(majority.factor, majority.target)
        residual = minority.target - minority.factor @ self.stereotype
        self.pull = residual @ minority.factor  # -grad L0(x1) = B (x0 - x1)
        self.rank, self.separation = _shortest_solution(minority, residual)  # x0 - x1

        # In these coordinates A is the identity and B is diagonal, with the squares of `roots` as its entries.
        left, roots, right = np.linalg.svd(np.linalg.solve(majority.factor.T, minority.factor.T).T)
        self.roots = np.where(np.arange(self.size) < self.rank, roots, 0)
        self.basis, self.residual = np.linalg.solve(majority.factor, right.T), residual @ left

        self.shift = self.shifts(np.ones(()))  # x* - x1
        self.gap = float(norm(self.shift))
        self.delta_ratio = float(minority.curvatures[0] / majority.curvatures[-1])

        reach = norm(minority.factor / majority.scales)
        error = sensitivity * (norm(self.stereotype * majority.scales) + np.sqrt(2 * majority.rest))
        rounding = 2.0**-48 * reach * (norm(minority.target) + np.sqrt(2 * minority.rest) + reach * error)
        self.distinct = bool(norm(self.pull / majority.scales) > rounding)  # x1 and x* differ by more than rounding

    @functools.cached_property
    def total(self) -> Quadratic:
        return Quadratic.sum([(1, self.majority), (1, self.minority)])

    def shifts(self, weights: np.ndarray) -> np.ndarray:
        """The minimiser of L1 + w L0, less x1, for each weight w."""
        w = weights[..., None]
        return (self.residual * w * self.roots / (1 + w * self.roots**2)) @ self.basis.T

    def shortfall(self, weight: float) -> np.ndarray:
        """x0 less the minimiser of L1 + w L0, which keeps its digits however large w is."""
        if self.rank < self.size:
            return self.separation - self.shifts(np.asarray(weight))
        return self.basis @ (self.residual / self.roots / (1 + weight * self.roots**2))


def _checked_condition(majority: Quadratic) -> float:
    singular = np.linalg.svd(majority.factor / majority.scales, compute_uv=False)
    if not singular[-1] > _COLLINEAR * singular[0]:
        raise ValueError(
            "the majority's covariance is singular, or too nearly so for float64, so L1 has no single minimiser. "
            "It has fewer rows than columns, or a column that is zero or a combination of others (a full set of "
            "one-hot columns beside an intercept is one). Pass a ridge, such as ridge=1e-3, or a larger one than now, "
            "or drop the redundant columns."
        )
    values = majority.curvatures
    if not values[-1] > _UNEVEN**2 * values[0]:
        raise ValueError(
            "the majority's covariance is singular in float64, because its columns differ in scale by a factor of "
            f"{majority.scales.max() / majority.scales.min():.0e}. Standardise the columns, or pass a ridge."
        )
    return float(singular[0] / singular[-1])


def _shortest_solution(minority: Quadratic, residual: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the rank of the factor, and the shortest step that minimises |factor step - residual|."""
    singular = np.linalg.svd(minority.factor / minority.scales, compute_uv=False)
    rank = int(np.sum(singular > _RANK * singular[0]))
    if rank == len(residual):
        return rank, np.linalg.solve(minority.factor, residual)
    left, singular, right = np.linalg.svd(minority.factor / minority.scales)
    span, triangle = np.linalg.qr((right[:rank] * minority.scales).T)
    return rank, span @ np.linalg.solve(triangle.T, (residual @ left)[:rank] / singular[:rank])
