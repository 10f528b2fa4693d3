"""Handwritten digits, which come with scikit-learn (Alpaydin and Kaynak 1998, CC BY 4.0)."""

import dataclasses

import numpy as np

from jbias.datasets._dataset import Dataset
from jbias.datasets._sampling import first_of_each, thin

_PER_CLASS = 130


def digits(rare: int = 4, keep: int = 50) -> Dataset:
    """Odd (1) against even (0) on 8 x 8 images, where only the first `keep` images of the digit `rare` are kept.

    Those are the minority. Pixels lie in [0, 1]. Nothing is downloaded.

    >>> import jbias
    >>> jbias.datasets.digits()
    digits: 1,666 rows of 64 features, 50 in the minority
    """
    data = _all_digits(rare)
    minority = data.minority
    if keep not in range(1, minority.sum() + 1):
        raise ValueError(f"keep must be from 1 to {minority.sum()}, the number of images of {rare}, but is {keep!r}.")
    kept = data.take(~minority | (np.cumsum(minority) <= keep))
    return dataclasses.replace(kept, y=(kept.y % 2).astype(float))


def ten_digits(imbalance: float = 10 / _PER_CLASS, seed: int = 0, *, rare: int = 8) -> Dataset:
    """Ten classes. The first 130 images of each digit are for training, and those of `rare` are thinned."""
    data = _all_digits(rare)
    train = first_of_each(data.y, _PER_CLASS)
    return dataclasses.replace(thin(data.take(train), imbalance, seed), test=data.take(~train))


def _all_digits(rare: int) -> Dataset:
    from sklearn.datasets import load_digits

    if rare not in range(10):
        raise ValueError(f"rare must be a digit from 0 to 9, but is {rare!r}.")
    images = load_digits()
    labels = images.target.astype(np.int32)
    return Dataset("digits", images.data / 16, labels, labels == rare, tuple(images.feature_names))
