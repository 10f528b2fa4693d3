"""`flow`: gradient descent in continuous time."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbias._core.checks import check_positive, is_traced
from jbias._dynamics.blocks import paths_by_blocks
from jbias._dynamics.integrator import Problem, integrate
from jbias._dynamics.paths import MAX_STEPS, Path, checked_times
from jbias._dynamics.starts import Starts


def flow(
    L: Callable[..., Any],
    theta: Any,
    ts: Any,
    *,
    args: tuple[Any, ...] = (),
    until: Callable[..., Any] | None = None,
    batch_ndim: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    max_steps: int = MAX_STEPS,
    stiff: bool | None = None,
) -> Path:
    """Solve theta' = -grad L(theta) from `theta` at time 0, and return the points at the times `ts`.

    It starts with an explicit method. If the problem proves stiff and has at most 4,096 parameters, it goes on with
    one that forms the Hessian. The points are estimates in theta's dtype. The function works under `jit` and `vmap`.

    Args:
        L: the loss, `L(theta, *args)` -> scalar.
        theta: the start: a float, an array or a pytree. Leaves that are not floating point are carried along.
        ts: times from 0 up, in order. They need not include 0.
        args: further arguments of `L` and `until`.
        until: `until(theta, *args)` -> scalar. The path stops when this is first zero or less. It is looked at after
            each step, so a dip that is shorter than a step can be missed.
        batch_ndim: how many leading axes of each float leaf run over starts. Each start takes its own steps.
        rtol: the error allowed in one step, relative to the point: 1e-8 in float64 and 1e-5 in float32.
        atol: the absolute error allowed on top of that, by default `rtol` / 100. Lower it if theta is tiny.
        max_steps: the budget for each start. With d parameters, a step that forms a Hessian counts as 1 + d // 64.
        stiff: True or False fixes the method. Under `jit`, False also saves compiling the stiff one.

    Returns:
        A `Path`. Where a time was not reached, `reached` is False and the point is NaN.

    >>> import jbias
    >>> path = jbias.flow(lambda x: x**2 / 2, 1.0, [0.0, 0.5, 1.0], until=lambda x: x - 0.5)
    >>> path.reached.tolist(), round(float(path.stop_time), 3)
    ([True, True, False], 0.693)
    """
    starts = Starts(theta, batch_ndim, args)
    rtol = (1e-8 if starts.dtype == np.float64 else 1e-5) if rtol is None else rtol
    check_positive(rtol=rtol, max_steps=max_steps)
    atol = rtol / 100 if atol is None else atol
    check_positive(atol=atol)
    if stiff not in (None, True, False):
        raise ValueError(f"stiff must be True, False or None, but is {stiff!r}.")
    numbers = [
        (jnp if is_traced(x) else np).asarray(x, starts.dtype) for x in (checked_times("ts", ts), rtol, atol, max_steps)
    ]
    problem = Problem(starts.function("L", L), starts.event(until), *numbers)
    follow = functools.partial(integrate, stiff=stiff)
    return starts.path(paths_by_blocks(follow, problem.loss, problem, starts.vectors()))
