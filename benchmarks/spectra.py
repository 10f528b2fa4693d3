"""The top five eigenvalues and the spectral density, beside PyHessian, hessian-eigenthings, curvlinops, matfree, eigsh.

Each peer is tried from its cheapest setting upward, and is timed at the first whose five values are within 1e-3 of a
tight reference. That takes knowing the answer, which `spectrum` does not: it runs with its defaults, and its time
includes tracing the loss and the probe that confirms the result. Its peers in JAX get a gradient that is linearised
once, and are compiled beforehand. Densities take 2 probes of 30 steps each, without reorthogonalisation where that is
an option. PyHessian's density is left out, since it calls `torch.eig`, which PyTorch has removed.
"""

import functools
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import jbias
from benchmarks import spectra_problems as problems
from benchmarks.spectra_problems import Model, in_jax, in_torch
from benchmarks.timing import Row, Timing, isolated, measure, run_installed, versus

PROBES, STEPS = 2, 30
DEPTHS = range(8, 80, 2)
TOLERANCES = [(ncv, tol) for tol in (0.3, 0.1, 0.03, 1e-2, 1e-3) for ncv in (10, 12, 14, 16, 20)]
Tries = Iterator[Callable[[], Any]]


def ours(model: Model) -> Tries:
    loss, theta, data = in_jax(model)
    yield lambda: jbias.spectrum(loss, theta, 5, which="largest", args=data).largest


def flat_gradient(model: Model) -> tuple[Any, Any, Any]:
    import jax
    from jax.flatten_util import ravel_pytree

    loss, theta, data = in_jax(model)
    flat, unravel = ravel_pytree(theta)
    return jax.jit(lambda x, data: jax.linearize(jax.grad(lambda x: loss(unravel(x), *data)), x)[1]), flat, data


def top(operator: Any, ncv: int, tol: float) -> np.ndarray:
    from scipy.sparse.linalg import eigsh

    start = np.float32(np.random.default_rng(0).normal(size=operator.shape[0]))
    return eigsh(operator, 5, which="LA", ncv=ncv, tol=tol, v0=start, return_eigenvectors=False)


def eigsh(model: Model, settings: list[tuple[int, float]] = TOLERANCES) -> Tries:
    import jax
    import threadpoolctl
    from scipy.sparse.linalg import LinearOperator

    (linearise, flat, data), apply = flat_gradient(model), jax.jit(lambda product, v: product(v))
    threadpoolctl.threadpool_limits(1, "blas")  # idle BLAS threads would slow XLA's

    def run(*setting: Any) -> Any:
        product = linearise(flat, data)
        return top(LinearOperator((flat.size,) * 2, lambda v: np.asarray(apply(product, v)), dtype="f"), *setting)

    return (functools.partial(run, *setting) for setting in settings)


def tridiagonalise(model: Model, depth: int, reortho: str) -> Callable[[int], Any]:
    import jax
    from matfree import decomp

    linearise, flat, data = flat_gradient(model)
    lanczos = decomp.tridiag_sym(depth, reortho=reortho, custom_vjp=False)

    @jax.jit
    def run(flat: Any, data: Any, seed: int) -> Any:
        start = jax.random.rademacher(jax.random.key(seed), flat.shape, flat.dtype)
        return jax.numpy.linalg.eigh(lanczos(linearise(flat, data), start).J_small)

    return functools.partial(run, flat, data)


def matfree(model: Model) -> Tries:
    for depth in DEPTHS:
        yield lambda run=tridiagonalise(model, depth, "full"): run(0)[0][-5:]  # noqa: B008


def curvlinops_operator(model: Model) -> Any:
    from curvlinops import HessianLinearOperator

    module, criterion, batch = in_torch(model)
    return HessianLinearOperator(module, criterion, list(module.parameters()), [batch], check_deterministic=False)


def curvlinops(model: Model) -> Tries:
    import threadpoolctl

    operator = curvlinops_operator(model).to_scipy()
    threadpoolctl.threadpool_limits(1, "blas")
    return (functools.partial(top, operator, *setting) for setting in TOLERANCES)


