import contextlib
import json
import math
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import optax
import pytest

import jbias
from jbias._sweeps.run_config import RunConfig, create_optimizer
from jbias._sweeps.sweep_config import read_sweep_config
from jbias._training.storage.locking import acquire_lock
from tests.training.toys import assert_same_history, contents, remove_checksums

SGD = {"name": "sgd", "learning_rate": 1.0}
PLAN = {
    "data": "digits",
    "models": [{"name": "mlp", "label": "linear", "hidden": []}],
    "optimizers": [SGD],
    "imbalances": [0.5],
    "seeds": [0, 1],
    "epochs": 60,
    "batch_size": 2000,
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return out, jbias.sweep(PLAN | {"imbalances": [0.5, 1]}, out)


@pytest.fixture
def out(swept, tmp_path):
    return shutil.copytree(swept[0], tmp_path / "runs")


def test_each_run_is_the_call_of_train_that_it_describes(swept):
    result = swept[1]
    model, data = jbias.models.create("mlp", hidden=()), jbias.datasets.load("digits", 0.5)
    runs = [jbias.train(model, data, optax.sgd(1.0), epochs=60, batch_size=2000, seed=seed) for seed in (0, 1)]
    for ours, theirs in zip(result.select(imbalance=0.5), runs, strict=True):
        assert_same_history(ours.history, theirs.history)
    np.testing.assert_array_equal(result.curves("loss", imbalance=0.5), [run.history["loss"] for run in runs])

    first = lambda run, name: 1 + np.flatnonzero(run.history[name] >= 0.7)[0]
    mean = np.mean([first(run, "minority_accuracy") / first(run, "accuracy") - 1 for run in runs])
    assert result.overcost(0.7, imbalance=0.5).value == pytest.approx(mean)
    assert result.table(0.7)["linear", "sgd", 0.5].value == pytest.approx(mean)
    assert result.complete and result.trained == 4 and re.search(r"linear +sgd +100% +0.9", str(result))
    assert len(json.loads(json.dumps(result.to_dict()))["experiments"]) == 2
    with pytest.raises(ValueError, match="fits 2 experiments"):
        result.select(model="linear")


def test_ended_runs_are_skipped_and_the_rest_are_done(out):
    before = contents(out)
    assert jbias.sweep(PLAN, out).trained == 0 and contents(out) == before

    (out / "linear--sgd--0.5--seed1" / "outcome.json").unlink()
    more = PLAN | {"seeds": [0, 1, 2]}
    looked = jbias.sweep(more, out, train=False)
    assert "1 unfinished, 1 not begun" in str(looked) and list(looked.table().values()) == [None]
    with pytest.raises(ValueError, match="only 2 of 3 seeds"):
        looked.overcost()
    result = jbias.sweep(more, out)
    assert result.trained == 2 and result.complete and not looked.complete


def test_a_changed_file_is_refused_before_anything_is_trained(out):
    before = contents(out)
    with pytest.raises(ValueError, match="another optimiser"):
        jbias.sweep(PLAN | {"seeds": [5, 0], "optimizers": [SGD | {"learning_rate": 0.5}]}, out)
    with pytest.raises(ValueError, match="folder of a single run"):
        jbias.sweep(PLAN, out / "linear--sgd--0.5--seed0")
    assert contents(out) == before


def test_a_run_that_another_process_holds_is_left_to_it(out):
    held = out / "linear--sgd--0.5--seed0"
    (held / "outcome.json").unlink()
    with contextlib.ExitStack() as stack:
        stack.callback(acquire_lock(held).release)
        result = jbias.sweep(PLAN | {"seeds": [0, 2]}, out)
    assert [run.status for run in result.select()] == ["unfinished", "finished"] and result.trained == 1


def test_submitit_runs_what_is_left_and_reports_what_fails(swept, out):
    shutil.rmtree(out / "linear--sgd--0.5--seed1")
    (out / "linear--sgd--0.5--seed2").write_text("in the way")
    with pytest.raises(ChildProcessError, match=r"(?s)1 of 2 jobs failed.*something other than a run"):
        jbias.sweep(PLAN | {"seeds": [0, 1, 2]}, out, cluster="local")
    result = jbias.sweep(PLAN, out, cluster="local")
    assert result.trained == 0 and result.complete
    np.testing.assert_allclose(result.curves("loss"), swept[1].curves("loss", imbalance=0.5), rtol=1e-5)


def test_the_cosine_schedule_sets_one_rate_an_epoch():
    optimizer = create_optimizer(3, 100, "sgd", 0.5, "cosine", schedule_epochs=4)
    state, rates = optimizer.init(1.0), []
    for _ in range(12):
        update, state = optimizer.update(np.float32(1), state)
        rates.append(-update)
    np.testing.assert_allclose(rates, [0.25 * (1 + math.cos(math.pi * (step // 3) / 4)) for step in range(12)], 1e-6)


def test_the_file_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "training.md").read_text(encoding="utf-8")
    runs = read_sweep_config(tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])).runs
    assert len(runs) == 27 and "mlp-256--adamw--0.01--seed0" not in runs
    adamw = {"name": "adamw", "learning_rate": 0.001, "weight_decay": 0.01}
    assert runs["resnet18--adamw--0.1--seed2"][1] == RunConfig(
        {"name": "cifar10"}, {"name": "resnet18"}, adamw, 400, imbalance=0.1, seed=2, protocol="authors", until=0.9
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"version": 2}, "format version 2"),
        ({"seed": 1}, "no key 'seed'"),
        ({"seeds": 3}, "seeds must be a list"),
        ({"seeds": [1, 1]}, "twice"),
        ({"imbalances": [10]}, "write 0.1"),
        ({"data": {"name": "digits", "imbalance": 0.1}}, "imbalances = "),
        ({"data": {"name": "digits", "seeds": [1]}}, "no option 'seeds'"),
        ({"data": {"name": "digits", "augment": "false"}}, "without quotes"),
        ({"models": ["mlp", "resnet17"]}, "no model called 'resnet17'"),
        ({"models": ["mlp", {"name": "mlp", "hidden": [3]}]}, "own label"),
        ({"models": [{"name": "mlp", "label": "../up"}]}, "names a folder"),
        ({"optimizers": ["adam"]}, "needs a learning_rate"),
        ({"optimizers": [SGD | {"name": "chain"}]}, "no optimiser 'chain'"),
        ({"optimizers": [SGD | {"lr": 1}]}, "no option 'lr'"),
        ({"optimizers": [SGD | {"schedule": "step"}]}, "'constant' or 'cosine'"),
        ({"optimizers": [SGD | {"models": ["vgg11"]}]}, "the models are linear"),
        ({"protocol": "paper"}, "protocol must be"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_anything_is_trained(mistake, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        jbias.sweep(PLAN | mistake, tmp_path)
    assert not list(tmp_path.iterdir())


def test_damaged_files_do_not_change_the_table_and_are_rewritten(swept, out):
    history, outcome = out / "linear--sgd--0.5--seed0" / "history.csv", out / "linear--sgd--0.5--seed1" / "outcome.json"
    originals = history.read_bytes(), outcome.read_bytes()
    history.write_bytes(originals[0][:1500])
    outcome.write_bytes(b"")
    with pytest.warns(RuntimeWarning) as caught:
        result = jbias.sweep(PLAN, out, train=False)
    assert str(history) in str(caught[0].message) and str(outcome) in str(caught[1].message)
    assert result.complete and result.overcost(0.7).to_dict() == swept[1].overcost(0.7, imbalance=0.5).to_dict()
    jbias.sweep(PLAN, out)
    assert (history.read_bytes(), outcome.read_bytes()) == originals


def test_runs_are_still_listed_after_the_limit_is_raised(swept, out):
    result = jbias.sweep(PLAN | {"epochs": 61}, out, train=False)
    assert "2 ended before the new limit" in str(result) and "not begun" not in str(result) and not result.complete
    assert result.overcost(0.7).value == swept[1].overcost(0.7, imbalance=0.5).value
    assert [run.epochs for run in jbias.sweep(PLAN | {"epochs": 61}, out).select()] == [61, 61]
    assert "2 with other settings" in str(jbias.sweep(PLAN | {"batch_size": 64}, out, train=False))


def test_a_changed_schedule_is_refused_after_an_upgrade_without_a_fingerprint(out):
    run_directory = out / "linear--sgd--0.5--seed0"
    remove_checksums(run_directory)
    settings = json.loads((run_directory / "settings.json").read_text())
    (run_directory / "settings.json").write_text(json.dumps(settings | {"versions": {"jax": "0.10.2"}}))
    slow_decay = SGD | {"schedule": "cosine", "schedule_epochs": 10**6}
    with pytest.raises(ValueError, match=r"another optimiser, rate or schedule \(it was trained with .*jax 0.10.2"):
        jbias.sweep(PLAN | {"optimizers": [slow_decay]}, out)


def test_a_file_may_start_with_a_byte_order_mark(tmp_path):
    text = 'epochs = 3\ndata = "digits"\nmodels = ["mlp"]\noptimizers = [{ name = "sgd", learning_rate = 1.0 }]\n'
    (tmp_path / "sweep.toml").write_text(text, encoding="utf-8-sig")
    assert read_sweep_config(tmp_path / "sweep.toml") == read_sweep_config(tomllib.loads(text))
    (tmp_path / "sweep.toml").write_text(text, encoding="utf-16")
    with pytest.raises(ValueError, match=r"sweep\.toml .* UTF-8"):
        read_sweep_config(tmp_path / "sweep.toml")
