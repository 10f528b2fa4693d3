"""What `certify` returns."""

import dataclasses
from typing import Any

from jbias._core.result import Interval, Result, format_down, format_up

ASSUMPTIONS = (
    "Smooth arithmetic is read in real numbers. Constants and discrete outcomes are those of the loss's own call.",
    "Casts between float types and stop_gradient are read as the identity; custom derivative rules are ignored.",
    "The device and the host round + - * / and sqrt as IEEE 754 says, and form matrix products as sums of products.",
)
NARROW_TRACE = "A loss does not accept float64 parameters, so JAX may have rounded constants to lower precision."


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Neighbourhood(Result):
    """The points within Euclidean distance `radius` of `center`, which has the structure of theta."""

    center: Any
    radius: float

    def __str__(self) -> str:
        return f"ball of radius {format_down(self.radius)} round the stereotype"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Verdict(Result):
    """One of the paper's statements, checked with proved constants.

    Attributes:
        holds: the hypotheses are proved on `region`. False means not proved, never disproved.
        region: where the constants are valid. (Proposition 4 asks for `delta` and `tau` at the true stereotype only,
            and they are bounds there only.) It and the constants are None if they could not be bounded.
        bound: the distance from the true stereotype within which the statement puts a critical point of L.
            None unless it holds.
        margin: the tau that the statement allows, divided by `tau`. It is above 1 exactly when it holds.
        delta: a lower bound on the least singular value of the Hessians that the statement names.
        M: an upper bound on the Lipschitz constants of the Hessians of L1 and L0.
        tau: an upper bound on the norms of the gradient and the Hessian of L0.
    """

    holds: bool = False
    region: Any = None
    bound: float | None = None
    margin: float = 0.0
    delta: float | None = None
    M: float | None = None
    tau: float | None = None

    def __str__(self) -> str:
        if self.bound is not None:
            return f"holds: bound {format_up(self.bound)}, margin {format_down(self.margin)}"
        return f"not proved: margin {format_down(self.margin)}" if self.region else "not proved"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Certificate(Result):
    """The outcome of `certify`. Proved quantities are None unless `proved`; estimates have fields of their own.

    Attributes:
        proved: each of the two points is within its radius of a critical point that is nondegenerate, and so
            locally unique, and has the stated index.
        reason: if not proved, why, and what to try.
        stereotype: the critical point of L1 that the search converged to, in the structure of theta, or None.
        stereotype_radius: a bound on its Euclidean distance from the true one.
        representative: the critical point of L that was found, or None.
        representative_radius: likewise.
        gap: an interval that holds the distance between the true points.
        gap_estimate: the distance between the found points, if the search converged to both. It is not a bound.
        gap_residual: above the dense limit, the larger norm of the gradients at the two found points. Each point is
            off by about this over the least curvature there.
        index: the number of negative eigenvalues of the Hessian of L1 at the stereotype.
        representative_index: the same for L at the representative.
        paired: it is proved that one branch of nondegenerate critical points of L1 + w L0, for w from 0 to 1, joins
            the two points.
        pairing: how: "convexity", "ball" or "continuation". None unless `paired`.
        delta_ratio: an estimate of the paper's Delta at the stereotype.
        theorem1: the paper's Theorem 1, on a ball round the stereotype.
        proposition4: the paper's Proposition 4, likewise.
        caution: None, unless `stop_gradient` or a custom rule makes `jax.grad` differ from the derivative of a loss's
            values. Every field describes the values, so training then goes to other points.
        assumptions: what a proof takes for granted.
    """

    proved: bool = False
    reason: str | None = None
    stereotype: Any = None
    stereotype_radius: float | None = None
    representative: Any = None
    representative_radius: float | None = None
    gap: Interval | None = None
    gap_estimate: float | None = None
    gap_residual: float | None = None
    index: int | None = None
    representative_index: int | None = None
    paired: bool = False
    pairing: str | None = None
    delta_ratio: float | None = None
    theorem1: Verdict = dataclasses.field(default_factory=Verdict)
    proposition4: Verdict = dataclasses.field(default_factory=Verdict)
    assumptions: tuple[str, ...] = ASSUMPTIONS
    caution: str | None = None

    def __str__(self) -> str:
        rows = {}
        if self.stereotype_radius is not None and self.representative_radius is not None:
            rows["gap"] = str(self.gap)
            rows["stereotype"] = f"index {self.index}, radius {format_up(self.stereotype_radius)}"
            rows["representative"] = (
                f"index {self.representative_index}, radius {format_up(self.representative_radius)}"
            )
            rows["paired"] = f"proved by {self.pairing}" if self.paired else "not proved"
            rows["Theorem 1"], rows["Proposition 4"] = str(self.theorem1), str(self.proposition4)
        elif self.gap_estimate is not None:
            residual = "" if self.gap_residual is None else f", from gradients of norm {self.gap_residual:.2g}"
            rows["gap"] = f"about {self.gap_estimate:.6g} (estimate{residual})"
        if self.delta_ratio is not None:
            rows["Delta"] = f"about {self.delta_ratio:.3g} (estimate)"
        title = "Proved, for the loss in real arithmetic." if self.proved else f"Not proved: {self.reason}"
        title += f"\nCaution: {self.caution}" if self.caution else ""
        return "\n".join([title, *(f"  {label:<15} {text}" for label, text in rows.items())])
