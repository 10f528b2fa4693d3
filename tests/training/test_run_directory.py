import dataclasses
import json
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.special import softmax

import jbias
from tests.training.toys import BATCH, assert_same_history, contents, linear, table, train_linear

DATA = table()
SCHEDULE = lambda late: optax.sgd(optax.piecewise_constant_schedule(0.5, {10**6: late}))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    return folder, jbias.train(linear(), DATA, SCHEDULE(0.1), epochs=4, batch_size=BATCH, out=folder)


def test_a_folder_gives_back_its_run(finished):
    folder, run = finished
    loaded = jbias.load_run(folder)
    assert loaded.to_dict() == run.to_dict()
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, run.variables)
    assert_same_history(pd.read_csv(folder / "history.csv"), run.history, rtol=1e-12)
    assert json.loads((folder / "settings.json").read_text())["version"] == 1
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["4"]


def one_changed(part, name):
    values = getattr(part, name).copy()
    values[0] = values[0] == 0
    return dataclasses.replace(part, **{name: values})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"batch_size": 16}, "batch_size 32, not 16"),
        ({"protocol": "authors"}, "protocol clean"),
        ({"dtype": "bfloat16"}, "dtype"),
        ({"loss": "squared_error"}, "loss cross_entropy"),
        ({"dataset": one_changed(DATA, "y")}, "other data"),
        ({"dataset": one_changed(DATA, "minority")}, "other data"),
        ({"dataset": dataclasses.replace(DATA, test=one_changed(DATA.test, "X"))}, "other data"),
        ({"model": linear(4)}, "parameters 18, not 24"),
        ({"model": nn.Dense(3, kernel_init=nn.initializers.ones)}, "another model"),
        ({"optimizer": optax.adam(0.5)}, "another optimiser"),
        ({"optimizer": SCHEDULE(0.1000001)}, "another optimiser"),  # they part only after a million steps
        ({"epochs": 3}, "run of 4 epochs"),
        ({"until": 0.1}, "stops at 1"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(finished, change, message):
    folder, before = finished[0], contents(finished[0])
    call = {"model": linear(), "dataset": DATA, "optimizer": SCHEDULE(0.1), "epochs": 4, "batch_size": BATCH}
    with pytest.raises(ValueError, match=message):
        jbias.train(**call | change, out=folder)
    assert contents(folder) == before


def test_a_history_outlives_its_checkpoints(finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    before = contents(folder)
    with pytest.raises(ValueError, match="checkpoints are gone"):
        jbias.train(linear(), DATA, SCHEDULE(0.1), epochs=4, batch_size=BATCH, out=folder)
    assert contents(folder) == before and len(jbias.load_run(folder).history["epoch"]) == 4


def test_a_run_is_carried_further_and_an_edited_history_is_rebuilt(tmp_path):
    train_linear(epochs=2, out=tmp_path)
    (tmp_path / "history.csv").write_text("epoch;loss\n1;0,5\n")
    (tmp_path / "checkpoints" / "notes.txt").write_text("mine")
    assert_same_history(train_linear(out=tmp_path).history, train_linear().history)
    assert_same_history(jbias.load_run(tmp_path).history, train_linear().history)
    assert (tmp_path / "checkpoints" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["thesis.tex", "settings.json", "history.csv", "checkpoints/1/weights"])
def test_a_folder_that_holds_other_things_is_left_as_it_is(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"version": 1}')
    before = contents(tmp_path)
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(ValueError, match="something other than a run"):
            train_linear(out=out)
        with pytest.raises(ValueError, match="not a run folder"):
            jbias.load_run(out)
    assert contents(tmp_path) == before


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "settings.json").write_text('{"format": "jbias run", "version": 2}')
    for action in (jbias.load_run, lambda out: train_linear(out=out)):
        with pytest.raises(ValueError, match="format version 2"):
            action(tmp_path)


def test_a_stored_folder_of_format_1_opens_whole():
    """It holds two steps of SGD at rate 1 on softmax regression from zero. Never write it again."""
    X, labels = np.c_[np.arange(16).reshape(8, 2) / 8 - 1, np.ones(8)], np.eye(2)[np.arange(8) // 4]
    weights, losses = np.zeros((3, 2)), []
    for _ in range(2):
        weights -= X.T @ (softmax(X @ weights, 1) - labels) / 8
        losses.append(-np.log(softmax(X @ weights, 1)[labels > 0]).mean())
    run = jbias.load_run(Path(__file__).with_name("format_1"))
    assert run.status == "finished" and run.settings["epochs"] == 2
    np.testing.assert_allclose(run.history["loss"], losses, rtol=1e-5)
    np.testing.assert_allclose(np.vstack([run.variables["params"][k] for k in ("kernel", "bias")]), weights, rtol=1e-4)
