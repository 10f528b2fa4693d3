"""A model of either Flax interface as two pure functions."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen

from jbias._losses.models import check_linen_variables, check_nnx, mode


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """`init(key, x)` returns `(params, rest)`, and `apply(params, rest, x, key, train)` returns `(outputs, rest)`.

    `rest` is what training does not differentiate, such as running statistics. `variables(params, rest)` joins the two.
    """

    name: str
    interface: str
    init: Callable[[jax.Array, jax.Array], tuple[Any, Any]] | None  # None where the values are given
    given: tuple[Any, Any] | None
    apply: Callable[[Any, Any, jax.Array, jax.Array, bool], tuple[Any, Any]]
    variables: Callable[[Any, Any], dict[Any, Any]]


def as_network(model: Any, variables: Any, dtype: Any) -> Network:
    """Wrap `model`. With a `dtype` it computes in that type, and its variables keep theirs."""
    if isinstance(model, linen.Module):
        return _from_linen(model, variables, dtype)
    check_nnx(model, variables)
    return _from_nnx(model, dtype)


def _from_linen(model: Any, variables: Any, dtype: Any) -> Network:
    if variables is not None:
        check_linen_variables(variables)
    has_dtype = "dtype" in {field.name for field in dataclasses.fields(model)}
    if dtype is not None and has_dtype:
        model = model.clone(dtype=dtype)

    def split(variables: Any) -> tuple[Any, Any]:
        rest = {name: tree for name, tree in variables.items() if name not in ("params", "intermediates")}
        return variables.get("params", {}), rest

    def init(key: jax.Array, x: jax.Array) -> tuple[Any, Any]:
        return split(model.init(key, x, **mode(model, False)))

    def apply(params: Any, rest: Any, x: jax.Array, key: jax.Array, train: bool) -> tuple[Any, Any]:
        params = params if has_dtype else _cast(params, dtype)
        streams = {"params": key, "dropout": jax.random.fold_in(key, 1)}  # any other stream falls back on "params"
        outputs, new = model.apply(
            {"params": params, **rest}, _cast(x, dtype), rngs=streams, mutable=list(rest), **mode(model, train)
        )
        # A collection that `sow` appends to has grown, and is no state to carry.
        same = lambda name: len(jax.tree.leaves(new[name])) == len(jax.tree.leaves(rest[name]))
        return outputs, {name: new[name] if same(name) else rest[name] for name in rest}

    given = None if variables is None else split(variables)
    join = lambda params, rest: {"params": params, **rest}
    return Network(type(model).__name__, "linen", None if given else init, given, apply, join)


def _from_nnx(model: Any, dtype: Any) -> Network:
    from flax import nnx

    graphs: dict[bool, Any] = {}
    for train in (True, False):
        copy = nnx.clone(model)
        copy.train() if train else copy.eval()
        graphs[train], *parts = nnx.split(copy, nnx.Param, nnx.RngKey, nnx.RngCount, ...)
    params, keys, counts, rest = parts
    streams, layout = jax.tree.flatten(keys)

    def apply(params: Any, rest: Any, x: jax.Array, key: jax.Array, train: bool) -> tuple[Any, Any]:
        # The run's seed and step set the model's random streams, so that they are no state to carry.
        fresh = [jax.random.split(jax.random.fold_in(key, i), old.shape) for i, old in enumerate(streams)]
        zeros = jax.tree.map(jnp.zeros_like, counts)
        states = _cast(params, dtype), jax.tree.unflatten(layout, fresh), zeros, rest
        merged = nnx.merge(graphs[train], *states, copy=True)
        outputs = merged(_cast(x, dtype), **mode(model, train))
        new = dict(nnx.to_flat_state(nnx.state(merged)))
        return outputs, nnx.from_flat_state([(path, new[path]) for path, _ in nnx.to_flat_state(rest)])

    join = lambda params, rest: nnx.to_pure_dict(nnx.merge_state(params, rest))
    return Network(type(model).__name__, "nnx", None, (params, rest), apply, join)


def _cast(tree: Any, dtype: Any) -> Any:
    narrow = lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf
    return tree if dtype is None else jax.tree.map(narrow, tree)
