"""Linear algebra on the host, with every result rounded against the claim. Leading axes are a batch."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from jbias._enclosure.ball import TINY, Ball, U, rounding, upward


def times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Bound the product of a nonnegative matrix and vector from above."""
    return upward(_apply(matrix, vector), vector.shape[-1])


def apply(matrix: np.ndarray, x: Ball) -> Ball:
    """Enclose the product of an exact matrix and a ball."""
    return Ball(_apply(matrix, x.mid), times(abs(matrix), upward(x.rad + rounding(abs(x.mid), x.mid.shape[-1]))))


def _apply(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return matrix @ vector if vector.ndim == 1 else np.einsum("...ij,...j->...i", matrix, vector)


def weighted(majority: Ball, minority: Ball, low: Any, high: Any) -> Ball:
    """Enclose majority + w minority for all w from `low` to `high`, within [0, 1]."""
    weight = (low + high) / 2
    mid = majority.mid + weight * minority.mid
    exact = (low == high) & ((low == 0) | (low == 1))
    spread = np.where(exact, 0, upward((high - low) / 2 + rounding(high, 2))) * abs(minority.mid)
    return Ball(mid, upward(majority.rad + high * minority.rad + spread + rounding(abs(mid))))


def norm_above(vector: np.ndarray) -> Any:
    return _plain(upward(_norm(vector), vector.shape[-1]))


def norm_below(vector: np.ndarray) -> Any:
    return _plain(np.maximum(0.0, _norm(vector) * (1 - 2 * (vector.shape[-1] + 15) * U) - TINY))


def _norm(vector: np.ndarray) -> Any:
    scale = np.maximum(abs(vector).max(-1), TINY)
    return scale * np.sqrt(((vector / scale[..., None]) ** 2).sum(-1))


def _plain(value: Any) -> Any:
    return value if np.ndim(value) else float(value)


def separation(a: Ball, b: Ball) -> tuple[Any, Any]:
    """Bound the Euclidean distance between any point of one box and any point of the other."""
    offset = abs(a.mid - b.mid)
    slack = upward(a.rad + b.rad + rounding(offset, 3))
    return norm_below(np.maximum(offset - slack, 0)), norm_above(offset + slack)


def spectral_norm(majorant: Callable[[np.ndarray], np.ndarray], weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Bound the norm of any symmetric S with |S| v <= majorant(v), and return weights to start from next time.

    Any positive weights give a bound (Collatz and Wielandt). The power method improves them while that is worth it.
    """
    best = math.inf
    for _ in range(8):
        image = majorant(weights)
        if not np.isfinite(image).all():
            break
        best = min(best, float(upward((image / weights).max())))
        if best <= 1.5 * (image @ weights) / (weights @ weights):
            break
        weights = image / image.max() + 1e-3
    return best, weights


def eigenvalues(hessian: np.ndarray, deviation: np.ndarray) -> Ball:
    """Enclose the sorted eigenvalues of every symmetric H whose rows of |H - hessian| add up to at most `deviation`.

    With V D V' from a float solver, Weyl's inequality covers H - V D V', and Ostrowski's the skew of V.
    """
    size = hessian.shape[-1]
    values, vectors = np.linalg.eigh(hessian)
    ones, magnitudes = np.ones_like(values), abs(vectors)
    columns, rows = times(magnitudes.mT, ones), times(magnitudes, ones)
    residual = times(abs(hessian - (vectors * values[..., None, :]) @ vectors.mT), ones) + deviation + size**2 * TINY
    residual += rounding(times(magnitudes, abs(values) * columns), size + 2)
    skew = times(abs(vectors.mT @ vectors - np.eye(size)), ones) + rounding(times(magnitudes.mT, rows), size)
    residual, skew = (upward(x.max(-1, keepdims=True)) for x in (residual, skew))
    return Ball(values, np.where(skew < 0.5, upward(residual + skew * abs(values)), np.inf))


def least_magnitude(values: Ball) -> Any:
    """Bound the least absolute value along the last axis from below."""
    least = np.nextafter((abs(values.mid) - values.rad).min(-1), -np.inf)
    return _plain(np.where(least > 0, least, 0.0))


def float_above(value: Fraction) -> float:
    if value > np.finfo(float).max:
        return math.inf
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)


def float_below(value: Fraction) -> float:
    nearest = float(min(value, Fraction(np.finfo(float).max)))
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)
