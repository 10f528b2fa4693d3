"""Linear algebra, reduced to matrix products and four primitives of square matrices with leading batch axes.

The primitives' derivatives are products of their own values, so no program depends on a pivot or grows with the matrix.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, core, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jbias._losses import smooth

_Function = Callable[..., Array]


def _define_primitive(name: str, evaluate: _Function, jvp: _Function | None, is_scalar: bool = False) -> _Function:
    """`jvp(tangent, value, matrix)` is None for a locally constant function."""
    primitive = Primitive(f"jbias_{name}")

    def batch(operands: Any, axes: Any) -> tuple[Array, int]:
        return primitive.bind(jnp.moveaxis(operands[0], axes[0], 0)), 0

    def get_aval(a: Any) -> Any:
        return core.ShapedArray(a.shape[:-2] if is_scalar else a.shape, a.dtype)

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(get_aval)
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate, multiple_results=False))
    ad.defjvp2(primitive, jvp)
    batching.primitive_batchers[primitive] = batch
    return primitive.bind


def matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def mirror_lower_triangle(a: Array) -> Array:
    return jnp.where(jnp.tri(a.shape[-1], dtype=bool), a, a.mT)


def _differentiate_cholesky(tangent: Array, factor: Array, a: Array) -> Array:
    """dL = L Phi(L^-1 dA L^-T), where Phi takes the lower triangle and halves the diagonal."""
    size, inverse_factor = a.shape[-1], _invert_lower_triangle(factor)
    whitened = matmul(matmul(inverse_factor, mirror_lower_triangle(tangent)), inverse_factor.mT)
    return matmul(factor, whitened * (jnp.tri(size, dtype=a.dtype) - 0.5 * jnp.eye(size, dtype=a.dtype)))


def _invert_lower_triangle(a: Array) -> Array:
    return jnp.tril(inverse(jnp.tril(a)))


inverse: _Function = _define_primitive("inverse", jnp.linalg.inv, lambda t, y, a: -matmul(matmul(y, t), y))
_cholesky = _define_primitive(  # of the symmetric matrix that has the operand's lower triangle
    "cholesky", lambda a: lax.linalg.cholesky(a, symmetrize_input=False), _differentiate_cholesky
)
_determinant_sign = _define_primitive("determinant_sign", lambda a: jnp.linalg.slogdet(a)[0], None, is_scalar=True)
_log_abs_determinant = _define_primitive(
    "log_abs_determinant",
    lambda a: jnp.linalg.slogdet(a)[1],
    lambda t, y, a: (inverse(a).mT * t).sum((-2, -1)),
    is_scalar=True,
)


def factor_cholesky(a: Array) -> Array:
    """The upper triangle of JAX's primitive is unspecified, and JAX masks it. Here it is NaN."""
    return jnp.where(jnp.tri(a.shape[-1], dtype=bool), _cholesky(a), jnp.nan)


def solve_triangular(
    a: Array, b: Array, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Array:
    triangle = a if lower else a.mT
    if unit_diagonal:
        triangle = jnp.where(jnp.eye(a.shape[-1], dtype=bool), 1, triangle)
    inverted = _invert_lower_triangle(triangle)
    inverted = inverted.mT if lower == transpose_a else inverted
    return matmul(inverted, b) if left_side else matmul(b, inverted)


def solve_system(a: Array, b: Array) -> Array:
    return matmul(inverse(a), b)


def solve_positive_definite(a: Array, b: Array, lower: bool) -> Array:
    """Only one triangle of `a` is read. `b` holds vectors if it has one axis fewer than `a`, and otherwise matrices."""
    is_vector, inverse_factor = a.ndim == b.ndim + 1, _invert_lower_triangle(_cholesky(a if lower else a.mT))
    solution = matmul(inverse_factor.mT, matmul(inverse_factor, b[..., None] if is_vector else b))
    return solution[..., 0] if is_vector else solution


def compute_slogdet(a: Array) -> tuple[Array, Array]:
    return _determinant_sign(a), _log_abs_determinant(a)


def compute_determinant(a: Array) -> Array:
    """Up to size 3 this is Laplace's expansion, which is smooth where the matrix is singular too."""
    match a.shape[-1]:
        case 1:
            return a[..., 0, 0]
        case 2:
            return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
        case 3:
            following, preceding = jnp.roll(a, -1, -1), jnp.roll(a, 1, -1)
            cofactors = following[..., 1, :] * preceding[..., 2, :] - preceding[..., 1, :] * following[..., 2, :]
            return (a[..., 0, :] * cofactors).sum(-1)
    return _determinant_sign(a) * smooth.exp(_log_abs_determinant(a))
