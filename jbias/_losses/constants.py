"""Compare the constants of two traces of one loss: to detect randomness, and to undo JAX's rounding of data.

Without float64, JAX rounds a NumPy array or a Python number to float32 as it enters a trace. That is a cast, which is
read as the identity, so the unrounded value is taken from a second trace in float64. It is taken only if it is used at
the corresponding position and rounds to the user's constant. A constant that depends on the dtype in any other way,
such as `finfo(dtype).eps` or a random draw, keeps the value of the user's own call.
"""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jbias._core.memory import same_bytes
from jbias._losses.program import is_float
from jbias._losses.tracing import CASTS, IDENTITIES, Site


class Constant(NamedTuple):
    site: Site
    dtype: Any
    value: Any


class Use(NamedTuple):
    """An equation, or its use of a constant. `key` holds what stays the same when only the precision changes."""

    key: tuple[Any, ...]
    constant: Constant | None = None


def list_uses(jaxpr: Any, site: tuple[int | str, ...] = ()) -> Iterator[Use]:
    pairs = enumerate(zip(jaxpr.constvars, jaxpr.consts, strict=True))
    constants = {var: Constant((*site, "constant", index), var.aval.dtype, value) for index, (var, value) in pairs}

    def look_up(atoms: Sequence[Any], site: tuple[int | str, ...]) -> list[Constant | None]:
        read_literal = lambda index, x: Constant((*site, "literal", index), x.aval.dtype, x.val)
        return [read_literal(index, x) if isinstance(x, Literal) else constants.get(x) for index, x in enumerate(atoms)]

    def use(label: Any, operands: list[Constant | None]) -> Iterator[Use]:
        return (Use((label, index, np.shape(x.value)), x) for index, x in enumerate(operands) if x)

    for index, eqn in enumerate(jaxpr.eqns):
        name, operands = eqn.primitive.name, look_up(eqn.invars, (*site, index))
        if name in CASTS or name in IDENTITIES:  # only one of the two traces may have it
            constants.update((var, x) for var, x in zip(eqn.outvars, operands, strict=False) if x)
            continue
        label = len(site), name, eqn.params.get("name")
        yield Use((label, *(x for x in jax.tree.leaves(eqn.params) if isinstance(x, int))))
        yield from use(label, operands)
        for position, inner in enumerate(jaxprs_in_params(eqn.params)):
            yield from list_uses(inner, (*site, index, position))
    yield from use(len(site), look_up(jaxpr.outvars, site))


def match_constants(own: Sequence[Use], other: Sequence[Use]) -> tuple[dict[Site, Any], bool]:
    """Return the constants of `other` that have more digits than their equals in `own`, and whether all were equal."""
    keys = [use.key for use in own], [use.key for use in other]
    all_equal = keys[0] == keys[1]
    blocks: Any = (
        [(0, 0, len(own))] if all_equal else difflib.SequenceMatcher(None, *keys, autojunk=False).get_matching_blocks()
    )
    pairs = {
        (first.site, second.site): (first, second)
        for own_start, other_start, length in blocks
        for offset in range(length)
        if (first := own[own_start + offset].constant) and (second := other[other_start + offset].constant)
    }
    unrounded: dict[Site, Any] = {}
    for first, second in pairs.values():
        if not _rounds_to(second.value, first):
            all_equal = False
        elif is_float(first.dtype) and is_float(second.dtype) and second.dtype.itemsize > first.dtype.itemsize:
            unrounded.setdefault(first.site, second.value)
    return unrounded, all_equal


def _rounds_to(value: Any, constant: Constant) -> bool:
    values = [value, constant.value]
    if value is constant.value or any(isinstance(x, jax.core.Tracer) for x in values):
        return True
    are_keys = [isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in values]
    if any(are_keys):
        with jax.ensure_compile_time_eval():
            return all(are_keys) and same_bytes(*(np.asarray(jax.random.key_data(x)) for x in values))
    with np.errstate(all="ignore"):
        return same_bytes(*(np.asarray(x).astype(constant.dtype, copy=False) for x in values))
