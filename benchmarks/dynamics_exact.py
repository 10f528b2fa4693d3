"""`LeastSquares` and `zone_map`, in float64.

`LeastSquares` is timed up to the gap and Delta. On Gaussian columns the alternative solves the normal equations. Those
square the condition number, so on the powers of one variable, where they lose the gap's digits, it calls `lstsq`.
`zone_map` runs beside python-flint's balls at 53 bits, on a gradient written by hand, and must decide as many cells.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.timing import Row, Timing, measure, race, versus

LOWER, UPPER = -1.5, 1.5


def gaussian(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(rows, columns))


def powers(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(size=(rows, 1)) ** np.arange(columns)


def least_squares(X: np.ndarray, y: np.ndarray, minority: np.ndarray) -> tuple[float, float]:
    import jbias

    problem = jbias.LeastSquares(X, y, minority)
    return problem.gap, problem.delta_ratio


def normal_equations(X: np.ndarray, y: np.ndarray, minority: np.ndarray) -> tuple[float, float]:
    (A, a), (B, b) = (((part := X[rows]).T @ part, y[rows] @ part) for rows in (~minority, minority))
    gap = np.linalg.norm(np.linalg.solve(A + B, a + b) - np.linalg.solve(A, a))
    return gap, np.linalg.eigvalsh(B)[-1] / np.linalg.eigvalsh(A)[0]


def lstsq(X: np.ndarray, y: np.ndarray, minority: np.ndarray) -> tuple[float, float]:
    stereotype, _, _, singular = np.linalg.lstsq(X[~minority], y[~minority])
    gap = np.linalg.norm(np.linalg.lstsq(X, y)[0] - stereotype)
    return gap, np.linalg.eigvalsh((part := X[minority]).T @ part)[-1] / singular[-1] ** 2


def regress(solve: Callable[..., Any], make: Callable[..., np.ndarray], *shape: int) -> Timing:
    X, minority = make(*shape), np.arange(shape[0]) % 10 == 0
    y = np.where(minority, X[:, 1], X[:, 0]) + np.random.default_rng(1).normal(size=len(X))
    return measure(lambda: solve(X, y, minority), repeats=3)


def zone_map(cells: int) -> Timing:
    import jax.numpy as jnp

    import jbias

    L1, L0 = lambda x: jnp.sum((x**2 - 1) ** 2) / 4, lambda x: 0.25 * jnp.sin(x[0] + 2 * x[1])

    def signs() -> np.ndarray:
        found = jbias.zone_map(L1, L0, np.full(2, LOWER), np.full(2, UPPER), cells=cells)
        return found.not_adverse.astype(int) - found.adverse

    return measure(signs, repeats=3)


def with_flint(cells: int) -> Timing:
    from flint import arb

    def signs() -> np.ndarray:
        sides = [arb(low).union(arb(high)) for low, high in itertools.pairwise(np.linspace(LOWER, UPPER, cells + 1))]
        axis = [(x, 2 * x, x * (x * x - 1)) for x in sides]
        found = []
        for (x, _, along_x), (_, twice_y, along_y) in itertools.product(axis, repeat=2):
            pull = (x + twice_y).cos() / 4
            product = (along_x + pull) * along_x + (along_y + 2 * pull) * along_y
            found.append((product > 0) - (product < 0))
        return np.reshape(found, (cells, cells))

    return measure(signs, repeats=1)


def rows() -> Iterator[Row]:
    normal, orthogonal = ("the normal equations", normal_equations), ("`lstsq`", lstsq)
    for (name, rival), make, *shape in [
        (normal, gaussian, 500, 3),
        (normal, gaussian, 100_000, 20),
        (normal, gaussian, 1_000_000, 20),
        (normal, gaussian, 5_000, 500),
        (orthogonal, powers, 1_000_000, 8),
    ]:
        runs = race({"ours": (regress, least_squares, make, *shape), name: (regress, rival, make, *shape)}, rounds=1)
        np.testing.assert_allclose(runs["ours"].result, runs[name].result, rtol=1e-8)
        yield versus(f"`LeastSquares`, {shape[0]:,} x {shape[1]}, {make.__name__}", runs)
    for cells in (30, 300, 950):
        runs = race({"ours": (zone_map, cells), "python-flint": (with_flint, cells)}, rounds=1)
        ours, theirs = (run.result for run in runs.values())
        assert (ours * theirs >= 0).all() and abs(ours).sum() >= abs(theirs).sum() > 0
        yield versus(f"`zone_map`, {cells} x {cells} cells", runs)
