"""Data sets by name, ready for training."""

import inspect
from collections.abc import Callable
from typing import Any

from jbias._core.checks import check_options
from jbias.datasets._adult import adult_with_test
from jbias.datasets._cifar import cifar2, cifar10
from jbias.datasets._dataset import Dataset
from jbias.datasets._digits import ten_digits
from jbias.datasets._eurosat import eurosat

_LOADERS: dict[str, Callable[..., Dataset]] = {
    "adult": adult_with_test,
    "cifar10": cifar10,
    "cifar2": cifar2,
    "digits": ten_digits,
    "eurosat": eurosat,
}
NAMES = tuple(_LOADERS)


def load(name: str, imbalance: float | None = None, seed: int = 0, **options: Any) -> Dataset:
    """Return one of `NAMES`, with whole numbers as labels and with its held-out rows in `.test`.

    Args:
        imbalance: the share of the minority's training rows that is kept. By default 1% for "cifar10", 154 of 5,000
            for "cifar2", 10 of 130 for "digits", and all of them for "adult" and "eurosat".
        seed: draws those rows.
        options: those of `cifar10`, `cifar2` and `eurosat`. "digits" takes `rare` (8), and "adult" takes `folder` and
            `encoding`: "one-hot" (108 columns) or "codes" (14 columns, each category as a number).

    >>> import jbias
    >>> jbias.datasets.load("digits")
    digits: 1,180 rows of 64 features, 10 in the minority; 497 held out, 44 in the minority
    """
    if name not in NAMES:
        raise ValueError(f"There is no data set {name!r}. Choose one of {', '.join(NAMES)}, or use from_arrays.")
    check_options(name, options, list(inspect.signature(_LOADERS[name]).parameters)[2:])
    if imbalance is not None:
        options["imbalance"] = imbalance
    return _LOADERS[name](seed=seed, **options)
