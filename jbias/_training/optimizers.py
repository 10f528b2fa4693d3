"""One calling convention for optax optimisers, some of which need more than a gradient."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jbias._training.logs import mute_loggers

# The keywords for `update`, in the order in which they are tried. Some optimisers refuse keywords that they do not use.
_KEYWORD_SETS = (
    ("value", "grad", "value_fn"),  # line searches and plateau schedules; most optimisers ignore them
    ("value", "grad", "value_fn", "obj_fn"),  # sophia
    ("grad_fn",),  # sam
    (),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Optimizer:
    transformation: optax.GradientTransformationExtraArgs
    keywords: tuple[str, ...]

    def init(self, params: Any) -> Any:
        return self.transformation.init(params)

    def update(self, params: Any, state: Any, value: Any, grads: Any, loss: Callable[[Any], Any]) -> tuple[Any, Any]:
        """Return the updates and the next state. `value` and `grads` are those of `loss` at `params`."""
        grad_fn = lambda params, step: jax.grad(loss)(params)
        offered = {"value": value, "grad": grads, "value_fn": loss, "obj_fn": loss, "grad_fn": grad_fn}
        return self.transformation.update(grads, state, params, **{name: offered[name] for name in self.keywords})

    def take_step(self, params: Any, state: Any, value: Any, grads: Any, loss: Callable[[Any], Any]) -> tuple[Any, Any]:
        updates, state = self.update(params, state, value, grads, loss)
        return optax.apply_updates(params, updates), state

    def take_first_step(self, params: Any) -> tuple[Any, Any]:
        """A step on a placeholder loss. Its trace contains every rate and schedule, but only the model's shapes."""
        loss = lambda params: jnp.sum(jax.tree.leaves(params)[0] ** 2)
        return self.take_step(params, self.init(params), loss(params), params, loss)


def trace_optimizer(given: Any, params: Any) -> tuple[Optimizer, Any, Any]:
    """Return the optimiser, the shapes of its state and the jaxpr of its first step, for parameters of these shapes."""
    if isinstance(given, optax.MultiSteps):  # it has the two functions, but not the type
        given = optax.GradientTransformationExtraArgs(given.init, given.update)
    if not isinstance(given, optax.GradientTransformation):
        raise TypeError(f"optimizer must be an optax optimiser, such as optax.adam(1e-3), not {given!r}.")
    with mute_loggers("absl"):  # lookahead warns about plain parameters
        state = jax.eval_shape(given.init, params)
    if isinstance(state, optax.LookaheadState):
        given = _wrap_lookahead(given)
        state = jax.eval_shape(given.init, params)
    elif _contains_state(state, optax.LookaheadState):
        raise ValueError("optax.lookahead must be the outermost transformation of optimizer. Put the others inside it.")
    if _contains_state(state, optax.contrib.DifferentiallyPrivateAggregateState):
        raise ValueError(
            "optimizer needs one gradient per row, as optax.contrib.dpsgd does, and train computes one per batch. "
            "Differentially private training is not supported."
        )
    errors = []
    for keywords in _KEYWORD_SETS:
        optimizer = Optimizer(optax.with_extra_args_support(given), keywords)
        try:
            return optimizer, state, jax.make_jaxpr(optimizer.take_first_step)(params)
        except (TypeError, ValueError, AttributeError) as error:
            errors.append(error)
    raise ValueError(
        f"optimizer.update failed on the model's parameters: {errors[0]}\ntrain passes the batch's gradient and, by "
        "keyword, value, grad, value_fn and obj_fn, or grad_fn alone. optax.contrib.sam must be outermost."
    ) from errors[0]


def _contains_state(state: Any, state_type: type) -> bool:
    is_match = lambda node: isinstance(node, state_type)
    return any(map(is_match, jax.tree.leaves(state, is_leaf=is_match)))


def _wrap_lookahead(lookahead: Any) -> optax.GradientTransformation:
    """The model has the fast parameters, and the slow ones become part of the optimiser's state."""

    def init(params: Any) -> Any:
        return params, lookahead.init(optax.LookaheadParams.init_synced(params))

    def update(grads: Any, state: Any, params: Any) -> tuple[Any, Any]:
        slow, inner_state = state
        updates, inner_state = lookahead.update(grads, inner_state, optax.LookaheadParams(fast=params, slow=slow))
        return updates.fast, (optax.apply_updates(slow, updates.slow), inner_state)

    return optax.GradientTransformation(init, update)
