"""Compare a normalised loss with the user's own call, at the points of a proof.

The discrete outcomes must be equal. As a second defence against a fault in the normalisation, the value and the
gradient must agree within the rounding of the user's dtypes. That is a test, not a proof: one wrong row among many can
pass it.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from jbias._core.compat import bypass_trace_caches, create_cache_key
from jbias._enclosure.derivatives import Enclosed
from jbias._losses.loss import Loss
from jbias._losses.overrides import find_blocked_gradients
from jbias._losses.own_trace import OwnCall, walk_jaxpr
from jbias._losses.program import Program, is_float
from jbias._losses.replay import FaithfulReader, convert_constant, run_faithfully
from jbias._losses.sources import find_source, is_library_call
from jbias._proof.refusals import describe_tie, format_locations
from jbias._solve.family import value_and_gradient

_MAX_UNCOMPILED_STEPS = 500  # operations and loop steps, up to which the user's call runs without jit
_PERTURBATION_COUNT = 4
_SAMPLE_COUNT = 3
_SAMPLE_COUNT_WITH_OVERRIDES = 64  # a rule such as gradient clipping may act on a small part of a box


class OwnCallVerdict(NamedTuple):
    reason: str | None = None  # why nothing is proved
    caution: str | None = None  # the values agree, but the user's `jax.grad` is not their derivative


def compare_with_own_call(losses: Sequence[Enclosed], points: np.ndarray, is_smooth: bool = True) -> OwnCallVerdict:
    """Compare each loss at each row of `points`. Unless `is_smooth`, a point may be on a kink: only values count."""
    for loss, point in itertools.product(losses, points if is_smooth else ()):
        if site := loss.outcome_check.find_mismatch(point):
            return OwnCallVerdict(describe_tie(loss.loss, site))
    comparisons = [_ValueComparison(loss.loss, points) for loss in losses if loss.loss.origin]
    gradient_scale = max((comparison.gradient_scale for comparison in comparisons), default=0.0)
    verdicts = [comparison.run(gradient_scale, is_smooth) for comparison in comparisons]
    return OwnCallVerdict(*(next(filter(None, texts), None) for texts in zip(*verdicts, strict=True)))


def compare_on_box(losses: Sequence[Enclosed], box: np.ndarray) -> OwnCallVerdict:
    """Compare at a sample of points in a box. Each piece of it has its outcomes checked when it is enclosed."""
    has_overrides = any(_list_overrides(loss.loss) for loss in losses)
    count = _SAMPLE_COUNT_WITH_OVERRIDES if has_overrides else _SAMPLE_COUNT
    points = np.random.default_rng(0).uniform(box[0], box[1], (count, box.shape[1]))
    agrees = np.ones(count, bool)
    for loss in losses:
        sites = list(map(loss.outcome_check.find_mismatch, points))
        if all(sites):
            return OwnCallVerdict(describe_tie(loss.loss, sites[0]))
        agrees &= [site is None for site in sites]
    return compare_with_own_call(losses, points[agrees])


def _list_overrides(loss: Loss) -> list[Any]:
    """Return the call stacks of the operations whose derivative in JAX may not be that of their values."""
    if loss.origin is None:
        return []
    reader, blocked = loss.origin.reader, find_blocked_gradients(loss.structure.program)
    return [*reader.overrides, *(reader.call_stacks[eqn.outputs[0]] for eqn in blocked)]


class _ValueComparison:
    """Each evaluation is one array: the value, followed by the gradient."""

    def __init__(self, loss: Loss, points: np.ndarray) -> None:
        assert loss.origin is not None
        self.loss, self.origin, self.call = loss, loss.origin, loss.origin.trace.call
        self.leaves = list(map(self.call.split_vector, points))
        # Both sides get the point as the user's dtypes can hold it.
        self.points = [np.concatenate([leaf.ravel().astype(float) for leaf in leaves]) for leaves in self.leaves]
        self.expected = [self._evaluate_real(loss.data, point) for point in self.points]
        norms = [float(np.linalg.norm(both[1:])) for both in self.expected]
        self.gradient_scale = max(filter(math.isfinite, norms), default=0.0)
        self.point_scale = float(abs(points).max(initial=0)) or 1.0
        precision, self.overrides = self.origin.trace.precision, _list_overrides(loss)
        self.relative_tolerance = max(math.sqrt(precision.epsilon), 4 * precision.product_epsilon)
        # A small term is lost when it is added to 1, as in log-sum-exp, and no perturbation of the inputs shows that.
        self.absolute_tolerance = min(1000 * precision.epsilon, self.relative_tolerance)
        self._read_faithfully = functools.cache(self._read_jaxpr)

    def run(self, gradient_scale: float, is_smooth: bool) -> OwnCallVerdict:
        caution = None
        for index, expected in enumerate(self.expected):
            if not np.isfinite(expected).all():  # nothing is claimed there
                continue
            compare = self._make_comparison(index, gradient_scale)
            own, (value_agrees, gradient_agrees) = self._compare_at(index, compare, is_smooth)
            if value_agrees and gradient_agrees:
                continue
            if value_agrees and self.overrides:
                locations = list(dict.fromkeys(find_source(stack).location for stack in self.overrides))
                cause = f"stop_gradient or a custom rule ({format_locations(locations)})"
            elif value_agrees and compare(self._differentiate_jaxpr(own[0], self.leaves[index], False)).all():
                cause = "an index out of range"
            elif value_agrees and not is_smooth:
                continue
            else:
                return OwnCallVerdict(self._describe_difference(own, expected, value_agrees))
            caution = (
                f"jax.grad of {self.loss.name} is not the derivative of its values, because of {cause}, so training "
                "goes to other points. To hold parameters fixed, close over them."
            )
        return OwnCallVerdict(None, caution)

    def _make_comparison(self, index: int, gradient_scale: float) -> Callable[[Any], np.ndarray]:
        """Return a function that says whether the value and the gradient of an evaluation agree with ours."""
        expected, estimate_noise = self.expected[index], functools.cache(lambda: self._estimate_noise(index))
        tolerance = self.relative_tolerance * np.array([abs(expected[0]), gradient_scale]) + self.absolute_tolerance

        def compare(own: Any) -> np.ndarray:
            if isinstance(own, Exception):
                return np.zeros(2, bool)
            errors = _measure(own - expected)
            return errors <= (tolerance if (errors <= tolerance).all() else tolerance + estimate_noise())

        return compare

    def _compare_at(self, index: int, compare: Callable[[Any], np.ndarray], is_smooth: bool) -> tuple[Any, np.ndarray]:
        """Return the last evaluation of the user's function, and whether its value and its gradient agree."""
        for own in self._evaluate_own(self.leaves[index]):
            if (agreement := compare(own)).all() or (agreement[0] and not (is_smooth or self.overrides)):
                return own, agreement
        if not isinstance(own, Exception) and not np.isfinite(own).all():  # an overflow in the user's dtypes
            wide_call = self.origin.trace.wide_call
            agreement |= compare(_call_eagerly(wide_call, wide_call.split_vector(self.points[index]), _bypass_caches))
        return own, agreement

    def _evaluate_own(self, leaves: list[np.ndarray]) -> Iterator[Any]:
        """Yield ever more literal, and more costly, evaluations of the user's function.

        The first compiles nothing new for a known structure. Its value is the user's function, with the user's own
        `jit` calls and loops uncompiled, and its gradient is JAX's, of the user's jaxpr. The second is the user's
        function and its `jax.grad`. The third is the same past JAX's caches, which may hold data that has changed.
        """
        if not self.overrides:
            jaxpr = self.origin.trace.jaxpr
            would_compile = any(any(jaxprs_in_params(eqn.params)) and not is_library_call(eqn) for eqn in jaxpr.eqns)
            costs = (eqn.params.get("length", 1) for eqn in walk_jaxpr(jaxpr))
            mode = functools.partial(jax.disable_jit, would_compile and sum(costs) <= _MAX_UNCOMPILED_STEPS)
            if not isinstance(value := _call_eagerly(self.call, leaves, mode, with_gradient=False), Exception):
                yield self._differentiate_jaxpr(value, leaves, True)
        yield _call_eagerly(self.call, leaves, contextlib.nullcontext)
        yield _call_eagerly(self.call, leaves, _bypass_caches)

    def _differentiate_jaxpr(self, value: Any, leaves: list[np.ndarray], keeps_index_modes: bool) -> Any:
        """Return `value` followed by JAX's gradient of the user's jaxpr without its custom rules, or an exception."""
        try:
            with jax.enable_x64(self.call.x64):
                program, constants = self._read_faithfully(keeps_index_modes)
                return np.append(value, _flatten(_compile_gradient(program)(constants, leaves)))
        except Exception as error:  # the body of a rule need not be differentiable
            return error

    def _read_jaxpr(self, keeps_index_modes: bool) -> tuple[Program, list[Any]]:
        reader, jaxpr = FaithfulReader(), self.origin.trace.jaxpr
        reader.keeps_index_modes = keeps_index_modes
        inputs = [reader.new(var.aval, varies=True) for var in jaxpr.invars]
        program, constants = reader.build_program(inputs, reader.inline(jaxpr, inputs))
        return program, list(map(convert_constant, constants, (var.dtype for var in program.inputs)))

    def _evaluate_real(self, data: Sequence[Any], point: np.ndarray) -> np.ndarray:
        return np.asarray(self.loss.structure.kernel(value_and_gradient)(data, point))

    def _estimate_noise(self, index: int) -> np.ndarray:
        """Return how far the value and the gradient move when every input moves by the relative tolerance."""
        random, noise = np.random.default_rng(0), np.zeros(2)
        draw = lambda x: self.relative_tolerance * random.uniform(-1, 1, np.shape(x))
        for _ in range(_PERTURBATION_COUNT):
            data = [np.asarray(x) * (1 + draw(x)) if is_float(x.dtype) else x for x in self.loss.data]
            point = self.points[index] + self.point_scale * draw(self.points[index])
            for arguments in ((data, point), (self.loss.data, point), (data, self.points[index])):
                change = _measure(self._evaluate_real(*arguments) - self.expected[index])
                if np.isfinite(change).all():  # a perturbation can leave the domain
                    noise = np.maximum(noise, change)
                    break
        return 4 * noise

    def _describe_difference(self, own: Any, expected: np.ndarray, value_agrees: bool) -> str:
        name = self.loss.name
        if isinstance(own, Exception):
            return f"{name} could be traced, but calling it at the point raised {own!r}, so the two were not compared."
        entry = 1 + int(np.nan_to_num(abs(own - expected)[1:], nan=np.inf).argmax()) if value_agrees else 0
        quantity = f"entry {entry - 1} of the gradient" if entry else "the value"
        return (
            f"{name} as you call it differs from its traced program: {quantity} is {own[entry]:.9g} in your own call, "
            f"and {expected[entry]:.9g} in real arithmetic. If rounding is the cause, enable jax_enable_x64. Otherwise "
            "look for code that keeps state, or that behaves differently under jax.jit."
        )


