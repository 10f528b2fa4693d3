"""The curves of each seed, aligned with each other and with their epochs."""

from typing import Any

import numpy as np

from jbias._core.alignment import align_rows, is_pandas
from jbias._training.overcost_curves import Curve, read_curve, split_seeds


def read_seeds(
    named_curves: dict[str, Any], epochs: Any, first_epoch: int | None
) -> tuple[list[dict[str, Curve]], bool]:
    """Return the named curves of each seed, and whether there was an axis of seeds. The first name is "accuracy"."""
    if epochs is not None and first_epoch is not None:
        raise ValueError("Pass epochs or first_epoch, not both: epochs already gives the first epoch.")
    if sum(is_pandas(value) and value.ndim == 2 for value in named_curves.values()) > 1:  # their index labels the seeds
        named_curves = dict(zip(named_curves, align_rows(**named_curves), strict=True))
    columns = {name: split_seeds(value)[0] for name, value in named_curves.items()}
    seed_count, has_seed_axis = len(columns["accuracy"]), split_seeds(named_curves["accuracy"])[1]
    if epochs is not None:
        per_seed, is_per_seed = split_seeds(epochs)
        columns["epochs"] = per_seed if is_per_seed else per_seed * seed_count
    for name, column in columns.items():
        if len(column) != seed_count:
            raise ValueError(f"{name} has curves for {len(column)} seeds, and accuracy for {seed_count}.")
    longest = max(map(_count_entries, columns["accuracy"]))
    seeds = []
    for seed in range(seed_count):
        suffix = f"[{seed}]" if has_seed_axis else ""
        inputs = {name: column[seed] for name, column in columns.items()}
        seeds.append(_read_seed(inputs, suffix, first_epoch, longest))
    return seeds, has_seed_axis


def _count_entries(curve: Any) -> int:
    return len(curve) if hasattr(curve, "__len__") and getattr(curve, "ndim", 1) > 0 else 1


def _read_seed(inputs: dict[str, Any], suffix: str, first_epoch: int | None, longest: int) -> dict[str, Curve]:
    """`longest` is the length of the longest seed's curve, which epochs that are shared by all seeds have."""
    aligned = align_rows(**{name + suffix: value for name, value in inputs.items()})
    inputs = dict(zip(inputs, aligned, strict=True))
    epochs, source = inputs.pop("epochs", None), "epochs"
    indexed_name = next((name for name, value in inputs.items() if is_pandas(value)), None)
    if epochs is None and indexed_name:
        source, index = f"the index of {indexed_name}{suffix}", inputs[indexed_name].index
        if index.name is not None and index.dtype.kind in "iuf" and all(map(is_pandas, inputs.values())):
            inputs, index = {name: value.sort_index() for name, value in inputs.items()}, index.sort_values()
        epochs = _read_index(index, source, first_epoch)

    curves = {name: read_curve(value, name + suffix) for name, value in inputs.items()}
    count = len(curves["accuracy"].values)
    for name, curve in curves.items():
        if len(curve.values) != count:
            raise ValueError(
                f"{name}{suffix} has {len(curve.values)} epochs and accuracy{suffix} has {count}. "
                "Measure both at every epoch, or at the same epochs."
            )
    if epochs is None:
        epochs = np.arange(count) + (1 if first_epoch is None else first_epoch)
    else:
        epochs = _check_epochs(epochs, source, {count, len(inputs["accuracy"]), longest}, count)
    return {name: curve._replace(epochs=epochs) for name, curve in curves.items()}


def _read_index(index: Any, source: str, first_epoch: int | None) -> np.ndarray | None:
    """Return the epochs in a pandas index, or None if it only numbers or names the rows."""
    if index.nlevels > 1 and (levels := [name for name in ("epoch", "step") if name in index.names]):
        index = index.get_level_values(levels[0])
    if index.dtype.kind not in "iuf":
        if not (len(index) and all(isinstance(label, int) or str(label).isdecimal() for label in index)):
            return None
        index = index.astype(int)  # such as the column names of a CSV file
    labels = index.to_numpy()
    is_consecutive = bool((np.diff(labels) == 1).all())
    if not len(labels) or (is_consecutive and (labels[0] == 0 or first_epoch is not None)):
        return None
    if first_epoch is not None:
        raise ValueError(f"first_epoch cannot be used, because {source} gives the epochs. Omit it, or pass epochs=.")
    if is_consecutive and labels[0] > 1 and index.name is None:
        raise ValueError(
            f"{source} counts from {labels[0]:g} and has no name, so it may be epochs or the row numbers of a larger "
            "table. Pass epochs=, or first_epoch=1 to ignore the index."
        )
    return labels


def _check_epochs(given: Any, source: str, valid_lengths: set[int], count: int) -> np.ndarray:
    """Return the first `count` epochs, as integers where all are."""
    try:
        epochs = np.array(given.tolist() if hasattr(given, "tolist") else given, float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{source} must contain numbers: {error}") from error
    if epochs.ndim != 1 or len(epochs) not in valid_lengths:
        raise ValueError(
            f"{source} must have one entry for each of the {count} accuracies, but has shape {epochs.shape}."
        )
    epochs = epochs[:count]
    if not (np.isfinite(epochs).all() and epochs[0] >= 0 and (np.diff(epochs) > 0).all()):
        raise ValueError(
            f"{source} must be finite, non-negative and strictly increasing, but starts {epochs[:5].tolist()}. "
            "Sort the curves by epoch, drop repeated epochs, or pass epochs=."
        )
    return epochs if (epochs % 1).any() else epochs.astype(np.int64)
