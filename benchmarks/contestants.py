"""`certify`, and the unproved script that it is compared with. Each result is the gap."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.problems import Problem
from benchmarks.timing import Timing, measure


def certify(problem: Callable[..., Problem], *sizes: int) -> Timing:
    import jbias  # loads next to nothing: the rest is imported inside the cold call

    L1, L0, start = problem(*sizes)

    def call() -> float:
        cert = jbias.certify(L1, L0, start)
        assert cert.gap and cert.paired and cert.gap.width < 1e-8, cert
        return cert.gap.lo

    return measure(call, repeats=3)


def script(problem: Callable[..., Problem], *sizes: int) -> Timing:
    """Jitted `jax.hessian` Newton steps to both points, then `eigvalsh` for Delta and the indices.

    It stops as soon as the next step would be below 1e-9, and takes no Hessian that it has already. The gradient's
    norm guards each step, because plain Newton diverges on Adult from the stereotype.
    """
    jax.config.update("jax_enable_x64", True)
    L1, L0, start = problem(*sizes)
    (g1, H1), (g0, H0) = ((jax.jit(jax.grad(L)), jax.jit(jax.hessian(L))) for L in (L1, L0))

    def newton(gradient: Any, hessian: Any, x: np.ndarray, H: Any) -> tuple[np.ndarray, np.ndarray]:
        g = gradient(x)
        while np.linalg.norm(step := np.linalg.solve(H, g)) > 1e-9:
            while np.linalg.norm(new := gradient(x - step)) > np.linalg.norm(g):
                step = step / 2
            x, g = x - step, new
            H = hessian(x) if np.linalg.norm(step) > 1e-5 else H
        return x, np.asarray(H)

    def call() -> float:
        first, majority = newton(g1, H1, start, H1(start))
        minority = np.asarray(H0(first))
        total = lambda f1, f0: lambda x: np.asarray(f1(x)) + np.asarray(f0(x))
        second, both = newton(total(g1, g0), total(H1, H0), first, majority + minority)
        spectra = [np.linalg.eigvalsh(H) for H in (majority, minority, both)]
        assert spectra[0][0] > 0 and spectra[2][0] > 0 and np.isfinite(spectra[1][-1] / spectra[0][0])
        return float(np.linalg.norm(first - second))

    return measure(call, repeats=3)


def delta_ratio(problem: Callable[..., Problem], *sizes: int) -> Timing:
    import jbias

    jax.config.update("jax_enable_x64", True)
    L1, L0, start = problem(*sizes)
    return measure(lambda: float(jbias.delta_ratio(L1, L0, jax.tree.map(lambda x: x + 0.01, start))))


def generalised_ratio(problem: Callable[..., Problem], *sizes: int) -> Timing:
    import jbias

    jax.config.update("jax_enable_x64", True)
    L1, L0, start = problem(*sizes)
    return measure(lambda: jbias.generalised_ratio(L1, L0, jax.tree.map(lambda x: x + 0.01, start)).value)


def from_hessians(ratio: Callable[..., Any], problem: Callable[..., Problem], *sizes: int) -> Timing:
    from jax.flatten_util import ravel_pytree

    jax.config.update("jax_enable_x64", True)
    L1, L0, start = problem(*sizes)
    x, unravel = ravel_pytree(start)
    H1, H0 = (jax.jit(jax.hessian(lambda v, L=L: L(unravel(v)))) for L in (L1, L0))
    x = np.asarray(x) + 0.01
    return measure(lambda: float(ratio(H1(x), H0(x))))


def delta_script(*problem: Any) -> Timing:
    return from_hessians(lambda A, B: abs(np.linalg.eigvalsh(B)).max() / abs(np.linalg.eigvalsh(A)).min(), *problem)


def generalised_script(*problem: Any) -> Timing:
    import scipy.linalg

    return from_hessians(lambda A, B: abs(scipy.linalg.eigvalsh(B, A)).max(), *problem)
