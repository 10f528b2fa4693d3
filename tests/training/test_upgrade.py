"""A run outlives an upgrade, which changes the digests of its functions, and a real change is still refused."""

import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

import jbias
from jbias._training import settings as run_settings
from tests.training.toys import BATCH, assert_same_history, contents, linear, table

X, Y = np.arange(16).reshape(8, 2) / 8 - 1, np.arange(8) // 4
STEPS = jbias.datasets.Dataset("steps", X, Y, np.arange(8) >= 6)


@pytest.fixture
def released(tmp_path):
    """Two steps of SGD at rate 1 on softmax regression from zero, written by jbias 0.1.0 under JAX 0.10.2."""
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run")


def test_a_released_directory_resumes(released):
    design, weights, losses = np.c_[X, np.ones(8)], np.zeros((3, 2)), []
    for _ in range(5):
        weights -= design.T @ (softmax(design @ weights, 1) - np.eye(2)[Y]) / 8
        losses.append(-np.log(softmax(design @ weights, 1)[np.arange(8), Y]).mean())
    stored = (released / "history.csv").read_bytes()
    run = jbias.train(linear(2), STEPS, optax.sgd(1.0), epochs=5, out=released)
    np.testing.assert_allclose(run.history["loss"], losses, rtol=1e-5)
    assert (released / "history.csv").read_bytes().startswith(stored)
    assert jbias.load_run(released).settings["versions"]["jax"] == jax.__version__


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer": optax.sgd(1.002)}, "another optimiser.* in epoch 1"),
        ({"optimizer": optax.sgd(1.0, momentum=0.9)}, "another optimiser: the saved arrays"),
        ({"model": nn.Dense(2, dot_general=lambda *args, **kw: 2 * jax.lax.dot_general(*args, **kw))}, "another model"),
        ({"loss": "squared_error"}, "loss cross_entropy"),
        ({"dataset": jbias.datasets.Dataset("steps", X + 1e-3, Y, STEPS.minority)}, "other data"),
    ],
)
def test_a_released_directory_refuses_a_real_change(released, change, message):
    before, call = contents(released), {"model": linear(2), "dataset": STEPS, "optimizer": optax.sgd(1.0)}
    with pytest.raises(ValueError, match=message):
        jbias.train(**call | change, epochs=5, out=released)
    assert {path: data for path, data in contents(released).items() if path.name != ".lock"} == before


class Network(nn.Module):
    dropout_rate: float = 0.2

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3, kernel_init=nn.initializers.uniform())(nn.Dropout(self.dropout_rate)(x, not train))


def train_network(dropout_rate=0.2, boundary=100_000, late_factor=0.1, loss_factor=1.0, **options):
    optimizer = optax.sgd(optax.piecewise_constant_schedule(0.1, {boundary: late_factor}))
    loss = lambda outputs, y: loss_factor * optax.softmax_cross_entropy_with_integer_labels(outputs, y)
    return jbias.train(Network(dropout_rate), table(), optimizer, batch_size=BATCH, loss=loss, **options)


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return train_network(epochs=3, out=tmp_path_factory.mktemp("current")).folder


@pytest.fixture
def upgraded(current, tmp_path, monkeypatch):
    """A copy of a run, in a process whose JAX has another version and gives other digests."""
    versions, describe = run_settings.get_versions() | {"jax": "99"}, run_settings.described

    def describe_with_other_digests(name, rows, learner):
        settings = describe(name, rows, learner)
        settings["digests"] |= {key: value[::-1] for key, value in learner.digests.items()}
        return settings | {"versions": versions}

    monkeypatch.setattr("jbias._training.loop.described", describe_with_other_digests)
    return shutil.copytree(current, tmp_path / "run")


def test_a_new_directory_resumes(upgraded):
    assert_same_history(train_network(epochs=5, out=upgraded).history, train_network(epochs=5).history)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss_factor": 1.001}, "another loss: the checkpoint's loss"),
        ({"dropout_rate": 0.25}, "another model .* in epoch 1"),
        ({"late_factor": 0.101}, r"another optimiser, rate or schedule \(it was trained with jax"),
        ({"boundary": 100_001}, r"another optimiser, rate or schedule \(it was trained with jax"),
    ],
)
def test_a_new_directory_refuses_a_real_change(upgraded, change, message):
    before = contents(upgraded)
    with pytest.raises(ValueError, match=message):
        train_network(epochs=5, out=upgraded, **change)
    assert contents(upgraded) == before
