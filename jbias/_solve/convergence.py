"""Decide whether a search has converged to a critical point, where no proof says so.

A small gradient is not enough. It is also small far from the solution of an ill-conditioned problem, and far down a
slope that never ends, as with separable data. So the Newton step must be small too, in coordinates scaled by the
Hessian's diagonal, and the loss must not level off towards infinity in a direction that the Hessian cannot resolve.
"""

__lazy_modules__ = ["scipy.optimize"]

from collections.abc import Callable

import numpy as np
from numpy.linalg import norm
from scipy.optimize import nnls

from jbias._solve.family import Family
from jbias._solve.search import Found

_EPSILON = float(np.finfo(float).eps)
_GAP_TOLERANCE = 1e-3  # of each point's error, relative to the gap
_MAX_SAMPLES = 100

NO_MINIMUM = "the loss keeps falling as theta grows, as it does on separable data"
NOT_CONVERGED = "the search stopped before it converged, as it does on an ill-conditioned or nonsmooth loss"


def get_step_tolerance(x: np.ndarray, gap: float) -> float:
    return _GAP_TOLERANCE * gap + 1e-7 * (1 + float(norm(x)))


def find_nonconvergence(found: Found, gap: float, has_kinks: bool) -> str | None:
    """Return why `found` is no estimate of a critical point, or None if it is one. `gap` sets the accuracy needed."""
    x, family, weight = found.x, found.curvature.family, found.curvature.weight
    if not (curvature := family.curvature(weight, x)).finite:
        return "the Hessian is not finite where the search stopped"
    row_maxima = abs(curvature.matrix).max(1)
    scales = np.sqrt(np.maximum(abs(np.diag(curvature.matrix)), row_maxima**2 / (row_maxima.max() or 1.0)))
    scales[~(scales > 1e-150)] = 1.0
    scaled_hessian = curvature.matrix / scales / scales[:, None]
    values, vectors = np.linalg.eigh(scaled_hessian)
    is_flat = abs(values) <= 8 * len(x) * _EPSILON * abs(values).max()
    flat, resolved = vectors[:, is_flat], vectors[:, ~is_flat]
    outward = flat @ (scales * x @ flat) / scales
    if is_unbounded(family, weight, x, outward):
        return NO_MINIMUM
    gradient_scale = norm(abs(scaled_hessian) @ abs(scales * x)) + sum(norm(g[1:] / scales) for g in family.parts(x))
    compute_step = lambda gradient: resolved @ (gradient / scales @ resolved / values[~is_flat]) / scales

    def is_stationary(gradient: np.ndarray) -> bool:
        is_level = norm(gradient / scales @ flat) <= 100 * _EPSILON * gradient_scale
        return bool(is_level and norm(compute_step(gradient)) <= get_step_tolerance(x, gap))

    compute_gradient = lambda point: family.evaluate(weight, point)[1]
    gradient = compute_gradient(x)
    if is_unbounded(family, weight, x, -compute_step(gradient)):
        return NO_MINIMUM
    if is_stationary(gradient) or (has_kinks and _is_stationary_on_kink(compute_gradient, is_stationary, x, gap)):
        return None
    return NOT_CONVERGED


def is_unbounded(family: Family, weight: float, x: np.ndarray, direction: np.ndarray) -> bool:
    """Return whether the loss rises against `direction` but not along it, as far again from the origin as `x` is."""
    if not (outward := direction @ x) > 1e-3 * norm(direction) * norm(x):
        return False
    direction = direction * (outward / (direction @ direction))
    centre, ahead, behind = (family.evaluate(weight, x + side * direction)[0] for side in (0, 1, -1))
    margin = 1e-9 * max(abs(centre), abs(behind))
    return bool(behind > centre + margin and ahead <= centre + 1e-3 * margin)


def _is_stationary_on_kink(
    compute_gradient: Callable[[np.ndarray], np.ndarray],
    is_stationary: Callable[[np.ndarray], bool],
    x: np.ndarray,
    gap: float,
) -> bool:
    """Test the shortest convex combination of the gradients near `x`, found by Wolfe's method (gradient sampling)."""
    gradients = [shortest := compute_gradient(x)]
    for _ in range(_MAX_SAMPLES):
        gradients.append(compute_gradient(x - 0.1 * get_step_tolerance(x, gap) * shortest / norm(shortest)))
        if not np.isfinite(columns := np.transpose(gradients)).all():
            break
        system = np.vstack([columns / abs(columns).max(), np.ones(len(gradients))])
        weights = nnls(system, np.append(np.zeros(len(x)), 1), maxiter=100 * len(gradients))[0]
        previous, shortest = shortest, columns @ weights / weights.sum()
        if is_stationary(shortest):
            return True
        if not norm(shortest) < (1 - 1e-6) * norm(previous):
            break
    return False
