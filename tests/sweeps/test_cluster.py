"""What submitit is given. Stub commands stand in for Slurm's, and no job is started."""

import os
import types
import warnings

import pytest
from submitit.core import job_environment, utils

import jbias
from jbias._sweeps.cluster import Job, assign_gpus
from jbias._sweeps.sweep_config import read_sweep_config
from jbias._training.hosts import warn_about_unused_gpus
from jbias._training.storage.locking import acquire_lock

SWEEP = {"data": "digits", "models": ["mlp"], "optimizers": [{"name": "sgd", "learning_rate": 1}], "epochs": 1}


@pytest.fixture
def add_command(tmp_path, monkeypatch):
    def add_command(name, output):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{output}'\n")
        (tmp_path / "bin" / name).chmod(0o755)

    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return add_command


@pytest.mark.parametrize(
    ("options", "minutes"),
    [
        ({}, 240),
        ({"slurm_time": "2:00:00"}, 120),
        ({"slurm_time": "1-12", "timeout_min": 5}, 2160),
        ({"slurm_time": "30:01"}, 31),
        ({"time": "45"}, 45),
        ({"slurm_additional_parameters": {"time": "1-0:30", "mail-type": "END"}}, 1470),
    ],
)
def test_a_job_that_times_out_is_requeued(options, minutes, add_command, tmp_path):
    add_command("srun", "")
    add_command("sbatch", "Submitted batch job 7")
    jbias.sweep(SWEEP | {"seeds": [0, 1], "slurm": options}, tmp_path / "runs", cluster="slurm", wait=False)
    paths, countdowns = utils.JobPaths(tmp_path / "runs" / "jobs", "7_0"), []
    assert f"#SBATCH --time={minutes}\n" in (paths.folder / "7_submission.sh").read_text()

    submitted = utils.DelayedSubmission.load(paths.submitted_pickle)
    environment = types.SimpleNamespace(global_rank=0, _requeue=countdowns.append)
    handler = job_environment.SignalHandler(environment, paths, submitted)
    handler._start_time -= 60 * minutes - 90
    with pytest.raises(SystemExit):
        handler.checkpoint_and_try_requeue(job_environment.JobEnvironment._usr_sig())
    assert countdowns == [99] and utils.DelayedSubmission.load(paths.submitted_pickle).args == submitted.args


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partiton": "gpu"}, "partiton"),
        ({"nodes": 2}, "one task on one node"),
        ({"slurm_nodes": 2}, "slurm_nodes = 2"),
        ({"slurm_ntasks_per_node": 4}, "one task on one node"),
        ({"slurm_additional_parameters": {"ntasks-per-node": 2}}, "one task on one node"),
        ({"slurm_srun_args": ["-n", "12"]}, "one task on one node"),
        ({"mem_gb": "32G"}, "mem_gb must be a number of gigabytes"),
        ({"name": 3}, '"name" expected type'),
        ({"slurm_time": "2h"}, "slurm_time must be"),
    ],
)
def test_an_invalid_option_is_named(options, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        jbias.sweep(SWEEP | {"slurm": options}, tmp_path, cluster="local")


def test_a_job_fails_if_its_directory_is_locked(tmp_path):
    ((_, config),) = read_sweep_config(SWEEP).runs.values()
    lock = acquire_lock(tmp_path)
    with pytest.raises(ValueError, match="another process is training"):
        Job()(config, tmp_path, False, {})
    lock.release()


def test_local_jobs_get_the_gpus_in_turn(add_command, monkeypatch):
    get_devices = lambda *counts: [environment.get("CUDA_VISIBLE_DEVICES") for environment in assign_gpus(*counts)]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert get_devices(2, 1) == [None, None]
    add_command("nvidia-smi", "GPU-a\nGPU-b")
    assert get_devices(3, 1) == ["GPU-a", "GPU-b", "GPU-a"] and get_devices(1, 0) == [None]
    assert assign_gpus(3, 1)[0]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4,5,6,7")
    assert get_devices(3, 2) == ["3,4", "5,6", "3,4"]


def test_a_local_job_sets_its_own_gpu(monkeypatch, tmp_path):
    seen = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setattr("submitit.AutoExecutor.map_array", lambda self, job, *columns: list(map(job, *columns)))
    monkeypatch.setattr(
        "jbias._sweeps.run_config.train", lambda *_, **__: seen.append(os.getenv("CUDA_VISIBLE_DEVICES"))
    )
    jbias.sweep(SWEEP | {"seeds": [0, 1], "slurm": {"gpus_per_node": 1}}, tmp_path, cluster="local", wait=False)
    assert seen == ["2", "3"]


def test_one_task_per_node_under_slurm_is_reported(monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    with pytest.warns(RuntimeWarning, match="2 of the 8 GPUs.*--ntasks-per-node=4"):
        warn_about_unused_gpus(2)
    with warnings.catch_warnings(action="error"):
        warn_about_unused_gpus(8)
