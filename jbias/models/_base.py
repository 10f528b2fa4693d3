"""What all models share: their calling convention, and the checks of their fields and inputs."""

import dataclasses
import numbers
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jbias._core.checks import check_switches

_LAYOUTS = {
    None: "a batch of shape (rows, ...)",
    2: "a table of shape (rows, columns)",
    4: "images of shape (batch, height, width, channels)",
}


class Classifier(nn.Module):
    """A network from a batch to its logits, of shape (batch, `classes`).

    `dtype` is the type it computes in: by default the widest of float32, the input's and the parameters'. Parameters
    and running statistics start as float32, and the logits are at least that. With `train=True`, BatchNorm needs
    `mutable=["batch_stats"]` and dropout needs `rngs={"dropout": key}`.
    """

    classes: int = 10
    dtype: Any = None

    input_ndim: ClassVar[int | None] = 4
    counts: ClassVar[tuple[str, ...]] = ()  # the fields that hold a positive integer, or a tuple of them
    fractions: ClassVar[tuple[str, ...]] = ()  # the fields that hold a number in [0, 1)

    def __post_init__(self) -> None:
        for field in ("classes", *self.counts):
            value, several = getattr(self, field), isinstance(getattr(type(self), field), tuple)
            if not (isinstance(value, tuple) and all(map(_is_count, value)) if several else _is_count(value)):
                wanted = "a tuple of positive integers" if several else "a positive integer"
                raise ValueError(f"{field} must be {wanted}, not {value!r}.")
        switches = (field.name for field in dataclasses.fields(self) if isinstance(field.default, bool))
        check_switches(**{name: getattr(self, name) for name in switches})
        for field in self.fractions:
            if not (isinstance(value := getattr(self, field), numbers.Real) and 0 <= float(value) < 1):
                raise ValueError(f"{field} must be at least 0 and below 1, not {value!r}.")
        if self.dtype is not None and not jnp.issubdtype(self.dtype, jnp.floating):
            raise ValueError(f"dtype must be a floating-point type such as 'bfloat16', not {self.dtype!r}.")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: ArrayLike, train: bool = False) -> jax.Array:
        x = jnp.asarray(x)
        if x.ndim < 2 or self.input_ndim not in (None, x.ndim):
            hint = " The model 'mlp' takes tables and images alike." if x.ndim > 1 else ""
            raise ValueError(f"{type(self).__name__} takes {_LAYOUTS[self.input_ndim]}, not shape {x.shape}.{hint}")
        if x.dtype == jnp.uint8 and x.ndim == 4 and not self.is_initializing():
            raise TypeError("the images are raw bytes. Normalise them as in training: a Dataset's inputs() does so.")
        params = jax.tree.leaves(self.variables.get("params", {}))
        x = x.astype(jnp.result_type(jnp.float32, x, *params) if self.dtype is None else self.dtype)
        logits = self.logits(x.transpose(1, 2, 0, 3) if self.input_ndim == 4 else x, train)
        return logits.astype(jnp.promote_types(logits.dtype, jnp.float32))

    def logits(self, x: jax.Array, train: bool) -> jax.Array:
        """The network itself. Images arrive with the axes (height, width, batch, channels)."""
        raise NotImplementedError


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0
