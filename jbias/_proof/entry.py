"""What every proof does first: float64, concrete values, and the reasons to refuse that they all share."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jbias._core.checks import is_traced
from jbias._core.sharding import is_spread
from jbias._enclosure import selftest
from jbias._enclosure.derivatives import Enclosed
from jbias._losses.loss import normalise
from jbias._losses.outcome_check import find_unstable_outcome
from jbias._losses.parameters import Parameters
from jbias._losses.selftest import find_tracing_faults
from jbias._proof.certificate import ASSUMPTIONS, NARROW_TRACE
from jbias._proof.refusals import (
    GRADIENT_ERRORS,
    describe_approximation,
    describe_impurity,
    describe_missing_gradient,
    describe_tie,
)


@contextlib.contextmanager
def host_call(caller: str, *values: Any) -> Iterator[bool]:
    """Work in float64 on concrete values, and yield the user's `jax_enable_x64`. NaN and overflow raise no warning."""
    x64 = jax.config.jax_enable_x64
    with jax.enable_x64(), np.errstate(all="ignore"):
        _reject_tracers(caller, jax.device_put(0.0), values)  # under jit, even a new constant is traced
        yield x64


def enclose(
    caller: str, L1: Callable[..., Any], L0: Callable[..., Any], parameters: Parameters, args: Any, x64: bool
) -> list[Enclosed]:
    named_losses = ("L1", L1), ("L0", L0)
    losses = [normalise(*named, parameters, args, np.float64, x64=x64, values_only=True) for named in named_losses]
    _reject_tracers(caller, [loss.data for loss in losses])
    return [Enclosed(dataclasses.replace(loss, data=list(map(_gathered, loss.data)))) for loss in losses]


def _gathered(array: jax.Array) -> jax.Array:
    """The counts of roundings are those of one device."""
    return jax.device_put(np.asarray(array)) if is_spread(array) else array


def _reject_tracers(caller: str, *values: Any) -> None:
    if is_traced(values):
        raise TypeError(
            f"{caller} was called under jit, vmap or grad, and needs concrete values of theta and the data. "
            "Call it outside them: it compiles its own kernels."
        )


def assumptions(losses: Sequence[Enclosed]) -> tuple[str, ...]:
    is_narrow = any(loss.loss.origin and loss.loss.origin.trace.is_narrow for loss in losses)
    return (*ASSUMPTIONS, NARROW_TRACE) if is_narrow else ASSUMPTIONS


def bad_data(losses: Sequence[Enclosed]) -> str | None:
    for loss in losses:
        if loss.has_nan:
            return f"the data of {loss.loss.name} is not finite: it holds NaN. Drop or impute the missing values."
        if reason := describe_impurity(loss.loss):
            return reason
        if site := find_unstable_outcome(loss.loss):
            return describe_tie(loss.loss, site)
    return None


def device_fault() -> str | None:
    device = jax.device_put(0.0).device
    if faults := selftest.faults(device):
        return f"{device} failed the test of its arithmetic ({', '.join(faults)}). Use the CPU, without fast math."
    if faults := find_tracing_faults():
        return (
            f"JAX {jax.__version__} failed the test of tracing ({', '.join(faults)}). Upgrade jbias, or downgrade JAX."
        )
    return None


def obstacle(losses: Sequence[Enclosed]) -> str | None:
    """Any reason why these losses cannot be enclosed on this device. A missing rule raises `Unsupported`."""
    if reason := bad_data(losses) or device_fault():
        return reason
    try:
        for loss in losses:
            _ = loss.loss.structure.linearised
    except GRADIENT_ERRORS as error:
        return describe_missing_gradient(losses, error)
    for loss in losses:
        loss.check_rules()
    return find_approximation(losses)


def find_approximation(losses: Sequence[Enclosed]) -> str | None:
    return next(filter(None, (describe_approximation(loss.loss) for loss in losses)), None)
