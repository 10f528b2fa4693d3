"""The cost of a proof at each point, in jitted float64 `jax.hessian` calls."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import jbias
from benchmarks import problems
from benchmarks.timing import isolated, measure, table

PROBLEMS = {
    "softmax regression, digits": (problems.softmax_digits,),
    "tanh network 108-10-1": (problems.tanh_network, 10),
}


def run(problem: Callable[..., problems.Problem], *sizes: int) -> list[Any]:
    from jbias._proof import certify as stages
    from jbias._solve.search import Found

    L1, L0, start = problem(*sizes)
    whole = measure(lambda: jbias.certify(L1, L0, start), repeats=1)
    cert = whole.result
    assert cert.proved, cert.reason

    jax.config.update("jax_enable_x64", True)
    (first, unravel), (second, _) = ravel_pytree(cert.stereotype), ravel_pytree(cert.representative)
    first, second = np.asarray(first), np.asarray(second)
    # Everything that `certify` does but the search: tracing, both Hessians and tests, the theorems, the pairing.
    stages.find_pair = lambda family, *_: tuple(Found(x, family.curvature(w, x)) for w, x in ((0, first), (1, second)))
    proof = measure(lambda: jbias.certify(L1, L0, start), repeats=5)
    assert proof.result.proved and proof.result.paired == cert.paired

    hessian = jax.jit(jax.hessian(lambda x: L1(unravel(x)) + L0(unravel(x))))
    unit = measure(lambda: hessian(second), repeats=5).warm
    costs = [proof.warm / 2, unit, proof.warm / 2 / unit]
    return [len(first), cert.paired, cert.gap.width, *costs, whole.warm, whole.cold, whole.memory]


if __name__ == "__main__":
    header = ["", "parameters", "paired", "gap's width", "proof, s", "Hessian, s", "ratio"]
    rows = ([name, *isolated(run, *job)] for name, job in PROBLEMS.items())
    table([*header, "with search, s", "cold, s", "peak GB"], rows)
