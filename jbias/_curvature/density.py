"""`spectral_density`: the whole spectrum and the trace, by stochastic Lanczos quadrature."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbias._core.checks import check_counts, check_positive
from jbias._core.progress import progress as progress_bar
from jbias._core.result import Result
from jbias._core.threads import one_blas_thread
from jbias._curvature.hessian import DENSE_LIMIT
from jbias._curvature.lanczos import three_terms
from jbias._curvature.operator import Hessian
from jbias._curvature.point import Point
from jbias._curvature.ritz import noise


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Density(Result):
    """The distribution of a Hessian's eigenvalues, as weighted nodes. If the Hessian is not finite, they are NaN.

    The standard errors are those of the random probes. They leave out the error of a quadrature with too few steps,
    which shows in features narrower than the spacing of the nodes.

    Attributes:
        nodes: real, ascending.
        weights: the share of the eigenvalues that each node stands for. They sum to 1.
        probe: the probe that each node comes from.
        probes: their number, or 0 if the Hessian was small enough to form, so that the nodes are its eigenvalues.
        size: the number of parameters.
        trace: the sum of the eigenvalues.
        trace_error: its standard error.
    """

    nodes: np.ndarray
    weights: np.ndarray
    probe: np.ndarray
    probes: int
    size: int
    trace: float
    trace_error: float

    def total(self, function: Callable[[np.ndarray], Any]) -> tuple[Any, Any]:
        """Return the sum of `function` over the eigenvalues, and its standard error. It maps (..., nodes) arrays."""
        return _sum(function(self.nodes), self.size * self.weights, self.probe, self.probes)

    def smoothed(self, grid: Any, width: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the density on `grid` and its standard error, blurred by a Gaussian of deviation `width`."""
        width = self.default_width if width is None else width
        check_positive(width=width)
        points = np.asarray(grid, float)[..., None]
        height = 1 / (self.size * width * math.sqrt(2 * math.pi))
        return self.total(lambda x: height * np.exp(-(((points - x) / width) ** 2) / 2))

    @property
    def default_width(self) -> float:
        """A hundredth of the range."""
        return float(np.ptp(self.nodes) or abs(self.nodes[0]) or 1) / 100

    def __str__(self) -> str:
        method = f"from {self.probes} probes" if self.probes else "from the dense Hessian"
        return (
            f"Spectral density of {self.size:,} eigenvalues, {method}:\n"
            f"  nodes  from {self.nodes[0]:.4g} to {self.nodes[-1]:.4g}\n"
            f"  trace  {self.trace:.5g} (standard error {self.trace_error:.2g})"
        )


def spectral_density(
    L: Callable[..., Any],
    theta: Any,
    *,
    key: Array | None = None,
    probes: int = 10,
    steps: int = 50,
    gauss_newton: bool = False,
    args: tuple[Any, ...] = (),
    progress: bool | None = None,
) -> Density:
    """Estimate the distribution of the eigenvalues of the Hessian of `L` at `theta`, and its trace.

    Each probe is a vector of random signs. `steps` Lanczos steps from it give a Gauss quadrature that is exact for
    polynomials of degree below 2 `steps`. The cost is `probes * steps` products, with three vectors in memory. Where
    the dense Hessian costs no more, it is used instead. The call is not for use under `jit`.

    Args:
        L: the loss, `L(theta, *args)` -> scalar. It must be deterministic.
        theta: a float, an array or a pytree.
        key: a JAX random key. The default is `jax.random.key(0)`.
        probes: at least 2. The standard errors fall with its square root.
        steps: the nodes of each probe. One is enough for the trace.
        gauss_newton: use the Gauss-Newton matrix, as in `spectrum`.
        args: passed on to the loss.
        progress: show a progress bar. By default long runs do, on a terminal.

    >>> import jax.numpy as jnp, jbias
    >>> density = jbias.spectral_density(lambda x: x @ (jnp.array([1, 1, 1, 4]) * x) / 2, jnp.zeros(4))
    >>> density.nodes.tolist(), density.weights.tolist(), density.trace
    ([1.0, 4.0], [0.75, 0.25], 7.0)
    """
    check_counts(probes=probes, steps=steps)
    if probes < 2:
        raise ValueError("probes must be at least 2, or there is no standard error.")
    if key is not None and not (isinstance(key, Array | np.ndarray) and key.dtype.name.startswith(("key", "uint32"))):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0), but is {key!r}.")
    point = Point.of("L", L, theta, args, gauss_newton)
    point.require_concrete("spectral_density")
    if point.size <= min(probes * steps, DENSE_LIMIT):
        matrix, probes = point.operator.matrix(), 0
        with one_blas_thread(point.size):
            values = np.linalg.eigvalsh(matrix) if np.isfinite(matrix).all() else np.array([np.nan])
        nodes, counts = np.unique(values.astype(float), return_counts=True)
        rules = [(nodes, counts / counts.sum())]
    else:
        key, rules = jax.random.key(0) if key is None else key, []
        with progress_bar("spectral_density", probes * steps, "product", progress) as bar:
            for probe in range(probes):
                rules.append(_quadrature(*np.asarray(_tridiagonal(point.operator, key, probe, int(steps)), float)))
                bar.update(steps)
    nodes, weights = (np.concatenate(part) for part in zip(*rules, strict=True))
    order, owner = np.argsort(nodes), np.repeat(np.arange(len(rules)), [len(rule[0]) for rule in rules])
    nodes, weights, owner = nodes[order], weights[order] / len(rules), owner[order]
    trace, error = _sum(nodes, point.size * weights, owner, probes)
    return Density(nodes, weights, owner, int(probes), point.size, float(trace), float(error))


def _sum(values: Any, counts: np.ndarray, owner: np.ndarray, probes: int) -> tuple[Any, Any]:
    each = (values * counts) @ (owner[:, None] == np.arange(max(probes, 1)))
    return each.sum(-1), each.std(-1, ddof=1) * math.sqrt(probes) if probes else 0 * abs(each.sum(-1))


@functools.partial(jax.jit, static_argnums=3)
def _tridiagonal(operator: Hessian, key: Array, probe: int, steps: int) -> Array:
    """Lanczos without reorthogonalisation. A node may then appear twice, but its copies share its weight."""

    def step(carried: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        rest, alpha, lag = three_terms(operator(carried[0]), *carried)
        unit = jnp.maximum(abs(rest).max(), jnp.finfo(rest.dtype).tiny)  # so that squares neither overflow nor vanish
        beta = unit * jnp.linalg.norm(rest / unit)
        beta = jnp.where(beta <= noise(abs(alpha) + abs(lag)) / 8, 0, beta)  # the Krylov space has run out
        return (jnp.where(beta == 0, 0, rest / beta), carried[0]), jnp.stack([alpha, beta])

    signs = jax.random.rademacher(jax.random.fold_in(key, probe), (operator.size,), operator.dtype)
    return lax.scan(step, (signs / math.sqrt(operator.size), jnp.zeros_like(signs)), length=steps)[1].T


def _quadrature(alphas: np.ndarray, betas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not np.isfinite(alphas + betas).all():
        return np.array([np.nan]), np.ones(1)
    count = 1 + int(np.argmin(np.append(betas[:-1], 0) != 0))
    with one_blas_thread(count):
        diagonal, subdiagonal = alphas[:count], betas[: count - 1]
        tridiagonal: Any = np.diag(diagonal) + np.diag(subdiagonal, -1)
        nodes, vectors = np.linalg.eigh(tridiagonal)
    return nodes, vectors[0] ** 2
