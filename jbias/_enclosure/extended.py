"""About 70 bits of precision at a point: each value is an exact float, the head, plus a small ball, the tail.

Heads only meet in operations that make no rounding error, in whatever order or fusion the device takes them. All that
rounds happens in the tails, some twenty bits further down, and ball arithmetic counts it.
"""

import dataclasses
import decimal
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jbias._enclosure import ball, elementary, matrices, series
from jbias._enclosure.ball import TINY, Ball, settle, upward
from jbias._enclosure.balls import Balls, rescales
from jbias._enclosure.interpreter import Interpreter
from jbias._losses.linalg import matmul, mirror_lower_triangle
from jbias._losses.program import Eqn
from jbias._losses.smooth import signed

_STEPS = 1024  # table entries for each doubling of exp
_LEAST_GRID = -480  # the product of two grid steps must not underflow


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Extended:
    head: Any
    tail: Ball | None = None

    @classmethod
    def of(cls, x: Ball) -> "Extended":
        if x.rad is None:
            return cls(x.mid)
        return cls(settle(x.mid), Ball(jnp.zeros_like(x.mid), x.rad))

    @property
    def rest(self) -> Ball:
        return Ball(jnp.zeros_like(self.head)) if self.tail is None else self.tail

    def to_ball(self) -> Ball:
        if self.tail is None:
            return Ball(self.head)
        whole = Ball(self.head) + self.tail
        return Ball(whole.mid, jnp.where((self.tail.mid == 0) & (self.tail.radius == 0), 0, whole.rad))

    def __neg__(self) -> "Extended":
        return Extended(-self.head, None if self.tail is None else -self.tail)

    def __add__(self, other: "Extended") -> "Extended":
        head = self.head + other.head
        moved = head - self.head
        lost = (self.head - (head - moved)) + (other.head - moved)  # Knuth's two-sum
        tails = (x.tail for x in (self, other) if x.tail is not None)
        return settle(Extended(head, sum(tails, Ball(lost, TINY + 0 * abs(lost)))))

    def __sub__(self, other: "Extended") -> "Extended":
        return self + -other

    def __mul__(self, other: "Extended") -> "Extended":
        return _product(jnp.multiply, 1, self, other)


def _split(x: Extended, bits: int, largest: Array) -> tuple[Array, Ball]:
    """Return the head rounded to a grid of at most 2^bits steps up to `largest`, and all that is left over."""
    grid = jnp.clip(series.exponent_of(largest) + 1 - bits, _LEAST_GRID, 1022)
    top = jax.lax.round(x.head * series.two_to(-grid)) * series.two_to(grid)
    left = Ball(x.head - top, TINY + 0 * abs(top))
    return top, left if x.tail is None else left + x.tail


def _largest(x: Array) -> Array:
    return jnp.max(abs(x), initial=0)  # a NaN that this drops still reaches the tail


def _product(operation: Callable[[Array, Array], Array], terms: int, a: Extended, b: Extended) -> Extended:
    bits = (53 - (terms - 1).bit_length()) // 2
    (a_top, a_left), (b_top, b_left) = (_split(x, bits, x.head if terms == 1 else _largest(x.head)) for x in (a, b))
    tail = ball.product(operation, terms, Ball(a_top), b_left) + ball.product(operation, terms, a_left, b.to_ball())
    return _checked(operation(a_top, b_top), tail)


def _total(operation: Callable[..., Array], terms: int, xs: list[Extended]) -> Extended:
    largest = functools.reduce(jnp.maximum, (_largest(x.head) for x in xs))
    tops, lefts = zip(*(_split(x, 53 - terms.bit_length(), largest) for x in xs), strict=True)
    return _checked(operation(*tops), ball.total(operation, terms, *lefts))


def _checked(head: Array, tail: Ball) -> Extended:
    return settle(Extended(head, Ball(tail.mid, tail.radius + 0 * abs(head))))


def _number(value: float) -> Extended:
    return Extended(jnp.asarray(value, jnp.float64))


def _choose(condition: Array, a: Extended, b: Extended) -> Extended:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), _filled(a), _filled(b))


def _filled(x: Extended) -> Extended:
    return Extended(x.head, Ball(x.rest.mid, x.rest.radius))


