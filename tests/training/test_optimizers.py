"""optax's wrappers, each against a hand-written loop that follows optax's documentation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jbias
from tests.training.toys import linear, table

DATA, STEP_COUNT = table(), 5
START = {"bias": jnp.zeros(3), "kernel": jnp.zeros((5, 3))}


def compute_loss(params):
    return optax.softmax_cross_entropy_with_integer_labels(DATA.X @ params["kernel"] + params["bias"], DATA.y).mean()


def make_sam(**options):
    return optax.contrib.sam(optax.sgd(0.5), optax.chain(optax.contrib.normalize(), optax.sgd(0.1)), **options)


@pytest.mark.parametrize(
    ("optimizer", "keywords", "start"),
    [
        (optax.lookahead(optax.sgd(0.5), 2, 0.5), {}, optax.LookaheadParams.init_synced(START)),
        (optax.contrib.sophia(0.01, gamma=10.0), {"obj_fn": compute_loss}, START),
        (make_sam(opaque_mode=True), {"grad_fn": lambda params, _: jax.grad(compute_loss)(params)}, START),
        (make_sam(), {}, START),
    ],
    ids=["lookahead", "sophia", "opaque sam", "transparent sam"],
)
def test_a_wrapper_trains_and_resumes(optimizer, keywords, start, tmp_path, caplog):
    get_model_params = lambda params: getattr(params, "fast", params)

    def take_step(carry, _):
        params, state = carry
        updates, state = optimizer.update(jax.grad(compute_loss)(get_model_params(params)), state, params, **keywords)
        return (optax.apply_updates(params, updates), state), None

    expected = get_model_params(jax.lax.scan(take_step, (start, optimizer.init(start)), length=STEP_COUNT)[0][0])
    for epochs in (1, STEP_COUNT):
        run = jbias.train(linear(), DATA, optimizer, epochs=epochs, out=tmp_path)
    np.testing.assert_allclose(run.variables["params"]["kernel"], expected["kernel"], atol=1e-5)
    assert "no attribute" not in caplog.text


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (optax.contrib.dpsgd(0.1, 1.0, 1.0, key=0), "one gradient per row"),
        (optax.chain(optax.clip(1.0), optax.lookahead(optax.sgd(0.5), 2, 0.5)), "lookahead must be the outermost"),
        (optax.GradientTransformationExtraArgs(lambda p: (), lambda g, s, p, *, hessian, **_: (g, s)), "'hessian'"),
    ],
)
def test_an_unsupported_optimiser_is_named(optimizer, message):
    with pytest.raises(ValueError, match=message):
        jbias.train(linear(), DATA, optimizer, epochs=1)
