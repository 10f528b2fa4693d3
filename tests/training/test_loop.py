import dataclasses
import json

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jbias
from jbias._training import engine
from jbias._training.batches import as_rows
from tests.training.toys import BATCH, assert_same_history, linear, table, train_linear


def softmax_rows(logits, y):
    """Each row's loss, hit, and gradient with respect to its logits."""
    p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return -np.log(p[np.arange(len(y)), y]), logits.argmax(axis=1) == y, (p - np.eye(3)[y]) / len(y)


def summed_sigmoid_rows(logits, y):
    p = 1 / (1 + np.exp(-logits[:, 0]))
    return (p - y) ** 2, (p > 0.5) == y, (2 * (p - y) * p * (1 - p))[:, None]


def by_hand(data, rows_of, outputs, rate, tallied, epochs=4, batch=BATCH):
    """A linear model and its history, in NumPy."""
    ones = lambda part: np.c_[part.X, np.ones(len(part.y))]
    W, history = np.zeros((6, outputs)), {}
    for epoch in range(1, epochs + 1):
        order, tally = as_rows(data).plan(0, epoch)[:, 0], np.zeros((2, len(data.y)))
        for rows in np.split(order, range(batch, len(order), batch)):
            tally[0, rows], tally[1, rows], slopes = rows_of(ones(data)[rows] @ W, data.y[rows])
            W = W - rate * ones(data)[rows].T @ slopes
        history.setdefault("epoch", []).append(epoch)
        for prefix, part in (("", data), ("test_", data.test)):
            scores = tally if tallied and part is data else rows_of(ones(part) @ W, part.y)[:2]
            masks = {"": part.groups >= 0, "minority_": part.minority}
            for name, mask in (masks | {f"group_{g}_": part.groups == g for g in range(3)}).items():
                for kind, values in zip(("loss", "accuracy"), scores, strict=True):
                    history.setdefault(prefix + name + kind, []).append(values[mask].mean() if mask.any() else np.nan)
    return W, history


def test_the_clean_history_is_that_of_numpy():
    run, (W, history) = train_linear(), by_hand(table(), softmax_rows, 3, 0.5, tallied=False)
    assert_same_history(run.history, history, rtol=1e-5)
    np.testing.assert_allclose(run.variables["params"]["kernel"], W[:5], atol=1e-6)
    assert run.history["accuracy"].tolist() == history["accuracy"]  # ratios of counts, to the last bit
    assert (run.status, run.epochs, run.settings["groups"]) == ("finished", 4, ["a", "b", "c"])
    assert json.loads(json.dumps(run.to_dict(), allow_nan=False))["history"]["test_group_1_loss"] == [None] * 4
    assert f"Held-out accuracy: {history['test_accuracy'][-1]:.1%} overall" in str(run)


def test_a_heavy_epoch_is_cut_into_calls_without_losing_a_step(monkeypatch):
    monkeypatch.setattr(engine, "_WORK_PER_CALL", 18 * 10 * 3)  # so the 7 full batches go in calls of 3, 3 and 1
    history = by_hand(table(), softmax_rows, 3, 0.5, tallied=False, batch=10)[1]
    assert_same_history(train_linear(batch_size=10).history, history, rtol=1e-4)


def train_as_on_eurosat(**options):
    options |= {"batch_size": BATCH, "protocol": "authors", "loss": "summed_squared_error"}
    return jbias.train(linear(1), table(2), optax.sgd(0.3), **options)


def test_the_authors_tally_during_the_epoch_and_keep_the_best():
    run, (_, raw) = train_as_on_eurosat(epochs=8), by_hand(table(2), summed_sigmoid_rows, 1, 0.3, True, 8)
    best = {name: (np.minimum if "loss" in name else np.maximum).accumulate(raw[name]) for name in raw}
    assert any((best[name] > raw[name]).any() for name in raw)  # or this would not test the staircase
    assert_same_history(run.history, best | {f"raw_{name}": raw[name] for name in list(raw)[1:]}, rtol=1e-3)


