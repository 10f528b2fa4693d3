"""A user's own arrays as a data set."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jbias._core.alignment import align_rows, is_pandas
from jbias.datasets._dataset import Dataset
from jbias.datasets._sampling import channel_statistics, generator


def from_arrays(
    X: Any,
    y: Any,
    groups: Any,
    *,
    minority: Any = None,
    test: float | tuple[Any, Any, Any] | None = None,
    seed: int = 0,
    name: str = "data",
    feature_names: Sequence[str] | None = None,
    augment: bool = False,
) -> Dataset:
    """Check and gather rows, labels and groups, from NumPy, JAX, PyTorch, pandas or lists.

    pandas inputs are aligned by index, in the row order of the first.

    Args:
        X: numbers with a leading axis of rows, used as they are; or uint8 images (n, height, width, channels), which
            are normalised by their own mean and deviation.
        y: the labels. Numbers are kept. Texts are numbered in sorted order, and named in `class_names`.
        groups: the group of each row, as any number of distinct values; or a Boolean mask of the minority.
        minority: the group, or a list of the groups, that form the minority. By default the smallest.
        test: held-out `(X, y, groups)`, or the share of each group to hold out at random.
        seed: draws that share.
        augment: whether training crops and flips the images at random.

    >>> import jbias
    >>> data = jbias.datasets.from_arrays([[0.0], [1], [2], [3], [4]], list("nnyyy"), list("aabbc"))
    >>> data, data.group_names, data.class_names
    (data: 5 rows of 1 features, 1 in the minority, ('a', 'b', 'c'), ('n', 'y'))
    """
    X, y, groups = align_rows(X=X, y=y, groups=groups)
    parts = [_part(X, y, groups, "")]
    rows = len(parts[0][0])
    if isinstance(test, tuple | list) and len(test) == 3:
        test_X, test_y, test_groups = align_rows(test=test)[0]
        parts.append(_part(test_X, test_y, test_groups, "test's "))
        _check_alike(parts[0][0], parts[1][0], *(list(getattr(each, "columns", ())) for each in (X, test[0])))
    elif test is not None and not (isinstance(test, numbers.Real) and 0 < test < 1):
        raise ValueError("test must be a tuple (X, y, groups), or a share above 0 and below 1.")
    inputs, labels, members = (
        np.concatenate(arrays) if arrays[1:] else arrays[0] for arrays in zip(*parts, strict=True)
    )
    if augment and inputs.ndim != 4:
        raise ValueError("augment=True needs images of shape (n, height, width, channels).")

    class_names: tuple[str, ...] = ()
    if labels.dtype.kind == "U":
        values, labels = np.unique(labels, return_inverse=True)
        class_names = tuple(values.tolist())
    codes, group_names, rare = _groups(members, rows, minority)
    columns = getattr(X, "columns", ()) if feature_names is None else feature_names
    if len(columns) and (len(columns),) != inputs.shape[1:]:
        raise ValueError(f"feature_names has {len(columns)} names, but a row of X has shape {inputs.shape[1:]}.")
    labels = labels if labels.dtype.kind == "f" else labels.astype(np.int32)
    data = Dataset(name, inputs, labels, rare, tuple(map(str, columns)), codes, group_names, class_names=class_names)

    held_out = np.arange(len(inputs)) >= rows
    if isinstance(test, numbers.Real):
        for code in range(len(group_names)):
            drawn = generator(seed, code).permutation(np.flatnonzero(codes == code))
            held_out[drawn[: min(round(test * len(drawn)), len(drawn) - 1)]] = True
    if test is not None and not rare[held_out].any():
        raise ValueError("test holds no row of the minority, so nothing could be measured on it. Hold out more.")
    train = data if test is None else data.take(~held_out)
    mean, std = channel_statistics(train.X) if inputs.dtype == np.uint8 else (None, None)
    held = None if test is None else dataclasses.replace(data.take(held_out), mean=mean, std=std)
    return dataclasses.replace(train, mean=mean, std=std, augment=augment, test=held)


def _part(X: Any, y: Any, groups: Any, prefix: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    inputs = _array(X)
    if inputs.ndim < 2 or not inputs.size:
        raise ValueError(f"{prefix}X must have shape (rows, features) or more axes, but has shape {inputs.shape}.")
    if inputs.dtype == np.uint8 and inputs.ndim > 2:
        if inputs.ndim != 4 or (inputs.shape[1] in (1, 3) and inputs.shape[3] > 4):
            raise ValueError(
                f"{prefix}X holds uint8 images of shape {inputs.shape}, which must be (n, height, width, channels). "
                "Use X[..., None] for grey images, and X.transpose(0, 2, 3, 1) if the channels come first."
            )
    else:
        try:
            if inputs.dtype.kind not in "fi":  # signed integers may index an embedding
                inputs = inputs.astype(float, casting="safe" if inputs.dtype.kind in "cmM" else "unsafe")
        except (TypeError, ValueError) as error:
            raise ValueError(f"{prefix}X must hold real numbers: {error}. Encode categories first.") from error
        if not (finite := np.isfinite(inputs)).all():
            row = np.argmin(finite.reshape(len(inputs), -1).all(1))
            raise ValueError(f"{prefix}X has a missing or infinite value in row {row}. Fill it in or drop the row.")
    return inputs, _column(y, f"{prefix}y", len(inputs)), _column(groups, f"{prefix}groups", len(inputs))


def _check_alike(train: np.ndarray, test: np.ndarray, columns: list[Any], test_columns: list[Any]) -> None:
    if train.shape[1:] != test.shape[1:] or (columns and test_columns and columns != test_columns):
        raise ValueError(f"test's X must have the columns of X, in order. The shapes are {test.shape}, {train.shape}.")
    if (train.dtype == np.uint8) != (test.dtype == np.uint8):
        raise ValueError(f"test's X is {test.dtype} and X is {train.dtype}. Give both as uint8 images, or neither.")


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _column(values: Any, name: str, rows: int) -> np.ndarray:
    """Return numbers, Booleans or texts, none of them missing."""
    import pandas as pd

    if isinstance(values, Mapping):
        raise TypeError(
            f"{name} must have one label per row, but is a dict with the keys {list(values)[:8]}. Convert a dict of "
            "masks with np.select(list(masks.values()), list(masks), default='other')."
        )
    column = _array(values)
    if column.shape != (rows,):
        raise ValueError(f"{name} must have one entry for each of the {rows:,} rows, but has shape {column.shape}.")
    # In a list of texts NumPy would turn NaN into the text "nan".
    if (missing := pd.isna(np.array(values, object) if isinstance(values, list | tuple) else column)).any():
        raise ValueError(f"{name} has a missing value in row {missing.argmax()}. Fill it in or drop the row.")
    if column.dtype == object:
        column = np.array(column.tolist())
    return column if column.dtype.kind in "biuf" else column.astype(str)


def _groups(members: np.ndarray, rows: int, minority: Any) -> tuple[np.ndarray, tuple[str, ...], np.ndarray]:
    """Return each row's group, the names of the groups, and the minority. The first `rows` are for training."""
    distinct, codes = np.unique(members, return_inverse=True)
    values, sizes = distinct.tolist(), np.bincount(codes[:rows], minlength=len(distinct))
    if len(values) < 2:
        raise ValueError(f"groups is {values[0]!r} in every row. It needs a minority and a majority.")
    if not sizes.all():
        raise ValueError(f"groups has {values[sizes.argmin()]!r} in test only. Every group needs training rows.")
    names = tuple(map(str, values))
    if minority is None and members.dtype == bool:
        minority, names = True, ("majority", "minority")
    elif minority is None:
        if np.count_nonzero(sizes == sizes.min()) > 1:
            raise ValueError("Several groups are the smallest. Name the minority with minority=.")
        minority = values[sizes.argmin()]
    if isinstance(minority, Mapping) or is_pandas(minority):
        raise TypeError(
            f"minority must name a group or a list of groups, but is a {type(minority).__name__}. Pass a Boolean mask "
            "as groups."
        )
    chosen = list(minority) if isinstance(minority, list | tuple | set | np.ndarray) else [minority]
    if not chosen or not set(chosen) < set(values):
        raise ValueError(f"minority must be some but not all of the groups {values[:20]}, but got {chosen[:20]}.")
    return codes.astype(np.int32), names, np.isin(codes, [values.index(value) for value in set(chosen)])
