"""A critical point and its partner where no Hessian fits in memory: Newton's method with MINRES, or else descent."""

__lazy_modules__ = ["scipy.sparse.linalg"]

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.linalg import norm
from scipy.sparse.linalg import LinearOperator, minres

from jbias._core.progress import progress
from jbias._curvature.operator import Hessian, hessian_at
from jbias._solve.convergence import NO_MINIMUM, NOT_CONVERGED, get_step_tolerance, is_unbounded
from jbias._solve.descent import descend
from jbias._solve.family import Family
from jbias._solve.search import first_weight

SEARCH_LIMIT = 5_000_000  # parameters; the history of the descent then takes 2.4 GB
_STEPS = 2000  # of descent, for each point
_PRODUCTS = 200  # for each Newton step
_PROBE_COUNT = 4


class Pair(NamedTuple):
    stereotype: np.ndarray
    representative: np.ndarray
    residual: float  # the larger norm of the two gradients


def find_pair_matrix_free(family: Family, start: np.ndarray) -> Pair | str:
    """Return the two critical points if the search converges to both, and otherwise the cause."""
    points, x, weight = {}, start, first_weight(family, start)
    with progress("certify", unit="pass") as bar:
        for w in (weight, 1 - weight):
            found = _newton(family, w, x, bar)
            x = points[w] = _descend(family, w, x, bar) if found is None else found
            if not (-1e200 < family.evaluate(w, x)[0] < np.inf and norm(x) < 1e11 * (1 + norm(start))):
                return NO_MINIMUM
        gap = float(norm(points[0] - points[1]))
        for w, x in points.items():
            if cause := _find_nonconvergence(family, w, x, get_step_tolerance(x, gap), bar):
                return cause
    return Pair(points[0], points[1], max(float(norm(family.evaluate(w, x)[1])) for w, x in points.items()))


def _find_nonconvergence(family: Family, weight: float, x: np.ndarray, tolerance: float, bar: Any) -> str | None:
    """The test of `convergence`, with MINRES for the Newton step and random products for the scale of each row."""
    multiply, gradient = _make_product(family, weight, x, bar), family.evaluate(weight, x)[1]
    probes = np.random.default_rng(0).standard_normal((_PROBE_COUNT, len(x)))
    scales = np.sqrt(np.mean([multiply(probe) ** 2 for probe in probes], 0))
    is_flat = scales <= 1e-12 * scales.max()
    if is_unbounded(family, weight, x, np.where(is_flat, x, 0)):
        return NO_MINIMUM
    noise = 1e-13 * (norm(scales * x) + sum(norm(part[1:]) for part in family.parts(x)))
    step = _solve_newton_step(multiply, gradient)
    is_solved = norm(multiply(step) - gradient) <= 0.1 * norm(gradient) + noise
    coordinate_steps = gradient / np.where(scales > 0, scales, np.inf)
    if is_unbounded(family, weight, x, -coordinate_steps):
        return NO_MINIMUM
    return None if is_solved and max(norm(step), abs(coordinate_steps).max()) <= tolerance else NOT_CONVERGED


def _make_product(family: Family, weight: float, x: np.ndarray, bar: Any) -> Callable[[np.ndarray], np.ndarray]:
    hessians = [hessian_at(loss, x) for loss in family.losses[: 2 if weight else 1]]

    def multiply(v: np.ndarray) -> np.ndarray:
        bar.update()
        return np.array(_sum_of_products(hessians, v))

    return multiply


def _solve_newton_step(multiply: Callable[[np.ndarray], np.ndarray], gradient: np.ndarray) -> np.ndarray:
    return minres(LinearOperator((len(gradient),) * 2, multiply, dtype=float), gradient, rtol=1e-9, maxiter=_PRODUCTS)[
        0
    ]


def _descend(family: Family, weight: float, x: np.ndarray, bar: Any) -> np.ndarray:
    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        bar.update()
        return family.evaluate(weight, x)

    return descend(evaluate, np.positive, x, _STEPS, 0.25)[0]


def _newton(family: Family, weight: float, x: np.ndarray, bar: Any) -> np.ndarray | None:
    """Return the nearby critical point, of any index, if every step halves the gradient and the one before it."""
    gradient, last = family.evaluate(weight, x)[1], np.inf
    for _ in range(20):
        multiply = _make_product(family, weight, x, bar)
        step = _solve_newton_step(multiply, gradient)
        if norm(step) <= 1e-10 * norm(x) and norm(multiply(step) - gradient) <= 0.5 * norm(gradient):
            return x - step
        value, following = family.evaluate(weight, trial := x - step)
        if not (np.isfinite(value) and norm(following) <= 0.5 * norm(gradient) and norm(step) <= 0.5 * last):
            return None
        x, gradient, last = trial, following, float(norm(step))
    return None


@jax.jit
def _sum_of_products(hessians: list[Hessian], v: jax.Array) -> Any:
    return sum(hessian(v) for hessian in hessians)
