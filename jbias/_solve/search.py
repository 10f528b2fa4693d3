"""From a start to a critical point of L1 or L, and along its branch to its partner."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from jbias._solve.descent import descend
from jbias._solve.family import Curvature, Family

_ROUNDS = 40  # of descent, each with a new Hessian
_SMALL = 64  # parameters; up to here Hessians are cheap enough to follow a branch of minima step by step


class Found(NamedTuple):
    """Where a search ended, with the Hessian there or very near. It may be a kink or a plateau."""

    x: np.ndarray
    curvature: Curvature


def find_pair(family: Family, start: np.ndarray, convex: bool) -> tuple[Found | None, Found | None]:
    """Return a critical point of L1 and one of L."""
    weight = first_weight(family, start)
    if convex:  # a Hessian says much more about the end after a few cheap steps
        start = descend(functools.partial(family.evaluate, weight), np.positive, start, 8, _stride(start, convex))[0]
    curvature = family.curvature(weight, start)
    first = (None if convex else newton(start, curvature)) or minimise(start, curvature, convex)
    second = first and _partner(first, 1 - weight, convex)
    return (second, first) if weight else (first, second)


def first_weight(family: Family, start: np.ndarray) -> float:
    """Begin with L if `start` is much nearer to being critical for it than for L1."""
    majority, minority = (part[1:] for part in family.parts(start))
    return 1.0 if norm(majority + minority) < 0.5 * norm(majority) else 0.0


def newton(x: np.ndarray, curvature: Curvature, contraction: float = 0.5, hessians: int = 40) -> Found | None:
    """Newton's method, to any index. One Hessian serves for as long as each step shrinks by `contraction`."""
    family, weight = curvature.family, curvature.weight
    value, gradient = family.evaluate(weight, x)
    for remaining in reversed(range(hessians)):
        if not (curvature.finite and np.isfinite(value)):
            return None
        step = curvature.newton_step(gradient)
        if norm(step) > 1e-3 * (1 + norm(x)) and not _bends_little(x, step, curvature, contraction):
            return None
        for _ in range(60):
            if not norm(step) > 1e-12 * norm(x):
                break
            trial = x - step
            next_value, next_gradient = family.evaluate(weight, trial)
            next_step = curvature.newton_step(next_gradient)
            if not (np.isfinite(next_value) and norm(next_step) <= contraction * norm(step)):
                break
            x, gradient, step = trial, next_gradient, next_step
        if norm(x - curvature.point) <= 1e-9 * norm(x) or not remaining:
            break
        curvature = family.curvature(weight, x)
    scale = 1 + norm(x)
    flat_slope = curvature.singular and norm(gradient) > 1e-9 * scale * norm(curvature.matrix)
    if norm(step) <= 1e-12 * norm(x):  # too short to be worth checking
        x = x - step
    return Found(x, curvature) if norm(step) <= 1e-6 * scale and not flat_slope else None


def _bends_little(x: np.ndarray, step: np.ndarray, curvature: Curvature, contraction: float) -> bool:
    """Look along a long step, which may otherwise land by luck next to some distant critical point."""
    for share in (0.11, 0.43):
        left = curvature.newton_step(curvature.family.evaluate(curvature.weight, x - share * step)[1])
        if not norm(left - (1 - share) * step) <= share * contraction * norm(step):
            return False
    return True


def minimise(x: np.ndarray, curvature: Curvature, convex: bool = False) -> Found | None:
    """Descend until Newton's method takes over or the loss levels out. Return None if it does neither."""
    family, weight = curvature.family, curvature.weight
    evaluate = functools.partial(family.evaluate, weight)
    first, gradient = evaluate(x)
    # Far enough down an endless slope, floats can no longer resolve its ripples, and any point looks critical.
    value, farthest = first, 1e100 if convex else 1e11 * (1 + norm(x))
    for _ in range(_ROUNDS):
        previous, steepness = value, norm(gradient)
        x, value, gradient = descend(evaluate, curvature.descent_step, x, 50 + len(x) // 2, _stride(x, convex))
        if not (-1e200 < value < np.inf and norm(x) < farthest):
            return None
        if x is not curvature.point:
            curvature = family.curvature(weight, x)
        stalled = previous - value <= 1e-7 * (first - value) and not norm(gradient) < 0.5 * steepness
        if curvature.finite and (stalled or not curvature.index) and (found := newton(x, curvature, hessians=4)):
            return found
        if stalled:
            break
    return Found(x, curvature) if previous - value <= 1e-4 * (first - value) else None


def _stride(x: np.ndarray, convex: bool) -> float:
    """A convex loss has no well to leap over, but where it is flat a Newton step can be astronomical."""
    return 1e3 * float(1 + norm(x)) if convex else 0.25


def _partner(found: Found, weight: float, convex: bool) -> Found | None:
    curvature = found.curvature.reweighted(weight)
    if not found.curvature.finite:
        return minimise(found.x, curvature)
    minimum = not found.curvature.index
    if minimum and (convex or found.curvature.singular):
        return minimise(found.x, curvature, convex)
    followed = _follow(found, weight) if len(found.x) <= _SMALL or not minimum else None
    return followed or newton(found.x, curvature) or (minimise(found.x, curvature) if minimum else None)


def _follow(found: Found, target: float) -> Found | None:
    """Move the weight in steps small enough that Newton's method contracts fast and keeps the index."""
    stride, index = target - found.curvature.weight, found.curvature.index
    for _ in range(200):
        weight = min(1.0, max(0.0, found.curvature.weight + stride))
        moved = newton(found.x, found.curvature.reweighted(weight), contraction=0.25, hessians=6)
        if moved and moved.curvature.index == index:
            found, stride = moved, 1.5 * stride
            if weight == target:
                return found
        elif abs(stride := stride / 4) < 1e-5:
            break
    return None
