"""Bound how far a linear program's matrix moves when its coefficients do, without forming the matrix.

Take weights v >= 0 with sum at most 1, and run the program on every unit vector e_j with two sets of coefficients.
For each intermediate value x, `size` bounds sum_j v_j |x_j| in both runs, and `error` bounds sum_j v_j |x_j - x'_j|.
At the output, `error` therefore bounds |H - H'| v, entry by entry, at the cost of about two products.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jbias._enclosure.ball import Ball, rounding, upward
from jbias._enclosure.interpreter import Interpreter
from jbias._losses.program import Eqn


class Majorant(NamedTuple):
    size: Any
    error: Any = None


class Majorants(Interpreter[Majorant]):
    """`rounded` is 1 if one of the two runs was in floats, and 0 if both are exact.

    With exact runs, errors are linear in the coefficients' errors, so Lipschitz constants in give one out.
    """

    def __init__(self, rounded: Any) -> None:
        super().__init__()
        self.rounded = rounded

    def lift(self, x: Ball) -> Majorant:
        return Majorant(x.magnitude) if x.rad is None else Majorant(upward(x.magnitude), x.rad)

    def filled(self, x: Majorant) -> Majorant:
        return Majorant(x.size, jnp.zeros_like(x.size)) if x.error is None else x

    def move(self, eqn: Eqn, operation: Callable[..., Any], xs: list[Majorant]) -> Any:
        sizes = operation(*(x.size for x in xs))
        errors = operation(*(self.filled(x).error for x in xs), error=True)
        if isinstance(sizes, list | tuple):
            return list(map(Majorant, sizes, errors))
        return Majorant(abs(sizes), errors)

    def negate(self, x: Majorant) -> Majorant:
        return x

    def add(self, eqn: Eqn, a: Majorant, b: Majorant) -> Majorant:
        return self.total(eqn, jnp.add, 2, [a, b])

    def total(self, eqn: Eqn, operation: Callable[..., Array], terms: int, xs: list[Majorant]) -> Majorant:
        return self._result(operation(*(x.size for x in xs)), operation(*(self.filled(x).error for x in xs)), terms)

    def product(self, eqn: Eqn, operation: Callable[..., Array], terms: int, a: Majorant, b: Majorant) -> Majorant:
        error = 0 if b.error is None else operation(a.size, b.error)
        error += 0 if a.error is None else operation(a.error, b.size)
        return self._result(operation(a.size, b.size), error, terms)

    def _result(self, size: Array, error: Any, terms: int) -> Majorant:
        size = upward(size, 2 * terms)  # room for this rounding, and for that of the run in floats
        return Majorant(size, upward(error + self.rounded * rounding(size, terms), terms))
