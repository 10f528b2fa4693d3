"""Roots and extremes of sums of decaying exponentials, in plain floats."""

import math
from collections.abc import Callable

import numpy as np

Curve = Callable[[np.ndarray], np.ndarray]  # times -> values

# As a function of log t, each exponential is one fixed smooth step, about a decade wide.
_SAMPLES_A_DECADE = 48


def bisect(reached: Callable[[float], bool], low: float, high: float) -> float:
    """Return the point between `low`, where `reached` is false, and `high`, where it is true, at which it changes."""
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if reached(middle) else (middle, high)
    return float(high)


def first_crossing(curve: Curve, fastest: float, slowest: float) -> float | None:
    """Return the first time at which a curve made of these rates is at most zero, or None if it never is."""
    times, values = _samples(curve, fastest, slowest)
    below = np.flatnonzero(values <= 0)
    if not len(below):
        return None
    return bisect(lambda t: curve(np.array([t]))[0] <= 0, times[max(int(below[0]) - 1, 0)], times[below[0]])


def supremum(curve: Curve, fastest: float, slowest: float) -> float:
    """Return the largest value of a curve made of these rates."""
    return -float(_samples(lambda times: -curve(times), fastest, slowest)[1].min())


def _samples(curve: Curve, fastest: float, slowest: float) -> tuple[np.ndarray, np.ndarray]:
    """Sample from time 0 until the slowest term underflows, and at the bottom of every dip on the way."""
    first, last = 1e-4 / fastest, 750 / slowest
    times = np.append(0, np.geomspace(first, last, math.ceil(_SAMPLES_A_DECADE * math.log10(last / first))))
    values = curve(times)
    dips = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
    if not len(dips):
        return times, values
    low, high = times[dips], times[dips + 2]
    for _ in range(28):  # each round halves the bracket, and the error in the value goes as its square
        middle, width = (low + high) / 2, (high - low) / 64
        falls = curve(middle + width) < curve(middle - width)
        low, high = np.where(falls, middle - width, low), np.where(falls, high, middle + width)
    times, order = np.unique(np.append(times, low), return_index=True)
    return times, np.append(values, curve(low))[order]
