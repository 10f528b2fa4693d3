"""Matrix products must factor many rows as accurately as reflections do. The truth comes from Arb."""

import flint
import numpy as np
import pytest

from jbias._dynamics.triangles import triangle

ROWS, COLUMNS = 6000, 6


def rows(condition, noise):
    random = np.random.default_rng(0)
    rotation = np.linalg.qr(random.normal(size=(COLUMNS, COLUMNS)))[0]
    X = random.normal(size=(ROWS, COLUMNS)) * np.geomspace(1, 1 / condition, COLUMNS) @ rotation
    return X, X @ random.normal(size=COLUMNS) + noise * random.normal(size=ROWS)


@pytest.mark.parametrize("condition", [1, 5, 1e2, 1e4, 1e6, 1e9])
@pytest.mark.parametrize("noise", [1, 1e-5])
@pytest.mark.parametrize("scale", [1, 2.0**-530, 2.0**530])
def test_the_error_grows_with_the_condition_and_not_its_square(condition, noise, scale):
    X, y = rows(condition, noise)
    both, R = np.column_stack([X, y]), triangle(scale * X, scale * y) / scale
    with flint.ctx.workprec(300):
        Q = flint.arb_mat(both.tolist()) * flint.arb_mat(R.tolist()).inv()
        error = np.array((Q.transpose() * Q).tolist(), float) - np.eye(COLUMNS + 1)
    assert not np.tril(R, -1).any()
    assert abs(error).max() < 20 * np.finfo(float).eps * np.linalg.cond(both / np.linalg.norm(both, axis=0))


def test_a_repeated_column_leaves_only_rounding():
    X, y = rows(1, 1)
    X[:, -1] = X[:, 0] + X[:, 1]
    assert abs(triangle(X, y)[-2, -2]) < 1e-12
