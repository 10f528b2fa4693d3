"""One gradient flow or many, in float64, each to within 1e-6 at 50 times.

Every contestant gets the loosest tolerance on a ladder that keeps its worst error within the target. Each peer gets
a gradient written by hand, and whichever of its methods is fastest. Cold is its first call on that ladder.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import Row, Timing, measure, race, versus

TARGET = 1e-6
TOLERANCES = 10 ** -np.arange(5.5, 13, 0.5)  # relative; the absolute one is a hundredth of it
TS = np.linspace(0, 10, 50)


class Problem(NamedTuple):
    loss: Callable[..., Any]  # (xp, theta, *data)
    slope: Callable[..., Any]  # minus the gradient, for one theta or for a row of each
    data: tuple[np.ndarray, ...]
    starts: np.ndarray


def wells(count: int) -> Problem:
    """A tilted landscape with four wells, in two dimensions."""
    coupling, tilt = np.array([[-1.0, 0.2], [0.2, -1.0]]), np.array([0.1, -0.05])
    loss = lambda xp, x, A, b: xp.sum(x**4) / 4 + x @ A @ x / 2 - b @ x
    slope = lambda xp, x, A, b: b - x @ A - x * x * x
    return Problem(loss, slope, (coupling, tilt), np.random.default_rng(0).uniform(-2, 2, (count, 2)))


def logistic(count: int) -> Problem:
    """Logistic regression with 100 rows and 10 parameters, ridge 1e-2."""
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 10))
    signed = X * np.sign(X[:, :1] + random.normal(size=(100, 1)))
    loss = lambda xp, x, Z: xp.logaddexp(0, -(Z @ x)).mean() + 5e-3 * x @ x
    slope = lambda xp, x, Z: (0.01 / (1 + xp.exp(x @ Z.T))) @ Z - 0.01 * x
    return Problem(loss, slope, (signed,), random.normal(size=(count, 10)))


def ours(problem: Problem, method: str, rtol: float) -> Iterable[Any]:
    import jax
    import jax.numpy as jnp

    import jbias

    loss = functools.partial(problem.loss, jnp)
    with jax.enable_x64():
        return np.asarray(jbias.flow(loss, problem.starts, TS, args=problem.data, batch_ndim=1, rtol=rtol).thetas)


def scipy_loop(problem: Problem, method: str, rtol: float) -> Iterable[Any]:
    from scipy.integrate import solve_ivp

    slope = lambda t, x: problem.slope(np, x, *problem.data)
    for start in problem.starts:
        yield solve_ivp(slope, (0, TS[-1]), start, method, TS, rtol=rtol, atol=rtol / 100).y.T


def torch_batch(problem: Problem, method: str, rtol: float) -> Iterable[Any]:
    import torch
    from torchdiffeq import odeint

    starts, ts, *data = map(torch.from_numpy, (problem.starts, TS, *problem.data))
    with torch.inference_mode():
        slope = lambda t, x: problem.slope(torch, x, *data)
        return odeint(slope, starts, ts, rtol=rtol, atol=rtol / 100, method=method).numpy().swapaxes(0, 1)


def reference(problem: Problem) -> np.ndarray:
    from scipy.integrate import solve_ivp

    slope = lambda t, x: problem.slope(np, x.reshape(problem.starts.shape), *problem.data).ravel()
    solution = solve_ivp(slope, (0, TS[-1]), problem.starts.ravel(), "DOP853", TS, rtol=3e-14, atol=1e-15)
    return solution.y.reshape(*problem.starts.shape, -1).swapaxes(1, 2)


def best(solve: Callable[..., Any], methods: list[str], make: Any, count: int, truth: np.ndarray) -> Timing:
    """Time the fastest method at its loosest passing tolerance. The result is (method, tolerance)."""
    problem, timings, cold = make(count), [], None
    for method in methods:
        for rtol in TOLERANCES:
            call = functools.partial(solve, problem, method, rtol)
            trial = measure(functools.partial(_passes, call, truth), repeats=0)
            cold = cold or trial.cold
            if trial.result:
                again = 0 if solve is scipy_loop and count > 1 else 3 if count > 1_000 else 7
                timing = measure(lambda call=call: list(call()) if solve is scipy_loop else call(), again)
                timings.append(timing._replace(result=(method, rtol)))
                break
    fastest = min(timings, key=lambda timing: timing.warm)
    return fastest._replace(cold=max(cold, fastest.warm))


def _passes(call: Callable[[], Iterable[Any]], truth: np.ndarray) -> bool:
    """It gives up at the first path that misses, which spares SciPy's loop the rest."""
    return all(abs(path - true).max() <= TARGET for path, true in zip(call(), truth, strict=True))


SCIPY, TORCH = "a loop of SciPy's `solve_ivp`", "torchdiffeq, batched"
CONTESTANTS = {
    "`flow`": (ours, ["default"]),
    SCIPY: (scipy_loop, ["RK45", "DOP853", "LSODA"]),
    TORCH: (torch_batch, ["dopri5", "dopri8"]),
}
CASES = [
    (logistic, 1, [SCIPY]),
    (wells, 1_000, [TORCH]),
    (logistic, 1_000, [SCIPY, TORCH]),
    (logistic, 100, [TORCH]),
]


def rows() -> Iterator[Row]:
    for make, count, rivals in CASES:
        case, truth = f"`flow`, {make.__name__}, {count:,} at once", reference(make(count))
        runs = race({name: (best, *CONTESTANTS[name], make, count, truth) for name in ("`flow`", *rivals)}, rounds=1)
        for name, run in runs.items():
            print(f"{case}: {name}, {run.result[0]} at rtol {run.result[1]:.1e}, {run.warm:.3g} s", file=sys.stderr)
        yield versus(case, runs)
