import dataclasses
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import jbias
import paper_figures
from jbias._sweeps.sweep_config import read_sweep_config
from paper_figures import table1
from paper_figures.__main__ import app

FOLDER = Path(paper_figures.__file__).parent


def test_every_sweep_file_is_valid():
    runs = {path.relative_to(FOLDER).as_posix(): len(read_sweep_config(path).runs) for path in FOLDER.rglob("*.toml")}
    assert (runs["table2.toml"], runs["small/table2.toml"], len(runs)) == (7 * 4 * 3, 4 * 3, 7)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """A real sweep on digits, whose runs stand in for those that a command asks for."""
    plan = {"data": "digits", "models": [{"name": "mlp", "hidden": []}], "seeds": [0, 1], "protocol": "authors"}
    plan |= {"optimizers": [{"name": "sgd", "learning_rate": 0.5}], "epochs": 12, "batch_size": 118}
    return jbias.sweep(plan, tmp_path_factory.mktemp("runs"))


@pytest.mark.parametrize(
    ("arguments", "asked", "papers"),
    [
        (["table2", "--model", "resnet18"], {("resnet18", zeta) for zeta in (0.01, 0.1, 0.3, 0.8)}, "| 292% |"),
        (["figure7", "--small"], {("vgg19", zeta) for zeta in (0.01, 0.1, 0.3)}, "| 152% |"),
        (["figure5"], {("tabnet", None)}, "| 416% |"),
    ],
)
def test_a_command_asks_for_its_runs_and_labels_its_scale(stand_in, monkeypatch, tmp_path, arguments, asked, papers):
    def sweep(plan, out, cluster):
        plan = read_sweep_config(plan)
        runs = {cell: stand_in.select() for cell, _ in plan.runs.values()}
        assert {(cell.model, cell.imbalance) for cell in runs} == asked
        return type(stand_in)(runs, 2, plan.kappas, 0, {})

    monkeypatch.setattr(jbias, "sweep", sweep, raising=False)
    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path)], catch_exceptions=False)
    assert f"| {stand_in.overcost().brief} |" in result.stdout and papers in result.stdout
    assert ("SMALL SCALE" in result.stdout) == ("--small" in arguments)
    (picture,) = tmp_path.rglob("*.png")
    assert plt.imread(picture).std() > 0.03 and picture.with_suffix(".md").read_text("utf-8") in result.stdout


def test_no_figure_is_drawn_from_runs_that_another_process_is_training(stand_in, monkeypatch, tmp_path):
    ((cell, (ended, other)),) = stand_in.runs.items()
    for runs in ((ended, dataclasses.replace(other, status="unfinished")), (ended,)):
        partial = dataclasses.replace(stand_in, runs={cell: runs})
        monkeypatch.setattr(jbias, "sweep", lambda *_, partial=partial, **__: partial, raising=False)
        result = CliRunner().invoke(app, ["figure5", "--out", str(tmp_path)], catch_exceptions=False)
        assert result.exit_code == 2 and "still training" in result.stderr and not list(tmp_path.rglob("*.*"))


def test_a_seed_that_diverged_is_marked(stand_in, monkeypatch, tmp_path):
    ((cell, (ended, other)),) = stand_in.runs.items()
    sweep = dataclasses.replace(stand_in, runs={cell: (ended, dataclasses.replace(other, status="diverged"))})
    monkeypatch.setattr(jbias, "sweep", lambda *_, **__: sweep, raising=False)
    assert "(1 diverged)" in CliRunner().invoke(app, ["figure5", "--out", str(tmp_path)]).stdout


def test_table_1_reuses_a_run_only_with_its_settings(monkeypatch, tmp_path):
    loads, descent = [], {"step_size": 0.5, "ridge": 0.01}
    model = {"name": "mlp", "classes": 1, "hidden": []}
    monkeypatch.setattr(table1, "SMALL", {"logistic": {"model": model, "data": {}, "seeds": 2, "descent": descent}})
    monkeypatch.setattr(jbias.datasets, "cifar2", lambda: loads.append(1) or jbias.datasets.digits())
    run = lambda: CliRunner().invoke(app, ["table1", "--small", "--out", str(tmp_path)], catch_exceptions=False).stdout
    assert "| 0.8209 ± " in run() and "| 0.8209 ± " in run() and len(loads) == 2
    descent["max_steps"] = 20
    assert "none in 2 of 2 runs" in run() and len(loads) == 4
