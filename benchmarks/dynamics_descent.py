"""`gradient_descent` in float32, beside a jitted `lax.scan` that keeps the same eleven iterates.

On convolutions, whose gradients are slow inside an XLA loop, the alternative is a Python loop round one jitted step.
`gradient_descent` also traces the loss at each call, and checks at each step that the loss is finite.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.dynamics_problems import convnet, logistic, perceptron, row
from benchmarks.timing import Row

STEP = 0.05


def _starts(theta: Any, count: int) -> Any:
    return np.float32(np.random.default_rng(2).normal(size=(count, len(theta)))) if count else theta


def _step(L1: Any, L0: Any) -> Callable[[Any], Any]:
    import jax

    return lambda theta: jax.tree.map(lambda x, g: x - STEP * g, theta, jax.grad(lambda x: L1(x) + L0(x))(theta))


def ours(L1: Any, L0: Any, theta: Any, steps: int, count: int = 0) -> Callable[[], Any]:
    import jbias

    L, starts, kept = lambda x: L1(x) + L0(x), _starts(theta, count), range(0, steps + 1, steps // 10)
    return lambda: jbias.gradient_descent(L, starts, STEP, kept, batch_ndim=int(count > 0)).thetas


def scan(L1: Any, L0: Any, theta: Any, steps: int, count: int = 0) -> Callable[[], Any]:
    import jax

    step, starts = _step(L1, L0), _starts(theta, count)

    def descend(theta: Any) -> Any:
        stretch = lambda x, _: (jax.lax.fori_loop(0, steps // 10, lambda _, x: step(x), x),) * 2
        later = jax.lax.scan(stretch, theta, length=10)[1]
        return jax.tree.map(lambda first, rest: jax.numpy.concatenate([first[None], rest]), theta, later)

    function = jax.jit(jax.vmap(descend) if count else descend)
    return lambda: function(starts)


def loop(L1: Any, L0: Any, theta: Any, steps: int) -> Callable[[], Any]:
    import jax

    step = jax.jit(_step(L1, L0))

    def descend() -> Any:
        iterates = [theta]
        for _ in range(steps):
            iterates.append(step(iterates[-1]))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *iterates[:: steps // 10])

    return descend


def rows() -> Iterator[Row]:
    scanned, looped = {"ours": ours, "`jit(scan)`": scan}, {"ours": ours, "a loop of jitted steps": loop}
    cases = [
        ("100 steps, logistic 100 x 5", scanned, (logistic, 100, 5), 100),
        ("1,000 steps, logistic 5,000 x 60", scanned, (logistic, 5_000, 60), 1_000),
        ("1,000 steps, logistic 50,000 x 60", scanned, (logistic, 50_000, 60), 1_000),
        ("1,000 steps from 2,000 starts, logistic 150 x 7", scanned, (logistic, 150, 7), 1_000, 2_000),
        ("200 steps, Flax perceptron of 42 leaves", scanned, (perceptron, 20, 24, 500), 200),
        ("100 steps, Flax convnet", looped, (convnet,), 100),
    ]
    for case, *arguments in cases:
        yield row(f"`gradient_descent`, {case}", *arguments)
