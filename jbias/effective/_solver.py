"""Drive the equations over many points: Newton's method, the contour of gradient flow, and the thresholds."""

from typing import Any

import jax
import numpy as np

from jbias.effective import _equations as equations
from jbias.effective._algebra import Algebra, alone, atoms, dense
from jbias.effective._backend import Array, chunks, kernel
from jbias.effective._equations import Points
from jbias.effective._inputs import Grid, Population, spectrum

_STEPS = 100
_VANISHING = 1e-40  # times the least eigenvalue: the penalty that stands for zero
_FRAGILE = 1e-4  # a point is on a threshold if rounding can move its solution by this much
_CHUNK = 2**16  # numbers in the largest array, so that memory does not grow with the grid

# Weideman and Trefethen's parabola for inverting a Laplace transform, with 24 nodes. The other half are conjugates.
_ANGLES = (np.arange(12) + 0.5) * np.pi / 12
_CREST = 24 * 0.1309
_NODES = _CREST + 24 * (0.25j * _ANGLES - 0.1194 * _ANGLES**2)
_COEFFICIENTS = np.exp(_NODES) * (0.25j - 0.2388 * _ANGLES) / (1j * _NODES)


def joint(population: Population, grid: Grid, jit: bool) -> np.ndarray:
    """Return bias, variance and training error, with shape (3, *grid, K): NaN if unsolved, infinite if divergent."""
    points, time = _flatten(grid)
    groups = len(population.features)
    if population.fractions is not None or groups == 1:
        algebra = atoms(population) if groups > 1 else alone(population, 0)
        values = _evaluate(algebra, points, time, population.null_risk, jit)
    else:
        values = np.empty((3, *points.noise.shape))
        orders, which = np.unique(_orders(population, points, time), axis=0, return_inverse=True)
        for index, order in enumerate(orders):
            chosen = np.flatnonzero(which == index)
            part, turned = _take(points, chosen), dense(population, order)
            values[..., chosen] = _evaluate(turned, part, time[chosen], population.null_risk, jit)
    return values.mT.reshape(3, *grid.noise_var.shape)


def separate(population: Population, grid: Grid, jit: bool) -> np.ndarray:
    """The same for a model of each group's own."""
    points, time = _flatten(grid)
    one, values = np.ones_like(points.phi)[None], []
    for j, null_risk in enumerate(population.null_risk):
        own = Points(one, one, points.noise[j : j + 1], points.phi / points.proportions[j], *points[4:])
        values.append(_evaluate(alone(population, j), own, time, np.array([null_risk]), jit))
    return np.concatenate(values, 1).mT.reshape(3, *grid.noise_var.shape)


def _flatten(grid: Grid) -> tuple[Points, np.ndarray]:
    proportions, group_weights, noise = (np.ascontiguousarray(x.reshape(-1, x.shape[-1]).T) for x in grid[:3])
    gamma = None if grid.psi is None else np.ravel(grid.psi / grid.phi)
    time = np.full(grid.phi.size, np.inf) if grid.time is None else grid.time.ravel()
    return Points(proportions, group_weights, noise, grid.phi.ravel(), gamma, grid.ridge.ravel()), time


def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x.take(index, -1), tree)