@functools.cache
def _exp_table() -> np.ndarray:
    """Rows of (head, tail): 2^(j / _STEPS) for each j, then log(2) / _STEPS."""
    with decimal.localcontext(decimal.Context(prec=50)):
        step = decimal.Decimal(2).ln() / _STEPS
        values = [*((j * step).exp() for j in range(_STEPS)), step]
        return np.array([(float(value), float(value - decimal.Decimal(float(value)))) for value in values])


def _from_table(index: Any) -> Extended:
    row = jnp.asarray(_exp_table()).at[index].get(mode="clip")
    return Extended(row[..., 0], Ball(row[..., 1], row[..., 0] * 2.0**-100))


def _exp(x: Extended) -> Extended:
    """exp(x) = 2^(k / _STEPS) (1 + r + r^2 q(r)), with |r| < 2^-11 and |q'| < 1."""
    plain = x.to_ball()
    k = settle(jnp.round(jnp.clip(plain.mid, -600, 600) * (_STEPS / math.log(2))))
    r = x - Extended(k) * _from_table(_STEPS)
    small = r.to_ball()
    q = Ball(series.horner(small.mid, [1 / math.factorial(n) for n in range(2, 8)]), upward(small.rad + 2.0**-49))
    index = k.astype(jnp.int64)
    fraction = _from_table(index % _STEPS) * (_number(1) + r + Extended(jnp.zeros_like(k), small * small * q))
    scale = series.two_to(index // _STEPS)
    precise = Extended(fraction.head * scale, fraction.rest * Ball(scale))
    return _choose(small.magnitude < 2.0**-11, precise, Extended.of(elementary.FUNCTIONS["exp"](plain)))


def _log(x: Extended) -> Extended:
    guess = settle(series.log(x.to_ball().mid))
    return Extended(guess, elementary.FUNCTIONS["log1p"]((x * _exp(Extended(-guess)) - _number(1)).to_ball()))


def _reciprocal(x: Extended) -> Extended:
    plain = x.to_ball()
    guess = settle(1 / plain.mid)
    return Extended(guess, (_number(1) - x * Extended(guess)).to_ball() * elementary.power(plain, -1.0))


def _sqrt(x: Extended) -> Extended:
    root = elementary.power(x.to_ball(), 0.5)
    guess = Extended(settle(root.mid))
    tail = (x - guess * guess).to_ball() * elementary.power(root + Ball(guess.head), -1.0)
    return _choose(guess.head > 0, Extended(guess.head, tail), Extended.of(root))


def _power(x: Extended, exponent: float) -> Extended:
    if not exponent.is_integer():
        return _power(_sqrt(x), 2 * exponent)
    if exponent < 0:
        return _power(_reciprocal(x), -exponent)
    if exponent == 1:
        return x
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _decay(x: Extended) -> tuple[Array, Extended]:
    """Return a guess at x >= 0, and exp(-x) where it says so, else exp(x). Either guess gives right results."""
    positive = settle(x.to_ball().mid >= 0)
    return positive, _exp(_choose(positive, -x, x))


def _sigmoid(x: Extended) -> Extended:
    positive, small = _decay(x)
    return _choose(positive, _number(1), small) * _reciprocal(_number(1) + small)


def _bell(x: Extended) -> Extended:
    _, small = _decay(x)
    return small * _power(_number(1) + small, -2.0)


def _logaddexp(a: Extended, b: Extended) -> Extended:
    positive, small = _decay(a - b)
    return _choose(positive, a, b) + _log(_number(1) + small)


def _invert_matrix(a: Extended) -> Extended:
    """For any R, A^-1 = R + (I - R A) A^-1."""
    size, plain = a.head.shape[-1], matrices.enclose_inverse(a.to_ball())
    residual = Extended(jnp.eye(size)) - _product(matmul, size, Extended(plain.mid), a)
    return Extended(plain.mid, matrices.multiply_matrices(residual.to_ball(), plain))


def _factor_cholesky(a: Extended) -> Extended:
    """If the factor is C + D, both lower triangular, then D = C Phi(C^-1 (A - C C' - D D') C^-T), as in `matrices`."""
    size, multiply = a.head.shape[-1], matrices.multiply_matrices
    plain, transpose = matrices.enclose_cholesky(a.to_ball()), functools.partial(jax.tree.map, jnp.matrix_transpose)
    guess = settle(jnp.tril(jnp.where(abs(plain.mid) < TINY, 0, plain.mid)))
    deviation, inverse = plain - Ball(guess), matrices.enclose_inverse(Ball(guess))
    residual = jax.tree.map(mirror_lower_triangle, a) - _product(matmul, size, Extended(guess), Extended(guess.mT))
    excess = residual.to_ball() - multiply(deviation, transpose(deviation))
    correction = multiply(multiply(inverse, excess), transpose(inverse)) * Ball(jnp.tri(size) - 0.5 * jnp.eye(size))
    return Extended(guess, multiply(Ball(guess), correction))


_FUNCTIONS: dict[str, Callable[..., Extended]] = {
    "jbias_exp": _exp,
    "jbias_expm1": lambda x: _exp(x) - _number(1),
    "jbias_log": _log,
    "jbias_log1p": lambda x: _log(_number(1) + x),
    "jbias_softplus": lambda x, sign=1: _logaddexp(signed(x, sign), _number(0)),
    "jbias_sigmoid": lambda x, sign=1: _sigmoid(signed(x, sign)),
    "jbias_bell": _bell,
    "jbias_tanh": lambda x: _number(2) * _sigmoid(x + x) - _number(1),
    "jbias_power": _power,
    "jbias_logaddexp": _logaddexp,
    "jbias_inverse": _invert_matrix,
    "jbias_cholesky": _factor_cholesky,
}


class ExtendedBalls(Interpreter[Extended]):
    """Whatever has no rule here (comparisons, erf, sin) is done on plain balls, at their precision."""

    def lift(self, x: Ball) -> Extended:
        return Extended.of(x)

    def filled(self, x: Extended) -> Extended:
        return _filled(x)

    def move(self, eqn: Eqn, operation: Callable[..., Any], xs: list[Extended]) -> Any:
        heads = operation(*(x.head for x in xs))
        if all(x.tail is None for x in xs):
            return list(map(Extended, heads)) if isinstance(heads, list | tuple) else Extended(heads)
        tails = Balls().move(eqn, lambda *arrays, error=True: operation(*arrays, error=True), [x.rest for x in xs])
        return list(map(Extended, heads, tails)) if isinstance(heads, list | tuple) else Extended(heads, tails)

    def negate(self, x: Extended) -> Extended:
        return -x

    def add(self, eqn: Eqn, a: Extended, b: Extended) -> Extended:
        return a + b if eqn.varies else _exact_if_known(Balls().add(eqn, a.to_ball(), b.to_ball()), a + b)

    def total(self, eqn: Eqn, operation: Callable[..., Array], terms: int, xs: list[Extended]) -> Extended:
        result = _total(operation, terms, xs)
        if eqn.varies:
            return result
        return _exact_if_known(Balls().total(eqn, operation, terms, [x.to_ball() for x in xs]), result)

    def product(self, eqn: Eqn, operation: Callable[..., Array], terms: int, a: Extended, b: Extended) -> Extended:
        result = _product(operation, terms, a, b)
        if eqn.name != "mul" or (eqn.varies and not rescales(eqn)):
            return result
        return _exact_if_known(Balls().product(eqn, operation, terms, a.to_ball(), b.to_ball()), result)

    def other(self, eqn: Eqn, operands: list[Any]) -> Any:
        if eqn.name in _FUNCTIONS:
            return _FUNCTIONS[eqn.name](*operands, **eqn.params)
        plain = Balls()
        result = plain.other(eqn, [x.to_ball() if isinstance(x, Extended) else x for x in operands])
        self.require(plain.decided)
        return jax.tree.map(lambda x: self.lift(x) if isinstance(x, Ball) else x, result, is_leaf=_is_ball)


def _is_ball(x: Any) -> bool:
    return isinstance(x, Ball)


def _exact_if_known(plain: Ball, precise: Extended) -> Extended:
    """Keep the exact constants that plain balls know, so that both decide the same ties."""
    return _choose(plain.rad == 0, Extended(plain.mid), precise)
