"""Making a minority rarer, and a data set smaller."""

import dataclasses
import numbers

import numpy as np

from jbias.datasets._dataset import Dataset


def generator(seed: int, stream: int = 0) -> np.random.RandomState:
    """NumPy promises that this generator, unlike its newer ones, draws the same rows in every release."""
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, but is {seed!r}.")
    return np.random.RandomState([seed, stream])


def thin(data: Dataset, imbalance: float, seed: int) -> Dataset:
    """Keep a random share `imbalance` of the minority. For one seed, a smaller share is a subset of a larger one."""
    if not isinstance(imbalance, numbers.Real) or not 0 < imbalance <= 1:
        raise ValueError(
            f"imbalance is the share of the minority's rows to keep, above 0 and at most 1, but is {imbalance!r}. "
            "For 1%, write 0.01."
        )
    rows = generator(seed).permutation(np.flatnonzero(data.minority))
    if not (count := round(imbalance * len(rows))):
        raise ValueError(f"imbalance={imbalance:g} keeps none of the {len(rows):,} minority rows. Raise it.")
    return data if count == len(rows) else data.take(np.delete(np.arange(len(data.y)), rows[count:]))


def first_of_each(labels: np.ndarray, count: int) -> np.ndarray:
    """Mark the first `count` rows of each label."""
    kept = np.zeros(len(labels), bool)
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    if not isinstance(count, numbers.Integral) or not 1 <= count <= min(map(len, groups)):
        raise ValueError(f"per_class must be a whole number from 1 to {min(map(len, groups)):,}, but is {count!r}.")
    for rows in groups:
        kept[rows[:count]] = True
    return kept


def shrink(data: Dataset, size: int) -> Dataset:
    """Average square images down to `size` pixels a side."""
    rows, side, _, channels = data.X.shape
    if not isinstance(size, numbers.Integral) or size < 1 or side % size:
        raise ValueError(f"size must divide {side}, the side of the images, but is {size!r}.")
    if size == side:
        return data
    step, total = side // size, np.zeros((rows, size, size, channels), np.uint32)
    for down, across in np.ndindex(step, step):
        total += data.X[:, down::step, across::step]
    return dataclasses.replace(data, X=((total + step**2 // 2) // step**2).astype(np.uint8))


def channel_statistics(images: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the mean and the deviation of each channel of uint8 images over 255. A constant channel gets 1."""
    levels, means, deviations = np.arange(256) / 255, [], []
    for channel in range(images.shape[-1]):
        parts = np.array_split(images[..., channel], 1 + images.size // 10**7)  # bincount widens to 64 bits
        counts = sum(np.bincount(part.ravel(), minlength=256) for part in parts)
        means.append(float(np.average(levels, weights=counts)))
        spread = float(np.average((levels - means[-1]) ** 2, weights=counts) ** 0.5)
        deviations.append(spread if np.count_nonzero(counts) > 1 else 1.0)
    return tuple(means), tuple(deviations)
