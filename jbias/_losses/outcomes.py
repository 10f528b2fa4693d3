"""The discrete outcomes of an equation: the results that one rounding error can change by more than a rounding error.

They are the comparisons and the other integer or Boolean results of floats, the roundings to an integer, the
permutation of a sort, the winners of `.at[].max` on data, a remainder (of theta, its quotient), and whatever reads the
bits of a float.
"""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxprs_in_params

from jbias._losses.program import Var, is_float
from jbias._losses.sources import is_library_call
from jbias._losses.tracing import CALLS, IDENTITIES, JaxprReader, Site, extend_site

_STEP_FUNCTIONS = {"floor", "ceil", "round", "sign", "nextafter", "bitcast_convert_type"}
_PERMUTATION, _QUOTIENT, _WINNER = "permutation", "quotient", "winner"


def list_outcomes(eqn: Any, varies: bool) -> dict[int | str, Any]:
    """Return the type of each discrete outcome of a jaxpr equation, keyed by a result's index or by a name.

    Integer arithmetic has none: a program keeps the user's integer dtypes, and so computes it as the user's call does.
    """
    name, avals = eqn.primitive.name, [var.aval for var in eqn.outvars]
    if name == "jit" and eqn.params["name"] in ("slogdet", "gammasgn") and is_library_call(eqn):
        return {0: avals[0]}  # the sign
    if name in CALLS or name in IDENTITIES or name in ("scan", "cond") or not avals:
        return {}
    if not all(isinstance(atom.aval, jax.core.ShapedArray) for atom in (*eqn.invars, *eqn.outvars)):
        return {}
    is_exact = [jnp.issubdtype(aval.dtype, jnp.integer) or aval.dtype == bool for aval in avals]
    if name == "call_hi_primitive" and (varies or not all(is_exact)):  # its expansion is read
        return {}
    reads_floats = any(jax.dtypes.issubdtype(atom.aval.dtype, jnp.inexact) for atom in eqn.invars)
    if name in _STEP_FUNCTIONS and is_float(avals[0].dtype):
        return {0: avals[0]}
    if name == "rem" and reads_floats:
        return {_QUOTIENT if varies else 0: avals[0]}
    if name in ("scatter-max", "scatter-min") and reads_floats and not varies and eqn.invars[2].aval.size:
        return {_WINNER: jax.ShapeDtypeStruct(avals[0].shape, jnp.int32)}
    is_opaque = name == "call_hi_primitive" or any(True for _ in jaxprs_in_params(eqn.params))
    if name == "scatter-add" or not (reads_floats or is_opaque):
        return {}
    if not (all(is_exact) or is_opaque or name in ("sort", "top_k")):  # the user's pivots would not fit our factors
        return {}
    outcomes: dict[int | str, Any] = {index: aval for index, aval in enumerate(avals) if is_exact[index]}
    # Sorted keys are a continuous function of theta. Other operands jump where two keys cross.
    if name == "sort" and any(is_float(aval.dtype) for aval in avals[varies:]):
        outcomes[_PERMUTATION] = jax.ShapeDtypeStruct(avals[0].shape, jnp.int32)
    return outcomes


def apply_outcomes(
    reader: JaxprReader, eqn: Any, inputs: list[Var], outcomes: dict[int | str, Var]
) -> list[Var | None]:
    """Return the results of an equation given its outcomes. None stands for a result that they do not determine."""
    avals = [atom.aval for atom in eqn.invars]

    def take(position: int, indices: Var, axis: int) -> Var:
        gather = lambda x, indices: jnp.take_along_axis(x, indices, axis, mode="clip")
        return reader.inline_function(gather, [inputs[position], indices], [avals[position], indices])[0]

    results: list[Var | None] = [outcomes.get(index) for index in range(len(eqn.outvars))]
    if winner := outcomes.get(_WINNER):
        select = lambda x, updates, winner: jnp.where(winner < 0, x, updates.ravel().take(winner, mode="clip"))
        return [*reader.inline_function(select, [inputs[0], inputs[2], winner], [avals[0], avals[2], winner])]
    if permutation := outcomes.get(_PERMUTATION):
        return [var or take(index, permutation, eqn.params["dimension"]) for index, var in enumerate(results)]
    if eqn.primitive.name == "top_k":
        results[0] = take(0, outcomes[1], eqn.params.get("axis", -1))
    return results


class RecordingReader(JaxprReader):
    """Also returns the outcomes at `recorded_sites`: each is the site of an equation, followed by an outcome's key."""

    def __init__(self, recorded_sites: Collection[Site] = ()) -> None:
        super().__init__()
        self.recorded_sites = set(recorded_sites)
        self._recorded_equations = {site[:-1] for site in recorded_sites if site}

    def equation(self, eqn: Any, inputs: list[Var], site: Site = None) -> list[Var]:
        outputs = super().equation(eqn, inputs, site)
        if site in self._recorded_equations:
            for key in list_outcomes(eqn, varies=False) | list_outcomes(eqn, varies=True):
                if (outcome_site := extend_site(site, key)) in self.recorded_sites:
                    self.recorded[outcome_site] = self._compute_outcome(key, eqn, inputs, outputs)
        return outputs

    def _compute_outcome(self, key: int | str, eqn: Any, inputs: list[Var], outputs: list[Var]) -> Var:
        avals = [atom.aval for atom in eqn.invars]
        if isinstance(key, int):
            return outputs[key]
        if key == _QUOTIENT:
            divide = lambda a, b, remainder: lax.round((a - remainder) / b)
            return self.inline_function(divide, [*inputs, *outputs], [*avals, eqn.outvars[0].aval])[0]
        if key == _WINNER:
            find = functools.partial(_find_winners, numbers=eqn.params["dimension_numbers"], mode=eqn.params["mode"])
            return self.inline_function(find, [*outputs, *inputs[1:]], avals)[0]
        indices = lambda: lax.broadcasted_iota(jnp.int32, avals[0].shape, eqn.params["dimension"])
        return self.inline_function(lambda *xs: eqn.primitive.bind(*xs, indices(), **eqn.params)[-1], inputs, avals)[0]


def _find_winners(result: jax.Array, indices: jax.Array, updates: jax.Array, numbers: Any, mode: Any) -> jax.Array:
    """Return for each entry of a scattered maximum or minimum the flat index of an update that equals it, or -1."""
    add = lambda values: lax.scatter_add(jnp.zeros_like(result), indices, values, numbers, mode=mode)
    (gathered,) = jax.vjp(add, updates)[1](result)
    candidates = jnp.where(updates == gathered, jnp.arange(updates.size, dtype=jnp.int32).reshape(updates.shape), -1)
    return lax.scatter_max(jnp.full(result.shape, -1, jnp.int32), indices, candidates, numbers, mode=mode)
