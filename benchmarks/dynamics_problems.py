"""Losses for the benchmarks of zones and flows. Each is (L1, L0, theta), in plain JAX and float32."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.timing import Row, Timing, measure, race, versus

Problem = tuple[Callable[..., Any], Callable[..., Any], Any]


def _split(scores: Callable[..., Any], X: np.ndarray, theta: Any) -> Problem:
    """The logistic loss on random labels. The first tenth of the rows are the minority."""
    import jax

    signs, cut = np.sign(np.random.default_rng(1).normal(0.5, size=len(X))), len(X) // 10
    groups = jax.device_put([(np.float32(X[rows]), np.float32(signs[rows])) for rows in (slice(cut, None), slice(cut))])
    L1, L0 = (lambda p, g=g: jax.nn.softplus(-g[1] * scores(p, g[0])).sum() / len(X) for g in groups)
    return L1, L0, theta


def logistic(rows: int, columns: int) -> Problem:
    X = np.random.default_rng(0).normal(size=(rows, columns))
    return _split(lambda theta, X: X @ theta, X, np.full(columns, 0.1, np.float32))


def _flax(layers: list[Any], *shape: int) -> Problem:
    import flax.linen as nn
    import jax

    model, X = nn.Sequential([*layers, nn.Dense(1)]), np.random.default_rng(0).normal(size=shape)
    theta = jax.jit(model.init)(jax.random.key(0), np.float32(X[:1]))
    return _split(lambda p, X: model.apply(p, X)[:, 0], X, theta)


def perceptron(depth: int, width: int, rows: int) -> Problem:
    """A Flax network on 30 features, with two leaves a layer."""
    import flax.linen as nn

    return _flax([layer for _ in range(depth) for layer in (nn.Dense(width), nn.tanh)], rows, 30)


def convnet() -> Problem:
    """A Flax network of two convolutions, on 200 images of 12 x 12 x 3."""
    import flax.linen as nn

    layers = [nn.Conv(8, (3, 3)), nn.tanh, nn.Conv(16, (3, 3), 2), nn.tanh, lambda x: x.reshape(len(x), -1)]
    return _flax(layers, 200, 12, 12, 3)


def timed(contestant: Callable[..., Callable[[], Any]], problem: tuple[Any, ...], *options: Any) -> Timing:
    """Time the call that `contestant(L1, L0, theta, *options)` returns. The result is all its arrays, end to end."""
    import jax

    timing = measure(contestant(*problem[0](*problem[1:]), *options), repeats=5)
    return timing._replace(result=np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(timing.result)]))


def row(case: str, contestants: dict[str, Any], problem: tuple[Any, ...], *options: Any) -> Row:
    """Race the contestants, ours first, and check that they agree to float32's accuracy."""
    runs = race({name: (timed, contestant, problem, *options) for name, contestant in contestants.items()}, rounds=1)
    ours, *others = (run.result for run in runs.values())
    for theirs in others:
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * abs(theirs).max())
    return versus(case, runs)
