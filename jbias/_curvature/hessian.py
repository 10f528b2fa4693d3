"""The dense Hessian of a normalised loss, a block of columns at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jbias._core.checks import is_traced
from jbias._losses.loss import Loss
from jbias._losses.program import Program
from jbias._losses.structure import Structure

DENSE_LIMIT = 4096  # parameters; each d x d matrix then takes 134 MB
_CACHE_ENTRIES = 2**19


def dense_hessian(loss: Loss, theta: Any) -> tuple[Any, list[jax.Array]]:
    """Return the Hessian in NumPy, and the computed coefficients it was made from."""
    structure = loss.structure
    computed = structure.kernel(_coefficients)(loss.data, theta)
    coefficients = structure.linearised.coefficients(loss.data, computed)
    width = block_width(structure.linearised.product.program)
    columns = functools.partial(structure.kernel(_columns, as_written=True), coefficients)  # proofs count its rounding
    return by_blocks(columns, structure.size, width), computed


def by_blocks(columns: Callable[[int], jax.Array], size: int, width: int) -> Any:
    """Join the blocks `columns(start)`: in NumPy, unless they are being traced."""
    blocks = [columns(start) for start in range(0, size, width)]
    return (jax.numpy if is_traced(blocks) else np).concatenate(blocks)[:size].T


def unit_vectors(program: Program, start: jax.Array, dtype: Any) -> jax.Array:
    """One block of the identity, for a program whose last input is the vector."""
    return jax.nn.one_hot(start + jax.numpy.arange(block_width(program)), program.inputs[-1].shape[0], dtype=dtype)


def block_width(program: Program) -> int:
    """Choose blocks whose arrays stay in cache, unless the data, which every block reads, is larger still."""
    (size,) = program.inputs[-1].shape
    column = max(size, _largest(program))
    inputs = (var for part in program.inner or [program] for var in part.inputs)  # a loop reads a chunk at a time
    entries = max([_CACHE_ENTRIES, *(math.prod(var.shape) for var in inputs)])
    return math.ceil(size / math.ceil(size * column / max(entries, column)))


def _largest(program: Program) -> int:
    """The entries of the largest array that the program makes."""
    made = (math.prod(var.shape) for eqn in program.eqns for var in eqn.outputs)
    return max([0, *made, *map(_largest, program.inner)])


def _coefficients(structure: Structure, data: Sequence[Any], theta: jax.Array) -> list[jax.Array]:
    return structure.linearised.expansion.in_floats(*data, theta)[2:]


def _columns(structure: Structure, coefficients: Sequence[Any], start: jax.Array) -> jax.Array:
    basis = unit_vectors(structure.linearised.product.program, start, structure.dtype)
    return jax.vmap(lambda v: structure.linearised.product.evaluate_as_written(*coefficients, v)[0])(basis)
