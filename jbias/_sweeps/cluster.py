"""A sweep's runs as the jobs of a Slurm array or as local processes, through submitit."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from jbias._core.progress import progress as progress_bar
from jbias._sweeps.cluster_options import normalise_options
from jbias._sweeps.run_config import RunConfig

CLUSTERS = ("slurm", "local")


class Job:
    """One run. It succeeds only if the run has ended, so it fails if another process has locked the directory."""

    def __call__(self, config: RunConfig, directory: Path, data_parallel: bool, environment: dict[str, str]) -> None:
        os.environ.update(environment)  # JAX reads it when it first uses a device, which is later
        config.run(config.load(), directory, data_parallel, progress=False)

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this on pre-emption and at the time limit. It then raises SystemExit, so `train` saves."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, *arguments)


def submit_jobs(
    configs: dict[Path, RunConfig], data_parallel: bool, log_directory: Path, cluster: str, options: dict[str, Any]
) -> list[Any]:
    try:
        import submitit
    except ImportError:
        raise ValueError("a cluster needs submitit: install jbias with its extra, 'jbias[slurm]'.") from None
    options, job_count = normalise_options(options, cluster), len(configs)
    gpus_per_job = options.get("local_gpus_per_node", options.get("gpus_per_node", 0)) if cluster == "local" else 0
    environments = assign_gpus(job_count, gpus_per_job)
    try:
        executor = submitit.AutoExecutor(log_directory, cluster=cluster, slurm_max_num_timeout=100)
        executor.update_parameters(**options)
        return executor.map_array(Job(), configs.values(), configs, [data_parallel] * job_count, environments)
    # submitit's exceptions for an unknown option, an option of the wrong type, and a missing or refusing Slurm
    except (NameError, AssertionError, RuntimeError) as error:
        raise ValueError(f"the jobs were not submitted. {error}") from error


def assign_gpus(job_count: int, gpus_per_job: int) -> list[dict[str, str]]:
    """Return each local job's environment, with this machine's GPUs assigned round-robin. submitit gives all GPU 0."""
    if not gpus_per_job or not (gpus := _list_gpus()):
        return [{} for _ in range(job_count)]
    size = min(gpus_per_job, len(gpus))
    groups = [",".join(gpus[start : start + size]) for start in range(0, len(gpus) - size + 1, size)]
    # By default the first job on a GPU reserves three quarters of its memory.
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if job_count > len(groups) else {}
    return [{"CUDA_VISIBLE_DEVICES": groups[index % len(groups)], **sharing} for index in range(job_count)]


def _list_gpus() -> list[str]:
    """Return the identifiers of the GPUs that this process may use, without initialising JAX on them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return visible.replace(",", " ").split()
    if not shutil.which("nvidia-smi"):
        return []
    result = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return [] if result.returncode else result.stdout.split()


def wait_for_jobs(jobs: list[Any], show: bool | None) -> None:
    import submitit

    with progress_bar("Jobs", len(jobs), "run", show) as bar:
        for _ in submitit.helpers.as_completed(jobs, poll_frequency=1):
            bar.update()
    if failed := [job for job in jobs if job.exception()]:
        raise ChildProcessError(
            f"{len(failed)} of {len(jobs)} jobs failed, and the others are kept. The first log is "
            f"{failed[0].paths.stderr}.\n{failed[0].exception()}"
        )
