"""`certify`: normalise, find, enclose, conclude, pair."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jbias._core.checks import check_counts
from jbias._core.result import Interval
from jbias._core.threads import one_blas_thread
from jbias._curvature.delta import ratio_from_hessians
from jbias._curvature.hessian import DENSE_LIMIT
from jbias._enclosure.derivatives import Enclosed
from jbias._enclosure.interpreter import Unsupported
from jbias._losses.parameters import Parameters
from jbias._proof import continuation, rigorous
from jbias._proof.certificate import Certificate
from jbias._proof.convexity import Shape, shape_of
from jbias._proof.entry import assumptions, bad_data, device_fault, enclose, find_approximation, host_call
from jbias._proof.existence import Failure, Located, locate
from jbias._proof.own_call import compare_with_own_call
from jbias._proof.refusals import (
    GRADIENT_ERRORS,
    describe_missing_gradient,
    describe_missing_rule,
    format_locations,
    list_kinks,
)
from jbias._proof.theorems import Theorems
from jbias._solve.convergence import find_nonconvergence
from jbias._solve.family import Family
from jbias._solve.matrix_free import SEARCH_LIMIT, find_pair_matrix_free
from jbias._solve.search import Found, find_pair

_ADVICE = {
    Failure.NOT_FINITE: "{loss} or its derivatives are not finite at the {point}, or cannot be bounded there. Look "
    "for an overflow, an infinite constant, or a log, square root, norm or division at zero.",
    Failure.KINK: "{loss} has a kink or a jump at the {point}, or too near it to rule out: a comparison (ReLU, abs, "
    "max, where, clip) is undecided there ({kinks}). Use a smooth stand-in, such as softplus.",
    Failure.SINGULAR: "the Hessian of {loss} is singular at the {point}, so that point is degenerate or not isolated. "
    "Unused parameters, collinear columns, separable data and ReLU networks do this. Add a ridge to L1.",
    Failure.NO_CONTRACTION: "the existence test did not close at the {point}. The Hessian of {loss} is nearly singular "
    "(degenerate) there, or no critical point is near. Add a ridge to L1, rescale the features, or start elsewhere.",
}


def certify(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    theta: Any,
    *,
    args: tuple[Any, ...] = (),
    pairing_steps: int | None = None,
) -> Certificate:
    """Find a critical point of L1 and its partner for L = L1 + L0, and prove where both are.

    The search goes from `theta` to a critical point of L1, or of L if `theta` is already trained on L: the nearby one
    if Newton's method converges (a saddle will do), otherwise a minimum reached by descent. It then follows the
    critical points of L1 + w L0 to the other end. The proof is Krawczyk's test with all rounding counted.

    It runs in float64 whatever JAX's setting, and not under `jit`. The cost is a few dense Hessians, so a proof takes
    at most 4,096 parameters. Above that, up to 5 million, a matrix-free search gives `gap_estimate` and `gap_residual`.
    Compiled code is reused by any losses of the same structure and shapes.

    Args:
        L1: the majority's loss, `L1(theta, *args)` -> scalar.
        L0: the minority's loss. Each is a sum over its group divided by the total number of rows.
        theta: the start: a float, an array or a pytree. Leaves that are not floating point are carried along.
        args: passed on to both losses. Closing over the data is just as fast.
        pairing_steps: the budget of validated continuation. The default is up to 2,000, and less on large problems.

    Returns:
        A `Certificate`. A refusal is an ordinary result, with a `reason`.

    >>> import jax.numpy as jnp, jbias
    >>> cert = jbias.certify(lambda x: -jnp.cos(x), lambda x: -x / 100, 0.3)
    >>> cert.proved, cert.paired, round(cert.gap.hi, 9)
    (True, True, 0.010000167)
    """
    if pairing_steps is not None:
        check_counts(0, pairing_steps=pairing_steps)
    with host_call("certify", theta) as x64:
        parameters = Parameters(theta)
        if parameters.size > SEARCH_LIMIT:
            return Certificate(reason=_too_large(parameters, f"for a proof, and {SEARCH_LIMIT:,} for an estimate"))
        losses = enclose("certify", L1, L0, parameters, args, x64)
        with one_blas_thread(parameters.size):
            result = certificate_of(losses, parameters, pairing_steps)
    return dataclasses.replace(result, assumptions=assumptions(losses))


def certificate_of(losses: Sequence[Enclosed], parameters: Parameters, steps: int | None) -> Certificate:
    family, start = Family(losses[0].loss, losses[1].loss), parameters.to_numpy()
    if problem := _bad_start(losses, family, start):
        return Certificate(reason=problem)
    if parameters.size > DENSE_LIMIT:
        return _compare_estimate(losses, _estimate(family, parameters, start))
    shapes = [shape_of(loss) for loss in losses]
    pair = find_pair(family, start, all(shape.convex for shape in shapes))
    outcome = _prove_both(losses, *pair)
    if isinstance(outcome, str):
        return _compare_estimate(losses, _refusal(parameters, losses, pair, outcome))
    verdict = compare_with_own_call(losses, np.stack([point.centre for point in outcome]))
    if verdict.reason:
        return Certificate(reason=verdict.reason)
    return dataclasses.replace(_conclusion(parameters, losses, shapes, *outcome, steps), caution=verdict.caution)


def _compare_estimate(losses: Sequence[Enclosed], refusal: Certificate) -> Certificate:
    """An estimate, too, must be of the user's function."""
    points = [Parameters(x).to_numpy() for x in (refusal.stereotype, refusal.representative) if x is not None]
    if not points:
        return refusal
    verdict = compare_with_own_call(losses, np.stack(points), is_smooth=not list_kinks(losses))
    if verdict.reason:
        return Certificate(reason=f"{refusal.reason} There is no estimate, because {verdict.reason}")
    return dataclasses.replace(refusal, caution=verdict.caution)


