"""This machine's rates, and the least time in which it could do the work of the slowest rows of the table.

A floor counts only what the method cannot leave out: its matrix products at the best rate measured, its passes over
the data, and JAX's own time to trace the losses, which every call pays so that it never sees stale data.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

import jbias
from benchmarks import dynamics_problems, problems, spectra_problems, zoo
from benchmarks.timing import isolated, measure, table

_TRACES = itertools.count()


def best(call: Callable[[], Any]) -> float:
    return min(measure(call, 3).warm for _ in range(3))


def operations_a_second(dtype: Any) -> float:
    A = np.ones((2048, 2048), dtype)
    calls = functools.partial(jax.jit(jnp.matmul), *jax.device_put((A, A))), functools.partial(np.matmul, A, A.copy())
    return 2 * len(A) ** 3 / min(map(best, calls))


def bytes_a_second(size: float) -> float:
    """Of reading one array again and again, so a small one comes from the cache."""
    A, v = np.ones((int(size) // 4096, 1024), "f"), np.ones(1024, "f")
    calls = functools.partial(jax.jit(jnp.matmul), *jax.device_put((A, v))), functools.partial(np.matmul, A, v)
    return A.nbytes / min(map(best, calls))


def tracing(theta: Any, *losses: Callable[[Any], Any]) -> float:
    def call() -> None:
        for loss in losses:
            with set_xla_metadata(trace=next(_TRACES)):  # or JAX would reuse its traces of inner functions
                jax.make_jaxpr(lambda x, loss=loss: loss(x))(theta)

    return best(call)


def traced() -> Iterator[tuple[str, str, float]]:
    with jax.enable_x64():
        L1, L0, theta = problems.gaussian(200, 5)
        yield "`certify` and `debias_time`, 200 x 5", "two traces", tracing(theta, L1, L0)
    loss, theta, data = spectra_problems.in_jax(spectra_problems.logistic())
    yield "`spectrum` and `spectral_density`, logistic", "one trace", tracing(theta, lambda x: loss(x, *data))
    L1, L0, theta = dynamics_problems.logistic(100, 5)
    yield "`zones` and `gradient_descent`, logistic 100 x 5", "two traces", tracing(theta, L1, L0)
    L1, L0, theta = dynamics_problems.perceptron(20, 24, 500)
    yield "`zones` and `gradient_descent`, Flax perceptron of 42 leaves", "two traces", tracing(theta, L1, L0)


def spectra(single: float) -> Iterator[tuple[str, str, float]]:
    # A layer's product costs two of its forward passes if its input is data, and otherwise six.
    operations = {
        spectra_problems.dense: 2 * 4096 * (2 * 3072 * 128 + 6 * 128 * 10),
        spectra_problems.convolutional: 2 * 256 * 9 * (2 * 32**2 * 3 * 16 + 6 * 16**2 * 16 * 32 + 6 * 8**2 * 32 * 64),
    }
    for problem, each in operations.items():
        loss, theta, data = spectra_problems.in_jax(problem())
        top = int(jbias.spectrum(loss, theta, 5, which="largest", args=data).products)
        for name, count in (("`spectrum`, top 5", top), ("`spectral_density`", 60)):
            yield f"{name}, {problem.__name__}", f"{count} products of {each / 1e9:.1f} GFLOP", count * each / single


def passes(case: str, count: int, size: float) -> tuple[str, str, float]:
    return case, f"{count:,} passes over {size / 1e6:.0f} MB", count * size / bytes_a_second(size)


def step_operations(name: str) -> float:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.zoo_torch import twin

    model, variables, x, _ = zoo.problem(name)
    with FlopCounterMode(display=False) as counter:
        twin(model, variables["params"])(torch.from_numpy(x).movedim(-1, 1)).sum().backward()
    return counter.get_total_flops()


def floors(single: float) -> Iterator[tuple[str, str, float]]:
    yield from traced()
    yield from spectra(single)
    yield passes("`gradient_descent`, 1,000 steps, logistic 50,000 x 60", 2_000, 50_000 * 60 * 4)
    yield passes("`LeastSquares`, 1,000,000 x 20", 3, 1e6 * 20 * 8)  # a copy, since the losses keep their rows
    for name in ("resnet18", "vgg11"):
        operations = isolated(step_operations, name)
        work = f"{operations / 1e9:.0f} GFLOP, padding included"
        yield f"a training step of {zoo.CASES[name]}", work, operations / single


if __name__ == "__main__":
    single = operations_a_second(np.float32)
    with jax.enable_x64():
        double, cached, memory = operations_a_second(np.float64), bytes_a_second(12e6), bytes_a_second(1e9)
    print(f"Matrix products: {single / 1e9:.0f} GFLOP/s in float32, {double / 1e9:.0f} in float64.", end=" ")
    print(f"Reading: {cached / 1e9:.0f} GB/s from the cache, {memory / 1e9:.0f} from memory.\n")
    table(["", "work", "floor, s"], floors(single))
