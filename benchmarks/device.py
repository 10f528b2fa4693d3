"""Run the checks and benchmarks on JAX's default device, in stages of at most eight minutes. It installs nothing.

Each stage streams its output to STAGE.log in the output directory, and each finished step appends a row to summary.md.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.catalogue import REQUIRED_FILES

MAX_STAGE_SECONDS = 480
MAX_WORKERS = 14  # each holds its own CUDA context, of about 0.5 GB
ROOT = Path(__file__).parent.parent
# pytest's counts and a benchmark's skips, so that a step that skipped its work does not read as a plain pass
_DETAILS = re.compile(r"^=+ (\d.*) in [\d.]+s|^(Skipped .*)", re.MULTILINE)
_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # several processes share the device
    "PYTHONUNBUFFERED": "1",
}


class Step(NamedTuple):
    name: str
    arguments: tuple[str, ...]  # of the Python interpreter
    required_modules: tuple[str, ...] = ()
    required_files: tuple[str, ...] = ()  # in JBIAS_DATA
    expected_output: str = ""
    is_prerequisite: bool = False  # if it fails, the rest of its stage is not run
    environment: tuple[tuple[str, str], ...] = ()


def make_test_step(name: str, *arguments: str) -> Step:
    options = ["-v", "--tb=short", "-ra", "--durations=10", "--continue-on-collection-errors"]
    if importlib.util.find_spec("xdist"):
        options += ["-n", "auto", f"--maxprocesses={MAX_WORKERS}", "--dist=worksteal"]
    command = ("-m", "pytest", "-p", "benchmarks.pytest_plugin", *options, *arguments)
    return Step(name, command, ("pytest", "hypothesis"), environment=(("OPENBLAS_NUM_THREADS", "1"),))


def make_stages(output_directory: Path) -> dict[str, list[Step]]:
    """Return the stages by name, most important first."""
    arithmetic, proofs = ("tests/gpu", "tests/enclosure"), ("tests/proof", "tests/losses", "tests/solve")
    training = ("tests/training", "tests/models")
    gap = "[2.26056"  # the first digits of the proved gap at ridge 0.001
    stages = {
        "arithmetic": [
            Step("self-test", ("-m", "benchmarks.selftest"), is_prerequisite=True),
            Step("Adult proof", ("examples/certify_adult.py",), (), ("adult.data", "adult.test"), gap),
            make_test_step("enclosure tests", *arithmetic),
        ],
        "proofs": [make_test_step("proof tests", *proofs)],
        "training": [make_test_step("training tests", *training)],
        "other-tests": [
            make_test_step("other tests", *(f"--ignore={path}" for path in arithmetic + proofs + training))
        ],
    }
    for name, files in REQUIRED_FILES.items():
        arguments = ("-m", "benchmarks", name, f"--output={output_directory / f'bench-{name}.md'}")
        stages[f"bench-{name}"] = [Step(f"benchmark {name}", arguments, required_files=files)]
    return stages


def find_missing(step: Step) -> list[str]:
    data_directory = os.environ.get("JBIAS_DATA")
    modules = [name for name in step.required_modules if not importlib.util.find_spec(name)]
    files = [name for name in step.required_files if not (data_directory and Path(data_directory, name).exists())]
    return modules + [f"$JBIAS_DATA/{name}" for name in files]


def run_step(step: Step, log_path: Path, timeout: float) -> str:
    """Append the step's output to `log_path`, and return its outcome. No process of the step outlives this call."""
    if missing := find_missing(step):
        return f"skipped: {', '.join(missing)} not found"
    search_path = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    environment = os.environ | _ENVIRONMENT | dict(step.environment) | {"PYTHONPATH": search_path}
    with log_path.open("ab") as log:
        offset = log.tell()
        command = [sys.executable, *step.arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env=environment, process_group=0)
        try:
            exit_code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            return "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    output = log_path.read_bytes()[offset:].decode(errors="replace")
    details = "".join(f" ({text})" for text in dict.fromkeys(map("".join, _DETAILS.findall(output))))
    if exit_code:
        return f"failed: exit code {exit_code}{details}"
    if step.expected_output not in output:
        return f"failed: {step.expected_output!r} is not in the output"
    return f"passed{details}"


def run_stage(name: str, steps: Sequence[Step], output_directory: Path, timeout: float) -> bool:
    """Return whether every step passed or was skipped."""
    deadline, succeeded, blocker = time.monotonic() + timeout, True, None
    (log_path := output_directory / f"{name}.log").write_bytes(b"")
    for step in steps:
        start = time.monotonic()
        outcome = f"not run: {blocker}" if blocker else run_step(step, log_path, deadline - start)
        row = (
            f"| {time.strftime('%Y-%m-%d %H:%M')} | {name} | {step.name} | {outcome} | {time.monotonic() - start:.0f} |"
        )
        with (output_directory / "summary.md").open("a", encoding="utf-8") as summary:
            if not summary.tell():
                print("| time | stage | step | outcome | seconds |\n| --- | --- | --- | --- | --- |", file=summary)
            print(row, file=summary)
        print(row, flush=True)
        if not outcome.startswith(("passed", "skipped")):
            succeeded = False
            if not blocker and (step.is_prerequisite or outcome == "timed out"):
                blocker = f"{step.name} {outcome.partition(':')[0]}"
    return succeeded


def main(arguments: Sequence[str] | None = None) -> int:
    names = list(make_stages(ROOT))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--output-directory", type=Path, default=ROOT / "results")
    parser.add_argument("--timeout", type=float, default=MAX_STAGE_SECONDS, help="seconds per stage")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.stages if name not in names]:
        parser.error(f"unknown stage {unknown[0]!r}; choose from {', '.join(names)}")
    if not 0 < options.timeout <= MAX_STAGE_SECONDS:
        parser.error(f"--timeout must be positive and at most {MAX_STAGE_SECONDS}, got {options.timeout:g}")
    (directory := options.output_directory.resolve()).mkdir(parents=True, exist_ok=True)
    stages = make_stages(directory)
    results = [run_stage(name, stages[name], directory, options.timeout) for name in options.stages or names]
    return int(not all(results))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `run_step` ends its processes
    sys.exit(main())
