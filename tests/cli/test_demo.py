import functools
import json
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

from jbias._cli import demo_findings
from jbias._cli.main import app

run_once = functools.cache(demo_findings.run)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo_findings, "run", run_once)


def test_the_demo_prints_its_results_and_spares_a_file_with_its_pictures_name(tmp_path):
    (tmp_path / "jbias-demo.png").write_text("mine")
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0 and "Proved" in result.stdout and "0.820937" in result.stdout
    assert "With 130 eights (balanced):\nOvercost" in result.stdout and "jbias-demo-2.png" in result.stderr
    assert (tmp_path / "jbias-demo.png").read_text() == "mine" and plt.imread("jbias-demo-2.png").std() > 0.05


def test_the_demo_as_json(tmp_path):
    findings = json.loads(CliRunner().invoke(app, ["demo", "--json", "--no-draw"]).stdout)
    assert findings["certificate"]["paired"] and findings["certificate"]["gap"]["lo"] == pytest.approx(
        0.820937, abs=1e-6
    )
    assert findings["minority_accuracy"] == {"stereotype": 0.3, "representative": 0.7}
    rare, balanced = findings["overcost"]["rare"], findings["overcost"]["balanced"]
    assert rare["value"] > 5 * balanced["value"] > 0 and rare["held_out"]["helped"] and not list(tmp_path.iterdir())


def test_a_picture_goes_where_it_is_asked_to(tmp_path):
    assert CliRunner().invoke(app, ["demo", "--picture", "nowhere/digits.png"]).exit_code == 2
    CliRunner().invoke(app, ["demo", "--picture", "digits.svg"])
    assert "130 eights" in (tmp_path / "digits.svg").read_text(encoding="utf-8")


def test_a_mistake_exits_with_2_before_jax_is_loaded():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "jbias", "dmeo"], capture_output=True, text=True)
    assert result.returncode == 2 and "Traceback" not in result.stderr and " jax\n" not in result.stderr
