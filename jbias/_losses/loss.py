"""A user's loss, normalised: its structure, which keys all compiled code, and its data."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np

from jbias._core.memory import aligned_copy
from jbias._core.sharding import automatic, is_spread
from jbias._losses.loss_reader import LossReader
from jbias._losses.overrides import keep_stop_gradients
from jbias._losses.own_trace import OwnTrace, trace_own_call
from jbias._losses.parameters import Parameters
from jbias._losses.program import Program
from jbias._losses.replay import Replay
from jbias._losses.structure import Structure, structure_of
from jbias._losses.tracing import MODEL_OUTPUT, Site


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """Where a normalised loss comes from, so that a proof can compare the two and name source lines."""

    trace: OwnTrace
    reader: LossReader
    replay: Replay  # of the outcomes that depend on data alone


@dataclasses.dataclass(frozen=True, eq=False)
class Loss:
    name: str
    structure: Structure
    data: list[Any]  # every array and number that the loss uses, floats in the structure's dtype
    origin: Origin | None = None  # None for a function of ours


def normalise(
    name: str,
    function: Callable[..., Any],
    parameters: Parameters,
    args: Any,
    dtype: Any,
    gauss_newton: bool = False,
    *,
    x64: bool | None = None,
    values_only: bool = False,
) -> Loss:
    """Trace `function(theta, *args)` as a function of one vector, to be evaluated in `dtype` throughout.

    `x64` is the user's `jax_enable_x64`, if it is not the current one. The result has the derivatives that `jax.grad`
    gives, or with `values_only` those of the function's values. With `gauss_newton`, its second derivative is the
    Gauss-Newton matrix, and its gradient means nothing.
    """
    trace = trace_own_call(name, function, parameters, args, dtype, jax.config.jax_enable_x64 if x64 is None else x64)
    reader = LossReader(trace.unrounded, dtype, keep_rules=not values_only, keep_model_output=gauss_newton)
    program, data, replay = _read_trace(trace, reader)
    if gauss_newton and not program.uses(MODEL_OUTPUT):
        raise ValueError(
            f"gauss_newton needs to know where the model ends and the loss begins, and {name} does not say. "
            "Pass the predictions through jbias.model_output, or build the losses with jbias.model_losses."
        )
    program = program if values_only else keep_stop_gradients(program)
    return Loss(name, structure_of(program, np.dtype(dtype)), data, Origin(trace, reader, replay))


def read_outcomes(origin: Origin, sites: Collection[Site]) -> tuple[Program, list[Any], list[Site]]:
    """Return a program that computes the outcomes at `sites` in real numbers, its data, and the order of the sites."""
    reader = LossReader(origin.trace.unrounded, origin.reader.dtype, recorded_sites=sites)
    program, data, _ = _read_trace(origin.trace, reader)
    return program, data, list(reader.recorded)


def _read_trace(trace: OwnTrace, reader: LossReader) -> tuple[Program, list[Any], Replay]:
    with jax.enable_x64(trace.call.x64):
        program, constants, sites = reader.read_loss(trace.jaxpr)
        replay = Replay(trace.jaxpr, sites, depends_on_theta=False)
        outcomes = replay.run()
    return program, _store_data([*constants, *outcomes], program, reader.dtype), replay


def _store_data(values: Sequence[Any], program: Program, dtype: Any) -> list[Any]:
    pairs = zip(values, program.inputs[:-1], strict=True)
    return jax.device_put([_convert_data(value, dtype if var.is_float else var.dtype) for value, var in pairs])


def _convert_data(value: Any, dtype: Any) -> Any:
    if isinstance(value, jax.core.Tracer) or is_spread(value):
        return automatic(value).astype(dtype)
    if isinstance(value, jax.Array) and value.dtype == dtype:
        return value
    return np.asarray(value, dtype) if np.asarray(value).dtype == dtype else aligned_copy(value, dtype)
