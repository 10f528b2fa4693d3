"""What every loader returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jbias._core.alignment import align_rows, is_pandas
from jbias._core.checks import check_switches
from jbias._core.result import Result


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Dataset(Result):
    """Rows with labels and groups, as NumPy arrays. `from_arrays` makes one from your own, and checks them.

    Attributes:
        X: a float table (n, d), or uint8 images (n, height, width, channels).
        y: the labels (n,).
        minority: Boolean (n,).
        feature_names: a name for each column of a table.
        groups: (n,) indices into `group_names`. By default 0 for the majority and 1 for the minority.
        test: the held-out rows, or None.
        mean, std: for each channel. A model sees images as (X / 255 - mean) / std.
        augment: whether training pads each image by 4, crops it back at random, and flips it at random.
        class_names: a name for each label, where they are known.
    """

    name: str
    X: np.ndarray
    y: np.ndarray
    minority: np.ndarray
    feature_names: tuple[str, ...] = ()
    groups: np.ndarray = None  # type: ignore[assignment]
    group_names: tuple[str, ...] = ("majority", "minority")
    test: "Dataset | None" = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    augment: bool = False
    class_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_switches(augment=self.augment)
        columns = {name: getattr(self, name) for name in ("X", "y", "minority", "groups")}
        for name, column in zip(columns, align_rows(**columns), strict=True):
            if isinstance(column, Mapping):
                raise TypeError(f"{name} must be an array with one entry per row, but is a dict.")
            if is_pandas(column):
                object.__setattr__(self, name, column.to_numpy())
        if self.groups is None:
            object.__setattr__(self, "groups", np.asarray(self.minority, np.int32))
        for name in ("y", "minority", "groups"):
            if (rows := len(getattr(self, name))) != len(self.X):
                raise ValueError(f"{name} has {rows:,} rows and X has {len(self.X):,}. Give one entry for each row.")

    @property
    def classes(self) -> int:
        """The number of outputs that a classifier needs."""
        if self.class_names:
            return len(self.class_names)
        if np.ndim(self.y) != 1 or (self.y < 0).any() or (self.y % 1).any():
            raise ValueError(f"The labels of {self.name} are not classes. Number the classes 0, 1, 2 and so on.")
        return max(2, int(self.y.max()) + 1, self.test.classes if self.test else 0)

    def inputs(self) -> np.ndarray:
        """Return `X` as a model sees it, in float32: images are scaled and normalised, tables are as they are."""
        inputs = self.X.astype(np.float32)
        if self.X.dtype == np.uint8:
            inputs /= 255
        if self.mean is not None:
            inputs -= np.asarray(self.mean, np.float32)
        if self.std is not None:
            inputs /= np.asarray(self.std, np.float32)
        return inputs

    def take(self, rows: Any) -> "Dataset":
        """Return the given rows (indices, a mask or a slice). The held-out rows stay as they are."""
        chosen = {name: getattr(self, name)[rows] for name in ("X", "y", "minority", "groups")}
        return dataclasses.replace(self, **chosen)

    def __str__(self) -> str:
        rows, *shape = self.X.shape
        kind = f"rows of {shape[0]} features" if len(shape) == 1 else f"arrays of {' x '.join(map(str, shape))}"
        text = f"{self.name}: {rows:,} {kind}, {self.minority.sum():,} in the minority"
        if self.test:
            text += f"; {len(self.test.y):,} held out, {self.test.minority.sum():,} in the minority"
        return text
