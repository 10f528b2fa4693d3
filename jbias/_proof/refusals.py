"""Word the refusals that concern one operation, with the function that the user called and its source line."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jbias._enclosure.ball import Ball
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed
from jbias._enclosure.interpreter import Unsupported
from jbias._losses.loss import Loss
from jbias._losses.program import Eqn, Program, Var
from jbias._losses.rewrite import evaluate
from jbias._losses.shifts import free_shifts
from jbias._losses.sources import Source, find_source
from jbias._losses.structure import Derived
from jbias._losses.tracing import Site

_RANDOM = ("random_bits", "rng_uniform", "rng_bit_generator")
_KINKS = {"abs", "max", "min", "clamp", "sort", "top_k", "cummax", "cummin"} | {
    f"reduce_{window}{end}" for window in ("", "window_") for end in ("max", "min")
}
_MAX_LOCATIONS = 3
GRADIENT_ERRORS = (ValueError, TypeError, NotImplementedError)  # JAX raises these where it has no derivative


def describe_impurity(loss: Loss) -> str | None:
    """Return a reason if the loss draws random numbers, or if a discrete outcome comes from a callback."""
    if loss.origin is None:
        return None
    stacks = [(eqn.name, _get_call_stack(loss, eqn)) for eqn in loss.structure.program.walk() if eqn.name in _RANDOM]
    stacks += [(eqn.name, (step.eqn,)) for step in loss.origin.replay.steps for eqn in step.program.walk()]
    for name, stack in stacks:
        if name in _RANDOM or "callback" in name:
            action = "draws random numbers" if name in _RANDOM else "uses a callback"
            return f"{loss.name} {action} ({find_source(stack).location}). Do that outside, and close over the result."
    return None


def describe_approximation(loss: Loss) -> str | None:
    """Return a reason if a proof would be of JAX's polynomial for a special function, and not of that function."""
    approximations = loss.origin.reader.approximations if loss.origin else {}
    for eqn in loss.structure.program.walk():
        if stack := approximations.get(eqn.outputs[0]):
            return _format_missing_rule(loss, eqn, find_source(stack), "approximation")
    return None


def describe_tie(loss: Loss, site: Site) -> str:
    assert loss.origin is not None
    return (
        f"rounding decides a comparison or another discrete outcome of {loss.name} "
        f"({find_source(loss.origin.reader.call_stacks[site]).location}), so it cannot be shown to be that of your own "
        "call. Move the threshold away from the tie, or compute the outcome outside the loss."
    )


def describe_missing_rule(losses: Sequence[Enclosed], error: Unsupported) -> str:
    for loss in losses:
        for eqn, cause in _find_failures(loss.loss.structure.program, _try_enclosure):
            source = find_source(_get_call_stack(loss.loss, eqn))
            return _format_missing_rule(loss.loss, eqn, source, str(cause).replace("scatter-", ".at[]."))
    return f"there is no enclosure for {error}, which a derivative of the loss needs. Write the loss without it."


def _format_missing_rule(loss: Loss, eqn: Eqn, source: Source, label: str) -> str:
    is_description = " " in label or label.startswith(".")  # any other label is the name of a primitive
    operation = label if is_description else source.function or label
    cure = "Write the loss without it" if eqn.varies else "It acts on data alone, so compute it outside the loss"
    return f"there is no enclosure for {operation}, which {loss.name} uses ({source.location}). {cure}."


def describe_missing_gradient(losses: Sequence[Enclosed], error: Exception) -> str:
    for loss in losses:
        for eqn, cause in _find_failures(loss.loss.structure.program, _try_gradient):
            source = find_source(_get_call_stack(loss.loss, eqn))
            return (
                f"JAX cannot take the gradient of {source.function or eqn.name} from its values, and {loss.loss.name} "
                f"uses it ({source.location}). {str(cause).splitlines()[0]}"
            )
    return f"JAX cannot take a loss's gradient from its values. {str(error).splitlines()[0]}"


def list_kinks(losses: Sequence[Enclosed]) -> list[str]:
    """Return the source lines of the operations that are not smooth in theta."""
    sources: list[Source] = []
    for loss in losses:
        if origin := loss.loss.origin:
            stacks = [_get_call_stack(loss.loss, eqn) for eqn in _find_kinks(loss.loss.structure.program)]
            sources += map(find_source, [*stacks, *map(origin.reader.call_stacks.get, loss.outcome_check.sites)])  # type: ignore[arg-type]
    return list(dict.fromkeys(source.location for source in sources))


def format_locations(locations: Sequence[str]) -> str:
    extra_count = len(locations) - _MAX_LOCATIONS
    return "; ".join([*locations[:_MAX_LOCATIONS], *([f"and {extra_count} more"] if extra_count > 0 else [])])


def _find_kinks(program: Program) -> Iterator[Eqn]:
    shifts = free_shifts(program)
    yield from (eqn for eqn in program.eqns if eqn.name in _KINKS and eqn.varies and eqn.outputs[0] not in shifts)
    for part in program.inner:
        yield from _find_kinks(part)


def _get_call_stack(loss: Loss, eqn: Eqn) -> Sequence[Any]:
    return loss.origin.reader.call_stacks[eqn.outputs[0]] if loss.origin else ()


def _find_failures(program: Program, attempt: Any) -> Iterator[tuple[Eqn, Exception]]:
    """Try each equation as a program of its own. Nothing is compiled."""
    for eqn in program.walk():
        if eqn.name not in ("scan", "cond"):
            inputs = tuple(dict.fromkeys(eqn.inputs))
            try:
                attempt(Program(inputs, (eqn,), eqn.outputs))
            except (Unsupported, *GRADIENT_ERRORS) as error:
                yield eqn, error


def _get_shapes(variables: Iterable[Var]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(var.shape, float if var.is_float else var.dtype) for var in variables]


def _try_enclosure(program: Program) -> None:
    fixed, varying = ([var for var in program.inputs if var.varies == flag] for flag in (False, True))
    ordered = Program((*fixed, *varying), program.eqns, program.outputs)
    run = lambda data, theta: evaluate(ordered, [*data, *theta], np.float64)
    derived = Derived.of(run, _get_shapes(fixed), _get_shapes(varying))
    inputs = [
        Ball(x, x) if var.is_float else x for x, var in zip(_get_shapes(ordered.inputs), ordered.inputs, strict=True)
    ]
    jax.eval_shape(lambda *inputs: Balls().call(derived, *inputs), *inputs)


def _try_gradient(program: Program) -> None:
    def pull_back(inputs: list[Any]) -> Any:
        active = {index: x for index, x in enumerate(inputs) if program.inputs[index].varies}
        run = lambda active: evaluate(program, [active.get(index, x) for index, x in enumerate(inputs)], np.float64)
        total = lambda active: sum(
            (y.sum() for y, var in zip(run(active), program.outputs, strict=True) if var.is_float), 0.0
        )
        return jax.grad(total, allow_int=True)(active)

    jax.make_jaxpr(pull_back)(_get_shapes(program.inputs))