def _orders(population: Population, points: Points, time: np.ndarray) -> np.ndarray:
    """Sort the groups at each point by their weight in the fit, from a rough solve. See `dense` for why."""
    groups, size = population.features.shape[:2]
    orders = np.tile(np.arange(groups), (len(time), 1))
    if any(len(spectrum(matrix)[0]) < size for matrix in population.features):
        algebra = dense(population, range(groups))
        variances = algebra.extent.variances
        rough = points._replace(penalty=np.clip(points.penalty + 1 / time, *(variances.max() * np.array([1e-8, 1e8]))))
        for chunk in chunks(len(time), max(1, _CHUNK // algebra.cost)):
            part = _take(rough, np.arange(len(time))[chunk])
            unknowns = _newton(algebra, part, equations.start(algebra, part), False)[0]
            orders[chunk] = np.argsort(-equations.weights(part, unknowns)[1:].T * variances)
    return orders


def _evaluate(algebra: Algebra, points: Points, time: np.ndarray, null_risk: np.ndarray, jit: bool) -> np.ndarray:
    """Return (3, K, points), with the limits of no penalty and no time, and with the thresholds decided."""
    extent = algebra.extent
    floor = _VANISHING * extent.least * (points.proportions * points.group_weights).min(0)
    ridgeless = (points.penalty == 0) & np.isinf(time)
    limit = ridgeless | (time == 0)
    points = points._replace(penalty=np.maximum(points.penalty, floor))
    time = np.maximum(time, _VANISHING**2 / extent.variances.max())

    found = _solve(algebra, points, time, jit)
    values, fragile = np.maximum(found[:3], 0), found[3, 0] > _FRAGILE
    sizes = np.stack(np.broadcast_arrays(null_risk.max(), points.noise.max(0)))[:, None]
    if fragile.any():  # a pole falls away after a small move off the threshold, and a finite risk stays
        moved, times = _take((points, time), np.flatnonzero(fragile))
        nudge = 400 * extent.rounding / _FRAGILE
        gamma = None if moved.gamma is None else moved.gamma * (1 + nudge)
        beside = _solve(algebra, moved._replace(phi=moved.phi * (1 + nudge), gamma=gamma), times, False)
        near, size = values[:2, :, fragile], sizes[..., fragile]
        pole = near > 10 * beside[:2] + 1e-5 * size
        steady = abs(near - beside[:2]) <= 1e-3 * near + 1e-5 * size
        values[:2, :, fragile] = np.where(pole & ridgeless[fragile], np.inf, np.where(steady & ~pole, near, np.nan))
        values[2, np.isnan(values[:2].sum(0))] = np.nan
    if limit.any():
        values[limit & (values < _VANISHING * sizes.sum(0))] = 0
    return values


def _solve(algebra: Algebra, points: Points, time: np.ndarray, jit: bool) -> np.ndarray:
    """Return `equations.moments` at every point. Compiled chunks have one size, so no new grid compiles again."""
    values = np.empty((4, *points.noise.shape))
    for method, chosen, nodes in ((_ridge, np.isinf(time), 1), (_flow, np.isfinite(time), 24)):
        index, size = np.flatnonzero(chosen), max(1, _CHUNK * (4 if jit else 1) // (algebra.cost * nodes))
        for chunk in chunks(len(index), size):
            here = index[chunk]
            part, times = _take((points, time), np.resize(here, size) if jit else here)
            found = method(algebra, part, times, jit)
            values[..., here] = np.where(np.isfinite(found), found, np.nan)[..., : len(here)]
    return values


def _newton(algebra: Algebra, points: Points, unknowns: Array, jit: bool) -> tuple[Array, np.ndarray]:
    for _ in range(_STEPS):
        unknowns, done = kernel(equations.newton_step, jit)(algebra, points, unknowns)
        if np.asarray(done).all():
            break
    return unknowns, np.asarray(done)


def _ridge(algebra: Algebra, points: Points, time: np.ndarray, jit: bool) -> np.ndarray:
    unknowns, done = _newton(algebra, points, equations.start(algebra, points), jit)
    return np.where(done, np.asarray(kernel(equations.moments, jit)(algebra, points, unknowns)), np.nan)


def _flow(algebra: Algebra, points: Points, time: np.ndarray, jit: bool) -> np.ndarray:
    """Walk along the contour from its real point, each node starting from the last."""
    crest = points._replace(penalty=points.penalty + _CREST / time)
    unknowns, done = _newton(algebra, crest, equations.start(algebra, crest), False)
    penalties, solutions = points.penalty + _NODES[:, None] / time, []
    unknowns = unknowns.astype(complex)
    for penalty in penalties:
        if points.gamma is None:
            unknowns = np.concatenate([penalty[None], unknowns[1:]])
        unknowns, solved = _newton(algebra, points._replace(penalty=penalty), unknowns, jit)
        solutions.append(unknowns := np.asarray(unknowns))
        angles = np.angle(unknowns)  # on the physical branch they lie between 0 and the penalty's
        done = done & solved & ((angles > -_FRAGILE) & (angles < np.angle(penalty) + _FRAGILE)).all(0)
    found = kernel(_contour_sum, jit)(algebra, points._replace(penalty=penalties), np.stack(solutions, 1))
    return np.where(done, np.asarray(found), np.nan)


def _contour_sum(algebra: Algebra, points: Points, solutions: Array) -> Array:
    """The fit at time t is a sum of ridge fits, so its moments are a double sum over the nodes."""
    xp = solutions.__array_namespace__()
    both = lambda x, axis=0: xp.concatenate([x, x.conj()], axis)
    spread = jax.tree.map(lambda x: x[..., None, None, :], points._replace(penalty=None))
    spread = spread._replace(penalty=both(points.penalty)[None])
    pairs = equations.moments(algebra, spread, solutions[:, :, None], both(solutions, 1)[:, None])
    products = 2 * np.outer(_COEFFICIENTS, np.concatenate([_COEFFICIENTS, _COEFFICIENTS.conj()]))[..., None]
    return xp.concatenate([(pairs[:3] * products).sum((2, 3)).real, pairs[3:, :, 0, 0].real])
