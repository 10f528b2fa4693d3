import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import jbias


def logistic(w, batch):
    return optax.sigmoid_binary_cross_entropy(batch[0] @ w, batch[1])


@pytest.mark.parametrize(
    ("ridge", "gap", "delta", "holds"),
    [(1e-3, 2.260560, 13.8, False), (0.1, 0.229636, 0.373, False), (10, 0.003977, 0.005, True)],
)
def test_adult_against_scikit_learn(data_folder, ridge, gap, delta, holds):
    data = jbias.datasets.adult(data_folder)
    cert = jbias.certify(*jbias.group_losses(logistic, (data.X, data.y), data.minority, ridge), np.zeros(108))
    assert cert.paired and cert.gap.width < 1e-8 and cert.gap.lo == pytest.approx(gap, abs=5e-7)
    assert cert.delta_ratio == pytest.approx(delta, rel=5e-3)
    assert cert.theorem1.holds == cert.proposition4.holds == holds
    model = LogisticRegression(C=1 / (ridge * len(data.y)), fit_intercept=False, solver="newton-cholesky", tol=1e-14)
    first, second = (model.fit(data.X[rows], data.y[rows]).coef_[0].copy() for rows in (~data.minority, slice(None)))
    assert np.linalg.norm(first - second) in cert.gap


def test_softmax_regression_on_digits_from_exact_ties():
    X, y = load_digits(return_X_y=True)
    X = np.column_stack([X / 16, np.ones(len(y))])
    loss = lambda W, batch: optax.softmax_cross_entropy_with_integer_labels(batch[0] @ W, batch[1])
    cert = jbias.certify(*jbias.group_losses(loss, (X, y), y == 8, 1e-2), np.zeros((65, 10)))
    assert cert.pairing == "convexity" and cert.gap.width < 1e-8
    model = LogisticRegression(C=100 / len(y), fit_intercept=False, solver="newton-cholesky", tol=1e-14).fit(X, y)
    assert np.linalg.norm(model.coef_.T - cert.representative) <= cert.representative_radius


def test_a_network_that_needs_extended_precision(monkeypatch):
    from jbias._enclosure.derivatives import Enclosed

    data = jbias.datasets.digits()
    random = np.random.default_rng(0)
    theta = [random.normal(size=shape) / np.sqrt(shape[0]) for shape in [(64, 3), (3, 3), (3,)]]
    loss = lambda p, b: (jnp.tanh(jnp.tanh(b[0] @ p[0]) @ p[1]) @ p[2] - b[1]) ** 2
    L1, L0 = jbias.group_losses(loss, (data.X, data.y), data.minority, 1e-4)
    cert = jbias.certify(L1, L0, theta, pairing_steps=0)
    assert cert.proved and cert.index == 0 and cert.gap.width < 1e-12
    with jax.enable_x64():
        assert max(float(abs(g).max()) for g in jax.grad(L1)(cert.stereotype)) < 1e-13

    def plain_gradient(self, centre):
        from jbias._curvature.hessian import dense_hessian

        region = self.box(centre, 0 * centre, dense_hessian(self.loss, centre)[1])
        return region.status, region.gradient

    monkeypatch.setattr(Enclosed, "precise_gradient", plain_gradient)
    assert not jbias.certify(L1, L0, cert.stereotype, pairing_steps=0).proved
