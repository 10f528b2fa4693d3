"""Matrix products and convolutions of H v, with their operands laid out the way XLA runs fastest.

On CPU, XLA runs X' D at less than half the speed it reaches on D' X, and a convolution that is not
NHWC x HWIO dozens of times slower inside a loop than outside. Derivatives are full of both.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jbias._losses.program import Eqn

_PATCHES = 2**24  # entries; the most that one unfolded image may take


class Plan(NamedTuple):
    """`combine(left(a), right(b))` is the operation. An operand that stays fixed is arranged once. None leaves it."""

    left: Callable[[Array], Array] | None
    right: Callable[[Array], Array] | None
    combine: Callable[[Array, Array], Array]


def plan(eqn: Eqn, fixed: tuple[bool, ...]) -> Plan | None:
    """Return a faster way to evaluate `eqn`, if there is one, given which of its operands stay fixed."""
    if eqn.name == "dot_general" and any(fixed):
        return _product(eqn, fixed.index(True))
    if eqn.name == "conv_general_dilated":
        return (fixed[0] and _unfolded(eqn)) or _convolution(eqn)
    return None


def _product(eqn: Eqn, side: int) -> Plan | None:
    """Put a large fixed operand where it is read as stored: on the left if its last axes are summed, else the right."""
    summed, batch = eqn.params["dimension_numbers"]
    sizes, rank = [math.prod(var.shape) for var in eqn.inputs], len(eqn.inputs[side].shape)
    if batch[0] or sizes[side] <= sizes[1 - side] or not summed[side]:
        return None
    swap = side == (rank - 1 in summed[side])
    count = len(eqn.inputs[1].shape) - len(summed[1])

    def combine(a: Array, b: Array) -> Array:
        result = eqn.bind(b, a, dimension_numbers=(summed[::-1], batch)) if swap else eqn.bind(a, b)
        # XLA would swap the operands again to absorb a transpose of the result. It cannot see through this zero.
        result += 0 * (a, b)[side][(0,) * rank]
        return result.transpose(np.roll(np.arange(result.ndim), -count)) if swap else result

    return Plan(None, None, combine)


def _standard(eqn: Eqn) -> tuple[tuple[int, ...], ...]:
    """The orders of axes that make the image NHWC, the kernel HWIO and the output NHWC."""
    image, kernel, output = eqn.params["dimension_numbers"]
    return (image[0], *image[2:], image[1]), (*kernel[2:], kernel[1], kernel[0]), (output[0], *output[2:], output[1])


def _transposer(order: tuple[int, ...]) -> Callable[[Array], Array] | None:
    return None if list(order) == sorted(order) else lambda x: x.transpose(order)


def _convolution(eqn: Eqn) -> Plan:
    image, kernel, output = _standard(eqn)
    last = len(image) - 1
    channels_last = (0, last, *range(1, last))
    numbers = lax.ConvDimensionNumbers(channels_last, (last, last - 1, *range(last - 1)), channels_last)
    combine = lambda x, w: eqn.bind(x, w, dimension_numbers=numbers).transpose(np.argsort(output))
    return Plan(_transposer(image), _transposer(kernel), combine)


def _unfolded(eqn: Eqn) -> Plan | None:
    """A fixed image is unfolded into its patches, which leaves one matrix product."""
    params, (image, kernel, output) = eqn.params, _standard(eqn)
    *window, channels, _ = (eqn.inputs[1].shape[axis] for axis in kernel)
    rows, *places, features = (eqn.outputs[0].shape[axis] for axis in output)
    height, width = rows * math.prod(places), math.prod(window) * channels
    grouped = params["feature_group_count"] * params["batch_group_count"] > 1
    if grouped or not 0 < height * width <= _PATCHES or min(math.prod(window), math.prod(places)) > 49:
        return None
    by_window = math.prod(window) <= math.prod(places)  # in the gradient of a kernel, the places are the few
    if by_window and channels >= 8:  # XLA's own convolution is as fast
        return None
    few, many = (window, places) if by_window else (places, window)
    step, stride = (params[key] for key in ("rhs_dilation", "window_strides")[:: 1 if by_window else -1])

    def unfold(x: Array) -> Array:
        edges = [
            (low, high, gap - 1) for (low, high), gap in zip(params["padding"], params["lhs_dilation"], strict=True)
        ]
        x = lax.pad(x.transpose(image), jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
        cut = lambda at: tuple(
            slice(a * s, a * s + (n - 1) * t + 1, t) for a, s, n, t in zip(at, step, many, stride, strict=True)
        )
        pieces = [x[:, *cut(at)] for at in itertools.product(*map(range, few))]
        return jnp.stack(pieces, -2 if by_window else 1).reshape(height, width)

    def combine(patches: Array, w: Array) -> Any:
        result = jnp.matmul(patches, w.reshape(width, features), precision="highest")
        return result.reshape(rows, *places, features).transpose(np.argsort(output))

    return Plan(unfold, _transposer(kernel), combine)
