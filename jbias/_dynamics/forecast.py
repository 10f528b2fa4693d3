"""`forecast`: the training still to come, from the linearised flow."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm

from jbias._core.checks import check_positive, checked_share
from jbias._core.result import Result
from jbias._core.threads import one_blas_thread
from jbias._curvature.hessian import DENSE_LIMIT, dense_hessian
from jbias._curvature.operator import check_symmetry, hessian_at
from jbias._dynamics.arrays import frozen
from jbias._losses.loss import Loss, normalise
from jbias._losses.overrides import CUSTOM_RULE
from jbias._losses.parameters import Parameters
from jbias._proof.entry import host_call
from jbias._solve.family import value_and_gradient

_EPSILON = float(np.finfo(float).eps)
_DOUBTFUL = 0.25  # of `mismatch`


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Forecast(Result):
    """The outcome of `forecast`. Nothing in it is proved, and after a refusal the estimates are None.

    Attributes:
        reason: why the forecast was refused, or None.
        least_curvature: the least eigenvalue of the Hessian at theta.
        time: the flow time that remains until training is within `within` of its end.
        within: that distance.
        theta: where training ends, in the structure of theta.
        distance: how far away that is.
        loss_drop: how far L will still fall.
        mismatch: how far the second linearisation moves the end, over how far the first put it. It is 0 for a
            quadratic. Where it is not well below 1, the loss is far from quadratic and the forecast is poor.
        ts: times from now to `time`, for pictures.
        distances: the distance that remains at those times.
    """

    reason: str | None = None
    least_curvature: float | None = None
    time: float | None = None
    within: float | None = None
    theta: Any = None
    distance: float | None = None
    loss_drop: float | None = None
    mismatch: float | None = None
    ts: np.ndarray | None = None
    distances: np.ndarray | None = None

    @property
    def refused(self) -> bool:
        return self.time is None

    def __str__(self) -> str:
        if self.time is None or self.mismatch is None:
            return f"No forecast: {self.reason}"
        doubt = "" if self.mismatch < _DOUBTFUL else ": the loss is far from quadratic here, so train on and ask again"
        return (
            "Forecast from the linearised flow (estimates):\n"
            f"  time      about {self.time:.4g} more, to within {self.within:.3g} of the end\n"
            f"  distance  about {self.distance:.4g}\n"
            f"  L falls   by about {self.loss_drop:.4g}\n"
            f"  mismatch  {self.mismatch:.2g}{doubt}"
        )


def forecast(
    L: Callable[..., Any], theta: Any, eps: float = 0.01, *, within: float | None = None, args: tuple[Any, ...] = ()
) -> Forecast:
    """Estimate how much training is still to come from `theta`, without doing it.

    With the gradient g and the Hessian H of L at theta, the linearised flow ends at theta - H^-1 g, and after time t
    has exp(-t H) H^-1 g left to go. Most of the time is spent near that end, so the flow is linearised once more
    there, and the second model is used if it is an improvement. That is exact for least squares, and good for a convex
    loss late in training. Negative curvature at either point makes the model diverge, so the forecast is refused.

    It runs in float64 whatever JAX's setting, and not under `jit`. It costs two dense Hessians, so it takes at most
    4,096 parameters.

    Args:
        L: the whole loss, `L(theta, *args)` -> scalar.
        theta: where training is now.
        eps: training is done when this share of the present distance remains.
        within: or, in the place of `eps`, when this distance remains.
        args: passed on to the loss.

    >>> import jbias
    >>> round(jbias.forecast(lambda x: 5 * (x - 1) ** 2, 0.0).time, 6)
    0.460517
    """
    eps = checked_share("eps", eps)
    check_positive(within=1 if within is None else within)
    with host_call("forecast", theta) as x64:
        parameters = Parameters(theta)
        if parameters.size > DENSE_LIMIT:
            return Forecast(
                f"theta has {parameters.size:,} parameters, past the dense limit of {DENSE_LIMIT:,}. "
                "Forecast a part of the model, such as its last layer, and close over the rest."
            )
        loss = normalise("L", L, parameters, args, np.float64, x64=x64)
        with host_call("forecast", loss.data), one_blas_thread(parameters.size):
            if loss.structure.program.uses(CUSTOM_RULE):
                check_symmetry(loss, hessian_at(loss, parameters.to_numpy()))
            return _forecast(loss, parameters, eps, within)


class _Model(NamedTuple):
    """The quadratic that has the value, gradient and Hessian of L at one point, without its flat directions."""

    value: float
    least: float
    rates: np.ndarray
    basis: np.ndarray
    end: np.ndarray
    drop: float


def _forecast(loss: Loss, parameters: Parameters, eps: float, within: float | None) -> Forecast:
    x = parameters.to_numpy()
    if isinstance(first := _linearise(loss, x), Forecast):
        return first
    model, second, mismatch = first, _linearise(loss, first.end), math.inf
    if isinstance(second, _Model):
        reach = max(math.dist(first.end, x), 1e-8 * math.hypot(*x))  # a shorter step is lost in rounding
        mismatch = math.dist(second.end, first.end) / reach if reach else 0.0
        model = second if mismatch < 1 and second.value <= first.value else first
    elif second.least_curvature is not None and second.least_curvature < 0:
        reason = "L has negative curvature where the linearised flow ends. Train on and ask again, or use jbias.flow."
        return Forecast(reason, first.least)
    offsets, rates = (x - model.end) @ model.basis, model.rates
    distance = math.hypot(*offsets)
    within = eps * distance if within is None else float(within)
    time = _time_to(within, offsets, rates) if within < distance else 0.0
    ts = np.append(0, np.geomspace(min(1e-2 / rates[-1], 1e-2 * time), time, 127)) if time else np.zeros(1)
    distances, drop = norm(offsets * np.exp(-ts[:, None] * rates), axis=1), first.value - model.value + model.drop
    end = parameters.to_result(model.end)
    return Forecast(None, first.least, time, within, end, distance, drop, mismatch, frozen(ts), frozen(distances))


def _linearise(loss: Loss, x: np.ndarray) -> _Model | Forecast:
    """Return the model at `x`, or a refusal."""
    both, hessian = np.asarray(loss.structure.kernel(value_and_gradient)(loss.data, x)), dense_hessian(loss, x)[0]
    if not all(np.isfinite(array).all() for array in (x, both, hessian)):
        return Forecast("theta, the loss or its derivatives are not finite. Look for NaN data, or a norm at zero.")
    rates, basis = np.linalg.eigh(hessian)
    noise = 8 * len(x) * _EPSILON * abs(rates).max()
    least = float(rates[0]) if abs(rates[0]) > noise else 0.0
    if least < 0:
        return Forecast(
            f"L has negative curvature here (an eigenvalue of {least:.3g}), so the linearised flow diverges. "
            "Train on and ask again, or follow the true flow with jbias.flow.",
            least,
        )
    curved, pull = rates > noise, both[1:] @ basis
    rates, basis, offsets = rates[curved], basis[:, curved], pull[curved] / rates[curved]
    if norm(pull[~curved]) > noise * (norm(x) + norm(offsets)):
        reason = "L slopes in a direction where it is flat, so the linearised flow never ends. Add a ridge."
        return Forecast(reason, least)
    return _Model(float(both[0]), least, rates, basis, x - basis @ offsets, float(offsets**2 @ rates / 2))


def _time_to(within: float, offsets: np.ndarray, rates: np.ndarray) -> float:
    """Bisect between the times that the fastest and the slowest rate would take alone."""
    decay = math.log(math.hypot(*offsets)) - math.log(within)
    low, high = decay / rates[-1], decay / rates[0]
    for _ in range(64):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if math.hypot(*offsets * np.exp(-middle * rates)) > within else (low, middle)
    return float(high)
