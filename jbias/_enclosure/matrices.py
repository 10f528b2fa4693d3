"""Enclosures of the inverse, the Cholesky factor and the determinant of a ball of matrices, over leading batch axes.

Elimination on balls would widen them exponentially in the matrix size. Here a float solver, which is not trusted, gives
a preconditioner that brings the ball near the identity, and a perturbation bound does the rest. Where that bound does
not apply, the radius is NaN. Where it does, every matrix in the ball is invertible (or positive definite), so the
function is smooth there.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jbias._enclosure import ball
from jbias._enclosure.ball import TINY, Ball, settle, upward
from jbias._enclosure.elementary import FUNCTIONS
from jbias._losses.linalg import matmul, mirror_lower_triangle


def enclose_inverse(a: Ball) -> Ball:
    """With E = I - R A and D = A^-1 - R, D = E R + E D.

    If the row sums s of |E| are at most 1/2, each column of |D| is at most twice the largest entry of that column of
    |E| |R|. So |D| <= |E| |R| + 2 s (those largest entries).
    """
    size = a.mid.shape[-1]
    guess = _freeze(jnp.linalg.inv(a.mid))
    residual = upward((Ball(jnp.eye(size)) - multiply_matrices(Ball(guess), a)).magnitude)
    row_sums = upward(residual.sum(-1, keepdims=True), size)
    first_order = upward(matmul(residual, abs(guess)), size)
    radius = upward(first_order + _bound_inverse_remainder(row_sums, first_order))
    return Ball(guess, _invalidate_unless((row_sums <= 0.5).all((-2, -1), keepdims=True), radius))


def _bound_inverse_remainder(row_sums: Array, first_order: Array) -> Array:
    return 2 * row_sums * first_order.max(-2, keepdims=True)  # a NaN in `first_order` is also in `row_sums`


def enclose_cholesky(a: Ball) -> Ball:
    """For a lower triangular R with a positive diagonal, and R A R' = I + F, the factor of A is R^-1 (I + X).

    X is lower triangular, and X = Phi(F - X X'), where Phi takes the lower triangle and halves the diagonal. In the
    Frobenius norm, |X| <= (|F| + |X|^2) / sqrt(2) all along I + t F. If |F| < 1/2, then by continuity |X|^2 <= 2 |F|^2,
    and that bounds each entry of X X'.
    """
    size, a = a.mid.shape[-1], _map_entries(mirror_lower_triangle, a)
    guess = _invert_triangle(lax.linalg.cholesky(a.mid, symmetrize_input=False), lower=True)
    excess = multiply_matrices(multiply_matrices(Ball(guess), a), Ball(guess.mT)) - Ball(jnp.eye(size))
    squared_norm = _bound_squared_norm(excess)[..., None, None]
    widened = Ball(excess.mid, upward(excess.rad + _bound_cholesky_remainder(squared_norm)))
    correction = widened * Ball(jnp.tri(size) - 0.5 * jnp.eye(size))
    inverse = enclose_inverse(Ball(guess))
    factor = inverse + multiply_matrices(inverse, correction)
    is_valid = (squared_norm < 0.25) & (_get_diagonal(guess) > 0).all(-1)[..., None, None]
    return Ball(factor.mid, _invalidate_unless(is_valid, factor.rad))


def _bound_cholesky_remainder(squared_norm: Array) -> Array:
    return 2 * squared_norm


def _enclose_determinant(a: Ball) -> tuple[Ball, Ball]:
    """Return the sign and log |det A|, from L P A U = I + F: P permutes, L is unit lower triangular and U is upper.

    Let the Frobenius norm |F| be below 1/2. The squared moduli of the eigenvalues of F add up to at most |F|^2, and
    |log(1 + e) - e| <= |e|^2 for each. So det(I + F) > 0, and its logarithm is within |F|^2 of the trace of F.
    """
    size = a.mid.shape[-1]
    factors, _, permutation = lax.linalg.lu(a.mid)
    order = settle(jnp.argsort(jnp.argsort(permutation, -1), -1))  # a permutation, whatever the solver returned
    is_diagonal = jnp.eye(size, dtype=bool)
    lower = jnp.where(is_diagonal, 1, _invert_triangle(jnp.where(is_diagonal, 1, factors), lower=True))
    upper = _invert_triangle(factors, lower=False)
    permuted = _map_entries(lambda x: jnp.take_along_axis(x, order[..., None], -2, mode="clip"), a)
    excess = multiply_matrices(multiply_matrices(Ball(lower), permuted), Ball(upper)) - Ball(jnp.eye(size))
    squared_norm, pivots = _bound_squared_norm(excess), _get_diagonal(upper)
    terms = _map_entries(_get_diagonal, excess) - FUNCTIONS["log"](Ball(abs(pivots)))
    logarithm = ball.total(functools.partial(jnp.sum, axis=-1), size, terms)
    radius = upward(logarithm.rad + _bound_logarithm_remainder(squared_norm))
    inversion_count = jnp.triu(order[..., :, None] > order[..., None, :]).sum((-2, -1))
    sign = jnp.where((inversion_count + (pivots < 0).sum(-1)) % 2 == 0, 1.0, -1.0)
    is_valid = squared_norm < 0.25
    return Ball(sign, _invalidate_unless(is_valid, 0.0)), Ball(logarithm.mid, _invalidate_unless(is_valid, radius))


def _bound_logarithm_remainder(squared_norm: Array) -> Array:
    return squared_norm


def _invert_triangle(triangle: Array, lower: bool) -> Array:
    identity = jnp.broadcast_to(jnp.eye(triangle.shape[-1]), triangle.shape)
    inverse = lax.linalg.triangular_solve(triangle, identity, left_side=True, lower=lower)
    return _freeze(jnp.tril(inverse) if lower else jnp.triu(inverse))


def _freeze(guess: Array) -> Array:
    """Make a solver's result an exact array: it is computed once, and holds no subnormal number."""
    return settle(jnp.where(abs(guess) < TINY, 0, guess))


def multiply_matrices(a: Ball, b: Ball) -> Ball:
    return ball.product(matmul, a.mid.shape[-1], a, b)


def _map_entries(move: Callable[[Array], Array], x: Ball) -> Ball:
    return Ball(move(x.mid), None if x.rad is None else move(x.rad))


def _get_diagonal(x: Array) -> Array:
    return jnp.diagonal(x, axis1=-2, axis2=-1)


def _bound_squared_norm(x: Ball) -> Array:
    magnitude = upward(x.magnitude)
    return upward((magnitude * magnitude).sum((-2, -1)), x.mid.shape[-1] ** 2)


def _invalidate_unless(is_valid: Array, radius: Array | float) -> Array:
    return jnp.where(is_valid, radius, jnp.nan)


MATRIX_FUNCTIONS: dict[str, Callable[[Ball], Ball]] = {
    "inverse": enclose_inverse,
    "cholesky": enclose_cholesky,
    "determinant_sign": lambda a: _enclose_determinant(a)[0],
    "log_abs_determinant": lambda a: _enclose_determinant(a)[1],
}
