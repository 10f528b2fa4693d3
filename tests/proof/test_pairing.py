import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jbias
from jbias._enclosure.derivatives import Enclosed
from jbias._losses.loss import normalise
from jbias._losses.parameters import Parameters
from jbias._proof.convexity import shape_of

X = np.random.default_rng(0).normal(size=(4, 3))
Y = np.array([0.0, 1.0, 1.0, 0.0])
SOFT = np.array([[0.2, 0.8, 0.0]] * 4)
BCE = optax.sigmoid_binary_cross_entropy

CONVEX = {
    "logistic": lambda w: BCE(X @ w, Y).mean() + 0.5 * 0.1 * w @ w,
    "masked, integer labels": lambda w: (BCE(X @ w, Y.astype(int)) * ((1 - Y) / Y.sum())).sum(),
    "selected": lambda w: jnp.where(Y > 0, BCE(X @ w, 0.9 * Y), 0).sum(),
    "softmax": lambda w: optax.softmax_cross_entropy(X * w, SOFT).sum(),
    "integer softmax": lambda w: optax.softmax_cross_entropy_with_integer_labels(X * w, Y.astype(int)).sum(),
    "by hand": lambda w: jnp.log(1 + jnp.exp(X @ w)).sum() + jnp.log1p(jnp.exp(-w)).sum(),
    "Poisson": lambda w: (jnp.exp(X @ w) - Y * (X @ w)).sum(),
    "squares": lambda w: (X @ w - Y) @ (X @ w - Y) + optax.l2_loss(w).sum() + jnp.linalg.norm(w) ** 2,
}
OTHER = {
    "a label above one": lambda w: BCE(X @ w, 1.5 * Y).sum(),
    "a label below zero by 1e-320": lambda w: BCE(X @ w, Y - 1e-320).sum(),
    "a negative weight": lambda w: (jnp.exp(X @ w) * (Y - 1e-300)).sum(),
    "a negative ridge": lambda w: BCE(X @ w, Y).sum() + -1e-9 * w @ w,
    "mixed signs in a square": lambda w: (X[0] * w) @ w + jnp.exp(w).sum(),
    "different entries": lambda w: w @ w[::-1] + jnp.exp(w).sum(),
    "an outer product": lambda w: jnp.einsum("i,j->ij", w, w)[0, 1] + jnp.exp(w).sum(),
    "a fourth power": lambda w: ((w**2) ** 2).sum(),
    "log of a difference": lambda w: jnp.log(jnp.exp(w) - 1).sum(),
    "log of a signed sum": lambda w: jnp.log(X @ jnp.exp(w)).sum(),
    "log of exp plus affine": lambda w: jnp.log(jnp.exp(w) + w).sum(),
    "log of squares": lambda w: jnp.log1p(w @ w),
    "a norm": lambda w: jnp.sqrt(w @ w),
    "minus log-sum-exp": lambda w: -jax.nn.logsumexp(w),
    "a hinge": lambda w: jax.nn.relu(w).sum(),
    "a maximum": lambda w: w.max(),
    "softplus of a square": lambda w: jax.nn.softplus(-w @ w),
}


@pytest.mark.parametrize("name", [*CONVEX, *OTHER])
def test_convexity_is_read_from_the_program_and_the_data(name):
    with jax.enable_x64():
        loss = normalise("L1", (CONVEX | OTHER)[name], Parameters(np.zeros(3)), (), np.float64)
        assert shape_of(Enclosed(loss)) == (name in CONVEX, name == "squares")


def test_convexity_pairs_at_any_gap():
    cert = jbias.certify(lambda x: jax.nn.softplus(x) + 1e-6 * x**2, lambda x: -2 * x, 0.0, pairing_steps=0)
    assert cert.pairing == "convexity" and cert.gap.lo > 5e5


def test_a_convex_family_through_a_degenerate_point_is_not_paired():
    cert = jbias.certify(lambda x: (x - 1) ** 4 / 4 + x, lambda x: -2 * x, 0.0)
    assert cert.proved and 2 in cert.gap and not cert.paired and cert.pairing is None


def test_quadratic_saddles_whose_eigenvalues_cross_are_not_paired():
    cert = jbias.certify(lambda x: x[0] ** 2 - 2 * x[1] ** 2, lambda x: 3 * x[1] ** 2 - 3 * x[0] ** 2, np.zeros(2))
    assert cert.proved and cert.index == cert.representative_index == 1 and not cert.paired


def double_well(x):
    return (x[0] ** 2 - 1) ** 2 / 4 + (x[1] - jnp.sin(x[0])) ** 2


@pytest.mark.parametrize(("start", "tilt", "index"), [(-1.0, 0.38, 0), (0.0, 0.38, 1), (1.0, 6.0, 0)])
def test_continuation_up_to_a_fold(start, tilt, index):
    """The well at -1 and the saddle meet when the tilt reaches 0.3849."""
    problem = double_well, lambda x: -tilt * x[0], np.array([start, np.sin(start)])
    cert = jbias.certify(*problem)
    roots = np.roots([1, 0, -1, -tilt])
    assert cert.pairing == "continuation" and cert.representative_index == index
    assert cert.representative[0] == pytest.approx(roots[np.argmin(abs(roots - start))].real)
    assert not jbias.certify(*problem, pairing_steps=1).paired


def test_past_the_fold():
    L0 = lambda x: -0.39 * x[0]
    cert = jbias.certify(double_well, L0, np.array([-1.0, np.sin(-1)]))
    assert cert.proved and cert.representative[0] > 1 and not cert.paired
    cert = jbias.certify(double_well, L0, np.zeros(2))
    assert not cert.proved and "fold" in cert.reason and cert.gap_estimate is None


def test_the_wrong_partner_is_not_paired(monkeypatch):
    from jbias._solve import search

    def other_well(found, weight, convex):
        x = -found.x
        return search.newton(x, found.curvature.family.curvature(weight, x))

    monkeypatch.setattr(search, "_partner", other_well)
    cert = jbias.certify(double_well, lambda x: -0.001 * x[0], np.array([-1.0, np.sin(-1)]))
    assert cert.proved and cert.gap.lo > 2 and not cert.paired


def test_a_branch_that_crosses_a_kink_is_not_paired():
    cert = jbias.certify(lambda x: x**2 / 2 + jax.nn.relu(x - 1), lambda x: -3 * x, 0.0)
    assert cert.proved and 2 in cert.gap and not cert.paired
