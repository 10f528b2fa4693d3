"""Limited-memory BFGS that starts from a true Hessian, and keeps going after the loss has run out of digits."""

import collections
import math
from collections.abc import Callable

import numpy as np

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]
_MEMORY = 30
_TOLERANCE = 1e-10  # of a step, relative to the point


def descend(
    evaluate: Evaluate, precondition: Callable[[np.ndarray], np.ndarray], x: np.ndarray, steps: int, stride: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the last point with its value and gradient.

    Each step is first tried no longer than `stride`, or twice the longest so far, so as not to leap over a well.
    """
    value, gradient = evaluate(x)
    history: collections.deque[tuple[np.ndarray, np.ndarray, float]] = collections.deque(maxlen=_MEMORY)
    scale = 1.0
    for _ in range(steps):
        direction, weights = -gradient, []
        for move, change, curvature in reversed(history):
            weights.append(move @ direction / curvature)
            direction = direction - weights[-1] * change
        direction = scale * precondition(direction)
        for (move, change, curvature), weight in zip(history, reversed(weights), strict=True):
            direction += (weight - change @ direction / curvature) * move
        if not (length := float(np.linalg.norm(direction))) > _TOLERANCE * np.linalg.norm(x):
            break
        direction *= min(1, stride / length)
        if (found := _line_search(evaluate, x, value, gradient @ direction, direction)) is None:
            break
        move, change = found[0] - x, found[2] - gradient
        x, value, gradient = found
        stride = max(stride, 2 * float(np.linalg.norm(move)))
        if (curvature := move @ change) > 0:
            history.append((move, change, curvature))
            scale = curvature / (change @ precondition(change))
    return x, value, gradient


def _line_search(
    evaluate: Evaluate, x: np.ndarray, value: float, slope: float, direction: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Bracket a step that meets the weak Wolfe conditions. Within rounding of the value, the slope decides."""
    short, long, length, best = 0.0, math.inf, 1.0, None
    for _ in range(60 if slope < 0 else 0):
        trial = x + length * direction
        new_value, gradient = evaluate(trial)
        new_slope = gradient @ direction
        level = abs(new_value - value) <= 1e-13 * abs(value) and new_slope <= -0.8 * slope
        if not (math.isfinite(new_value + new_slope) and (level or new_value <= value + 1e-4 * length * slope)):
            long = length
        elif new_slope >= 0.9 * slope:
            return trial, new_value, gradient
        else:
            short, best = length, (trial, new_value, gradient) if new_value < value else None
        length = 2 * length if long == math.inf else (short + long) / 2 if short else long / 4
    return best