def _too_large(parameters: Parameters, outcome: str) -> str:
    return (
        f"theta has {parameters.size:,} parameters, past the dense limit of {DENSE_LIMIT:,} {outcome}. "
        "For a proof, certify a part of the model, such as its last layer, and close over the rest."
    )


def _estimate(family: Family, parameters: Parameters, start: np.ndarray) -> Certificate:
    if isinstance(pair := find_pair_matrix_free(family, start), str):
        outcome = (
            f"for a proof, and the search found no pair of critical points: {pair} (train further, or add a ridge)"
        )
        return Certificate(reason=_too_large(parameters, outcome))
    return Certificate(
        reason=_too_large(parameters, "for a proof, so the gap is an estimate"),
        stereotype=parameters.to_result(pair.stereotype),
        representative=parameters.to_result(pair.representative),
        gap_estimate=float(np.linalg.norm(pair.representative - pair.stereotype)),
        gap_residual=pair.residual,
    )


def _prove_both(
    losses: Sequence[Enclosed], stereotype: Found | None, representative: Found | None
) -> tuple[Located, Located] | str:
    """Return the two proved points, or the reason why there are none."""
    if not (stereotype and representative):
        cause = "its branch may end at a fold" if stereotype or representative else "the loss may fall without limit"
        return (
            f"no critical point of {'L' if stereotype else 'L1'} was found: {cause}. Start elsewhere, or add a ridge."
        )
    if fault := device_fault() or find_approximation(losses):
        return fault
    try:
        if isinstance(first := _prove(losses, stereotype), Failure):
            return _ADVICE[first].format(loss="L1", point="stereotype", kinks=_format_kinks(losses[:1]))
        if isinstance(second := _prove(losses, representative), Failure):
            return _ADVICE[second].format(loss="L", point="representative", kinks=_format_kinks(losses))
    except Unsupported as error:
        return describe_missing_rule(losses, error)
    return first, second


def _format_kinks(losses: Sequence[Enclosed]) -> str:
    return format_locations(list_kinks(losses)) or "inside a library function"


