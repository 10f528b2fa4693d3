"""Read a user's loss. Its smooth arithmetic is read in real numbers, and its discrete outcomes are the user's own.

An outcome that depends on data alone becomes an input of the program, which `replay` computes once as the user's call
does. One that depends on theta stays in the program, and a proof compares it with the user's at its points.
"""

import functools
import os
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jbias._core.compat import JAX_DIRECTORY, has_library_rule
from jbias._losses.outcomes import RecordingReader, apply_outcomes, list_outcomes
from jbias._losses.overrides import read_custom_rule
from jbias._losses.parameters import Parameters
from jbias._losses.program import Program, Var, needed
from jbias._losses.tracing import MODEL_OUTPUT, Site, extend_site

_SPECIAL_FUNCTION_PATHS = tuple(
    os.path.join(JAX_DIRECTORY, "_src", *parts, "scipy", "special.py") for parts in ((), ("third_party",))
)
_MAX_RULE_DEPTH = 2  # estimates take at most two derivatives, and a rule usually calls its own function


class LossReader(RecordingReader):
    """Reads one trace of a loss.

    Attributes:
        call_stacks: for each variable and each outcome's site, the jaxpr equation after those that contain it.
        varying_outcomes: for the site of each outcome that depends on theta, the variables that it decides.
        approximations: the call stack of each polynomial by which JAX approximates a special function. Those of a
            function that is recognised do not reach the loss.
        overrides: the call stacks of the operations, other than `stop_gradient`, whose derivative in JAX may not be
            that of their values.
    """

    def __init__(
        self,
        unrounded: Mapping[Site, Any],
        dtype: Any,
        *,
        keep_rules: bool = False,
        keep_model_output: bool = False,
        recorded_sites: Collection[Site] = (),
    ) -> None:
        super().__init__(recorded_sites)
        self.unrounded, self.dtype = unrounded, np.dtype(dtype)
        self.keep_model_output, self.rule_depth = keep_model_output, _MAX_RULE_DEPTH if keep_rules else 0
        self.keeps_index_modes = keep_rules
        self.call_stack: tuple[Any, ...] = ()
        self.call_stacks: dict[Var | Site, tuple[Any, ...]] = {}
        self.varying_outcomes: dict[Site, list[Var]] = {}
        self.approximations: dict[Var, tuple[Any, ...]] = {}
        self.overrides: list[tuple[Any, ...]] = []

    def read_loss(self, jaxpr: Any) -> tuple[Program, list[Any], list[Site]]:
        """Return the program, its constants and the sites of its outcomes. It takes those two, then theta as a vector.

        With `recorded_sites`, it returns those outcomes and not the loss.
        """
        splitter = _trace_split(tuple(var.aval.shape for var in jaxpr.invars), jaxpr.invars[0].aval.dtype)
        vector = self.new(jax.ShapeDtypeStruct(splitter.invars[0].aval.shape, self.dtype), varies=True)
        outputs = self.inline(jaxpr, self.inline(splitter, [vector]), ())
        outputs = list(self.recorded.values()) if self.recorded_sites else outputs
        used = needed(self.eqns, outputs)[1]
        supplied = {site: var for site, var in self.supplied.items() if var in used}
        return *self.build_program([*supplied.values(), vector], outputs), list(supplied)

    def constant(self, aval: Any, value: Any, site: Site = None) -> Var:
        return super().constant(aval, self.unrounded.get(site, value))

    def new(self, aval: Any, varies: bool) -> Var:
        var = super().new(aval, varies)
        self.call_stacks[var] = self.call_stack
        return var

    def equation(self, eqn: Any, inputs: list[Var], site: Site = None) -> list[Var]:
        if site is None:
            return self._read_equation(eqn, inputs, site)
        outer, self.call_stack = self.call_stack, (*self.call_stack, eqn)
        varies = any(var.varies for var in inputs)
        outcomes = list_outcomes(eqn, varies)
        self.call_stacks.update((extend_site(site, key), self.call_stack) for key in outcomes)
        if outcomes and not varies:
            outputs = self._supply_outcomes(eqn, inputs, site, outcomes)
        else:
            outputs = self._read_equation(eqn, inputs, site)
            for key in outcomes:
                self.varying_outcomes[extend_site(site, key)] = [outputs[key]] if isinstance(key, int) else outputs
        if self._is_approximation(eqn):
            self.approximations.update(dict.fromkeys(outputs, self.call_stack))
        self.call_stack = outer
        return outputs

    def _supply_outcomes(self, eqn: Any, inputs: list[Var], site: Site, avals: Mapping[Any, Any]) -> list[Var]:
        supply = lambda key, aval: self.supplied.setdefault(extend_site(site, key), self.new(aval, varies=False))
        results = apply_outcomes(self, eqn, inputs, {key: supply(key, aval) for key, aval in avals.items()})
        computed = self._read_equation(eqn, inputs, None)  # patterns see every equation; what is not used is dropped
        return [var or other for var, other in zip(results, computed, strict=True)]

    def _read_equation(self, eqn: Any, inputs: list[Var], site: Site) -> list[Var]:
        name, varies = eqn.primitive.name, any(var.varies and var.is_float for var in inputs)
        if name == "name" and self.keep_model_output and eqn.params["name"] == MODEL_OUTPUT:
            return self.emit(MODEL_OUTPUT, None, inputs, eqn)
        has_rule = name == "custom_vjp_call" or (name == "custom_jvp_call" and not has_library_rule(eqn))
        is_unclamped = name == "select_n" and inputs[0].dtype != bool  # only its values clamp the index
        if varies and (has_rule or is_unclamped or name == "call_hi_primitive"):
            self.overrides.append(self.call_stack)
        if not (varies and has_rule and self.rule_depth):
            return super().equation(eqn, inputs, site)
        # The results of a custom_vjp rule are differentiated in forward mode, which another such rule would forbid.
        depth, self.rule_depth = self.rule_depth, self.rule_depth - 1 if name == "custom_jvp_call" else 0
        outputs = read_custom_rule(self, eqn, inputs, site, self.dtype)
        self.rule_depth = depth
        return outputs

    def _is_approximation(self, eqn: Any) -> bool:
        """Return whether `eqn` is a polynomial of a special function of JAX's."""
        is_polynomial = lambda x: x.primitive.name == "polynomial" or x.params.get("name") == "polyval"
        if not is_polynomial(eqn) or any(map(is_polynomial, self.call_stack[:-1])) or not eqn.source_info.traceback:
            return False
        return any(frame.file_name.startswith(_SPECIAL_FUNCTION_PATHS) for frame in eqn.source_info.traceback.frames)


@functools.lru_cache(maxsize=256)
def _trace_split(shapes: tuple[tuple[int, ...], ...], dtype: Any) -> Any:
    layout = Parameters([np.broadcast_to(0.0, shape) for shape in shapes])
    return jax.make_jaxpr(layout.split)(jax.ShapeDtypeStruct((layout.size,), dtype))
