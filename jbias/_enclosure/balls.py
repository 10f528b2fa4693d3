"""The interpreter on balls: what a program can return for any input in a box or an ellipsoid."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jbias._enclosure import ball
from jbias._enclosure.ball import Ball, settle, upward
from jbias._enclosure.elementary import FUNCTIONS
from jbias._enclosure.interpreter import REARRANGEMENTS, Interpreter, Unsupported
from jbias._enclosure.matrices import MATRIX_FUNCTIONS
from jbias._losses.program import Eqn

_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_STAIRCASES = {"floor", "ceil", "round"}
_TOTAL_ORDERS = {"lt_to", "le_to", "eq_to"}  # in which -0.0 is below 0.0
_EXACT_ON_DATA = _STAIRCASES | _TOTAL_ORDERS | {"convert_element_type", "max", "reduce_max", "sort", "top_k"}


class Balls(Interpreter[Ball]):
    """If `decided` ends true and an output is finite, that output is a smooth function on the whole input."""

    def lift(self, x: Ball) -> Ball:
        return x

    def filled(self, x: Ball) -> Ball:
        return Ball(x.mid, x.radius)

    def move(self, eqn: Eqn, operation: Callable[..., Any], xs: list[Ball]) -> Any:
        mids = operation(*(x.mid for x in xs))
        many = isinstance(mids, list | tuple)
        if all(x.rad is None for x in xs):
            return [Ball(mid) for mid in mids] if many else Ball(mids)
        rads = operation(*(x.radius for x in xs), error=True)
        reshapes = eqn.name == "broadcast_in_dim" and math.prod(eqn.outputs[0].shape) == math.prod(eqn.inputs[0].shape)
        joint = xs[0].joint and (eqn.name in REARRANGEMENTS or reshapes)
        return [Ball(*pair, joint) for pair in zip(mids, rads, strict=True)] if many else Ball(mids, rads, joint)

    def negate(self, x: Ball) -> Ball:
        return -x

    def add(self, eqn: Eqn, a: Ball, b: Ball) -> Ball:
        result = a + b
        if not eqn.varies:
            result = _exact_where((_whole(a) & _whole(b)) | _are_opposite(a, b), result)
        elif eqn.inputs[1].varies and b.rad is None:  # a frozen shift, as in a softmax whose whole row is masked
            result = _exact_where(_are_opposite(a, b), result)
        absorbed = (_infinite(a) | _infinite(b)) & jnp.isinf(result.mid)  # as where a softmax is masked with -inf
        return Ball(result.mid, jnp.where(absorbed, 0 * (a.radius + b.radius), result.rad))

    def total(self, eqn: Eqn, operation: Callable[..., Array], terms: int, xs: list[Ball]) -> Ball:
        result = ball.total(operation, terms, *xs)
        if eqn.varies or terms > 2**26:
            return result
        return _exact_where(jnp.array([_whole(x).all() for x in xs]).all(), result)

    def product(self, eqn: Eqn, operation: Callable[..., Array], terms: int, a: Ball, b: Ball) -> Ball:
        result = ball.product(operation, terms, a, b)
        if eqn.name != "mul":
            return result
        if eqn.varies:  # the zeros of a ReLU stay exact when it is rescaled, so that they may tie
            return _exact_where(_zero(a if eqn.inputs[0].varies else b), result) if rescales(eqn) else result
        result = _exact_where((_whole(a) & _whole(b)) | _zero(a) | _zero(b), result)
        infinite = (_infinite(a) & _whole(b)) | (_whole(a) & _infinite(b))  # as in -ones * inf
        return Ball(result.mid, jnp.where(infinite & jnp.isinf(result.mid), 0, result.rad))

    def other(self, eqn: Eqn, operands: list[Any]) -> Any:
        name, x = eqn.name, operands[0] if operands else None
        if name.startswith("jbias_"):
            return (FUNCTIONS | MATRIX_FUNCTIONS)[name.removeprefix("jbias_")](*operands, **eqn.params)
        if name in _COMPARISONS:
            return self._compare(eqn, *operands)
        if name == "convert_element_type" and not isinstance(x, Ball):
            value = eqn.bind(x)
            self.require(abs(value) < 2.0**53)
            return Ball(value)
        if not isinstance(x, Ball):
            raise Unsupported(name)
        if name == "stop_gradient":  # marks a value that the result does not depend on, so any constant will do
            return Ball(settle(x.mid + 0 * x.radius))
        if name == "is_finite":
            self.require(_known(x))
            return jnp.isfinite(x.mid)
        if name == "argmax":
            return self._argmax(eqn, x)
        if name in _EXACT_ON_DATA and all(y.rad is None for y in operands if isinstance(y, Ball)):
            for y in operands:  # XLA's maximum may drop a NaN
                self.require(~jnp.isnan(y.mid) if isinstance(y, Ball) else True)
            results = eqn.bind(*(y.mid if isinstance(y, Ball) else y for y in operands))
            pairs = zip(results if isinstance(results, list | tuple) else [results], eqn.outputs, strict=True)
            return [Ball(result) if var.is_float else result for result, var in pairs]
        if name == "convert_element_type" and not eqn.varies:
            self.require((x.rad == 0) & jnp.isfinite(x.mid))
            return eqn.bind(x.mid)
        if name == "sort" and eqn.params["num_keys"] == 1:
            return self._sort(eqn, operands)
        if name == "top_k":
            return self._select_top_k(eqn, x)
        if name in _TOTAL_ORDERS:
            self.require((x.magnitude != 0) | (operands[1].magnitude != 0))  # the signs of zeros are not tracked
            return self._compare(eqn, *operands)
        if name in _STAIRCASES:
            lo, hi = (eqn.bind(end) for end in x.ends())
            self.require(lo == hi)
            return self.filled(Ball(lo))
        if name == "max":  # only of constants: see `rewrite`
            return Ball(eqn.bind(x.mid, operands[1].mid), jnp.maximum(x.radius, operands[1].radius))
        if name == "reduce_max":  # likewise; a sum of radii keeps a NaN, which XLA's maximum may drop
            return Ball(eqn.bind(x.mid), upward(x.rad.sum(eqn.params["axes"]), x.rad.size))
        raise Unsupported("a cast to integers" if name == "convert_element_type" else name)

    def _compare(self, eqn: Eqn, a: Ball, b: Ball) -> Array:
        if eqn.inputs[0] == eqn.inputs[1]:  # x != x, which is how isnan is written
            self.require(_known(a))
        elif a.rad is not None or b.rad is not None:
            (a_lo, a_hi), (b_lo, b_hi) = a.ends(), b.ends()
            self.require((a_hi < b_lo) | (b_hi < a_lo) | ((a.radius == 0) & (b.radius == 0)))
        if eqn.name not in ("eq", "ne"):  # max and sign are written with these, and must not lose a NaN
            self.require(~jnp.isnan(a.mid) & ~jnp.isnan(b.mid))
        return eqn.bind(a.mid, b.mid)

    def _sort(self, eqn: Eqn, operands: list[Any]) -> list[Any]:
        arrays, layout = jax.tree.flatten([self.filled(x) if isinstance(x, Ball) else x for x in operands])
        results = jax.tree.unflatten(layout, eqn.bind(*arrays, is_stable=True))
        lo, hi, exact = (
            jnp.moveaxis(array, eqn.params["dimension"], 0) for array in (*results[0].ends(), results[0].rad == 0)
        )
        may_tie = eqn.params["is_stable"] or len(operands) == 1  # otherwise the order of ties is unspecified
        self.require((hi[:-1] < lo[1:]) | ((hi[:-1] == lo[1:]) & exact[:-1] & exact[1:] & may_tie))
        return results

    def _select_top_k(self, eqn: Eqn, x: Ball) -> list[Any]:
        """Each of the first k entries, in the order of the midpoints, must be above all later ones, or tie exactly."""
        axis, k, mid = eqn.params["axis"], eqn.params["k"], settle(x.mid)
        _, order = eqn.bind(mid, k=mid.shape[axis], is_stable=True)
        ranked = jax.tree.map(lambda array: jnp.take_along_axis(array, order, axis, mode="clip"), Ball(mid, x.radius))
        lo, hi, exact = (jnp.moveaxis(array, axis, 0) for array in (*ranked.ends(), ranked.rad == 0))
        may_tie = exact & eqn.params["is_stable"]
        self.require(~jnp.isnan(lo) & ~jnp.isnan(hi))
        later, later_strict = (
            jax.lax.cummax(ends[1:], reverse=True)[:k] for ends in (hi, jnp.where(may_tie, -jnp.inf, hi))
        )
        lo, may_tie = lo[: len(later)], may_tie[: len(later)]
        self.require((later < lo) | (may_tie & (later == lo) & ((later_strict < lo) | (later_strict == -jnp.inf))))
        take = lambda array: jax.lax.slice_in_dim(array, 0, k, axis=axis)
        return [jax.tree.map(take, ranked), take(order)]

    def _argmax(self, eqn: Eqn, x: Ball) -> Array:
        (axis,), (lo, hi) = eqn.params["axes"], x.ends()
        index = eqn.bind(x.mid)
        winner = jnp.expand_dims(index, axis)
        floor, spread = (jnp.take_along_axis(array, winner, axis, mode="clip") for array in (lo, x.radius))
        is_winner = jnp.indices(lo.shape, sparse=True)[axis] == winner
        beaten = (hi < floor) | ((hi == floor) & (x.radius == 0) & (spread == 0))
        self.require((is_winner & jnp.isfinite(lo)) | (~is_winner & beaten))
        return index


def rescales(eqn: Eqn) -> bool:
    """Whether a product is that of an array and a constant scalar."""
    return bool(eqn.outputs[0].shape) and any(not (var.varies or var.shape) for var in eqn.inputs)


# Labels and masks go through arithmetic before they meet a comparison or a test of sign, as in 1 - y.
def _whole(x: Ball) -> Array:
    return (x.radius == 0) & (abs(x.mid) <= 2.0**26) & (x.mid == jnp.floor(x.mid))


def _zero(x: Ball) -> Array:
    return (x.radius == 0) & (x.mid == 0)


def _are_opposite(a: Ball, b: Ball) -> Array:
    return (a.radius == 0) & (b.radius == 0) & (a.mid == -b.mid)


def _infinite(x: Ball) -> Array:
    return (x.radius == 0) & (abs(x.mid) == jnp.inf)


def _known(x: Ball) -> Array:
    """Finite, or a stored infinity or NaN. Where arithmetic made the NaN, the user's own formula may have a value."""
    return (x.radius == 0) | (jnp.isfinite(x.mid) & jnp.isfinite(x.radius))


def _exact_where(exact: Array, x: Ball) -> Ball:
    return Ball(x.mid, jnp.where(exact, 0 * x.rad, x.rad))
