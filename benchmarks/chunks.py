"""The top eigenvalues of a Flax network's loss over many rows, in chunks of 2,048.

The rival is SciPy's `eigsh` on a Python loop of jitted Hessian-vector products over the same chunks, at a tolerance of
0.03, which is enough for values within 1e-3. The network is 40-96-48-24-7 with GELU and layer normalisation.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.timing import Row, Timing, measure, race

CHUNK = 2048


def problem(count: int) -> tuple[Any, ...]:
    import flax.linen as nn
    import jax

    random = np.random.default_rng(0)
    X, y = np.float32(random.normal(size=(count, 40)) / np.arange(1, 41)), random.integers(7, size=count)
    hidden = [layer for width in (96, 48, 24) for layer in (nn.Dense(width), nn.LayerNorm(), nn.gelu)]
    model = nn.Sequential([*hidden, nn.Dense(7)])
    return model, jax.jit(model.init)(jax.random.key(0), X[:1]), X, y, np.arange(count) % 11 == 0


def ours(count: int) -> Timing:
    import jbias

    model, variables, X, y, minority = problem(count)
    L1, _, theta = jbias.model_losses(model, (X, y), minority, variables=variables, chunk_size=CHUNK)
    return measure(lambda: jbias.spectrum(L1, theta, 3, which="largest").largest, repeats=1)


def by_hand(count: int) -> Timing:
    import jax
    import optax
    import threadpoolctl
    from jax.flatten_util import ravel_pytree
    from scipy.sparse.linalg import LinearOperator, eigsh

    model, variables, X, y, minority = problem(count)
    (flat, unravel), X, y = ravel_pytree(variables), X[~minority], y[~minority]
    chunks = jax.device_put([(X[at : at + CHUNK], y[at : at + CHUNK]) for at in range(0, len(y), CHUNK)])
    loss = lambda x, X, y: optax.softmax_cross_entropy_with_integer_labels(model.apply(unravel(x), X), y).sum() / count
    add = jax.jit(lambda total, x, v, chunk: total + jax.jvp(lambda x: jax.grad(loss)(x, *chunk), (x,), (v,))[1])

    def product(v: np.ndarray) -> np.ndarray:
        total, v = jax.device_put((0 * v, v))
        for chunk in chunks:
            total = add(total, flat, v, chunk)
        return np.asarray(total)

    threadpoolctl.threadpool_limits(1, "blas")
    operator, start = (
        LinearOperator((flat.size,) * 2, product, dtype="f"),
        np.float32(np.cos(np.arange(flat.size) ** 2)),
    )
    return measure(lambda: eigsh(operator, 3, which="LA", ncv=12, tol=0.03, v0=start)[0][::-1], repeats=1)


def rows() -> Iterator[Row]:
    for count in (10_000, 100_000):
        mine, theirs = race({"ours": (ours, count), "eigsh": (by_hand, count)}, rounds=1).values()
        np.testing.assert_allclose(mine.result, theirs.result, rtol=2e-3)
        yield Row(f"`model_losses` and `spectrum`, {count:,} rows in chunks", mine, "eigsh", theirs)
