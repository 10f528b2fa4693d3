import json

import numpy as np
import pytest
from typer.testing import CliRunner

import jbias
from jbias._cli.main import app
from tests.audit.tables import loans


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans().to_csv("loans.csv", sep=";", decimal=",")
    base = ["audit", "loans.csv", "--target", "repaid", "--minority", "area=rural", "--no-prove"]
    return lambda *more: CliRunner().invoke(app, [*base, *more])


def test_the_summary_and_the_report(run, tmp_path):
    result = run("--out", "report.html")
    assert result.exit_code == 0 and "400 rows" in result.stdout and "Left out: column 1" in result.stdout
    assert "area is rural" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_json_holds_the_findings_of_the_function(run):
    found = json.loads(run("--json", "--seed", "3", "--weight", "4", "--controls", "5", "--ridge", "0.1").stdout)
    expected = jbias.audit(loans(), "repaid", "area=rural", seed=3, weights=[4], controls=5, ridge=0.1, prove=False)
    assert (found["rows"], found["minority_rows"]) == (400, 80)
    assert all(found[key] == expected.to_dict()[key] for key in ("decisions", "control", "remedies"))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--minority", "agee>65"], "Did you mean 'age'?"),
        (["--minority", "age>200"], "matches no row"),
        (["--minority", "\x1b[2J[red]=1"], "\\x1b[2J[red]"),
        (["--out", "loans.csv"], "the table itself"),
        (["--out", "nowhere/report.html"], "writable directory"),
    ],
)
def test_a_mistake_gets_one_message_and_harms_no_file(run, tmp_path, more, message):
    (tmp_path / "report.html").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run("--out", "report.html", *more)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_flags_in_each_message_resolve_it(run):
    frame = loans().assign(patient_id=np.arange(400) // 4, opened=["01/02/2024", "03/04/2024"] * 200)
    frame["repaid"] = frame.groupby("patient_id")["repaid"].transform("first").mask(frame.index < 4, "-")
    frame.assign(copy=frame["repaid"], pay=["1.200", "950", "2.300", "40"] * 100).to_csv("loans.csv", index=False)
    arguments = ["--json", "--controls", "0"]
    for flags in ("--missing=-", "--subject patient_id", "--date-order dmy", "--thousands .", "--allow-leak copy"):
        result = run(*arguments)
        assert result.exit_code == 2 and flags in result.stderr
        arguments += flags.split()
    assert json.loads(run(*arguments).stdout)["rows"] == 396
