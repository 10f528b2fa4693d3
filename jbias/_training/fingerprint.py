"""A description of an optimiser by what it computes, which, unlike a digest of its jaxpr, outlives an upgrade."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jbias._training.learner import Learner
from jbias._training.optimizers import Optimizer

# Stored fingerprints depend on these constants and on `_probe_updates`. A change needs a new key in the fingerprint.
_START_STEPS = (0, *(math.isqrt(2**power) for power in range(2, 58)))
_LOSS_SCALES = (1e-9, 1e-5, 1e-2, 10.0)  # weight decay and epsilon show at small gradients, and clipping at large ones
_STEP_FACTORS = (1.0, 10.0, 0.1, 3.0, 1.0, 0.01, 30.0, 1.0)  # adaptive optimisers hide much under a constant gradient
_STEP_COUNTERS = ("count", "step", "step_count", "gradient_step")

_CACHE: dict[Any, dict[str, Any]] = {}


def compute_fingerprint(learner: Learner) -> dict[str, Any]:
    """Return, as JSON values, the size of the optimiser's updates throughout its schedule, and its step constants."""
    key = learner.digests["optimizer"], jax.tree.structure(learner.shapes.params)
    if key not in _CACHE:
        has_side_effects = bool(learner.optimizer_program.effects)  # such as printing, which each probe would repeat
        _CACHE[key] = {
            "update_sizes": [] if has_side_effects else _probe_updates(learner.optimizer, learner.shapes.params),
            "integer_constants": sorted(set(_find_integer_constants(learner.optimizer_program))),
        }
    return _CACHE[key]


def fingerprints_match(old: dict[str, Any], new: dict[str, Any]) -> bool:
    # A schedule's boundary can move between two probes. An upgrade may add or drop a constant, but a user replaces one.
    old_constants, new_constants = set(old["integer_constants"]), set(new["integer_constants"])
    if old_constants - new_constants and new_constants - old_constants:
        return False
    if not (old["update_sizes"] and new["update_sizes"]):
        return True
    old_sizes, new_sizes = (np.reshape(each["update_sizes"], (len(_LOSS_SCALES), -1)) for each in (old, new))
    tolerance = 1e-4 * old_sizes + 1e-6 * old_sizes.max(axis=1, keepdims=True)
    # Rounding can change a line search's branch at one scale. A change of rate or schedule shows at all of them.
    is_different = abs(new_sizes - old_sizes) > tolerance
    return not (is_different.all(axis=0).any() or is_different.mean() > 0.1)


def _probe_updates(optimizer: Optimizer, shapes: Any) -> list[float]:
    """Sum the absolute values of a few updates of tiny parameters, from each start step at each scale.

    The updates are not applied, so that rounding errors cannot grow.
    """
    leaves, layout = jax.tree.flatten(shapes)
    small_shapes = [tuple(min(size, 3) for size in leaf.shape) for leaf in leaves]
    values = [np.cos(np.arange(1.0, math.prod(shape) + 1) ** 2).reshape(shape).astype("f4") for shape in small_shapes]

    def probe(params: Any, scale: jax.Array, start_step: jax.Array) -> jax.Array:
        def set_counter(path: Any, leaf: Any) -> Any:
            is_counter = bool(path) and getattr(path[-1], "name", None) in _STEP_COUNTERS
            return jnp.full_like(leaf, start_step) if is_counter else leaf

        def measure_update(state: Any, factor: Any) -> tuple[Any, jax.Array]:
            loss = lambda params: scale * factor * sum(jnp.sum(leaf**4) for leaf in jax.tree.leaves(params)) / 4
            grads = jax.tree.map(lambda leaf: scale * factor * leaf**3, params)
            updates, state = optimizer.update(params, state, loss(params), grads, loss)
            return state, abs(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(updates)])).sum()

        state = jax.tree.map_with_path(set_counter, optimizer.init(params))
        return jax.lax.scan(measure_update, state, np.array(_STEP_FACTORS, "f4"))[1].sum()

    scales, start_steps = zip(*itertools.product(_LOSS_SCALES, _START_STEPS), strict=True)
    arguments = jax.tree.unflatten(layout, values), (np.array(scales, "f4"), np.array(start_steps, "i4"))
    probe_all = lambda params, grid: jax.lax.map(lambda point: probe(params, *point), grid)
    try:
        with jax.default_matmul_precision("highest"):
            sizes = jax.jit(probe_all, compiler_options={"xla_backend_optimization_level": 0})(*arguments)
    except Exception:  # the optimiser needs the parameters' true shapes, which must not stop the run
        return []
    return [float(f"{size:.6e}") for size in np.nan_to_num(np.asarray(sizes)).tolist()]


def _find_integer_constants(jaxpr: Any) -> Iterator[int]:
    """Yield the constants that could be step counts. Small ones are exponents, and large ones limits of a dtype."""
    literals = [atom.val for eqn in jaxpr.eqns for atom in eqn.invars if isinstance(atom, Literal)]
    for constant in (*literals, *jaxpr.consts):
        if np.size(constant) <= 64 and not jax.dtypes.issubdtype(jnp.result_type(constant), jax.dtypes.extended):
            yield from (
                int(value) for value in np.ravel(constant).real.tolist() if 3 <= value < 2**29 and not value % 1
            )
    for eqn in jaxpr.eqns:
        for body in jaxprs_in_params(eqn.params):
            yield from _find_integer_constants(body)
