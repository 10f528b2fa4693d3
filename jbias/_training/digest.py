"""Digests that tell whether two data sets, models or optimisers are the same, in this process or another.

An optax optimiser is a pair of closures with no name and no equality. So functions are compared by what they compute:
their traced operations, with every constant.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params


def of_arrays(tree: Any) -> str:
    return _hash(piece for leaf in jax.tree.leaves(tree) for piece in _array(leaf))


def of_programs(*jaxprs: Any) -> str:
    return _hash(_value(jaxprs))


def primitives(jaxpr: Any) -> set[str]:
    """Return the names of the operations in a jaxpr, at any depth."""
    eqns = jaxpr.eqns
    inner = (primitives(body) for eqn in eqns for body in jaxprs_in_params(eqn.params))
    return {eqn.primitive.name for eqn in eqns}.union(*inner)


def _hash(pieces: Iterator[Any]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(f"{piece};".encode() if isinstance(piece, str) else piece)
    return digest.hexdigest()[:16]


def _array(value: Any) -> Iterator[Any]:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.ascontiguousarray(value)
    yield f"{array.dtype}{array.shape}"
    yield array.reshape(-1).view(np.uint8)


def _program(jaxpr: Any) -> Iterator[Any]:
    numbers: dict[Any, int] = {}

    def atoms(some: Any) -> Iterator[Any]:
        for atom in some:
            if isinstance(atom, Literal):
                yield from _array(atom.val)
            else:
                yield f"{numbers.setdefault(atom, len(numbers))}{atom.aval.shape}{atom.aval.dtype}"

    yield from _value(jaxpr.consts)
    yield from atoms([*jaxpr.constvars, *jaxpr.invars])
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        yield from _value(eqn.params)
        yield from atoms([*eqn.invars, *eqn.outvars])
    yield from atoms(jaxpr.outvars)


def _value(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from _value(item)
    elif hasattr(value, "eqns"):
        yield from _program(value)
    elif isinstance(value, np.ndarray | jax.Array):
        yield from _array(value)
    elif callable(value):  # a derivative rule or a callback, whose text holds addresses and paths
        yield "function"
    else:
        yield re.sub("0x[0-9a-f]+", "", repr(value))
