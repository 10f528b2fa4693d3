"""Find the maxima that only steady a softmax or log-sum-exp, so that their ties are not taken for kinks.

Put a free variable s in the place of a maximum. Every value that depends on s is followed as v + k s or as
v exp(k s), with v free of s. If k is 0 wherever the trail ends, the outputs are the same for every s, and s may be
any constant.
"""

from typing import NamedTuple

from jbias._losses.program import Eqn, Program, Var


class _Trail(NamedTuple):
    exponential: bool
    k: int
    axes: tuple[int, ...]  # where the axes of s (those longer than 1) lie in this value


class _Lost(Exception):
    """A value depends on s in some other way."""


def free_shifts(program: Program) -> set[Var]:
    """Return the maxima whose value does not reach the program's outputs."""
    return {
        eqn.outputs[0]
        for position, eqn in enumerate(program.eqns)
        if eqn.name == "reduce_max" and eqn.varies and eqn.outputs[0].is_float and _cancels(program, position)
    }


def _cancels(program: Program, position: int) -> bool:
    shift = program.eqns[position].outputs[0]
    trails = {shift: _Trail(False, 1, _long_axes(shift))}
    for eqn in program.eqns[position + 1 :]:
        if any(var in trails for var in eqn.inputs):
            try:
                trail = _follow(eqn, [trails.get(var) for var in eqn.inputs])
            except _Lost:
                return False
            if trail.k:
                trails[eqn.outputs[0]] = trail
    return not any(var in trails for var in program.outputs)


def _long_axes(var: Var) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(var.shape) if length != 1)


def _follow(eqn: Eqn, trails: list[_Trail | None]) -> _Trail:
    trail = next(trail for trail in trails if trail)
    if any(other and (other.exponential, other.axes) != (trail.exponential, trail.axes) for other in trails):
        raise _Lost
    ks = [other.k if other else 0 for other in trails]
    match eqn.name, trail.exponential:
        case ("add", False) | ("mul", True):
            return trail._replace(k=ks[0] + ks[1])
        case ("sub", False) | ("div", True):
            return trail._replace(k=ks[0] - ks[1])
        case ("neg", False):
            return trail._replace(k=-trail.k)
        case ("stop_gradient", _) | ("neg" | "abs", True):
            return trail
        case ("add" | "sub", True) if ks[0] == ks[1]:
            return trail
        case ("exp", False) | ("log", True):
            return trail._replace(exponential=not trail.exponential)
    return trail._replace(axes=_moved_axes(eqn, trail))


def _moved_axes(eqn: Eqn, trail: _Trail) -> tuple[int, ...]:
    source, target, params = eqn.inputs[0], eqn.outputs[0], eqn.params
    if eqn.name == "broadcast_in_dim":
        return tuple(params["broadcast_dimensions"][axis] for axis in trail.axes)
    if eqn.name == "transpose":
        return tuple(params["permutation"].index(axis) for axis in trail.axes)
    if eqn.name == "reduce_sum" and trail.exponential and set(params["axes"]).isdisjoint(trail.axes):
        return tuple(axis - sum(summed < axis for summed in params["axes"]) for axis in trail.axes)
    if eqn.name == "squeeze" or (eqn.name == "reshape" and params["dimensions"] is None):
        before, after = _long_axes(source), _long_axes(target)
        if [source.shape[axis] for axis in before] == [target.shape[axis] for axis in after]:
            return tuple(after[before.index(axis)] for axis in trail.axes)
    raise _Lost
