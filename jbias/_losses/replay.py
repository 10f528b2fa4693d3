"""Evaluate parts of a user's jaxpr as the user's own call does: in its dtypes, and with the same compiled kernels.

An eager call runs one kernel for each top-level equation. Within a kernel, XLA may fuse a product into a sum or
multiply by the reciprocal of a constant. So a primitive or a function of JAX's is compiled whole, with its own
constants in it, which reproduces its result. Of any other kernel, such as a user's `jit` or a loop, only a part is run,
and XLA may fuse that part differently. Its outcomes are known only if they are the same with and without fusion.
"""

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jbias._core.compiler import AS_WRITTEN
from jbias._core.sharding import automatic
from jbias._losses.outcomes import RecordingReader
from jbias._losses.program import Eqn, Program, Var, needed
from jbias._losses.rewrite import apply, control_flow
from jbias._losses.sources import is_library_call
from jbias._losses.tracing import Site

# No compiler changes the result of these.
_EXACT = {
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice", "gather", "concatenate"),
    *(
        "select_n",
        "convert_element_type",
        "neg",
        "abs",
        "max",
        "min",
        "sort",
        "top_k",
        "floor",
        "ceil",
        "round",
        "sign",
    ),
    *("scan", "cond"),  # their bodies are examined
}
_MAX_CACHED_BYTES = 2**16  # of the constants that are compiled into a kernel


class FaithfulReader(RecordingReader):
    """Keeps every cast and every formula of a jaxpr. `stop_gradient` does not change a value, and is dropped."""

    def simplify(self, name: str, eqn: Any, inputs: list[Var]) -> list[Var] | None:
        return inputs if name == "stop_gradient" else None


def run_faithfully(program: Program, arguments: Sequence[Any], is_fused: bool = True) -> list[jax.Array]:
    run = functools.partial(run_faithfully, is_fused=is_fused)

    def rule(eqn: Eqn, operands: list[Any]) -> Any:
        if eqn.name not in ("scan", "cond"):
            return apply(eqn, operands) if is_fused else jax.lax.optimization_barrier(apply(eqn, operands))
        recompute = lambda body, inputs: jax.checkpoint(functools.partial(run, body))(inputs)
        return control_flow(eqn, operands, recompute if "checkpoint" in eqn.params else run)

    return program.run(arguments, rule)


def convert_constant(value: Any, dtype: Any) -> Any:
    """A literal keeps all the digits of a Python number. Return it in the dtype that the user's call gives it."""
    if isinstance(value, jax.Array):
        return automatic(value)
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype, copy=False)


class _Step(NamedTuple):
    """The part of a top-level equation that is run."""

    eqn: Any
    program: Program  # takes `constants`, then `inputs`; returns `outputs`
    constants: list[Any]
    inputs: list[Any]  # the jaxpr's atoms, with None for one that depends on theta and does not reach the outputs
    outputs: list[Any]  # the jaxpr's variables, and the sites of outcomes
    is_whole: bool  # it is the user's kernel, with the outcomes as further results

    @property
    def has_rounding(self) -> bool:
        return any(eqn.name not in _EXACT and any(x.is_float for x in eqn.outputs) for eqn in self.program.walk())


