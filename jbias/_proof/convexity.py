"""Read from a program that a loss is convex, with a Hessian whose kernel is the same at every point.

That holds for an affine function plus a nonnegative combination of squares, exp, logaddexp, log-sum-exp and -log Phi of
affine maps. If L1 and L0 are of this kind and L1 has one nondegenerate critical point, every L1 + w L0 has a positive
definite Hessian everywhere and grows without bound, so its one minimiser moves smoothly with w. Mere convexity would
not do: (x - 1)^4 / 4 + x - 2 w x is degenerate at w = 1/2.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jbias._enclosure.ball import Ball
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed
from jbias._enclosure.interpreter import MOVES, PRODUCTS, SUMS, Unsupported, on_floats
from jbias._losses.program import Eqn, Var
from jbias._losses.structure import Structure


class Shape(NamedTuple):
    convex: bool  # of the kind above
    quadratic: bool  # the Hessian is constant


class _Signs(NamedTuple):
    """Arrays that are positive wherever a quantity may be positive, or may be negative, and 0 elsewhere."""

    plus: Any
    minus: Any

    def flipped(self) -> "_Signs":
        return _Signs(self.minus, self.plus)


class _Affine(NamedTuple):
    base: Var  # this value is `base` times constants, entry by entry
    factor: _Signs


class _Curved(NamedTuple):
    """An affine function plus a combination of convex atoms."""

    weights: _Signs
    quadratic: bool
    pure: str | None = None  # "exp" or "square": nothing but such atoms and constants...
    positive: Any = None  # ...and whether no constant or weight among them is negative


class _Root(NamedTuple):
    square: _Curved


class _Unknown(Exception):
    """The program is not of the kind that this file reads."""


def shape_of(loss: Enclosed) -> Shape:
    try:
        return Shape(*map(bool, jax.device_get(loss.run(_read))))
    except Unsupported:
        return Shape(False, False)


def _read(structure: Structure, data: list[Any]) -> tuple[Any, Any]:
    reader, derived = _Reader(), structure.value
    try:
        (loss,) = reader.call(derived, *data, _affine(derived.program.inputs[-1]))
    except _Unknown:
        return False, False
    if isinstance(loss, _Curved):
        return reader.decided & (loss.weights.minus == 0), reader.decided & loss.quadratic
    return (False, False) if isinstance(loss, _Root) else (reader.decided, reader.decided)


def _affine(var: Var) -> _Affine:
    return _Affine(var, _Signs(jnp.ones(var.shape), jnp.zeros(var.shape)))


def _atom(var: Var, pure: str | None = None) -> _Curved:
    return _Curved(_affine(var).factor, pure == "square", pure, True)


def _signs(x: Ball) -> _Signs:
    lo, hi = x.ends()
    return _Signs(jnp.where(hi <= 0, 0.0, 1.0), jnp.where(lo >= 0, 0.0, 1.0))


def _multiply(operation: Any, a: _Signs, b: _Signs) -> _Signs:
    either = lambda x, y: jnp.minimum(operation(a.plus, x) + operation(a.minus, y), 1)
    return _Signs(either(b.plus, b.minus), either(b.minus, b.plus))


def _never_negative(signs: _Signs) -> Array:
    return jnp.all(signs.minus == 0)


class _Reader(Balls):
    """Constants are enclosed as usual. What depends on the parameters is only classified."""

    def equation(self, eqn: Eqn, operands: list[Any]) -> Any:
        if not eqn.varies:
            return super().equation(eqn, operands)
        name, output = eqn.name, eqn.outputs[0]
        if name == "scan" and _is_log_sum_exp_loop(eqn, operands):
            return [_atom(var) for var in eqn.outputs]
        if any(var.varies and not var.is_float for var in eqn.inputs + eqn.outputs):
            raise _Unknown
        if name in ("stop_gradient", "reduce_max"):  # a shift that cancels: see `rewrite`
            return _affine(output)
        xs = [operand for operand, var in zip(operands, eqn.inputs, strict=True) if var.is_float]
        if name.startswith("jbias_"):
            return self._function(name.removeprefix("jbias_"), eqn.params.get("exponent"), output, *xs)
        if any(isinstance(x, _Root) for x in xs):
            raise _Unknown
        operation = functools.partial(on_floats, eqn, operands, error=True)
        if name == "convert_element_type":
            return xs[0]
        if name == "neg":
            return _negated(xs[0])
        if name in ("add", "add_any", "sub"):
            return _combined(eqn, jnp.add, [xs[0], _negated(xs[1]) if name == "sub" else xs[1]])
        if name in MOVES or name in SUMS:
            return _combined(eqn, operation, xs)
        if name in PRODUCTS and len(xs) == 2:
            return _product(eqn, operation, *xs)
        raise _Unknown

    def _function(self, name: str, exponent: float | None, output: Var, *xs: Any) -> Any:
        x = xs[0]
        if all(isinstance(operand, _Affine | Ball) for operand in xs):
            if name in ("exp", "expm1", "softplus", "logaddexp"):
                return _atom(output, "exp" if name == "exp" else None)
            if name == "log_ndtr":
                return _negated(_atom(output))
            if exponent == 2:
                return _atom(output, "square")
        elif isinstance(x, _Curved) and (x.pure, name, exponent) in _OF_PURE_SUMS:
            self.require(x.positive)
            return _Root(x) if exponent else _atom(output)
        elif isinstance(x, _Root) and exponent == 2:
            return x.square
        raise _Unknown


_OF_PURE_SUMS = {("exp", "log", None), ("exp", "log1p", None), ("square", "power", 0.5)}


def _is_log_sum_exp_loop(eqn: Eqn, operands: list[Any]) -> bool:
    """Whether a loop only copies affine values and takes their logaddexp, which leaves log-sum-exps of affine maps."""
    body = eqn.params["body"]
    steps = [step for step in body.eqns if step.varies]
    return (
        not any(isinstance(x, _Curved | _Root) for x in operands)
        and all(var.is_float for part in (body, *steps) for var in part.inputs + part.outputs if var.varies)
        and all(var.is_float for var in body.outputs)
        and all(step.name in MOVES or step.name == "jbias_logaddexp" for step in steps)
    )


def _negated(x: Any) -> Any:
    if isinstance(x, _Affine):
        return _Affine(x.base, x.factor.flipped())
    return _Curved(x.weights.flipped(), x.quadratic) if isinstance(x, _Curved) else -x


def _combined(eqn: Eqn, operation: Any, xs: list[Any]) -> Any:
    """Apply an operation that copies and adds entries."""
    curved = [x for x in xs if isinstance(x, _Curved)]
    if not curved:
        return [_affine(var) for var in eqn.outputs]
    shapes = [var.shape for var in eqn.inputs if var.is_float]
    weights = [x.weights if isinstance(x, _Curved) else (jnp.zeros(s),) * 2 for x, s in zip(xs, shapes, strict=True)]
    plus, minus = (jax.tree.leaves(operation(*side)) for side in zip(*weights, strict=True))
    kinds = {x.pure if isinstance(x, _Curved) else None for x in xs if not isinstance(x, Ball)}
    pure = kinds.pop() if len(kinds) == 1 and eqn.name != "gather" else None  # a gather may fill in any number
    checks = [x.positive if isinstance(x, _Curved) else _never_negative(_signs(x)) for x in xs] if pure else []
    rest = all(x.quadratic for x in curved), pure, jnp.all(jnp.array(checks, bool))
    return [_Curved(_Signs(*pair), *rest) for pair in zip(plus, minus, strict=True)]


def _product(eqn: Eqn, operation: Any, a: Any, b: Any) -> Any:
    output = eqn.outputs[0]
    if isinstance(b, Ball):
        a, b, operation = b, a, functools.partial(lambda f, y, x: f(x, y), operation)
    if isinstance(a, Ball) and isinstance(b, _Curved):
        positive = b.pure and b.positive & _never_negative(_signs(a))
        return _Curved(_multiply(operation, _signs(a), b.weights), b.quadratic, b.pure, positive)
    if isinstance(a, Ball):
        scaled = eqn.name == "mul" and output.shape == b.base.shape
        return _Affine(b.base, _multiply(operation, _signs(a), b.factor)) if scaled else _affine(output)
    if not (isinstance(a, _Affine) and isinstance(b, _Affine)):
        raise _Unknown
    if a.base == b.base and _pairs_like_entries(eqn):
        weights = _multiply(operation, a.factor, b.factor)
        return _Curved(weights, True, "square", _never_negative(weights))
    return _Curved(_Signs(*(jnp.ones(output.shape),) * 2), True)


def _pairs_like_entries(eqn: Eqn) -> bool:
    if eqn.name != "dot_general":
        return eqn.name == "mul"
    (left, right), (left_batch, right_batch) = eqn.params["dimension_numbers"]
    return (left, left_batch) == (right, right_batch) and len(left) + len(left_batch) == len(eqn.inputs[0].shape)
