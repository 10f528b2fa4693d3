"""Real kills, real locks, and several devices and hosts, each against an unbroken run on one device."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jbias
from tests.training.toys import assert_same_history, contents, train_stateful

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="runs are repeatable on the CPU only")


@pytest.fixture
def start():
    processes = []

    def start(*arguments, **environment):
        command = [sys.executable, "-m", "tests.training.worker", *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes.append(
            subprocess.Popen(command, cwd=Path(__file__).parents[2], env=os.environ | environment, **pipes)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def history_of(process):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0
    return {name: np.array(column, float) for name, column in json.loads(output.splitlines()[-1]).items()}


def test_a_run_killed_three_times_ends_as_an_unbroken_one(start, tmp_path):
    out = tmp_path / "run"
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    saved = lambda: sorted(path.name.split(".")[0] + "?" * ("." in path.name) for path in out.glob("checkpoints/*"))

    assert start("killed", out, "before_a_checkpoint_is_renamed", **cache).wait() == -signal.SIGKILL
    assert saved() == ["1", "2?"] and jbias.load_run(out).epochs == 2
    assert start("killed", out, "while_an_old_checkpoint_is_removed", **cache).wait() == -signal.SIGKILL
    assert saved() == ["2", "3"]

    process = start("killed", out, "in_the_middle_of_a_line", **cache)
    assert process.stdout.readline() == "stalled\n"
    before = contents(out)
    with pytest.raises(ValueError, match="another process is training"):
        train_stateful(out=out)
    assert contents(out) == before
    process.kill()
    process.wait()
    assert (jbias.load_run(out).status, jbias.load_run(out).epochs) == ("unfinished", 4)

    resumed, unbroken = train_stateful(out=out), train_stateful(out=tmp_path / "unbroken")
    assert (out / "history.csv").read_bytes() == (tmp_path / "unbroken" / "history.csv").read_bytes()
    jax.tree.map(np.testing.assert_array_equal, resumed.variables, unbroken.variables)
    assert saved() == ["6"]


def test_four_devices_carry_on_the_run_of_one(start, tmp_path):
    train_stateful(out=tmp_path, epochs=1)
    assert_same_history(history_of(start("mesh", tmp_path)), train_stateful().history, rtol=1e-4)


def test_two_hosts_give_the_result_of_one(start, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    first, second = map(history_of, [start("host", tmp_path / str(index), address, index) for index in range(2)])
    assert_same_history(first, second)
    assert_same_history(first, train_stateful().history, rtol=1e-4)
    assert_same_history(first, jbias.load_run(tmp_path / "0").history)
    assert not (tmp_path / "1").exists()
