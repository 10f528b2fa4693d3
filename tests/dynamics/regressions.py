"""Random regressions, and their solutions by the normal equations and `expm`, which the library does not use."""

import dataclasses
import itertools

import numpy as np
from hypothesis import strategies as st
from numpy.linalg import cond, eigvalsh, norm, solve
from scipy.linalg import expm

import jbias

T8 = [[9]], [[1]], [10]
T9 = [[2, 0], [0, 200]], [[1, 6], [6, 40]], [0, 1]
T11 = [[1, -1], [-1, 2]], [[2, 1], [1, 4]], [0, 3]


@dataclasses.dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    minority: np.ndarray
    ridge: float
    start: np.ndarray

    def __post_init__(self):
        self.p = jbias.LeastSquares(self.X, self.y, self.minority, self.ridge)
        (A, self.c1), (self.B, self.c0) = self.moments(~self.minority), self.moments(self.minority)
        self.A = A + self.ridge * np.eye(len(A))
        self.S = self.A + self.B
        self.x1, self.x0, self.x = solve(self.A, self.c1), solve(self.B, self.c0), solve(self.S, self.c1 + self.c0)
        self.a, self.b, self.gap = eigvalsh(self.A)[0], eigvalsh(self.B)[-1], norm(self.x - self.x1)

    def moments(self, rows):
        return self.X[rows].T @ self.X[rows] / len(rows), self.X[rows].T @ self.y[rows] / len(rows)

    def loss(self, theta, rows):
        return np.sum((self.X[rows] @ theta - self.y[rows]) ** 2) / (2 * len(rows))

    def gradients(self, points):
        return points @ self.A - self.c1, points @ self.B - self.c0

    def flow(self, start, t):
        return self.x + expm(-t * self.S) @ (start - self.x)

    def check_hypotheses(self):
        """Invertible covariances that do not commute, and three distinct minimisers."""
        assert cond(self.A) < 1e8 and cond(self.B) < 1e8
        assert norm(self.A @ self.B - self.B @ self.A) > 1e-5 * norm(self.A) * norm(self.B)
        assert min(self.gap, norm(self.x - self.x0), norm(self.x1 - self.x0)) > 1e-6 * norm(self.x)
        return self


def regression(seed, size, spread=1.0, ridge=0.0):
    random = np.random.default_rng(seed)

    def group(rows):
        shape = 10 ** (spread * random.uniform(-0.8, 0.8, (size, 1))) * np.linalg.qr(random.normal(size=(size,) * 2))[0]
        X = random.normal(size=(rows, size)) @ shape
        return X, X @ random.normal(size=size) + random.normal(size=rows) / 3

    counts = random.integers(30, 200), random.integers(size + 4, 30)
    (X1, y1), (X0, y0) = map(group, counts)
    order, unit = random.permutation(sum(counts)), 10 ** random.uniform(-2, 2)
    X, y = np.concatenate([X1, X0])[order], np.concatenate([y1, y0])[order] * unit
    return Case(X, y, order >= counts[0], ridge, 3 * unit * random.normal(size=size))


seeds = st.integers(0, 2**32)
cases = st.builds(regression, seeds, st.integers(2, 6), st.sampled_from([0.2, 1.0]), st.sampled_from([0.0, 0.01]))
cases = cases.map(Case.check_hypotheses)


def ascending(*values):
    return all(np.all(a <= b + 1e-9 * np.abs(b)) for a, b in itertools.pairwise(values))


def sphere(size, count=300):
    points = np.random.default_rng(0).normal(size=(count, size))
    return points / norm(points, axis=1, keepdims=True)