def eigenthings_operator(model: Model) -> Any:
    import hessian_eigenthings as things

    module, criterion, batch = in_torch(model)
    return things.HessianOperator(module, [batch], things.supervised_loss(criterion))


def eigenthings(model: Model) -> Tries:
    from hessian_eigenthings import lanczos

    operator = eigenthings_operator(model)
    return (lambda n=n: lanczos(operator, k=5, max_iter=n, which="LA", seed=0).eigenvalues.numpy() for n in DEPTHS)


def pyhessian(model: Model) -> Tries:
    import pyhessian
    import torch

    def run(tol: float) -> Any:
        torch.manual_seed(0)
        module.zero_grad()
        return pyhessian.hessian(module, criterion, batch, cuda=False).eigenvalues(1000, tol, 5)[0]

    module, criterion, batch = in_torch(model)
    return (functools.partial(run, tol) for tol in (1e-3, 1e-4, 1e-5))


def first_accurate(contestant: Callable[[Model], Tries], problem: Callable[[], Model], exact: Any) -> Timing | None:
    """The cold time is that of the first try, which pays for compilation."""
    warnings.simplefilter("ignore")
    cold = None
    for call in contestant(problem()):
        trial = measure(call, repeats=0)
        cold = cold or trial.cold
        if np.allclose(np.sort(trial.result)[::-1], exact, rtol=1e-3, atol=0):
            return measure(call, repeats=0 if trial.cold > 5 else 4)._replace(cold=cold)
    return None


def reference(problem: Callable[[], Model]) -> np.ndarray:
    return np.sort(next(eigsh(problem(), [(20, 1e-4)]))())[::-1]


def density(name: str, problem: Callable[[], Model]) -> Timing:
    """The result is the largest node."""
    model = problem()
    if name == "ours":
        loss, theta, data = in_jax(model)
        return measure(lambda: jbias.spectral_density(loss, theta, probes=PROBES, steps=STEPS, args=data).nodes[-1], 1)
    if name == "matfree":
        run = tridiagonalise(model, STEPS, "none")
        return measure(lambda: max(run(seed)[0][-1] for seed in range(PROBES)), 1)
    if name == "curvlinops":
        from curvlinops.papyan2020traces.spectrum import fast_lanczos

        operator = curvlinops_operator(model)
        return measure(lambda: max(fast_lanczos(operator, STEPS)[0].max().item() for _ in range(PROBES)), 1)
    from hessian_eigenthings import spectral_density

    call = functools.partial(spectral_density, eigenthings_operator(model), num_runs=PROBES, lanczos_steps=STEPS)
    return measure(lambda: call().raw_eigenvalues.max().item(), 1)


def reported(case: str, runs: dict[str, Any]) -> Row:
    times = (f"{name} {run.warm:.3g} s" if run else f"{name} never accurate" for name, run in runs.items())
    print(f"{case}: {', '.join(times)}", file=sys.stderr, flush=True)
    assert runs["ours"]
    return versus(case, {name: run for name, run in runs.items() if run})


def rows() -> Iterator[Row]:
    # matfree loops in XLA, where the gradient of a convolution is so slow that it would take minutes to lose.
    is_timed = lambda name, problem: name != "matfree" or problem is not problems.convolutional
    references = {}
    for problem in (problems.dense, problems.convolutional, problems.logistic):
        exact = references[problem] = isolated(reference, problem)
        peers = [p for p in (ours, eigsh, matfree, curvlinops, eigenthings, pyhessian) if is_timed(p.__name__, problem)]
        runs = run_installed({peer.__name__: (first_accurate, peer, problem, exact) for peer in peers})
        yield reported(f"`spectrum`, top 5, {problem.__name__}", runs)
    for problem, exact in references.items():  # last, since every alternative here is an optional package
        names = [name for name in ("ours", "matfree", "curvlinops", "eigenthings") if is_timed(name, problem)]
        runs = run_installed({name: (density, name, problem) for name in names})
        assert np.allclose([run.result for run in runs.values()], exact[0], rtol=1e-3)
        yield reported(f"`spectral_density`, {problem.__name__}", runs)
