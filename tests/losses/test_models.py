import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from flax import nnx
from jax.flatten_util import ravel_pytree

import jbias

random = np.random.default_rng(0)
X, Y = random.normal(3, 2, size=(23, 3)).astype("float32"), random.integers(3, size=23)
MINORITY = np.arange(23) % 4 == 0


class Linen(nn.Module):
    fixed: bool = False  # its layers are built in training mode

    @nn.compact
    def __call__(self, x, train=True):
        live = train or self.fixed
        x = nn.BatchNorm(use_running_average=not live)(nn.Dense(4)(x))
        return nn.Dense(3)(nn.Dropout(0.5)(jnp.tanh(x), not live))


def by_hand(params, rows):
    first, norm, last = params
    hidden = (X[rows] @ first["kernel"] + first["bias"]) / np.sqrt(1 + 1e-5) * norm["scale"] + norm["bias"]
    return jnp.tanh(hidden) @ last["kernel"] + last["bias"]


def cross_entropy(logits, rows):
    return -jax.nn.log_softmax(logits)[np.arange(rows.sum()), Y[rows]].sum() / len(X)


def linen_case(fixed, **options):
    model = Linen(fixed)
    variables = jax.jit(lambda: Linen().init(jax.random.key(0), X, train=False))()
    layers = lambda p: (p["Dense_0"], p["BatchNorm_0"], p["Dense_1"])
    return *jbias.model_losses(model, (X, Y), MINORITY, variables=variables, **options), layers


def nnx_case(**options):
    rngs = nnx.Rngs(0)
    layers = nnx.Linear(3, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), jnp.tanh, nnx.Dropout(0.5, rngs=rngs)
    model = nnx.Sequential(*layers, nnx.Linear(4, 3, rngs=rngs))
    losses = jbias.model_losses(model, (X, Y), MINORITY, **options)
    assert not model.layers[1].use_running_average
    return *losses, lambda p: [nnx.to_pure_dict(p)["layers"][i] for i in (0, 1, 4)]


@pytest.mark.parametrize(
    "case", [lambda: linen_case(False), lambda: linen_case(True, chunk_size=5), lambda: nnx_case(chunk_size=4)]
)
def test_a_frozen_model_against_plain_formulas(case):
    L1, L0, theta, layers = case()
    flat, unravel = ravel_pytree(theta)
    assert flat.size == 16 + 8 + 15
    logits = lambda x, rows=~MINORITY: by_hand(layers(unravel(x)), rows)

    @jax.jit
    def oracle(x):
        J = jax.jacobian(logits)(x).reshape(-1, x.size)
        outer = jax.hessian(cross_entropy)(logits(x), ~MINORITY).reshape(len(J), -1)
        hessian = jax.hessian(lambda x: cross_entropy(logits(x), ~MINORITY))(x)
        return cross_entropy(logits(x, MINORITY), MINORITY), hessian, J.T @ outer @ J

    value, *matrices = oracle(flat)
    assert jax.jit(L0)(theta) == pytest.approx(float(value), rel=1e-5)
    for gauss_newton, matrix in zip((False, True), matrices, strict=True):
        found = jbias.spectrum(L1, theta, 39, gauss_newton=gauss_newton).smallest
        np.testing.assert_allclose(found, np.linalg.eigvalsh(matrix), atol=2e-5)


def test_gauss_newton_without_a_matrix_and_in_chunks():
    rows, W = random.normal(size=(50, 4200)).astype("float32"), random.normal(size=4200).astype("float32") / 60
    loss = lambda w, x: (jbias.model_output(jnp.sin(x @ w)) - 3) ** 2 / 2
    L1, _ = jbias.group_losses(loss, rows, np.arange(50) >= 41, 0.5, chunk_size=16)
    J = np.cos(rows[:41] @ W)[:, None] * rows[:41]
    found = jbias.spectrum(L1, W, 3, which="largest", gauss_newton=True)
    np.testing.assert_allclose(found.largest, np.linalg.eigvalsh(J @ J.T / 50)[::-1][:3] + 0.5, rtol=1e-3)


def test_a_model_that_stays_random_is_an_error():
    class Noisy(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(x) + jax.random.normal(self.make_rng("noise"))

    class NoisyToo(nnx.Module):
        def __init__(self):
            self.weights, self.rngs = nnx.Param(jnp.ones((3, 3))), nnx.Rngs(0)

        def __call__(self, x):
            return x @ self.weights + jax.random.normal(self.rngs())

    for model, variables in ((Noisy(), Noisy().init(jax.random.key(0), X)), (NoisyToo(), None)):
        with pytest.raises(ValueError, match="not deterministic"):
            jbias.model_losses(model, (X, Y), MINORITY, variables=variables)


def test_a_recurrent_model_takes_a_key_but_draws_nothing():
    rnn = nnx.RNN(nnx.GRUCell(1, 3, rngs=nnx.Rngs(0)))
    L1, L0, theta = jbias.model_losses(rnn, (X[..., None], Y), MINORITY, loss=lambda states, y: states[:, -1].sum(1))
    assert jax.jit(lambda p: L1(p) + L0(p))(theta) == pytest.approx(
        float(rnn(X[..., None])[:, -1].sum()) / 23, rel=1e-4
    )


def test_a_loss_that_changes_from_call_to_call_is_an_error():
    count = itertools.count()
    for loss in (
        lambda x: random.uniform() * x @ x,
        lambda x: ((X[random.permutation(23)[:5]] @ x) ** 2).sum(),
        lambda x: (x * jax.random.normal(jax.random.key(next(count)), (3,))).sum() ** 2,
    ):
        for call in (jbias.spectrum, lambda L, x: jbias.certify(L, jnp.sum, x)):
            with pytest.raises(ValueError, match="not deterministic"):
                call(loss, np.ones(3))


def test_labels_and_arguments_are_checked():
    model = nn.Dense(1)
    variables = model.init(jax.random.key(0), X)
    L1, L0, theta = jbias.model_losses(model, (X, Y > 0), MINORITY, variables=variables)
    logits = np.asarray(model.apply(variables, X))[:, 0]
    assert L1(theta) + L0(theta) == pytest.approx(np.logaddexp(0, np.where(Y > 0, -logits, logits)).mean(), rel=1e-5)
    with pytest.raises(ValueError, match="from 0 to 1"):
        jbias.model_losses(model, (X, Y), MINORITY, variables=variables)
    for wrong, data, message in ((model, (X, Y), "model.init"), (model, X, "pair"), (sum, (X, Y), "flax")):
        with pytest.raises(TypeError, match=message):
            jbias.model_losses(wrong, data, MINORITY)
