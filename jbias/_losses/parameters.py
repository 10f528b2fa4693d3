"""A pytree of parameters as one vector. The leaves that the user's framework does not train are carried along."""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core.sharding import automatic
from jbias._losses.program import is_float


class Parameters:
    """The layout of `theta`.

    Every floating-point leaf is a parameter, with two exceptions. In an Equinox module a Python float is not, as in
    `filter_grad`. In an nnx module only the `nnx.Param` variables are, and a shared one counts once, as in `nnx.grad`.
    """

    def __init__(self, theta: Any) -> None:
        self.leaves, is_trainable, self.structure, self._rebuild = _flatten_theta(theta)
        trainable = {index: leaf for index, leaf in enumerate(self.leaves) if is_trainable[index]}
        if any(np.iscomplexobj(x) for x in trainable.values() if hasattr(x, "dtype") or isinstance(x, complex)):
            raise TypeError("theta has a complex leaf. Pass its real and imaginary parts as two real leaves.")
        self.floats = {index: leaf for index, leaf in trainable.items() if _is_float_leaf(leaf)}
        self.size = sum(math.prod(np.shape(leaf)) for leaf in self.floats.values())
        if self.size == 0:
            raise TypeError(
                "theta has no floating-point leaf, so there is nothing to differentiate. "
                "Write 0.0 for 0, or convert an integer array with .astype(float)."
            )

    @property
    def dtypes(self) -> list[Any]:
        return [jnp.result_type(leaf) for leaf in self.floats.values()]

    def get_types(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """Return the types that JAX gives the parameters under the current float64 setting."""
        is_weak = lambda leaf: type(leaf) is float or getattr(leaf, "weak_type", False)
        leaves = self.floats.values()
        return tuple(jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(x), weak_type=is_weak(x)) for x in leaves)

    def to_numpy(self) -> np.ndarray:
        return np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in self.floats.values()])

    def to_jax(self, dtype: Any) -> jax.Array:
        return _joined(list(map(automatic, self.floats.values())), np.dtype(dtype))

    def split(self, vector: Any, dtypes: Sequence[Any] | None = None) -> list[Any]:
        """Return `vector` as the parameter leaves, each cast to its entry of `dtypes`. Leading axes are kept."""
        pieces, start = [], 0
        for position, leaf in enumerate(self.floats.values()):
            stop = start + math.prod(np.shape(leaf))
            piece = vector[..., start:stop].reshape(vector.shape[:-1] + np.shape(leaf))
            pieces.append(piece if dtypes is None else piece.astype(dtypes[position]))
            start = stop
        return pieces

    def replace_floats(self, floats: Sequence[Any]) -> Any:
        """Return `theta` with `floats` as its parameter leaves."""
        new = dict(zip(self.floats, floats, strict=True))
        return self._rebuild([new.get(index, leaf) for index, leaf in enumerate(self.leaves)])

    def unflatten(self, vector: Any, dtypes: Sequence[Any] | None = None) -> Any:
        """Return `vector` in the structure of `theta`, with the leaves of `split`."""
        return self.replace_floats(self.split(vector, dtypes))

    def to_result(self, vector: np.ndarray) -> Any:
        """Return `vector` in the structure of `theta`, as read-only float64 arrays and scalars."""
        frozen = vector.copy()
        frozen.flags.writeable = False
        return self.replace_floats([piece if piece.ndim else piece[()] for piece in self.split(frozen)])


def _flatten_theta(theta: Any) -> tuple[list[Any], list[bool], Any, Callable[[list[Any]], Any]]:
    """Return the leaves, whether each can be trained, a comparable structure, and the inverse function."""
    # A framework that is not imported has no modules.
    equinox, nnx = (sys.modules.get(name) for name in ("equinox", "flax.nnx"))
    is_equinox = lambda node: equinox is not None and isinstance(node, equinox.Module)
    is_nnx = lambda node: nnx is not None and isinstance(node, nnx.Pytree)
    nodes, outer = jax.tree.flatten(theta, lambda node: is_equinox(node) or is_nnx(node))
    graphs = [node for node in nodes if is_nnx(node)]
    # Each part is a pytree, with the test of whether one of its leaves can be trained.
    parts: list[tuple[Any, Callable[[Any], bool]]] = [
        (None if is_nnx(node) else node, lambda leaf, node=node: not is_equinox(node) or hasattr(leaf, "dtype"))  # type: ignore[misc]
        for node in nodes
    ]
    if nnx is not None and graphs:
        graph, trained, fixed = nnx.split(graphs, nnx.Param, ..., graph=True)
        parts += [(trained, lambda _: True), (fixed, lambda _: False)]
    leaves, inner = jax.tree.flatten([tree for tree, _ in parts])
    is_trainable = [test(leaf) for tree, test in parts for leaf in jax.tree.leaves(tree)]
    is_graph = list(map(is_nnx, nodes))

    def rebuild_theta(leaves: list[Any]) -> Any:
        trees = jax.tree.unflatten(inner, leaves)
        merged = iter(nnx.merge(graph, *trees[-2:], copy=True) if nnx is not None and any(is_graph) else ())
        return jax.tree.unflatten(
            outer, [next(merged) if flag else x for x, flag in zip(trees, is_graph, strict=False)]
        )

    return leaves, is_trainable, (outer, inner), rebuild_theta


@functools.partial(jax.jit, static_argnums=1)
def _joined(leaves: list[Any], dtype: Any) -> jax.Array:
    return jnp.concatenate([leaf.astype(dtype).ravel() for leaf in leaves])


def _is_float_leaf(leaf: Any) -> bool:
    return isinstance(leaf, float) or (isinstance(leaf, np.ndarray | np.generic | jax.Array) and is_float(leaf.dtype))