def _bad_start(losses: Sequence[Enclosed], family: Family, start: np.ndarray) -> str | None:
    if not np.isfinite(start).all():
        return "theta is not finite: it holds NaN or infinity."
    if problem := bad_data(losses):
        return problem
    try:
        parts = family.parts(start)
    except GRADIENT_ERRORS as error:
        return describe_missing_gradient(losses, error)
    for name, part in zip(("L1", "L0"), parts, strict=True):
        if not np.isfinite(part).all():
            return (
                f"{'the gradient of ' if np.isfinite(part[0]) else ''}{name} is not finite (NaN or infinite) at "
                "theta. Look for infinite data, a label out of range, a mean over an empty group, or a log, square "
                "root or norm at zero: write a squared norm as a sum of squares."
            )
    return None


def _prove(losses: Sequence[Enclosed], found: Found) -> Located | Failure:
    """Try the cheap way first. Only a near miss is worth extended precision, and then a Hessian at the very centre."""
    point = locate(losses, *found)
    if point not in (Failure.NO_CONTRACTION, Failure.KINK) or found.curvature.singular:
        return point
    x, curvature = found
    for _ in range(2):  # float gradients are too noisy to find the last digits
        gradient = sum(loss.precise_gradient(x)[1].mid for loss in losses[: 2 if curvature.weight else 1])
        if np.linalg.norm(step := curvature.newton_step(np.asarray(gradient))) <= 1e-6 * (1 + np.linalg.norm(x)):
            x = x - step
    retried = locate(losses, x, curvature, precise=True)
    if retried is Failure.NO_CONTRACTION and (curvature.point != x).any():
        retried = locate(losses, x, curvature.family.curvature(curvature.weight, x), precise=True)
    return retried if isinstance(retried, Located) else point


def _refusal(
    parameters: Parameters, losses: Sequence[Enclosed], pair: tuple[Found | None, Found | None], reason: str
) -> Certificate:
    """Keep as estimates only the points that the search has converged to."""
    has_kinks = bool(list_kinks(losses))
    find_causes = lambda gap: [found and find_nonconvergence(found, gap, has_kinks) for found in pair]
    causes = find_causes(math.dist(pair[0].x, pair[1].x) if pair[0] and pair[1] else 0.0)
    if any(causes) and all(pair):  # there is no gap then, so the other point must be accurate without one
        causes = find_causes(0.0)
    for name, cause in zip(("stereotype", "representative"), causes, strict=True):
        reason += f" There is no estimate of the {name}: {cause}." if cause else ""
    first, second = (None if cause else found for found, cause in zip(pair, causes, strict=True))
    hessians = first and [first.curvature.part(which)[0] for which in (0, 1)]
    return Certificate(
        reason=reason,
        stereotype=first and parameters.to_result(first.x),
        representative=second and parameters.to_result(second.x),
        gap_estimate=math.dist(first.x, second.x) if first and second else None,
        delta_ratio=float(ratio_from_hessians(*hessians, xp=np)) if hessians else None,
    )


def _conclusion(
    parameters: Parameters,
    losses: Sequence[Enclosed],
    shapes: Sequence[Shape],
    stereotype: Located,
    representative: Located,
    steps: int | None,
) -> Certificate:
    gap = Interval(*rigorous.separation(stereotype.box, representative.box))
    indices = stereotype.curvature.index, representative.curvature.index
    centre = parameters.to_result(stereotype.centre)
    theorems = Theorems(losses, stereotype, centre)
    pairing = None
    # Between two constant positive definite Hessians, every one is positive definite.
    if indices == (0, 0) and (all(shape.convex for shape in shapes) or all(shape.quadratic for shape in shapes)):
        pairing = "convexity"
    elif theorems.one_ball(gap.hi):
        pairing = "ball"
    elif indices[0] == indices[1]:
        budget = continuation.default_steps(losses) if steps is None else steps
        pairing = "continuation" if continuation.connect(losses, stereotype, representative, budget) else None
    return Certificate(
        proved=True,
        stereotype=centre,
        representative=parameters.to_result(representative.centre),
        gap_estimate=math.dist(stereotype.centre, representative.centre),
        stereotype_radius=rigorous.norm_above(stereotype.error),
        representative_radius=rigorous.norm_above(representative.error),
        gap=gap,
        index=indices[0],
        representative_index=indices[1],
        paired=pairing is not None,
        pairing=pairing,
        delta_ratio=theorems.delta_ratio,
        theorem1=theorems.theorem1(),
        proposition4=theorems.proposition4(),
    )
