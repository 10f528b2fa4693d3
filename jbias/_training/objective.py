"""The loss of each row, and whether the row is classified correctly."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

RowLoss = Callable[[jax.Array, jax.Array], jax.Array]


def _cross_entropy(outputs: jax.Array, y: jax.Array) -> jax.Array:
    if _width(outputs) == 1:
        return optax.sigmoid_binary_cross_entropy(outputs.reshape(-1), y.astype(outputs.dtype))
    return optax.softmax_cross_entropy_with_integer_labels(outputs, y)


def _squared_error(outputs: jax.Array, y: jax.Array) -> jax.Array:
    if _width(outputs) == 1:
        return (jax.nn.sigmoid(outputs.reshape(-1)) - y) ** 2
    return jnp.sum((jax.nn.softmax(outputs) - jax.nn.one_hot(y, _width(outputs), dtype=outputs.dtype)) ** 2, axis=1)


LOSSES: dict[str, tuple[RowLoss, Any]] = {
    "cross_entropy": (_cross_entropy, jnp.mean),
    "squared_error": (_squared_error, jnp.mean),
    "summed_squared_error": (_squared_error, jnp.sum),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """A loss for each row, and the reduction that makes a batch's loss of them."""

    name: str
    of_rows: RowLoss
    reduce: Callable[[jax.Array], jax.Array]

    def __call__(self, outputs: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the batch's loss, and (n, 2) scores: each row's loss, and 1 where its label is predicted."""
        outputs = outputs.astype(jnp.promote_types(outputs.dtype, jnp.float32))
        losses = self.of_rows(outputs, y)
        if jnp.shape(losses) != y.shape:
            raise ValueError(
                f"loss must return one number for each row, of shape {y.shape}, not {jnp.shape(losses)}. "
                "Leave the mean over the batch to train."
            )
        table = outputs.reshape(len(y), -1)
        predicted = table[:, 0] > 0 if _width(outputs) == 1 else jnp.argmax(table, axis=1)
        right = (predicted == y) & ~jnp.isnan(table).any(axis=1)
        return self.reduce(losses), jnp.stack([losses.astype(jnp.float32), right.astype(jnp.float32)], axis=1)


def as_objective(loss: str | RowLoss) -> Objective:
    if callable(loss):
        return Objective("custom", loss, jnp.mean)
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(LOSSES)} or a function of (outputs, labels), not {loss!r}.")
    return Objective(loss, *LOSSES[loss])


def check_outputs(outputs: Any, rows: int, classes: int) -> None:
    """Refuse outputs that cannot stand for these labels. XLA would clamp a label out of range without a word."""
    shape = getattr(outputs, "shape", None)
    if shape is None or len(shape) not in (1, 2) or shape[0] != rows:
        found = f"a {type(outputs).__name__}" if shape is None else f"shape {shape} for {rows} rows"
        raise ValueError(f"the model must return one array of logits, (rows, classes) or (rows,), but gave {found}.")
    if max(_width(outputs), 2) < classes:
        raise ValueError(
            f"the labels go up to {classes - 1}, but the model's outputs have width {_width(outputs)}. "
            f"Build it with {classes} classes."
        )


def _width(outputs: jax.Array) -> int:
    return outputs.shape[1] if outputs.ndim == 2 else 1
