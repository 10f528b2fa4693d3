"""The stage runner of `make device`, on small scripts."""

import fcntl
import importlib
import time

import pytest

from benchmarks import device
from benchmarks.device import Step
from benchmarks.timing import run_installed


def make_step(name, source, **options):
    return Step(name, ("-c", source), **options)


def read_outcomes(directory):
    return [row.split(" | ")[3] for row in (directory / "summary.md").read_text().splitlines()[2:]]


def test_each_result_is_written_before_the_next_step_starts(tmp_path):
    read_summary = f"print(open({str(tmp_path / 'summary.md')!r}).read())"
    steps = [make_step("first", "print(6 * 7)", expected_output="42"), make_step("second", read_summary)]
    assert device.run_stage("stage", steps, tmp_path, 60)
    assert "| stage | first | passed |" in (tmp_path / "stage.log").read_text()


def test_failures(tmp_path):
    steps = [
        make_step("prints", "print('proved')"),
        make_step("refuses", "print('refused')", expected_output="proved"),
        make_step("self-test", "raise SystemExit(3)", is_prerequisite=True),
        make_step("last", "pass"),
    ]
    assert not device.run_stage("stage", steps, tmp_path, 60)
    expected = ["passed", "failed: 'proved' is not in the output", "failed: exit code 3", "not run: self-test failed"]
    assert read_outcomes(tmp_path) == expected


def test_the_timeout_ends_child_processes_and_keeps_their_output(tmp_path):
    lock_path = tmp_path / "lock"
    source = (
        f"import fcntl, os, time; file = open({str(lock_path)!r}, 'w'); fcntl.flock(file, fcntl.LOCK_EX); "
        "os.fork(); print('started'); time.sleep(100)"
    )
    start = time.monotonic()
    assert not device.run_stage("stage", [make_step("slow", source), make_step("next", "pass")], tmp_path, 3)
    with lock_path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # blocks while the forked process lives
    assert time.monotonic() - start < 30 and "started" in (tmp_path / "stage.log").read_text()
    assert read_outcomes(tmp_path) == ["timed out", "not run: slow timed out"]


def test_absent_modules_and_data_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("JBIAS_DATA", str(tmp_path))
    step = make_step("step", "1 / 0", required_modules=("absent_module",), required_files=("adult.data",))
    assert device.run_stage("stage", [step], tmp_path, 60)
    assert read_outcomes(tmp_path) == ["skipped: absent_module, $JBIAS_DATA/adult.data not found"]


def test_only_an_absent_peer_turns_a_test_failure_into_a_skip(tmp_path):
    fail_import = "raise ModuleNotFoundError(\"No module named '{}'\")"
    (tmp_path / "test_at_import.py").write_text(fail_import.format("flint"))
    (tmp_path / "test_in_call.py").write_text(
        f"def test_peer(): {fail_import.format('torch')}\ndef test_dependency(): {fail_import.format('optax')}"
    )
    step = Step("tests", ("-m", "pytest", "-p", "benchmarks.pytest_plugin", str(tmp_path)))
    assert not device.run_stage("stage", [step], tmp_path, 120)
    assert read_outcomes(tmp_path) == ["failed: exit code 1 (1 failed, 2 skipped)"]


def test_a_benchmark_omits_an_absent_peer_while_an_alternative_remains():
    absent = (exec, "raise ModuleNotFoundError(\"No module named 'torch'\")")
    assert run_installed({"ours": (abs, -1), "PyTorch": absent, "SciPy": (abs, -2)}) == {"ours": 1, "SciPy": 2}
    with pytest.raises(ModuleNotFoundError):
        run_installed({"PyTorch": absent, "ours": (abs, -1)})


def test_every_stage_names_existing_files():
    arguments = [x for steps in device.make_stages(device.ROOT).values() for step in steps for x in step.arguments]
    assert all((device.ROOT / x).exists() for x in arguments if x.startswith(("tests/", "examples/")))
    assert all(importlib.util.find_spec(f"benchmarks.{name}") for name in device.REQUIRED_FILES)


@pytest.mark.parametrize(("argument", "message"), [("--timeout=481", "at most 480"), ("typo", "unknown stage 'typo'")])
def test_invalid_arguments(argument, message, capsys):
    with pytest.raises(SystemExit):
        device.main([argument])
    assert message in capsys.readouterr().err
