"""`spectrum`: the ends of a Hessian's spectrum, at any size."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core.checks import check_counts, checked_share, is_traced
from jbias._core.progress import progress as progress_bar
from jbias._core.result import Result
from jbias._core.threads import one_blas_thread
from jbias._curvature.hessian import DENSE_LIMIT
from jbias._curvature.lanczos import Ends, Goal, capacity, extremes
from jbias._curvature.point import Point
from jbias._curvature.ritz import noise

_SIGNS = {"both": (1, -1), "largest": (1,), "smallest": (-1,)}
_SMALL = 256  # parameters; up to here the dense Hessian is the faster way


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Spectrum(Result):
    """Eigenvalues of a Hessian H. They are estimates. An end that was not asked for is None.

    Attributes:
        largest: the k largest, descending. A repeated eigenvalue is listed as often as it occurs.
        smallest: the k smallest (the most negative), ascending.
        largest_residuals: |H v - value v| for each. Some eigenvalue is at most that far away, and a converged value is
            usually much nearer: its error is about the square of its residual over the gap to the rest.
        smallest_residuals: likewise.
        largest_vectors: on request, unit eigenvectors in the structure of theta, with a leading axis of length k.
        smallest_vectors: likewise.
        rho_min: the least singular value. NaN where it is not known. Above 4,096 parameters it is 0 if within 16
            roundings of `rho_max` from zero, and NaN where that allowance is more than 1% of it.
        rho_max: the greatest singular value, or NaN where it is not known.
        converged: every listed value is within the tolerance. If not, they lie inside the true ones.
        products: the number of Hessian-vector products.
    """

    largest: Any
    smallest: Any
    largest_residuals: Any
    smallest_residuals: Any
    largest_vectors: Any
    smallest_vectors: Any
    rho_min: Any
    rho_max: Any
    converged: Any
    products: Any

    def __str__(self) -> str:
        if is_traced(self) or np.ndim(self.converged):
            return f"Hessian spectra, for a batch of shape {np.shape(self.converged)}"
        row = lambda values, digits: "  ".join(f"{float(x):.{digits}g}" for x in values)
        state = "converged" if self.converged else "NOT converged"
        lines = [f"Hessian eigenvalues, {state} after {int(self.products):,} products:"]
        for name in ("largest", "smallest"):
            if (values := getattr(self, name)) is not None:
                lines.append(f"  {name:<9} {row(values, 5)}  (residuals {row(getattr(self, f'{name}_residuals'), 1)})")
        rho = {name: float(getattr(self, name)) for name in ("rho_max", "rho_min")}
        return "\n".join([*lines, *(f"  {name:<9} {value:.5g}" for name, value in rho.items() if not np.isnan(value))])


def spectrum(
    L: Callable[..., Any],
    theta: Any,
    k: int = 5,
    *,
    which: Literal["both", "largest", "smallest"] = "both",
    vectors: bool = False,
    rtol: float = 1e-3,
    max_products: int = 5000,
    gauss_newton: bool = False,
    args: tuple[Any, ...] = (),
    seed: int = 0,
    progress: bool | None = None,
) -> Spectrum:
    """Find the k largest and the k smallest eigenvalues of the Hessian of `L` at `theta`.

    A small Hessian is formed. A large one is only multiplied by vectors, in a restarted Lanczos method that stops when
    a random probe confirms that each value is within `rtol` and that none was missed. It holds 2k + 11 long vectors
    for one end. The work is in theta's dtype, and can be under `jit` and `vmap`.

    Args:
        L: the loss, `L(theta, *args)` -> scalar. It must be deterministic.
        theta: a float, an array or a pytree.
        k: how many eigenvalues at each end, clipped to the number of parameters.
        which: the ends to compute.
        vectors: also return the eigenvectors.
        rtol: the relative error allowed in each value. An error of 16 roundings of the largest is always allowed.
        max_products: the budget of the Lanczos method. Past it, the result says that it has not converged.
        gauss_newton: use the Gauss-Newton matrix. `L` must come from `model_losses`, or use `model_output`.
        args: passed on to the loss.
        seed: of the random vectors.
        progress: show a progress bar. By default long runs do, on a terminal.

    >>> import jax.numpy as jnp, jbias
    >>> s = jbias.spectrum(lambda x: x @ (jnp.array([5, 0.25, -2]) * x) / 2, jnp.zeros(3), k=2)
    >>> s.largest.tolist(), s.smallest.tolist(), float(s.rho_min)
    ([5.0, 0.25], [-2.0, 0.25], 0.25)
    """
    if which not in _SIGNS:
        raise ValueError(f"which must be 'both', 'largest' or 'smallest', but is {which!r}.")
    check_counts(k=k, max_products=max_products)
    goal, signs = Goal(checked_share("rtol", rtol), seed=seed), _SIGNS[which]
    point = Point.of("L", L, theta, args, gauss_newton)
    k, ends = min(int(k), point.size), None
    fits = point.size <= DENSE_LIMIT
    if 2 * capacity(point.size, k * len(signs)) > point.size and not fits:
        raise ValueError(f"k = {k:,} is too many for {point.size:,} parameters. Use spectral_density for the bulk.")
    # Only the dense Hessian is sure to give rho_min, and a traced search could not fall back on it.
    if not fits or not (point.size <= max(_SMALL, 20 * k) or which == "both" or point.traced):
        with progress_bar("spectrum", unit="product", show=progress) as bar:
            budget = min(max_products, point.size) if fits else max_products
            ends = extremes(point.operator, k, signs, goal, budget, vectors, bar)
            rho: tuple[Any, Any] = np.nan, np.nan
            if which == "both":
                least, greatest, products = singular_values(point, ends, goal, max_products, bar)
                ends, rho = ends._replace(products=products), (least, greatest)
    if ends is None or (fits and max_products >= point.size and not ends.converged):
        ends, rho = _dense(point, k, signs)
    return _result(point, ends, signs, rho, vectors)


def _dense(point: Point, k: int, signs: tuple[int, ...]) -> tuple[Ends, tuple[Any, Any]]:
    matrix = point.operator.matrix()
    xp = jnp if is_traced(matrix) else np
    finite = xp.isfinite(matrix).all()  # eigenvalues can hide a NaN
    matrix = xp.where(finite, matrix / 2 + matrix.T / 2, 0)
    with one_blas_thread(point.size), jax.default_matmul_precision("highest"):
        values, columns = xp.linalg.eigh(matrix)
        order = np.array([np.arange(point.size)[::-sign][:k] for sign in signs])
        values, rows, scale = xp.where(finite, values, np.nan), columns.T[order], abs(values).max()
        unit = xp.where(scale > 0, scale, 1)
        residuals = unit * xp.linalg.norm((rows @ matrix - values[order][..., None] * rows) / unit, axis=-1)
    rho = (xp.where(finite, size, np.nan) for size in (abs(values).min(), scale))
    return Ends(values[order], residuals, rows, finite, point.size, scale), tuple(rho)


def singular_values(point: Point, ends: Ends, goal: Goal, budget: int, bar: Any) -> tuple[Any, Any, Any]:
    """Return rho_min, rho_max and all the products spent. If zero lies between the ends, search the square of H."""
    least, greatest, interior = _from_ends(ends)
    if not (is_traced(interior) or interior):
        return least, greatest, ends.products
    # Lanczos overestimates an interior eigenvalue by any factor. It is the end of H^2, if rounding leaves it visible.
    visible = max(float(noise(np.ones((), point.vector.dtype))) / goal.rtol, 1e-6)
    squared, left = goal._replace(power=2, hopeless=visible), interior * (budget - ends.products)
    inner = extremes(point.operator, ends.values.shape[1], (1, -1), squared, left, False, bar)
    return jnp.where(inner.converged, inner.values[1, 0], least), greatest, ends.products + inner.products


@jax.jit
def _from_ends(ends: Ends) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return rho_min, rho_max, and whether rho_min lies between the ends."""
    outward, rounding = jnp.array([[1], [-1]]) * ends.values, noise(ends.scale)
    crossing = outward[:, -1] <= rounding  # the values of this end reach zero, or start beyond it
    least = jnp.where(crossing[:, None], abs(outward), jnp.inf).min()
    least = jnp.where(least <= rounding, 0, jnp.where(least < 100 * rounding, jnp.nan, least))
    least, greatest = jnp.where(ends.converged, jnp.array([least, abs(ends.values).max()]), jnp.nan)
    return jnp.where(crossing.any(), least, jnp.nan), greatest, ends.converged & ~crossing.any()


def _result(point: Point, ends: Ends, signs: tuple[int, ...], rho: tuple[Any, Any], vectors: bool) -> Spectrum:
    if not is_traced((ends, rho)):  # NumPy picks the parts without compiling anything
        ends, rho = jax.device_get((ends, rho))
    cast = lambda x: x.astype(point.dtype) if is_traced(x) else np.asarray(x, point.dtype)
    each = lambda make: [make(signs.index(sign)) if sign in signs else None for sign in (1, -1)]
    unflatten = functools.partial(point.parameters.unflatten, dtypes=point.parameters.dtypes)
    fields = (
        *each(lambda end: cast(ends.values[end])),
        *each(lambda end: cast(ends.residuals[end])),
        *each(lambda end: unflatten(ends.vectors[end]) if vectors else None),  # type: ignore[index]
    )
    return Spectrum(*fields, *map(cast, rho), ends.converged, ends.products)  # type: ignore[call-arg]
