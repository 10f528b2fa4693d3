"""A data set as it lies on the device, the order of an epoch, and the batches cut from both."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbias._training.digest import of_arrays
from jbias.datasets import Dataset

PADDING = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The training rows, then the held-out ones, in NumPy. The first `count` are for training."""

    arrays: dict[str, np.ndarray]  # what goes to the device: X, y, and for images or given statistics shift and scale
    count: int
    groups: np.ndarray
    minority: np.ndarray
    group_names: tuple[str, ...]
    augment: bool

    @property
    def total(self) -> int:
        return len(self.groups)

    @property
    def classes(self) -> int:
        return int(self.arrays["y"].max()) + 1

    def digest(self) -> str:
        return of_arrays([self.arrays, self.count, self.groups, self.minority, self.augment])

    def plan(self, seed: int, epoch: int) -> np.ndarray:
        """Return, for each draw of an epoch, its row, the corner of its crop and whether it is flipped.

        It depends on the seed and the epoch alone, so a resumed run and every host draw the same.
        """
        rng = np.random.default_rng([seed, epoch])
        order = rng.permutation(self.count)[:, None]
        draws = [rng.integers((2 * PADDING + 1, 2 * PADDING + 1, 2), size=(self.count, 3))] if self.augment else []
        return np.concatenate([order, *draws], axis=1, dtype=np.int32)


def as_rows(dataset: Dataset) -> Rows:
    if not isinstance(dataset, Dataset):
        raise TypeError(
            f"dataset must be a jbias.datasets.Dataset, not {type(dataset).__name__}. "
            "Make one with jbias.datasets.load or jbias.datasets.from_arrays."
        )
    parts = [dataset] if dataset.test is None else [dataset, dataset.test]
    X, y, groups, minority = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("X", "y", "groups", "minority")
    )
    if not dataset.minority.any():
        raise ValueError("dataset has no training row in the minority, so there is no minority to follow.")
    if y.ndim != 1 or not np.all(np.isfinite(y) & (y >= 0) & (y == np.floor(y))):
        raise ValueError("train classifies: the labels dataset.y must be a vector of the whole numbers 0, 1, 2, ...")
    pixels = X.dtype == np.uint8
    if not pixels:
        codes = X.dtype.kind in "iu" and np.abs(X).max() < 2**31  # they may index an embedding
        with np.errstate(over="ignore"):
            X = X.astype(np.int32 if codes else np.float32, copy=False)
        if not np.isfinite(X).all():
            raise ValueError("dataset.X holds values that are not finite in float32. Fill, rescale or drop them.")
    if dataset.augment and X.ndim != 4:
        raise ValueError(f"augmentation needs images of shape (rows, height, width, channels), not {X.shape}.")
    arrays = {"X": X, "y": y.astype(np.int32)}
    if pixels or dataset.mean is not None or dataset.std is not None:
        unit = 255.0 if pixels else 1.0
        arrays["shift"] = np.asarray(unit * np.asarray(0.0 if dataset.mean is None else dataset.mean), np.float32)
        arrays["scale"] = np.asarray(1 / (unit * np.asarray(1.0 if dataset.std is None else dataset.std)), np.float32)
    return Rows(arrays, len(dataset.y), groups, minority, tuple(dataset.group_names), bool(dataset.augment))


def cut(data: dict[str, Any], draws: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the inputs and labels of some lines of a plan. Lines that name only a row are not augmented."""
    x, y = (data[name].at[draws[:, 0]].get(mode="promise_in_bounds") for name in "Xy")
    if draws.shape[1] > 1:
        x = jax.vmap(_augment)(x, draws[:, 1:])
    if "shift" in data:
        x = (x.astype(jnp.float32) - data["shift"]) * data["scale"]
    return x, y


def _augment(image: jax.Array, draw: jax.Array) -> jax.Array:
    padded = jnp.pad(image, ((PADDING, PADDING), (PADDING, PADDING), (0, 0)))
    crop = jax.lax.dynamic_slice(padded, (draw[0], draw[1], jnp.int32(0)), image.shape)
    return jnp.where(draw[2] == 1, crop[:, ::-1], crop)
