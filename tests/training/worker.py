"""The other process of test_processes.py: `python -m tests.training.worker JOB ARGUMENTS`."""

import json
import os
import pathlib
import shutil
import signal
import sys

import jax
import pytest

from jbias._training.engine import _ENGINES
from jbias._training.storage import recorder, run_directory
from tests.training.toys import train_stateful


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def killed(out, moment):
    """Train with a checkpoint after every epoch, and be killed at the worst moments."""
    recorder._WORK_PER_SAVE = 0
    if moment == "before_a_checkpoint_is_renamed":
        rename = os.rename
        os.rename = lambda old, new, **options: (die if os.path.basename(new) == "2" else rename)(old, new, **options)
    elif moment == "while_an_old_checkpoint_is_removed":
        remove = shutil.rmtree
        halfway = lambda path: die((path / "_METADATA").unlink())
        shutil.rmtree = lambda path, **options: (
            halfway(path) if pathlib.Path(path).name == "2" else remove(path, **options)
        )
    else:  # in the middle of a line, by the parent
        append = run_directory.append_epoch

        def stall(path, row):
            if row["epoch"] == 5:
                with (path / run_directory.HISTORY).open("a") as file:
                    file.write("5,0.12")
                print("stalled", flush=True)
                sys.stdin.read()
            append(path, row)

        run_directory.append_epoch = stall
    train_stateful(out=out)


def host(out, address, index):
    """One of two hosts with two devices each. Each has its own folder, as without a shared file system."""
    jax.config.update("jax_num_cpu_devices", 2)
    options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
    jax.distributed.initialize(address, 2, int(index), heartbeat_timeout_seconds=600, **options)
    train_stateful(out=out, epochs=3)
    run = train_stateful(out=out)
    with pytest.raises(ValueError, match="seed 0, not 1"):
        train_stateful(out=out, seed=1)
    with pytest.raises(ValueError, match="processes of this run differ in seed"):
        train_stateful(seed=int(index))
    print(json.dumps(run.to_dict()["history"]))


def mesh(out):
    jax.config.update("jax_num_cpu_devices", 4)
    run = train_stateful(out=out, mesh=jax.make_mesh((2, 2), ("a", "b")))
    (engine,) = _ENGINES.values()
    assert all("all-reduce" in engine._programs[call].as_text() for call in engine._calls)  # the work is divided
    print(json.dumps(run.to_dict()["history"]))


if __name__ == "__main__":
    {"killed": killed, "host": host, "mesh": mesh}[sys.argv[1]](*sys.argv[2:])
