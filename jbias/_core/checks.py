"""Checks of the plain arguments that many functions take."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np


def is_traced(values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def check_positive(**values: Any) -> None:
    for name, value in values.items():
        if not (is_number(value) and (is_traced(value) or 0 < value < math.inf)):
            raise ValueError(f"{name} must be a finite number above 0, but is {value!r}.")


def check_counts(least: int = 1, /, **values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, bool) or not (isinstance(value, int | np.integer) and value >= least):
            raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}.")


def check_options(owner: str, options: Iterable[str], known: Sequence[str]) -> None:
    if unknown := sorted(set(options).difference(known)):
        raise TypeError(f"{owner} has no option {unknown[0]!r}. Its options are {', '.join(known)}.")


def check_switches(**values: Any) -> None:
    for name, value in values.items():
        if isinstance(value, str):  # any text would count as true
            raise TypeError(f"{name} must be True or False, but is the text {value!r}.")


def checked_share(name: str, value: Any) -> float:
    if not (is_number(value) and 0 < value < 1):
        raise ValueError(f"{name} must be a number between 0 and 1, such as 0.01, but is {value!r}.")
    return float(value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray | jax.Array) and np.ndim(value) == 0
