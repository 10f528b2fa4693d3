import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy.optimize import minimize
from scipy.special import log_softmax

import jbias
from jbias._training.batches import as_rows
from jbias._training.loop import default_dtype
from jbias._training.network import as_network
from tests.training.toys import BATCH, Stateful, assert_same_history, linear, table, train_stateful

DATA = table()
cross_entropy = lambda logits, y: float(optax.softmax_cross_entropy_with_integer_labels(logits, y).mean())


def test_clean_measures_are_those_of_the_returned_variables_in_evaluation_mode():
    run = train_stateful()
    assert np.abs(run.variables["batch_stats"]["BatchNorm_0"]["var"] - 1).min() > 1e-3
    for name, part in (("loss", DATA), ("test_loss", DATA.test)):
        logits = jax.jit(lambda x: Stateful().apply(run.variables, x, train=False))(part.X)
        assert run.history[name][-1] == pytest.approx(cross_entropy(logits, part.y), rel=1e-5)


class Modern(nnx.Module):
    def __init__(self, rngs):
        start = {
            "kernel_init": lambda key, shape, dtype: np.linspace(-1, 1, np.prod(shape), dtype=dtype).reshape(shape)
        }
        self.layers = nnx.List([nnx.Linear(5, 3, rngs=rngs, **start), nnx.BatchNorm(3, momentum=0.5, rngs=rngs)])
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.layers[1](self.layers[0](x)))


def test_an_nnx_model_trains_resumes_and_loads_and_is_left_unchanged(tmp_path):
    model = Modern(nnx.Rngs(0))
    train = lambda **options: jbias.train(model, DATA, optax.sgd(0.3), batch_size=71, **options)
    train(epochs=2, out=tmp_path)
    run = train(epochs=5, out=tmp_path)
    assert_same_history(run.history, train(epochs=5).history)
    assert run.history["loss"][-1] < run.history["loss"][0]
    assert abs(train(epochs=1, seed=1).history["loss"][0] - run.history["loss"][0]) > 1e-4  # other dropout masks
    assert not model.layers[1].mean[...].any() and not model.dropout.deterministic

    nnx.update(model, jbias.load_run(tmp_path).variables)
    model.eval()
    assert model.layers[1].mean[...].any()
    assert run.history["loss"][-1] == pytest.approx(cross_entropy(model(DATA.X), DATA.y), rel=1e-5)
    with pytest.raises(ValueError, match="other starting values"):
        train(epochs=5, out=tmp_path)


class Deterministic(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic):
        self.sow("notes", "input", x)
        return x + (0 if deterministic else jax.random.uniform(self.make_rng("noise"), (), minval=1, maxval=2))


def test_other_names_for_the_mode_other_streams_and_sown_values():
    network, key, x = as_network(Deterministic(), None, None), jax.random.key(0), jnp.zeros(1)
    params, rest = network.init(key, x)
    noisy, new = network.apply(params, rest, x, key, True)
    assert noisy >= 1 and network.apply(params, rest, x, key, False)[0] == 0
    assert jax.tree.structure(new) == jax.tree.structure(rest)


def test_an_optimiser_with_a_line_search_reaches_the_optimum_of_scipy():
    y = DATA.y.copy()
    y[::4] = (y[::4] + 1) % 3  # so that there is a finite optimum
    data = jbias.datasets.Dataset("noisy", DATA.X, y, DATA.minority)
    run = jbias.train(linear(), data, optax.lbfgs(), epochs=20)
    loss = lambda W: -log_softmax(np.c_[DATA.X, np.ones(71)] @ W.reshape(6, 3), axis=1)[np.arange(71), y].mean()
    assert run.history["loss"][-1] == pytest.approx(minimize(loss, np.zeros(18)).fun, rel=1e-4)
    assert "test_loss" not in run.history and run.overcost(0.5).held_out is None


def test_gradients_accumulated_over_an_epoch_make_a_full_batch_step():
    data = DATA.take(slice(70))
    halves = jbias.train(linear(), data, optax.MultiSteps(optax.sgd(0.5), 2), epochs=3, batch_size=35)
    whole = jbias.train(linear(), data, optax.sgd(0.5), epochs=3, batch_size=70)
    assert_same_history(halves.history, whole.history, rtol=1e-5)


def test_given_variables_and_an_optimiser_with_a_random_key_resume(tmp_path):
    start = {"params": {"kernel": np.ones((5, 3), np.float32), "bias": np.array([9.0, 0, 0], np.float32)}}
    noisy = optax.noisy_sgd(0.01, key=jax.random.key(1))
    train = lambda **options: jbias.train(linear(), DATA, noisy, variables=start, **options)
    train(epochs=1, out=tmp_path)
    run = train(epochs=3, out=tmp_path)
    assert_same_history(run.history, train(epochs=3).history)
    assert run.variables["params"]["bias"][0] == pytest.approx(9, abs=0.1) and start["params"]["bias"][0] == 9


def test_bfloat16_computes_narrowly_and_keeps_wide_variables():
    narrow, wide = train_stateful(dtype=jnp.bfloat16, epochs=2), train_stateful(epochs=2)
    assert 1e-6 < abs(narrow.history["loss"][-1] - wide.history["loss"][-1]) < 0.02
    assert {leaf.dtype for leaf in jax.tree.leaves(narrow.variables)} == {np.dtype("float32")}

    network, x = as_network(jbias.models.create("mlp"), None, "bfloat16"), DATA.X[:BATCH]
    variables = jax.eval_shape(network.init, jax.random.key(0), x)
    program = jax.make_jaxpr(lambda variables: network.apply(*variables, x, jax.random.key(0), True))(variables)
    products = [eqn for eqn in program.eqns if eqn.primitive.name == "dot_general"]
    assert {var.aval.dtype.name for eqn in products for var in eqn.invars} == {"bfloat16"}


def test_bfloat16_is_the_default_for_images_on_a_gpu_only():
    images = as_rows(jbias.datasets.Dataset("images", np.zeros((2, 4, 4, 3), np.uint8), np.arange(2), np.arange(2) > 0))
    model = jbias.models.create("convnet")
    assert default_dtype(model, images, "gpu") == "bfloat16"
    assert default_dtype(model, images, "cpu") is default_dtype(model, as_rows(DATA), "gpu") is None
    assert default_dtype(model.clone(dtype="float32"), images, "gpu") is None