def _call_eagerly(
    call: OwnCall, leaves: Sequence[np.ndarray], mode: Callable[[], Any], with_gradient: bool = True
) -> Any:
    """Return the user's value, followed by the gradient, or else the exception that the call raised."""
    unconverted = dataclasses.replace(call, converted_args=frozenset())
    # Some functions work only under jit, such as one of explicitly sharded data outside `jax.set_mesh`.
    for function in (unconverted.call_with_leaves, call.call_with_leaves, jax.jit(lambda x: call.call_with_leaves(x))):
        try:
            with jax.enable_x64(call.x64), mode():
                pairs = zip(leaves, call.leaf_types, strict=True)
                arrays = [jnp.asarray(x.item() if kind.weak_type and not x.ndim else x) for x, kind in pairs]
                value = function(arrays)  # on its own, so that the function sees no tracer
                return _flatten([value, jax.grad(function)(arrays) if with_gradient else None])
        except Exception as error:  # the user's code may raise anything
            failure = error
    return failure


def _bypass_caches() -> Any:
    return bypass_trace_caches(create_cache_key())


@functools.lru_cache(maxsize=128)
def _compile_gradient(program: Program) -> Callable[..., Any]:
    return jax.jit(jax.grad(lambda constants, leaves: run_faithfully(program, [*constants, *leaves])[0], 1))


def _flatten(tree: Any) -> np.ndarray:
    return np.concatenate([np.asarray(leaf).astype(float).ravel() for leaf in jax.tree.leaves(tree)])


def _measure(both: np.ndarray) -> np.ndarray:
    sizes: list[float] = [math.fabs(both[0]), math.sqrt(both[1:] @ both[1:])]
    return np.array(sizes)
