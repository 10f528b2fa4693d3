"""Problems that several tests share.

reference.json holds 14 problems, each with its risks from an independent implementation of the equations (`theory`) and
from 400 finite draws (`mc_mean`, `mc_se`).
"""

import json
from pathlib import Path

import numpy as np

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text(encoding="utf-8"))
ISOTROPIC = ([0.5, 0.5], [[0.5], [1.0]], [2.0], [[0.0], [1.0]], [1.0, 1.0])
DIATOMIC = ([0.75, 0.25], [[2.0, 0.3], [0.4, 1.5]], [1.0, 2.0], [[0.0, 0.0], [1.5, 0.3]], [0.25, 1.0])
SINGLE = ([1.0], [[1.0]], 1.0, 0.0, 0.7)


def arguments(case):
    """Return the keywords of `risks` for an entry of REFERENCE."""
    d, n = case["d"], sum(case["n_per_group"])
    k = np.arange(d)

    def expand(entry):
        if entry["kind"] == "atoms":
            return np.repeat(entry["values"], np.rint(np.multiply(entry["fractions"], d)).astype(int))
        if entry["kind"] == "power":
            return entry["scale"] * (k + 1.0) ** -entry["exponent"]
        return entry["scale"] * entry["rho"] ** abs(k[:, None] - k)

    def stack(entries):
        arrays = [expand(entry) for entry in entries]
        return np.array([np.diag(x) if x.ndim < max(y.ndim for y in arrays) else x for x in arrays])

    return {
        "proportions": np.divide(case["n_per_group"], n),
        "feature_cov": stack(case["Sigma"]),
        "weight_cov": expand(case["Theta"]),
        "shift_cov": stack(case["Delta"]),
        "noise_var": case["noise_var"],
        "phi": d / n,
        "psi": case["m"] and case["m"] / n,
        "ridge": case["lambda"] or 0.0,
        "time": case["flow_time"],
    }


def random_problem(seed, groups=3, atoms=4):
    random = np.random.default_rng(seed)
    draw = lambda *shape: np.exp(random.normal(size=shape))
    return random.dirichlet(np.full(groups, 3.0)), draw(groups, atoms), draw(atoms), draw(groups, atoms), draw(groups)


def random_matrices(seed, size, ranks):
    """Covariances of these ranks that do not commute."""
    factors = [np.random.default_rng([seed, j]).normal(size=(size, rank)) for j, rank in enumerate(ranks)]
    return np.array([factor @ factor.T / factor.shape[1] for factor in factors])