def test_until_stops_at_the_threshold_and_the_authors_only_above_it():
    for train, kappa, epochs in ((train_linear, 0.8, 1), (train_linear, 0.9, 2), (train_as_on_eurosat, 0.4, 2)):
        run = train(epochs=30, until=kappa)
        assert (run.status, run.epochs, run.overcost(kappa).t_final) == ("reached", epochs, epochs)
    # The first and the last of these thresholds were met exactly, in the first epoch.
    assert train_linear().history["minority_accuracy"][0] == 0.8 and run.history["minority_accuracy"][0] == 0.4
    assert "short of 0.999" in train_linear(epochs=1, until=0.999).reason


def test_a_new_seed_and_a_new_optimiser_object_compile_nothing(compilations):
    first = train_linear()
    compilations.clear()
    second = train_linear(seed=1)
    assert compilations == [] and first.history["loss"][0] != second.history["loss"][0]


def test_a_changed_constant_is_never_answered_from_old_code():
    weights = np.ones(3, np.float32)
    loss = lambda outputs, y: jnp.asarray(weights)[y] * optax.softmax_cross_entropy_with_integer_labels(outputs, y)
    train = lambda: train_linear(loss=loss, batch_size=71, epochs=2).history["loss"]
    falling = train()
    weights = np.zeros(3, np.float32)
    assert falling[0] > falling[1] > 0 and not train().any()


def test_divergence_keeps_the_finite_epochs_and_their_variables(tmp_path):
    optimizer = optax.sgd(lambda step: jnp.where(step < 7, 0.5, jnp.inf))  # the second step of the third epoch
    for _ in range(2):  # the same call again ends in the same way
        with pytest.warns(RuntimeWarning, match="Diverged in epoch 3.*learning rate"):
            run = jbias.train(linear(), table(), optimizer, epochs=9, batch_size=BATCH, out=tmp_path)
    healthy = train_linear(epochs=2)
    for each in (run, jbias.load_run(tmp_path)):
        assert each.status == "diverged"
        assert_same_history(each.history, healthy.history, rtol=1e-6)
        np.testing.assert_allclose(each.variables["params"]["bias"], healthy.variables["params"]["bias"], atol=1e-6)


class Pair(nn.Module):
    @nn.compact
    def __call__(self, x):
        return linear()(x), x


DATA = table()
changed = lambda **fields: {"dataset": dataclasses.replace(DATA, **fields)}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"until": 90}, "until must be an accuracy"),
        ({"until": 1, "protocol": "authors"}, "below 1"),
        ({"protocol": "paper"}, "'clean' or 'authors'"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"mesh": "all"}, "mesh must be"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"loss": lambda outputs, y: outputs.mean()}, "one number for each row"),
        ({"optimizer": optax.adam}, "optax optimiser"),
        ({"model": "mlp"}, "jbias.models.create"),
        ({"model": linear(2)}, "Build it with 3 classes"),
        ({"model": Pair()}, "one array of logits"),
        ({"variables": {"kernel": 1}}, "key 'params'"),
        ({"dataset": (DATA.X, DATA.y)}, "from_arrays"),
        (changed(y=DATA.y - 1), "whole numbers"),
        (changed(y=DATA.y / 2), "whole numbers"),
        (changed(X=DATA.X.astype(float) * 1e300), "not finite in float32"),
        (changed(minority=np.zeros(71, bool)), "no training row in the minority"),
        (changed(augment=True), "needs images"),
    ],
)
def test_a_mistake_is_named_before_any_file_is_written(mistake, message, tmp_path):
    call = {"model": linear(), "dataset": DATA, "optimizer": optax.sgd(0.1), "epochs": 1, "out": tmp_path / "run"}
    with pytest.raises((ValueError, TypeError), match=message):
        jbias.train(**call | mistake)
    assert not list(tmp_path.iterdir())
