"""Turn a jaxpr into a `Program`: calls inlined, custom derivatives dropped, and every constant made an input."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params
from jax.lax import GatherScatterMode

from jbias._core.compat import is_from_jax, scan_layout
from jbias._losses.patterns import simplify_equation
from jbias._losses.program import Eqn, Program, Var, is_float, needed

# The position of an equation in a user's jaxpr: its index, then (index of the inner jaxpr, index there) for each level.
# The position of a constant ends with a string and an index. None stands for a jaxpr of ours.
type Site = tuple[int | str, ...] | None

CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "call": "call_jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
IDENTITIES = {"copy", "device_put", "name", "optimization_barrier", "reshard", "sharding_constraint", "stage"}
CASTS = {"convert_element_type", "reduce_precision"}
MODEL_OUTPUT = "jbias_model_output"
_SCATTERS = {"scatter", "scatter-add", "scatter-sub"}


def trace(function: Callable[..., Any], data: Any, parameters: Any) -> tuple[Program, list[Any]]:
    """Trace `function(data, parameters)` afresh. The program takes the returned constants, then the leaves of both."""
    jaxpr = jax.make_jaxpr(lambda *inputs: function(*inputs))(data, parameters)
    return read_jaxpr(jaxpr, len(jax.tree.leaves(data)))


def read_jaxpr(jaxpr: Any, fixed: int = 0) -> tuple[Program, list[Any]]:
    reader = JaxprReader()
    inputs = [reader.new(var.aval, position >= fixed) for position, var in enumerate(jaxpr.invars)]
    return reader.build_program(inputs, reader.inline(jaxpr, inputs))


def extend_site(site: Site, *steps: int | str) -> Site:
    return None if site is None else (*site, *steps)


class JaxprReader:
    """Reads a jaxpr as a function of real numbers.

    Attributes:
        keeps_index_modes: an index out of range has JAX's derivative, which is zero, and not that of the values.
        supplied: values that the program takes as inputs although they arise inside it. Within a `scan` each is one
            slice of a sequence.
        recorded: values that the program returns besides its own. Those of a `scan` are stacked.
    """

    def __init__(self) -> None:
        self.ids = itertools.count()
        self.keeps_index_modes = False
        self.eqns: list[Eqn] = []
        self.constants: dict[Var, Any] = {}
        self.scalars: dict[Var, float] = {}  # variables whose every entry is known to be this number
        self.makers: dict[Var, Eqn] = {}
        self.seen: dict[Any, list[Var]] = {}  # so that a repeated expression is one variable
        self.supplied: dict[Site, Var] = {}
        self.recorded: dict[Site, Var] = {}

    @staticmethod
    def read(jaxpr: Any) -> tuple[Program, list[Any]]:
        """Read another jaxpr on its own, such as the body of a call."""
        return read_jaxpr(jaxpr)

    def build_program(self, inputs: Sequence[Var], outputs: Sequence[Var]) -> tuple[Program, list[Any]]:
        """Return the program, which takes its constants before `inputs`, and the constants."""
        eqns, used = needed(self.eqns, outputs)
        constants = {var: value for var, value in self.constants.items() if var in used}
        return Program((*constants, *inputs), eqns, tuple(outputs)), list(constants.values())

    def new(self, aval: Any, varies: bool) -> Var:
        return Var(next(self.ids), tuple(aval.shape), aval.dtype, varies)

    def constant(self, aval: Any, value: Any, site: Site = None) -> Var:
        var = self.new(aval, varies=False)
        self.constants[var] = value
        if not var.shape and is_float(var.dtype) and not isinstance(value, jax.Array):
            self.scalars[var] = float(value)
        return var

    def inline(self, jaxpr: Any, inputs: Sequence[Var], site: Site = None) -> list[Var]:
        known = dict(zip(jaxpr.invars, inputs, strict=True))
        for index, (var, value) in enumerate(zip(jaxpr.constvars, jaxpr.consts, strict=True)):
            known[var] = self.constant(var.aval, value, extend_site(site, "constant", index))

        def look_up(atoms: Sequence[Any], site: Site) -> list[Var]:
            return [
                self.constant(x.aval, x.val, extend_site(site, "literal", i)) if isinstance(x, Literal) else known[x]
                for i, x in enumerate(atoms)
            ]

        for index, eqn in enumerate(jaxpr.eqns):
            eqn_site = extend_site(site, index)
            known.update(zip(eqn.outvars, self.equation(eqn, look_up(eqn.invars, eqn_site), eqn_site), strict=True))
        return look_up(jaxpr.outvars, site)

    def inline_function(self, function: Callable[..., Any], inputs: Sequence[Var], avals: Sequence[Any]) -> list[Var]:
        """Trace and read a function of ours."""
        shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        return self.inline(jax.make_jaxpr(function)(*shapes), inputs)

    def equation(self, eqn: Any, inputs: list[Var], site: Site = None) -> list[Var]:
        name, params = eqn.primitive.name, dict(eqn.params)
        if not (name.startswith("jbias_") or is_from_jax(eqn.primitive)):
            name = f"the custom primitive {name}"
        params |= dict.fromkeys(params.keys() & {"sharding", "out_sharding"})  # the compiler decides these
        if any(isinstance(atom.aval, jax.ref.AbstractRef) for atom in (*eqn.invars, *eqn.outvars)):
            raise ValueError("the loss uses a mutable jax.Ref, so it is not a plain function of theta. Use an array.")
        if (simplified := self.simplify(name, eqn, inputs)) is not None:
            return simplified
        if name in CALLS:
            return self.inline(params[CALLS[name]], inputs, extend_site(site, 0))
        if name == "call_hi_primitive":  # it has an expansion into ordinary primitives
            expand = jax.make_jaxpr(lambda *operands: eqn.primitive.to_lojax(*operands, **eqn.params))
            return self.inline(expand(*(atom.aval for atom in eqn.invars)), inputs, extend_site(site, 0))
        if name in ("empty", "empty2"):  # stands in for what another branch of a `cond` computes
            return [self.constant(var.aval, np.zeros(var.aval.shape, var.aval.dtype)) for var in eqn.outvars]
        if name == "scan":
            return self.scan(eqn, inputs, site)
        if name == "cond":
            return self.cond(eqn, inputs, site)
        if name in IDENTITIES:
            return inputs
        if name == "gather" or name in _SCATTERS:
            # Where indices break a promise, JAX's derivative is not that of its values. Say what the values do.
            if params["mode"] == GatherScatterMode.PROMISE_IN_BOUNDS and not self.keeps_index_modes:
                params["mode"] = GatherScatterMode.CLIP if name == "gather" else GatherScatterMode.FILL_OR_DROP
            params.update(unique_indices=False, indices_are_sorted=False)
        if name == "scatter" and params["update_jaxpr"] is not None:
            name = ".at[].apply"  # the primitive of `set`, with any function inside
        if name in _SCATTERS:  # the name says all that these do, and they would make equal programs differ
            del params["update_jaxpr"], params["update_consts"]
        outputs = self.emit(name, eqn.primitive, inputs, eqn, **params)
        if name == "broadcast_in_dim" and inputs[0] in self.scalars:
            self.scalars[outputs[0]] = self.scalars[inputs[0]]
        return outputs

    def simplify(self, name: str, eqn: Any, inputs: list[Var]) -> list[Var] | None:
        """Return the outputs of an equation that has a simpler form in real numbers, and otherwise None."""
        if name in CASTS and is_float((aval := eqn.outvars[0].aval).dtype):
            if inputs[0].is_float:
                # A callback or an operation that contains a jaxpr fixes the dtype of its result, so that cast stays.
                maker = self.makers.get(inputs[0])
                is_fixed = maker and ("callback" in maker.name or any(jaxprs_in_params(maker.params)))
                return None if is_fixed else inputs
            value = self.constants.get(inputs[0])
            is_literal = isinstance(value, int | np.integer | np.ndarray) and not aval.shape
            if is_literal and inputs[0].dtype.kind in "iu" and abs(int(value)) < 2**53:  # type: ignore[arg-type]
                return [self.constant(aval, float(value))]  # type: ignore[arg-type]
        return simplify_equation(self, name, eqn, inputs)

    def emit(self, label: str, primitive: Any, inputs: Sequence[Var], source: Any, /, **params: Any) -> list[Var]:
        """Append an equation with the operand dtypes and the result types of the jaxpr equation `source`."""
        dtypes = tuple(atom.aval.dtype for atom in source.invars)
        return self.append(label, primitive, inputs, dtypes, [var.aval for var in source.outvars], params)

    def append(
        self, label: str, primitive: Any, inputs: Sequence[Var], dtypes: Any, avals: Sequence[Any], params: Any
    ) -> list[Var]:
        options = tuple((key, _comparable(value)) for key, value in sorted(params.items()))
        key = label, primitive, tuple(inputs), options, dtypes, tuple(aval.shape for aval in avals)
        if key not in self.seen:
            outputs = self.seen[key] = [self.new(aval, any(x.varies for x in inputs)) for aval in avals]
            self.eqns.append(Eqn(label, primitive, tuple(inputs), tuple(outputs), options, dtypes))
            self.makers.update(dict.fromkeys(outputs, self.eqns[-1]))
        return self.seen[key]

    def block(self, jaxpr: Any, inputs: Sequence[Var], site: Site = None) -> tuple[Program, dict[Site, Var]]:
        """Read an inner jaxpr. The program takes the variables that it uses, and also returns what it records."""
        outer, self.eqns, self.seen, self.recorded = (self.eqns, self.seen, self.recorded), [], {}, {}
        outputs = (*self.inline(jaxpr, inputs, site), *self.recorded.values())
        (eqns, used), recorded = needed(self.eqns, outputs), self.recorded
        self.eqns, self.seen, self.recorded = outer
        return Program(tuple(sorted(used)), eqns, outputs), recorded

    def scan(self, eqn: Any, inputs: list[Var], site: Site) -> list[Var]:
        (start, count), jaxpr = scan_layout(eqn.params), eqn.params["jaxpr"]
        flags = _find_varying_inputs(jaxpr, [var.varies for var in inputs], range(start, start + count))
        own = [self.new(var.aval, varies) for var, varies in zip(jaxpr.invars[start:], flags[start:], strict=True)]
        outer, self.supplied = self.supplied, {}
        body, recorded = self.block(jaxpr, [*inputs[:start], *own], extend_site(site, 0))
        slices, self.supplied = {key: var for key, var in self.supplied.items() if var in body.inputs}, outer
        stack = lambda var: var._replace(shape=(eqn.params["length"], *var.shape))
        for key, var in slices.items():  # a branch that records outcomes is read twice
            self.supplied.setdefault(key, self.new(stack(var), varies=False))
        own += slices.values()
        captured = [var for var in body.inputs if var not in own]
        params = {"num_consts": len(captured), "num_carry": count} | {k: eqn.params[k] for k in ("length", "reverse")}
        params["body"] = Program((*captured, *own), body.eqns, body.outputs)
        if any(inner.primitive.name == "remat2" for inner in jaxpr.eqns):
            params["checkpoint"] = True  # derivatives then recompute each step, and do not store them all
        operands = [*captured, *inputs[start:], *(self.supplied[key] for key in slices)]
        avals = [*(var.aval for var in eqn.outvars), *map(stack, recorded.values())]
        outputs = self.append("scan", None, operands, (), avals, params)
        self.recorded.update(zip(recorded, outputs[len(eqn.outvars) :], strict=True))
        return outputs[: len(eqn.outvars)]

    def cond(self, eqn: Any, inputs: list[Var], site: Site) -> list[Var]:
        blocks = []
        for index, branch in enumerate(eqn.params["branches"]):
            block, recorded = self.block(branch, inputs[1:], extend_site(site, index))
            blocks.append(block)
            if recorded:  # they are computed whichever branch is taken
                self.inline(branch, inputs[1:], extend_site(site, index))
        captured = tuple(sorted({var for block in blocks for var in block.inputs}))
        branches = tuple(Program(captured, block.eqns, block.outputs[: len(eqn.outvars)]) for block in blocks)
        return self.emit("cond", None, [inputs[0], *captured], eqn, branches=branches)


def _find_varying_inputs(body: Any, varies: list[bool], carry: range) -> list[bool]:
    """Return which inputs of the body of a `scan` depend on theta at some step, given those that do at the first."""
    while True:
        varying = {var for var, flag in zip(body.invars, varies, strict=True) if flag}
        is_varying = lambda atom, varying=varying: not isinstance(atom, Literal) and atom in varying
        for eqn in body.eqns:
            varying.update(eqn.outvars if any(map(is_varying, eqn.invars)) else ())
        new_indices = [i for i, atom in zip(carry, body.outvars, strict=False) if is_varying(atom) and not varies[i]]
        if not new_indices:
            return varies
        varies = [flag or index in new_indices for index, flag in enumerate(varies)]


def _comparable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_comparable, value))
    if isinstance(value, np.ndarray | np.generic) and not value.shape:
        value = value.item()
    return math.nan if isinstance(value, float) and math.isnan(value) else value  # equal by identity only
