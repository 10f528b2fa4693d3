"""`debias_time`, `unlucky_curve` and `forecast` on logistic regression with ridge 1e-3, in float64.

The alternative is NumPy with derivatives written by hand: Newton's method for the end points, then SciPy's LSODA at the
loosest tolerance that gets the time to 1e-5 (for a forecast, to 1%). It proves nothing, where `debias_time` and
`unlucky_curve` prove both points and `debias_time` also bounds the time. The truth is LSODA at a tolerance of 1e-9.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import jbias
from benchmarks import problems
from benchmarks.timing import Row, Timing, measure, race, versus

EPS, RIDGE = 0.01, 1e-3


def synthetic(rows: int, columns: int) -> Any:
    """Features of uneven scales, and a twentieth of the rows that follow another rule."""
    random = np.random.default_rng(0)
    X, minority = random.normal(size=(rows, columns)) * np.geomspace(1, 0.05, columns), np.arange(rows) % 20 == 0
    y = np.where(minority, -X[:, 0], X.sum(1)) > random.logistic(size=rows)
    return jbias.datasets.from_arrays(X, y.astype(int), minority)


class Reference:
    """The same losses in NumPy, with derivatives written by hand and minimisers from Newton's method."""

    def __init__(self, data: Any = None) -> None:
        self.data = jbias.datasets.adult() if data is None else data
        self.signed = self.data.X * (2 * self.data.y[:, None] - 1)
        self.majority = self.signed[~self.data.minority]

    @functools.cached_property
    def stereotype(self) -> np.ndarray:
        return self.minimise(self.majority)

    @functools.cached_property
    def representative(self) -> np.ndarray:
        return self.minimise(self.signed)

    @property
    def gap(self) -> float:
        return np.linalg.norm(self.stereotype - self.representative)

    def slope(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(rows @ x)) @ rows / len(self.signed) - RIDGE * x

    def jacobian(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        scaled = rows / (2 * np.cosh(rows @ x / 2))[:, None]
        return -(scaled.T @ scaled) / len(self.signed) - RIDGE * np.eye(len(x))

    def minimise(self, rows: np.ndarray) -> np.ndarray:
        x = np.zeros(rows.shape[1])  # on Adult, full steps from the stereotype do not converge
        while np.linalg.norm(step := np.linalg.solve(self.jacobian(x, rows), self.slope(x, rows))) > 1e-10:
            x = x - step
        return x

    def solve(self, start: np.ndarray, within: float, rtol: float, sign: int = 1) -> Any:
        """Follow the flow, backwards if `sign` is -1, until it is this far from the representative."""
        from scipy.integrate import solve_ivp

        event = lambda t, x: np.linalg.norm(x - self.representative) - within
        event.terminal = True
        slope, jacobian = (lambda t, x, f=f: sign * f(x, self.signed) for f in (self.slope, self.jacobian))
        options = {"jac": jacobian, "events": event, "rtol": rtol, "atol": rtol / 100, "dense_output": True}
        return solve_ivp(slope, (0, 1e6), start, "LSODA", **options)

    def early_stop(self) -> tuple[float, np.ndarray]:
        """Train from zero, and stop when the training accuracy first reaches 99% of its final value."""
        accuracy = lambda x: np.mean(self.signed @ x > 0)
        path = self.solve(np.zeros(self.signed.shape[1]), EPS * self.gap, 1e-6).sol
        time = next(t for t in range(1, 10_000) if accuracy(path(t)) >= 0.99 * accuracy(self.representative))
        return time, path(time)


def ours(name: str, data: Any, start: np.ndarray | None) -> Timing:
    L1, L0, zeros = problems.split(
        problems.logistic_loss, data.X, data.y, data.minority, RIDGE, np.zeros(data.X.shape[1])
    )
    L = lambda x: L1(x) + L0(x)
    calls: dict[str, Callable[[], Any]] = {
        "debias_time": lambda: jbias.debias_time(L1, L0, zeros, EPS),
        "unlucky_curve": lambda: jbias.unlucky_curve(L1, L0, zeros, EPS),
        "forecast": lambda: jbias.forecast(L, start, EPS),
    }
    timing = measure(calls[name], repeats=2)
    if name == "debias_time":
        print(timing.result, file=sys.stderr)
    return timing._replace(result=timing.result.time)


def by_hand(name: str, reference: Reference, start: np.ndarray | None, rtol: float) -> float:
    for end in ("stereotype", "representative"):  # finding them is timed
        vars(reference).pop(end, None)
    if name == "forecast":
        return reference.solve(start, EPS * np.linalg.norm(start - reference.representative), rtol).t[-1]
    back = reference.solve(reference.stereotype, 10 * reference.gap, rtol, -1).t[-1] if name == "unlucky_curve" else 0
    return back + reference.solve(reference.stereotype, EPS * reference.gap, rtol).t[-1]


def theirs(name: str, data: Any, start: np.ndarray | None, truth: float, accuracy: float) -> Timing:
    reference, cold = Reference(data), None
    for rtol in 10.0 ** -np.arange(2, 10):
        trial = measure(call := functools.partial(by_hand, name, reference, start, rtol), repeats=0)
        cold = cold or trial.cold
        if abs(trial.result / truth - 1) <= accuracy:
            timing = measure(call, repeats=1)
            return timing._replace(cold=max(cold, timing.warm))
    raise AssertionError("no tolerance was tight enough")


def rows() -> Iterator[Row]:
    adult, tiny = jbias.datasets.adult(), synthetic(200, 5)
    cases = [
        ("debias_time", "200 x 5", tiny, None),
        ("debias_time", "Adult", adult, None),
        ("unlucky_curve", "20,000 x 30", synthetic(20_000, 30), None),
        ("forecast", "200 x 5", tiny, Reference(tiny).stereotype),
        ("forecast", "Adult, from early stopping", adult, Reference(adult).early_stop()[1]),
    ]
    for name, label, data, start in cases:
        truth, accuracy = by_hand(name, Reference(data), start, 1e-9), 1e-2 if name == "forecast" else 1e-5
        runs = race(
            {"ours": (ours, name, data, start), "Newton and LSODA": (theirs, name, data, start, truth, accuracy)}, 1
        )
        case, error = f"`{name}`, {label}", abs(runs["ours"].result / truth - 1)
        print(f"{case}: {runs['ours'].result:.6g}, truly {truth:.6g}, relative error {error:.1e}", file=sys.stderr)
        assert error <= accuracy
        yield versus(case, runs)
