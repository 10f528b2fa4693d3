"""`zones` on a 1024 x 1024 grid in float32, beside a hand-written `jit(vmap(...))` and `torch.func.vmap`.

Every contestant returns both alignments, both masks and the mask of finite points, from a grid that is already on the
device. `zones` also traces the losses at each call and checks that their values are finite, which the others skip.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.timing import Row, Timing, measure, race, versus

SIDE = 1024
Losses = tuple[Callable[[Any], Any], Callable[[Any], Any]]


def quadratic(xp: Any, softplus: Any) -> Losses:
    A, B, target = (xp.asarray(np.float32(x)) for x in ([[1, -1], [-1, 2]], [[2, 1], [1, 4]], [0, 3]))
    return lambda x: x @ A @ x / 2, lambda x: (x - target) @ B @ (x - target) / 2


def wells(xp: Any, softplus: Any) -> Losses:
    return lambda x: ((x**2 - 1) ** 2).sum() / 4, lambda x: 0.2 * xp.sin(x[0] + 2 * x[1]) + 0.1 * x[0]


def logistic(xp: Any, softplus: Any) -> Losses:
    rng = np.random.default_rng(0)
    majority, minority = (
        xp.asarray(np.float32(rng.normal(mean, 1, (rows, 2)))) for mean, rows in (([1, 0], 90), ([-1, 1], 10))
    )
    return lambda x: softplus(-majority @ x).sum() / 100, lambda x: softplus(-minority @ x).sum() / 100


def grid() -> np.ndarray:
    side = np.linspace(-3, 3, SIDE, dtype=np.float32)
    return np.stack(np.meshgrid(side, side), -1)


def by_hand(xp: Any, grad: Any, L1: Any, L0: Any) -> Callable[[Any], Any]:
    def one(x: Any) -> Any:
        g1, g0 = grad(L1)(x), grad(L0)(x)
        first, second = ((g1 + g0) * g1).sum(), ((g1 + g0) * g0).sum()
        finite = xp.isfinite(first) & xp.isfinite(second)
        return finite & (first <= 0), finite & (second <= 0), first, second, finite

    return one


def masks(timing: Timing) -> Timing:
    return timing._replace(result=np.stack([np.asarray(mask).reshape(SIDE, SIDE) for mask in timing.result[:2]]))


def ours(problem: Callable[..., Losses]) -> Timing:
    import jax

    import jbias

    losses, points = problem(jax.numpy, jax.nn.softplus), jax.device_put(grid())
    return masks(measure(lambda: jax.tree.leaves(jbias.zones(*losses, points, 2))))


def with_jax(problem: Callable[..., Losses]) -> Timing:
    import jax

    one = by_hand(jax.numpy, jax.grad, *problem(jax.numpy, jax.nn.softplus))
    function, points = jax.jit(jax.vmap(one)), jax.device_put(grid().reshape(-1, 2))
    return masks(measure(lambda: function(points), repeats=3 if problem is logistic else 7))


def with_torch(problem: Callable[..., Losses]) -> Timing:
    """PyTorch gets the best of three chunk sizes. The cold time is that of the first."""
    import torch

    one = by_hand(torch, torch.func.grad, *problem(torch, torch.nn.functional.softplus))
    points = torch.from_numpy(grid().reshape(-1, 2))
    functions = [torch.func.vmap(one, chunk_size=size) for size in (2**14, 2**17, None)]
    runs = [measure(lambda f=f: f(points), repeats=1 if problem is logistic else 5) for f in functions]
    return masks(min(runs, key=lambda run: run.warm)._replace(cold=runs[0].cold))


def rows() -> Iterator[Row]:
    contestants = {"ours": ours, "`jit(vmap)`": with_jax, "`torch.func.vmap`": with_torch}
    for problem in (quadratic, wells, logistic):
        runs = race({name: (contestant, problem) for name, contestant in contestants.items()}, rounds=1)
        mine, *others = (run.result for run in runs.values())
        for other in others:  # rounding decides the few points on the boundary
            assert mine[0].any() and np.mean(mine != other) < 1e-5
        yield versus(f"`zones`, {SIDE} x {SIDE} grid, {problem.__name__}", runs)
