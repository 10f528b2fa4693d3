"""`jbias.effective` beside NumPy and SciPy, as no library offers this theory.

`risks` and `tune` race the same Newton method in a loop over points. `simulate` races a loop over draws that averages
over weights and noise exactly, as it does, so equal draws give equal standard errors. `catch_up` and `pencils.trace`
race Monte Carlo with just enough work for 2%, so they are the more accurate by far. `estimate` races `lstsq`.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks import effective_loops as loops
from benchmarks.timing import Row, isolated, measure

ISOTROPIC = ([0.5, 0.5], [[0.5], [1.0]], [2.0], [[0.0], [1.0]], [1.0, 1.0])
DIATOMIC = ([0.75, 0.25], [[2.0, 0.3], [0.4, 1.5]], [1.0, 2.0], [[0.0, 0.0], [1.5, 0.3]], [0.25, 1.0])
RATES = np.geomspace(0.1, 10, 201)[:200]
RATES[np.argmin(abs(RATES - 0.5))] = 0.5  # so that the separate models' thresholds are on the grid too
GRIDS = {"one point": (2.0, 0.9), "a curve of 200 points": (2.0, RATES), "200 x 200": (RATES[:, None], RATES)}
SIMULATIONS = {  # n, d, m, ridges, draws
    "n 40, d 10": (40, 10, 0, [0.1], 400),
    "n 400, d 200": (400, 200, 0, [0.1], 20),
    "n 1000, d 200": (1000, 200, 0, [0.1], 20),
    "n 400, d 200, m 300": (400, 200, 300, [0.1], 20),
    "n 400, d 800, m 360": (400, 800, 360, [0.1], 6),
    "n 400, d 200, m 300, 20 ridges": (400, 200, 300, np.geomspace(1e-3, 1, 20), 6),
}


def _stacked(r):
    return np.stack([r.joint.risk, r.separate.risk], -2)


def _calls():
    """Each case, with the rival's name, the two calls and the tolerance between their answers."""
    from scipy import optimize

    from jbias import effective
    from jbias.effective import pencils

    for name, rates in GRIDS.items():
        ours = lambda rates=rates: _stacked(effective.risks(*ISOTROPIC, *rates, 1e-8))
        theirs = lambda rates=rates: loops.risks(*ISOTROPIC, *rates, 1e-8)
        yield f"effective.risks, {name}", "Newton in a NumPy loop", ours, theirs, 1e-6

    p, Sigma, Theta, Delta, noise = map(np.array, DIATOMIC)
    for name, (n, d, m, ridges, draws) in SIMULATIONS.items():
        options = {"phi": d / n, "psi": m / n or None, "ridge": ridges, "n": n, "draws": draws}
        inputs = (
            (p * n).astype(int),
            *(np.repeat(x, d // 2, -1) for x in (Sigma, Theta, Delta)),
            noise,
            m,
            ridges,
            draws,
        )
        ours = lambda options=options: _stacked(effective.simulate(*DIATOMIC, **options))
        yield f"effective.simulate, {name}", "NumPy loop", ours, lambda x=inputs: loops.simulate(*x).mean(0), 0.04

    def brent():
        def add(exponent):
            joint, separate = np.ptp(loops.risks(*ISOTROPIC, 2.0, 0.9, 10.0**exponent), axis=-1).T
            return joint / separate

        scan = np.linspace(-4, 4, 65)
        best = add(scan).argmin()
        return 10 ** optimize.minimize_scalar(add, bracket=tuple(scan[best - 1 : best + 2])).x

    ours = lambda: effective.tune(*ISOTROPIC, 2.0, 0.9, over="ridge", objective="add", bounds=(1e-4, 1e4)).value
    yield "effective.tune, ridge", "the same scan in a loop, then SciPy", ours, brent, 1e-5

    rare = ([0.9, 0.1], [[1, 0.02], [0.2, 1]], [0.5, 5], 0.0, 0.01, 0.1)
    ours = lambda: effective.catch_up(*rare, fractions=[0.9, 0.1]).times
    spectra = [np.repeat(x, [90, 10], -1) for x in rare[1:3]]
    yield "effective.catch_up", "Monte Carlo", ours, lambda: loops.catch_up([900, 100], *spectra, 0.01, 20), 0.04

    for n, d in ((1000, 5), (100_000, 100)):
        table = np.random.default_rng(0).normal(size=(n, d + 1))
        data = (table[:, :d], table[:, d], np.arange(n) % 10 == 0)
        ours = lambda data=data: effective.estimate(*data).true_weights
        yield f"effective.estimate, {n} x {d}", "numpy.linalg.lstsq", ours, lambda x=data: loops.estimate(*x)[0], 1e-6

    def second_moment(Z, Sigma, inverse, one):
        R = inverse(Sigma**0.5 @ Z.T @ Z @ Sigma**0.5 + 0.1 * one)
        return R @ Sigma @ R

    def calculated():
        d = pencils.Space("d", 200)
        Z, Sigma = pencils.gaussian(pencils.Space("n", 400), d), pencils.diagonal("Sigma", d, [0.5, 2.0])
        return pencils.trace(second_moment(Z, Sigma, lambda x: x.inv(), pencils.identity(d))).value

    def sampled():
        Z, Sigma = np.random.default_rng(0).normal(size=(400, 200)) / 20, np.diag(np.repeat([0.5, 2.0], 100))
        return second_moment(Z, Sigma, np.linalg.inv, np.eye(200)).trace() / 200

    yield "effective.pencils.trace", "one draw with d = 200", calculated, sampled, 0.03


def _time(side):
    """Time one side of every case. Nothing compiles, so one process serves all, and peak memory accumulates."""
    slow = lambda case: side == 1 and case.endswith("200 x 200")
    return {case: measure(calls[side], 1 if slow(case) else 3) for case, _, *calls, _ in _calls()}


def _compiled():
    from jbias import effective

    return measure(lambda: _stacked(effective.risks(*ISOTROPIC, *GRIDS["200 x 200"], 1e-8, jit=True)))


def rows() -> Iterator[Row]:
    ours, theirs = isolated(_time, 0), isolated(_time, 1)
    for case, rival, _, _, tolerance in _calls():
        contestants = {case: ours[case]}
        if case.endswith("200 x 200"):
            contestants[f"{case}, jit=True"] = isolated(_compiled)
        for name, timing in contestants.items():
            np.testing.assert_allclose(
                timing.result, theirs[case].result, rtol=tolerance, equal_nan=False, err_msg=name
            )
            yield Row(name, timing, rival, theirs[case])
