"""An estimate is given only where the search has converged to it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb_mat, ctx

import jbias


def solve_exactly(X, y):
    with ctx.workprec(600):
        X, y = arb_mat(X.tolist()), arb_mat(y[:, None].tolist())
        return np.array([float(x) for x in (X.transpose() * X).solve(X.transpose() * y).entries()])


@pytest.mark.parametrize("degree", [4, 7, 8, 10])
def test_an_ill_conditioned_fit_gets_the_right_gap_or_none(degree):
    random = np.random.default_rng(0)
    x = random.uniform(-8.8, -3.1, 82)
    X, y = (
        np.vander(x, 11, increasing=True) * (np.arange(11) <= degree),
        0.85 + 0.05 * np.sin(x) + random.normal(0, 3e-3, 82),
    )
    used = X[:, : degree + 1]
    gap = np.linalg.norm(solve_exactly(used, y) - solve_exactly(used[8:], y[8:]))
    L1, L0 = jbias.group_losses(lambda w, rows: (rows[0] @ w - rows[1]) ** 2 / 2, (X, y), np.arange(82) < 8)
    cert = jbias.certify(L1, L0, np.zeros(11))
    if cert.gap_estimate is None:
        assert degree > 4 and "no estimate" in cert.reason and "about" not in str(cert).partition("\n")[2]
    else:
        assert cert.gap_estimate == pytest.approx(gap, rel=1e-2)


@pytest.mark.parametrize("angle", [0.0, 0.6])
def test_a_separating_column_has_no_stereotype(angle):
    random = np.random.default_rng(0)
    y, minority = random.choice([-1.0, 1.0], 60), np.arange(60) < 6
    separating = y * np.where(minority, -1, np.arange(60) % 3 == 0)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    X = np.column_stack([separating, random.normal(size=60)]) @ rotation
    L1, L0 = jbias.group_losses(lambda w, rows: jax.nn.softplus(-rows[1] * (rows[0] @ w)), (X, y), minority)
    cert = jbias.certify(L1, L0, np.zeros(2))
    assert cert.gap_estimate is cert.stereotype is cert.delta_ratio is None
    assert "no estimate of the stereotype" in cert.reason or "no critical point of L1" in cert.reason
    assert jbias.debias_time(L1, L0, np.zeros(2)).time is None


def test_a_separating_column_above_the_dense_limit():
    L1 = lambda w: jnp.sum((w[1:] - 1) ** 2) + jax.nn.softplus(-w[0])
    cert = jbias.certify(L1, lambda w: jax.nn.softplus(w[0]) / 100, np.zeros(4200))
    assert cert.gap_estimate is None and "found no pair" in cert.reason


def test_a_lasso_gets_the_right_gap_or_none():
    centre = np.array([0.3, -2.0, 0.1, 1.5])
    cert = jbias.certify(lambda w: jnp.sum((w - centre) ** 2) / 2, lambda w: abs(w).sum() / 2, np.zeros(4))
    assert "kink" in cert.reason
    assert cert.gap_estimate in (None, pytest.approx(np.linalg.norm(np.minimum(abs(centre), 0.5)), rel=2e-3))


def test_each_missing_estimate_has_its_cause(monkeypatch):
    def find_nonconvergence(found, gap, has_kinks):
        """The stereotype is accurate only relative to the gap, and the representative is not accurate."""
        return "cause of L" if found.curvature.weight else None if gap else "cause of L1"

    monkeypatch.setattr("jbias._proof.certify.find_nonconvergence", find_nonconvergence)
    cert = jbias.certify(lambda w: w[0] ** 2, lambda w: -w[0], np.zeros(2))
    assert cert.stereotype is cert.representative is None
    assert "stereotype: cause of L1." in cert.reason and "representative: cause of L." in cert.reason
