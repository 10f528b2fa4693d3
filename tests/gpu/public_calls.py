"""One small real call of every public function that uses JAX, grouped so that the calls of a case share kernels."""

import os
import runpy
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
from jax import lax

import jbias
from tests.models.reduced import REDUCED

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 2))
Y = (X[:, 0] + RANDOM.normal(size=200) > 0).astype(float)
MINORITY = np.arange(200) >= 180
START = np.array([0.3, -0.2])


def make_logistic_losses(**options):
    loss = lambda theta, batch: optax.sigmoid_binary_cross_entropy(batch[0] @ theta, batch[1])
    return jbias.group_losses(loss, (X, Y), MINORITY, 0.1, **options)


def make_images(shape):
    images = np.random.default_rng(0).normal(size=(32, *shape)).astype(np.float32)
    return jbias.datasets.from_arrays(
        images, np.arange(32) % 2, np.arange(32) >= 24, test=0.25, augment=len(shape) == 3
    )


def prove_adult():
    assert os.environ.get("JBIAS_DATA"), "set JBIAS_DATA to a directory with adult.data"
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "certify_adult.py"))


def prove_convolution():
    """In a loop over chunks, and with parameters in both operands of a grouped, strided and dilated convolution."""

    def compute_loss(theta, batch):
        images = batch[0][:, :, None] * theta[:4]
        outputs = lax.conv_general_dilated(images, theta[4:].reshape(2, 1, 2), (2,), "SAME", None, (2,), None, 2)
        return ((outputs.sum((1, 2)) - batch[1]) ** 2) / 100

    L1, L0 = jbias.group_losses(compute_loss, (X, Y), MINORITY, 1.0, chunk_size=20)
    assert jbias.certify(L1, L0, np.full(8, 0.1)).proved


def prove_in_a_box():
    L1, L0 = (lambda x: ((x * x - 1) ** 2).sum()), (lambda x: x.sum() / 100)
    assert jbias.critical_points(L1, L0, [-2.0], [2.0]).complete
    assert jbias.zone_map(L1, L0, [-2.0, -2.0], [2.0, 2.0], cells=8).reason is None


def prove_times():
    L1, L0 = (lambda x: (x * x).sum() / 2), (lambda x: x.sum() / 100)
    assert jbias.debias_time(L1, L0, START).time > 0
    jbias.unlucky_curve(L1, L0, START)
    jbias.forecast(lambda x: L1(x) + L0(x), START)


def integrate_flows():
    L1, L0 = make_logistic_losses()
    jbias.path_report(L1, L0, jbias.flow(L1, START, [0.0, 1.0]))
    jbias.flow(L1, np.stack([START, -START]), [0.0, 1.0], batch_ndim=1, stiff=True)
    jbias.gradient_descent(L1, START, 0.1, [3])
    jbias.zones(L1, L0, X)
    jbias.zone_slice(L1, L0, START, -START, np.ones(2), resolution=4)


def estimate_spectra():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jbias.model_output(nn.Dense(2)(nn.tanh(nn.Conv(2, (2, 2))(x)).reshape(len(x), -1)))

    data = make_images((3, 3, 1))
    shapes = jax.eval_shape(Network().init, jax.random.key(0), data.X)
    variables = jax.tree.map(lambda x: RANDOM.normal(size=x.shape).astype(x.dtype), shapes)
    L1, L0, theta = jbias.model_losses(Network(), (data.X, data.y), data.minority, 0.1, variables=variables)
    jbias.spectrum(L1, theta, 2, vectors=True)
    jbias.spectral_density(L1, theta, probes=2, steps=4)
    jbias.delta_ratio(L1, L0, theta)
    jbias.generalised_ratio(L1, L0, theta, damping=1.0)


def train_networks():
    options, shape = REDUCED["resnet18"]
    model = jbias.models.create("resnet18", 2, **options)
    jbias.train(model, make_images(shape), optax.sgd(0.1, 0.9), epochs=1, batch_size=8, dtype="bfloat16")
    table = make_images((5,))
    jbias.train(jbias.models.create("mlp", 2), table, optax.adam(0.1), epochs=1, batch_size=8)
    jbias.stereotype_gap(nn.Dense(2), table, 0.5, ridge=0.1, max_steps=200)


def differentiate_models():
    for name, (options, shape) in REDUCED.items():
        model, x = jbias.models.create(name, 2, **options), np.zeros((4, *shape), np.float32)
        loss = lambda variables, x, model=model: model.apply(variables, x, train=True, mutable=True)[0].sum()
        jax.jit(jax.grad(loss)).lower(jax.eval_shape(model.init, jax.random.key(0), x), x)


def audit_table():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "group": np.where(np.arange(200) % 4, "many", "few")})
    jbias.audit(table, "y", "group=few", controls=0)
    jbias.audit(table, "y", "group=few", controls=0, model="network", epochs=2)


def solve_effective_theory():
    setting = ([0.8, 0.2], [[1.0], [2.0]], [1.0], [[0.0], [0.5]], [0.1, 0.1], 0.5, 0.8)
    jbias.effective.risks(*setting, ridge=0.1, jit=True)
    jbias.effective.risks(*setting, time=1.0, jit=True)
    jbias.effective.simulate(*setting, ridge=0.1, n=20, draws=2, jit=True)
    jbias.effective.simulate(*setting[:-1], time=1.0, n=20, draws=2, jit=True)


PROOFS = (prove_convolution, prove_adult, prove_in_a_box, prove_times)
ESTIMATES = (
    train_networks,
    differentiate_models,
    estimate_spectra,
    integrate_flows,
    audit_table,
    solve_effective_theory,
)
