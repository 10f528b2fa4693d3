"""The fixed point and the linear system for the risks, as docs/effective.md states them.

The unknowns are (kappa, e_1, ..., e_K), on the first axis. Each function takes NumPy or JAX arrays and has no loop that
depends on values, so the same code runs directly and compiled.
"""

from typing import NamedTuple

from jbias.effective._algebra import Algebra, total
from jbias.effective._backend import Array

TOLERANCE = 1e-7  # on the last Newton step, which leaves an error of about its square


class Points(NamedTuple):
    """The settings of many problems, which run over the last axis. The first three have the group on the first."""

    proportions: Array
    group_weights: Array
    noise: Array
    phi: Array
    gamma: Array | None  # None for plain ridge
    penalty: Array  # complex for gradient flow


def start(algebra: Algebra, points: Points) -> Array:
    """Solve the problem with one group and a flat spectrum of the same rank and trace.

    There f = tr U solves f penalty = variance phi (1/phi - f) (rank - f) (gamma - f). The unknown here is its distance
    from the least of the three ceilings, which suffers no cancellation when the penalty is tiny.
    """
    xp, extent = points.phi.__array_namespace__(), algebra.extent
    variance = total(points.proportions * points.group_weights * extent.variances[:, None]) / extent.rank
    c = points.penalty / (variance * points.phi)
    samples = 1 / points.phi
    low, high = xp.minimum(samples, extent.rank), xp.maximum(samples, extent.rank)
    if points.gamma is None:
        ceiling, near, far, cubic = low, high - low, 1.0, 0.0
        distance = ceiling
    else:
        ceiling, cubic = xp.minimum(low, points.gamma), 1.0
        near, far = xp.clip(points.gamma, low, high) - ceiling, xp.maximum(high, points.gamma) - ceiling
        distance = xp.minimum(ceiling, xp.cbrt(c * ceiling))
    distance = xp.minimum(distance, xp.minimum(xp.sqrt(c * ceiling / far), c * ceiling / (near * far + c)))
    for _ in range(3):  # Newton's method from above, on a convex polynomial
        second, third = distance + near, cubic * distance + far
        slope = (distance + second) * third + cubic * distance * second + c
        distance = distance - (distance * second * third + c * (distance - ceiling)) / slope
    kappa = points.penalty if points.gamma is None else points.penalty / (points.gamma - ceiling + distance)
    return xp.stack([kappa] + [points.phi * (samples - ceiling + distance)] * len(points.proportions))


def newton_step(algebra: Algebra, points: Points, unknowns: Array) -> tuple[Array, Array]:
    """Take a damped step in the logarithms of the unknowns, and say which points need no further one."""
    xp = unknowns.__array_namespace__()
    P = algebra.shares(weights(points, unknowns))
    traces, excess = algebra.traces(P), _excess(points, unknowns, unknowns)
    counts = _counts(points)
    residual = xp.concatenate([(counts[0] - total(traces[1:]) - excess[0])[None], excess[1:] + traces[1:] - counts[1:]])
    rounding = algebra.extent.rounding * counts  # added to the diagonal, it keeps noise from taking long steps
    step = -_solve(points, algebra.overlaps(P, P), excess + rounding, residual[:, None])[:, 0]
    settled = (abs(residual) <= rounding)[int(points.gamma is None) :].all(0)
    length = 2 * abs(step).max(0) if xp.iscomplexobj(step) else step.max(0, initial=0) - step.min(0, initial=0)
    damping = xp.where(settled, 0, xp.where(length > 1e-3, xp.log(1 + length) / length, 1))
    return unknowns * xp.exp(damping * step), settled | (length < TOLERANCE)


def moments(algebra: Algebra, points: Points, unknowns: Array, others: Array | None = None) -> Array:
    """Return each group's bias, variance, training error, and the relative error that rounding can leave in e_j.

    With `others`, the solution at a second penalty, the first three are the mixed moments of the two fits.
    """
    xp = unknowns.__array_namespace__()
    w = weights(points, unknowns)
    P = algebra.shares(w)
    Q = P if others is None else algebra.shares(weights(points, others))
    others = unknowns if others is None else others
    overlaps = algebra.overlaps(P, Q)
    scale = points.phi * points.group_weights * unknowns[1:]
    sides = [
        w * algebra.errors(P, Q),
        total(overlaps[:, 1:] * (scale * points.noise), 1),
        algebra.extent.rounding * _counts(points),
    ]
    solution = _solve(points, overlaps, _excess(points, unknowns, others), xp.stack(xp.broadcast_arrays(*sides), 1))
    bias, variance = solution[1:, 0] / scale, solution[1:, 1] / scale
    training = unknowns[1:] * others[1:] * (bias + variance + points.noise)
    return xp.stack([bias, variance, training, abs(solution[:, 2]).max(0) + 0 * bias])


def weights(points: Points, unknowns: Array) -> Array:
    xp = unknowns.__array_namespace__()
    return xp.concatenate([unknowns[:1], points.proportions * points.group_weights * unknowns[1:]])


def _counts(points: Points) -> Array:
    """The model's size and each group's samples, over d."""
    xp = points.phi.__array_namespace__()
    size = xp.ones_like(points.phi) if points.gamma is None else points.gamma
    return xp.concatenate([size[None], points.proportions / points.phi])


def _excess(points: Points, unknowns: Array, others: Array) -> Array:
    """The row sums of the matrix H. The penalty is the one that goes with `others`."""
    xp = unknowns.__array_namespace__()
    first, rest = xp.broadcast_arrays(points.penalty / others[:1], points.proportions / points.phi * unknowns[1:])
    return xp.concatenate([first[:1], rest])


def _solve(points: Points, links: Array, excess: Array, sides: Array) -> Array:
    """Solve H x = sides, where H has -links off its diagonal and its rows sum to `excess`. Plain ridge fixes x_0 = 0.

    This is the elimination of Grassmann, Taksar and Heyman. It forms each pivot as a sum of positive terms, so it stays
    accurate however close to singular H is.
    """
    xp = links.__array_namespace__()
    plain = points.gamma is None
    if plain:
        links, excess, sides = links[1:, 1:], excess[1:] + links[1:, 0], sides[1:]
    rows = []
    while len(links) > 1:
        pivot = excess[0] + total(links[0, 1:])
        row, side, column = links[0, 1:] / pivot, sides[0] / pivot, links[1:, 0]
        rows.append((row, side))
        links, sides = links[1:, 1:] + column[:, None] * row, sides[1:] + column[:, None] * side
        excess = excess[1:] + column * (excess[0] / pivot)
    x = sides / excess
    for row, side in reversed(rows):
        x = xp.concatenate([(side + total(row[:, None] * x))[None], x])
    return xp.concatenate([xp.zeros_like(x[:1]), x]) if plain else x
