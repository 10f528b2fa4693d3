"""Logistic regression on Adult from zeros, ridge 1e-3."""

import os
from collections.abc import Iterator

import numpy as np

import jbias
from benchmarks import contestants, problems
from benchmarks.timing import Row, Timing, isolated, measure, race


def flint(threads: int) -> Timing:
    """The enclosures of a certificate in Arb, at 53 bits. The search and the conversion of the data come free.

    They are Krawczyk's test at both points and, at the stereotype, the minority's gradient and Hessian and a Lipschitz
    constant for each group's Hessian. The zeros of the one-hot columns are skipped wherever Python does the work.
    """
    from flint import arb, arb_mat, ctx

    ctx.prec, ctx.threads = 53, threads
    data, cert = jbias.datasets.adult(), jbias.certify(*problems.adult())
    n, ridge, size = len(data.y), 1e-3, 108
    identity, offsets = arb_mat(np.eye(size).tolist()), arb_mat(size, 1, [arb(0, 1e-8)] * size)
    column = lambda values: arb_mat(len(values), 1, values)

    class Group:
        def __init__(self, rows: np.ndarray) -> None:
            X, self.y = data.X[rows], data.y[rows].tolist()
            self.X, self.absolute, self.squares = (arb_mat(array.tolist()) for array in (X, abs(X), X * X))
            self.transposed, self.absolute_transposed = self.X.transpose(), self.absolute.transpose()
            self.entries = [(i, j, arb(X[i, j])) for i, j in np.argwhere(X).tolist()]

        def sigmoids(self, theta: arb_mat) -> list:
            return [1 / (1 + (-z).exp()) for z in (self.X * theta).entries()]

        def derivatives(self, point: arb_mat) -> tuple[arb_mat, arb_mat, list]:
            residuals = column([p - label for p, label in zip(self.sigmoids(point), self.y, strict=True)])
            on_box, scaled = self.sigmoids(point + offsets), arb_mat(len(self.y), size)
            weights = [p * (1 - p) for p in on_box]
            for i, j, value in self.entries:
                scaled[i, j] = weights[i] * value
            return self.transposed * residuals / n, self.transposed * scaled / n, on_box

        def lipschitz(self, on_box: list) -> arb:
            v = column([1] * size)
            lengths = zip(on_box, (self.squares * v).entries(), strict=True)
            slopes = [abs(p * (1 - p) * (1 - 2 * p)) * square.sqrt() for p, square in lengths]
            for _ in range(3):
                terms = [slope * x for slope, x in zip(slopes, (self.absolute * v).entries(), strict=True)]
                previous, v = v, (self.absolute_transposed * column(terms) / n).mid() + column([1e-3] * size)
            return max((a / b).upper() for a, b in zip(v.entries(), previous.entries(), strict=True))

    def krawczyk(point: arb_mat, gradient: arb_mat, hessian: arb_mat) -> None:
        gradient, hessian = gradient + point * ridge, hessian + identity * ridge
        inverse = arb_mat(np.linalg.inv(np.array(hessian.mid().tolist(), float)).tolist())
        assert all(abs(x) < 1e-8 for x in ((identity - inverse * hessian) * offsets - inverse * gradient).entries())

    def call() -> None:
        first, second = column(cert.stereotype.tolist()), column(cert.representative.tolist())
        at_first, at_second = ([group.derivatives(point) for group in groups] for point in (first, second))
        krawczyk(first, *at_first[0][:2])
        krawczyk(second, *(at_second[0][k] + at_second[1][k] for k in (0, 1)))
        assert all(0 < group.lipschitz(parts[2]) < 10 for group, parts in zip(groups, at_first, strict=True))

    groups = Group(~data.minority), Group(data.minority)
    return measure(call, repeats=1)


def rows() -> Iterator[Row]:
    jobs = {"certify": (contestants.certify, problems.adult), "script": (contestants.script, problems.adult)}
    ours, script = race(jobs, rounds=1).values()
    assert abs(ours.result - script.result) < 1e-8
    yield Row("`certify`, Adult", ours, "unproved Newton script", script)
    yield Row("`certify`, Adult", ours, "python-flint, a thread a core", isolated(flint, os.cpu_count()))
