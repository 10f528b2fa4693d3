"""A stereotype and its representative, and the flow of L between them, in units of their gap."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jbias._core.checks import check_positive, checked_share
from jbias._core.threads import one_blas_thread
from jbias._curvature.hessian import DENSE_LIMIT
from jbias._dynamics import curves
from jbias._dynamics.curves import Curve, Level
from jbias._dynamics.paths import Ending
from jbias._enclosure.ball import Ball
from jbias._enclosure.derivatives import Enclosed
from jbias._enclosure.interpreter import Unsupported
from jbias._losses.parameters import Parameters
from jbias._proof.certify import certificate_of
from jbias._proof.convexity import shape_of
from jbias._proof.durations import Rates, rates_of
from jbias._proof.entry import assumptions, enclose, host_call
from jbias._solve.family import Family, value_and_gradient

# Radau's estimate of a step's error is far too large: with this, times are off by a few parts in a million.
_RTOL = 5e-5
_RTOL_BACKWARDS = 1e-6  # errors fade along the flow, and grow against it
_EPSILON = float(np.finfo(float).eps)


@contextlib.contextmanager
def find_ends(
    caller: str, L1: Callable[..., Any], L0: Callable[..., Any], theta: Any, args: Any, eps: float, max_steps: int
) -> Iterator["Pair"]:
    """Find the two points as `certify` does. The pair works only inside this block, where float64 is on."""
    with host_call(caller, theta, eps, max_steps) as x64:
        check_positive(max_steps=max_steps)
        eps, parameters = checked_share("eps", eps), Parameters(theta)
        if parameters.size > DENSE_LIMIT:
            raise ValueError(
                f"theta has {parameters.size:,} parameters, past the dense limit of {DENSE_LIMIT:,}. Close over the "
                "layers that stay fixed, or follow the whole model with jbias.flow and an `until` of your own."
            )
        losses = enclose(caller, L1, L0, parameters, args, x64)
        with one_blas_thread(parameters.size):
            yield Pair(parameters, losses, eps, max_steps)


class Pair:
    """`problem` says why there is no path to follow. It is None if there is one."""

    def __init__(self, parameters: Parameters, losses: list[Enclosed], eps: float, max_steps: int) -> None:
        self.parameters, self.losses, self.eps, self.max_steps = parameters, losses, eps, max_steps
        self.certificate = dataclasses.replace(certificate_of(losses, parameters, 0), assumptions=assumptions(losses))
        has_points = self.certificate.gap_estimate is not None
        self.problem = (self.certificate.caution or self._prepare()) if has_points else self.certificate.reason

    def _prepare(self) -> str | None:
        cert = self.certificate
        self.stereotype, self.representative = (
            Parameters(x).to_numpy() for x in (cert.stereotype, cert.representative)
        )
        self.gap = math.dist(self.stereotype, self.representative)
        self.noise = 8 * _EPSILON * float(np.linalg.norm(self.representative))
        if self.gap <= self.noise or (cert.gap is not None and cert.gap.lo == 0):
            return "the stereotype and the representative coincide, as far as float64 can tell, so no gap is left."
        if self.eps * self.gap < 100 * max(self.noise, cert.representative_radius or 0.0):
            return "eps times the gap is too near the error in the representative to be timed in float64. Raise eps."
        self.family = Family(*(loss.loss for loss in self.losses))
        curvature = self.family.curvature(1.0, self.representative)
        if not (curvature.finite and curvature.matrix.any()):
            return "the Hessian of L is zero or not finite at the representative. Add a ridge to L1."
        values = np.linalg.eigvalsh(curvature.matrix)
        self.hessian, self.least, sizes = curvature.matrix, values[0], abs(values)
        self.fastest, self.slowest = sizes.max(), max(sizes.min(), _EPSILON * sizes.max())
        self.first = (self.stereotype - self.representative) / self.gap
        return None

    def rates(self) -> Rates:
        cert = self.certificate
        if cert.gap is None or not cert.gap.lo > 0 or cert.caution:
            return Rates()
        balls = Ball(self.stereotype, cert.stereotype_radius), Ball(self.representative, cert.representative_radius)
        try:
            return rates_of(self.losses, *balls, cert.gap)
        except Unsupported:
            return Rates()

    def follow(self, levels: list[Level], horizon: float | None = None, sign: int = 1) -> Curve:
        """Follow the flow from the stereotype, backwards if `sign` is -1, until all the levels have fallen to zero.

        Points are offsets from the representative, in gaps. The default horizon is far past the slowest local decay.
        """
        horizon = 1e6 * (1 - math.log(self.eps)) / self.slowest if horizon is None else float(horizon)
        if all(shape_of(loss).quadratic for loss in self.losses):
            steps = curves.linear_steps(*np.linalg.eigh(sign * self.hessian), self.first, horizon)
        else:
            slope, jacobian = (lambda t, y: sign * self._slope(y)), (lambda t, y: -sign * self._hessian(t, y))
            tolerance = functools.partial(self._tolerance, _RTOL if sign > 0 else _RTOL_BACKWARDS)
            options = {"first_step": 1e-3 * min(horizon, 1 / self.fastest)}
            if sign > 0 and self.least < 0:  # a longer step would damp what grows, and could arrive at a saddle
                options["max_step"] = -1 / self.least
            steps = curves.solver_steps(slope, jacobian, self.first, horizon, tolerance, **options)
        return curves.follow(steps, self.first, levels, horizon, self.max_steps)

    def _tolerance(self, rtol: float, y: np.ndarray) -> float:
        """Errors count against the distance from the nearer end, so that early times are as good as late ones."""
        nearer = min(max(math.hypot(*y), self.eps), math.dist(y, self.first) + 1e-3)
        return max(rtol * nearer, self.noise / self.gap)

    def _slope(self, y: np.ndarray) -> np.ndarray:
        value, gradient = self.family.evaluate(1.0, self.points(y))
        return -gradient / self.gap + 0 * value  # NaN outside the loss's domain, where log has a finite derivative

    def _hessian(self, t: float, y: np.ndarray) -> np.ndarray:
        """The solver needs only a rough one. It begins with the representative's, and asks again if that fails it."""
        if t > 0 and (curvature := self.family.curvature(1.0, self.points(y))).finite:
            return curvature.matrix
        return self.hessian

    def distance_left(self, y: np.ndarray) -> float:
        """A level that falls to zero within `eps` gaps of the representative."""
        return float(np.linalg.norm(y)) - self.eps

    def points(self, ys: np.ndarray) -> np.ndarray:
        return self.representative + self.gap * ys

    def minority_loss(self, x: np.ndarray) -> float:
        loss = self.losses[1].loss
        return float(np.asarray(loss.structure.kernel(value_and_gradient)(loss.data, x))[0])


def why_not(curve: Curve) -> str:
    """Explain a flow from the stereotype that did not come near the representative."""
    if curve.ending != Ending.FINISHED:
        return f"the flow from the stereotype ended early: {failure(curve)}."
    return (
        f"by time {curve.ts[-1]:.3g} the flow from the stereotype had not reached the representative. Raise "
        "max_time. If the representative is a saddle or is not isolated, the flow may never go there."
    )


def failure(curve: Curve) -> str:
    if curve.ending == Ending.OUT_OF_STEPS:
        return "the solver ran out of steps. Raise max_steps, and look for a kink"
    return "the loss or its gradient is not finite there, or the flow blows up or meets a kink"
