"""1,000 fresh closures over new data and constants, 50 rows of 5 features."""

import statistics
import time

import jax
import numpy as np
import optax

import jbias
from benchmarks.timing import isolated, table


def run() -> list[float | int]:
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))
    random, seconds, compiled = np.random.default_rng(0), [], []
    for _ in range(1000):
        X, y, ridge = random.normal(size=(50, 5)), random.integers(0, 2, 50).astype(float), random.uniform(0.01, 1)
        loss = lambda w, X, y: optax.sigmoid_binary_cross_entropy(X @ w, y).sum() / 50
        L1 = lambda w, X=X, y=y, ridge=ridge, loss=loss: loss(w, X[5:], y[5:]) + ridge / 2 * w @ w
        L0 = lambda w, X=X, y=y, loss=loss: loss(w, X[:5], y[:5])
        events.clear()
        start = time.perf_counter()
        assert jbias.certify(L1, L0, np.zeros(5)).paired
        seconds.append(time.perf_counter() - start)
        compiled.append(any(name.endswith("backend_compile_duration") for name in events))
    return [sum(compiled), seconds[0], 1e3 * statistics.median(seconds)]


if __name__ == "__main__":
    table(["calls that compiled", "first call, s", "median call, ms"], [isolated(run)])
