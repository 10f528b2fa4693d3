"""`generalised_ratio`: the minority's curvature over the majority's, in the same direction."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jbias._core.checks import check_counts, checked_share, is_number
from jbias._core.progress import progress as progress_bar
from jbias._core.result import Result
from jbias._core.threads import one_blas_thread
from jbias._curvature.hessian import DENSE_LIMIT
from jbias._curvature.lanczos import Goal, extremes
from jbias._curvature.operator import Hessian
from jbias._curvature.point import Point
from jbias._curvature.ritz import noise

_DAMPING = 1e-3  # of the largest eigenvalue
_DIRECTIONS = 8  # the latest are kept
_NOT_FINITE = "a Hessian is not finite. Look for NaN data, or a norm at zero."
_NOT_DEFINITE = "with this damping, the majority's matrix is not positive definite beyond rounding. Raise it."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class GeneralisedRatio(Result):
    """The outcome of `generalised_ratio`. It is an estimate.

    Attributes:
        value: the largest |m| with H0 v = m (H1 + damping I) v. NaN unless it has converged.
        damping: the damping that was used. Quote it with the value.
        gauss_newton: the matrices were Gauss-Newton's.
        at_least: the largest ratio that was met in any direction, converged or not.
        reason: why there is no value, or None.
    """

    value: float
    damping: float
    gauss_newton: bool
    at_least: float
    reason: str | None = None

    @property
    def converged(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        setting = f"{'Gauss-Newton matrices' if self.gauss_newton else 'Hessians'}, damping {self.damping:.4g}"
        if self.reason:
            return f"No generalised ratio ({setting}): {self.reason}"
        return f"Generalised ratio: about {self.value:.4g} ({setting})"


def generalised_ratio(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    theta: Any,
    *,
    damping: float | None = None,
    gauss_newton: bool = False,
    rtol: float = 1e-2,
    max_products: int = 5000,
    args: tuple[Any, ...] = (),
    progress: bool | None = None,
) -> GeneralisedRatio:
    """Estimate the largest |v' H0 v| / v' (H1 + damping I) v over all directions v, for the Hessians at `theta`.

    Delta compares the minority's sharpest direction with the majority's flattest, and is infinite for a deep network.
    This ratio compares the two in one direction. Without damping it is at most Delta, and no invertible linear change
    of the parameters alters it. Damping gives up that invariance. The call is not for use under `jit`.

    Args:
        L1: the majority's loss, `L1(theta, *args)` -> scalar.
        L0: the minority's loss.
        theta: a float, an array or a pytree.
        damping: by default 0 if H1 is found positive definite. Otherwise it is twice the size of its most negative
            eigenvalue, plus a thousandth of its largest singular value.
        gauss_newton: use the Gauss-Newton matrices, as in `spectrum`. For a convex loss of the model's outputs, they
            have no negative eigenvalues.
        rtol: the relative error allowed above 4,096 parameters, where no matrix is formed.
        max_products: the budget there, in products with each Hessian.
        args: passed on to both losses.
        progress: show a progress bar. By default long runs do, on a terminal.

    >>> import jax.numpy as jnp, jbias
    >>> L1, L0 = (lambda x: 100 * x[0] ** 2 + x[1] ** 2), (lambda x: 25 * x[0] ** 2)
    >>> jbias.generalised_ratio(L1, L0, jnp.zeros(2))  # Delta is 25
    Generalised ratio: about 0.25 (Hessians, damping 0)
    """
    if damping is not None and not (is_number(damping) and 0 <= damping < math.inf):
        raise ValueError(f"damping must be None or a finite number of at least 0, but is {damping!r}.")
    check_counts(max_products=max_products)
    rtol = checked_share("rtol", rtol)
    points = [Point.of(name, L, theta, args, gauss_newton) for name, L in (("L1", L1), ("L0", L0))]
    for point in points:
        point.require_concrete("generalised_ratio")
    if points[0].size <= DENSE_LIMIT:
        with one_blas_thread(points[0].size):
            ratio, damping, reason = _dense(points[0].operator.matrix(), points[1].operator.matrix(), damping)
    else:
        with progress_bar("generalised_ratio", unit="product", show=progress) as bar:
            ratio, damping, reason = _matrix_free(
                points[0].operator, points[1].operator, damping, rtol, max_products, bar
            )
    return GeneralisedRatio(math.nan if reason else ratio, float(damping), gauss_newton, ratio, reason)


def _default_damping(least: Any, scale: Any) -> float:
    return 2 * max(0.0, -float(least)) + _DAMPING * float(scale)


def _dense(majority: np.ndarray, minority: np.ndarray, damping: float | None) -> tuple[float, float, str | None]:
    if not (np.isfinite(majority).all() and np.isfinite(minority).all()):
        return math.nan, damping or 0.0, _NOT_FINITE
    rounding = noise(np.ones((), majority.dtype))
    ratio = _largest_ratio(majority + (damping or 0) * np.eye(len(majority)), minority, rounding)
    if damping is None and math.isnan(ratio):
        values = np.linalg.eigvalsh(majority)
        return _dense(majority, minority, _default_damping(values[0], abs(values).max()))
    return ratio, damping or 0.0, _NOT_DEFINITE if math.isnan(ratio) else None


def _largest_ratio(majority: np.ndarray, minority: np.ndarray, rounding: float) -> float:
    """NaN unless `majority` is positive definite beyond its rounding. A diagonal entry may be nothing but rounding."""
    if not np.diag(majority).min() > rounding * abs(majority).max():
        return math.nan
    units = np.sqrt(np.diag(majority))
    values, vectors = np.linalg.eigh(majority / units / units[:, None])
    if values[0] <= rounding * values[-1]:
        return math.nan
    root = vectors / np.sqrt(values) / units[:, None]
    return float(abs(np.linalg.eigvalsh(root.T @ minority @ root)).max())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Blend:
    """a H1 + b H0 + c I."""

    majority: Hessian
    minority: Hessian
    weights: tuple[float, float, float]

    size = property(lambda self: self.majority.size)
    dtype = property(lambda self: self.majority.dtype)

    def __call__(self, v: jax.Array) -> jax.Array:
        return self.weights[0] * self.majority(v) + self.weights[1] * self.minority(v) + self.weights[2] * v


def _matrix_free(
    majority: Hessian, minority: Hessian, damping: float | None, rtol: float, budget: int, bar: Any
) -> tuple[float, float, str | None]:
    """With A = H1 + damping I, the ratio is below m exactly if m A - H0 and m A + H0 are both positive definite.

    So take m a little above the best ratio met. If either matrix has a negative eigenvalue, its eigenvector gives a
    better ratio (Dinkelbach's method). If neither has, the search is over.
    """
    if damping is None:
        damping, spent = _find_damping(majority, rtol, budget // 2, bar)
        budget -= spent
    damping, ratio, pending = float(damping), 0.0, [-1.0, 1.0]
    directions: list[np.ndarray] = []  # each with its two images
    while pending and budget > 0:
        m = ratio * (1 + rtol)
        blend = _Blend(majority, minority, (m, pending[0], m * damping))
        lowest = jax.device_get(extremes(blend, 1, (-1,), Goal(0.3), budget, True, bar))
        budget -= int(lowest.products)
        if not np.isfinite(lowest.scale):
            return math.nan, damping, _NOT_FINITE
        if lowest.converged and (lowest.values[0, 0] > noise(lowest.scale) or not lowest.scale):
            pending.pop(0)
            continue
        directions = [*directions[1 - _DIRECTIONS :], np.asarray(_with_images(blend, lowest.vectors[0, 0]), float)]
        better = _best_in_span(np.stack(directions, 1), damping, noise(np.ones((), majority.dtype)))
        if math.isnan(better):
            return ratio, damping, _NOT_DEFINITE
        if better <= ratio * (1 + rtol / 2) and lowest.converged and (ratio or pending != [-1.0, 1.0]):
            return max(ratio, better), damping, "rounding hides it. Raise the damping or rtol, or use float64."
        ratio, pending = max(ratio, better), pending if better > 0 else pending[::-1]
    reason = f"it is at least {ratio:.4g}, but had not converged. Raise max_products or the damping."
    return ratio, damping, reason if pending else None


def _find_damping(majority: Hessian, rtol: float, budget: int, bar: Any) -> tuple[float, int]:
    """Return the default damping, and the products spent. A matrix too flat for Lanczos is as good as singular."""
    flat = max(float(noise(np.ones((), majority.dtype))) / rtol, 1e-5)
    trial = extremes(majority, 1, (1, -1), Goal(0.5, hopeless=flat), max(budget, 1), False, bar)
    if trial.converged:
        return 0.0, int(trial.products)
    rough = extremes(majority, 1, (1, -1), Goal(0.1), 60, False, bar)
    return _default_damping(rough.values[1, 0], rough.scale), int(trial.products + rough.products)


@jax.jit
def _with_images(blend: _Blend, v: jax.Array) -> jax.Array:
    return jax.numpy.stack([v, blend.majority(v), blend.minority(v)])


def _best_in_span(stacks: np.ndarray, damping: float, rounding: float) -> float:
    vectors, majority, minority = stacks
    lengths, axes = np.linalg.eigh(vectors @ vectors.T)
    basis = (axes / np.sqrt(abs(lengths)))[:, lengths > 1e-4]  # nearly equal directions would magnify rounding
    first, second = (basis.T @ (images @ vectors.T) @ basis for images in (majority + damping * vectors, minority))
    return _largest_ratio((first + first.T) / 2, (second + second.T) / 2, rounding)
