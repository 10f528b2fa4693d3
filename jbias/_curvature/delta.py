"""The paper's ratio Delta."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core.checks import check_counts, checked_share, is_traced
from jbias._core.progress import progress as progress_bar
from jbias._core.threads import one_blas_thread
from jbias._curvature.hessian import DENSE_LIMIT
from jbias._curvature.lanczos import Goal, extremes
from jbias._curvature.point import Point
from jbias._curvature.spectrum import singular_values


def delta_ratio(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    theta: Any,
    *,
    rtol: float = 1e-3,
    max_products: int = 5000,
    gauss_newton: bool = False,
    args: tuple[Any, ...] = (),
    progress: bool | None = None,
) -> jax.Array:
    """Estimate Delta = rho_max(Hessian of L0) / rho_min(Hessian of L1) at `theta`.

    The rho are singular values. Delta is small when the minority bends the loss much less than the majority does in
    its flattest direction. A small Delta alone does not make the gap small: the minority's gradient matters too.

    The result is a scalar in theta's dtype, infinite or very large where the majority's Hessian is singular, and NaN
    where a Hessian is not finite. The function works under `jit` and `vmap`. Up to 4,096 parameters it forms both
    Hessians. Above that it is matrix-free, and NaN unless both rho have converged. For a deep network they do not:
    use `generalised_ratio`. The keywords are those of `spectrum`, with `max_products` for each Hessian.

    >>> import jax.numpy as jnp, jbias
    >>> float(jbias.delta_ratio(lambda x: x @ x, lambda x: x[0] ** 2 / 4, jnp.zeros(3)))
    0.25
    """
    check_counts(max_products=max_products)
    goal = Goal(checked_share("rtol", rtol) / 2)
    majority, minority = (Point.of(name, L, theta, args, gauss_newton) for name, L in (("L1", L1), ("L0", L0)))
    if majority.size > DENSE_LIMIT:
        with progress_bar("delta_ratio", unit="product", show=progress) as bar:
            return _matrix_free(majority, minority, goal, max_products, bar).astype(majority.dtype)
    hessians = majority.operator.matrix(), minority.operator.matrix()
    if is_traced(hessians):
        return ratio_from_hessians(*hessians, xp=jnp).astype(majority.dtype)
    with one_blas_thread(majority.size):  # NumPy can leave out the eigenvectors, which halves the time
        return jnp.asarray(ratio_from_hessians(*hessians, xp=np), majority.dtype)


def _matrix_free(majority: Point, minority: Point, goal: Goal, budget: int, bar: Any) -> jax.Array:
    ends = extremes(majority.operator, 1, (1, -1), goal, budget, False, bar)
    least = singular_values(majority, ends, goal, budget, bar)[0]
    # The top of the square, because the lower end of the minority's Hessian may be slow to converge, and not matter.
    top = extremes(minority.operator, 1, (1,), goal._replace(power=2), ~jnp.isnan(least) * budget, False, bar)
    return jnp.where(top.converged, top.values[0, 0] / least, jnp.nan)


def ratio_from_hessians(*hessians: Any, xp: Any) -> Any:
    """Delta from the Hessians of L1 and L0, as arrays of `xp`."""
    finite = xp.isfinite(hessians[0]).all() & xp.isfinite(hessians[1]).all()  # eigenvalues can hide a NaN
    return xp.where(finite, ratio_of(*(xp.linalg.eigvalsh(xp.where(finite, H, 0)) for H in hessians)), xp.nan)


def ratio_of(majority: Any, minority: Any) -> Any:
    """Delta from the eigenvalues of the two Hessians."""
    with np.errstate(all="ignore"):
        return abs(minority).max() / abs(majority).min()