class Replay:
    """A plan for computing the outcomes at `sites`, which runs only the equations that they depend on.

    Make it and run it under the user's float64 setting.
    """

    def __init__(self, jaxpr: Any, sites: Sequence[Site], depends_on_theta: bool) -> None:
        self.jaxpr, self.sites, self.depends_on_theta = jaxpr, sites, depends_on_theta
        self.steps = self._plan_steps() if sites else []

    def run(self, theta_leaves: Sequence[Any] = (), is_fused: bool = True) -> list[Any]:
        """Return the outcomes in the order of `sites`. `is_fused` concerns the kernels that are not run whole."""
        values: dict[Any, Any] = dict(zip(self.jaxpr.invars, theta_leaves, strict=False))
        constants = dict(zip(self.jaxpr.constvars, self.jaxpr.consts, strict=True))

        def fetch(atom: Any, var: Var) -> Any:
            if atom is None:
                return jnp.zeros(var.shape, var.dtype)
            if isinstance(atom, Literal) or atom in constants:
                return convert_constant(atom.val if isinstance(atom, Literal) else constants[atom], var.dtype)
            return values[atom]

        for step in self.steps:
            inputs = list(map(fetch, step.inputs, step.program.inputs[len(step.constants) :]))
            values.update(zip(step.outputs, self._run_step(step, inputs, is_fused or step.is_whole), strict=True))
        return [values[site] for site in self.sites]

    def run_variants(self, theta_leaves: Sequence[Any] = ()) -> list[list[Any]]:
        """Return the outcomes with fusion and, if the user's own kernels cannot be reproduced, without it."""
        modes = [True, False] if self.depends_on_compiler else [True]
        return [self.run(theta_leaves, is_fused) for is_fused in modes]

    @property
    def depends_on_compiler(self) -> bool:
        return any(step.has_rounding and not step.is_whole for step in self.steps)

    def _plan_steps(self) -> list[_Step]:
        sites_by_equation = collections.defaultdict(list)
        for site in filter(None, self.sites):
            sites_by_equation[site[0]].append(site)
        zeroed = set() if self.depends_on_theta else set(self.jaxpr.invars)  # what depends on theta, which is not given
        readers = {}
        for index, eqn in enumerate(self.jaxpr.eqns[: max(sites_by_equation) + 1]):  # type: ignore[operator]
            reader = FaithfulReader(sites_by_equation[index])
            inputs = [reader.new(x.aval, varies=not isinstance(x, Literal) and x in zeroed) for x in eqn.invars]
            outputs = reader.equation(eqn, inputs, (index,))
            zeroed.update(atom for atom, var in zip(eqn.outvars, outputs, strict=True) if var.varies)
            readers[eqn] = reader, inputs, outputs
        live: set[Any] = set()
        steps: list[_Step] = []
        for eqn, (reader, inputs, outputs) in reversed(readers.items()):
            if not reader.recorded and live.isdisjoint(eqn.outvars):
                continue
            is_jit = eqn.primitive.name == "jit"
            is_whole = is_library_call(eqn) if is_jit else not any(jaxprs_in_params(eqn.params))
            is_whole &= not any(var.varies for var in inputs)
            results = {atom: var for atom, var in zip(eqn.outvars, outputs, strict=True) if is_whole or atom in live}
            results |= reader.recorded
            used = needed(reader.eqns, results.values())[1]
            # A loop takes all its operands, even those that do not reach the outcomes.
            atoms = {var: None if var.varies else x for var, x in zip(inputs, eqn.invars, strict=True) if var in used}
            live.update(atom for atom in atoms.values() if not isinstance(atom, Literal))
            program, constants = reader.build_program(list(atoms), list(results.values()))
            steps.append(_Step(eqn, program, constants, list(atoms.values()), list(results), is_whole))
        return steps[::-1]

    def _run_step(self, step: _Step, inputs: list[Any], is_fused: bool) -> list[jax.Array]:
        constants = list(map(convert_constant, step.constants, (var.dtype for var in step.program.inputs)))
        embeds = is_fused and step.has_rounding

        def is_embedded(value: Any, var: Var) -> bool:
            """A user's arrays are passed as arguments, so that new data does not compile again."""
            is_plain = not isinstance(value, jax.core.Tracer) and isinstance(var.dtype, np.dtype)
            return embeds and is_plain and (not var.shape or (step.is_whole and value.nbytes <= _MAX_CACHED_BYTES))

        flags = list(map(is_embedded, constants, step.program.inputs))
        embedded = tuple(np.asarray(x).tobytes() if flag else None for x, flag in zip(constants, flags, strict=True))
        kernel = _compile_kernel(step.program, embedded, is_fused)
        return kernel(*(x for x, flag in zip(constants, flags, strict=True) if not flag), *inputs)


def are_equal(first: Any, second: Any) -> bool:
    """Compare two outcomes, which may have different dtypes. A NaN equals a NaN."""
    first, second = np.asarray(first), np.asarray(second)
    return bool(np.all((first == second) | ((first != first) & (second != second))))


@functools.lru_cache(maxsize=4096)
def _compile_kernel(program: Program, embedded: tuple[bytes | None, ...], is_fused: bool) -> Any:
    def run_kernel(*arguments: Any) -> list[jax.Array]:
        remaining = iter(arguments)
        constants = [
            next(remaining) if content is None else np.frombuffer(content, var.dtype).reshape(var.shape)
            for content, var in zip(embedded, program.inputs, strict=False)
        ]
        return run_faithfully(program, [*constants, *remaining], is_fused)

    return jax.jit(run_kernel, compiler_options=None if is_fused else AS_WRITTEN)
