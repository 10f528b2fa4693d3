"""`sweep`: models x optimisers x imbalances x seeds, each run in a folder of its own."""

import contextlib
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jbias._core.progress import progress as progress_bar
from jbias._sweeps.cluster import CLUSTERS, submit_jobs, wait_for_jobs
from jbias._sweeps.result import Sweep
from jbias._sweeps.run_config import RunConfig
from jbias._sweeps.sweep_config import Cell, read_sweep_config
from jbias._training.history import reached
from jbias._training.run import Run
from jbias._training.storage.loading import load_run, read_run, read_settings
from jbias._training.storage.locking import RunDirectoryLockedError


def sweep(
    file: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    cluster: str | None = None,
    wait: bool = True,
    train: bool = True,
    progress: bool | None = None,
) -> Sweep:
    """Train every run of a sweep that has not ended, and return them all.

    Args:
        file: A TOML file, or a dictionary with the same keys. docs/training.md describes them.
        out: The folder of the run folders. Killed runs are resumed, and a run that another process holds is left to it.
        cluster: "slurm" submits each run as a job through submitit. "local" starts them all at once on this machine,
            as a rehearsal. By default they are trained in this process, one after the other.
        wait: Whether to wait for a cluster's jobs.
        train: With False, only read what `out` holds.
        progress: Whether to show bars. By default, on a terminal.
    """
    if cluster not in (None, *CLUSTERS):
        raise ValueError(f"cluster must be {' or '.join(map(repr, CLUSTERS))}, not {cluster!r}.")
    sweep_config, root = read_sweep_config(file), Path(out).absolute()
    if read_settings(root) is not None:
        raise ValueError(f"{out} is the folder of a single run. Choose another for the sweep.")
    configs = {root / name: config for name, (_, config) in sweep_config.runs.items()}
    pending = {path: config for path, config in configs.items() if train and _needs_training(path, config)}
    trained_count = len(pending)
    if cluster is None:
        trained_count = _train_in_process(pending, sweep_config.data_parallel, progress)
    elif pending:
        jobs = submit_jobs(pending, sweep_config.data_parallel, root / "jobs", cluster, sweep_config.slurm)
        if wait:
            wait_for_jobs(jobs, progress)

    runs: dict[Cell, tuple[Run, ...]] = {cell: () for cell, _ in sweep_config.runs.values()}
    shortfalls: dict[Cell, tuple[str, ...]] = dict.fromkeys(runs, ())
    for name, (cell, config) in sweep_config.runs.items():
        run = load_run(root / name) if read_settings(root / name) else None
        if run and config.describes_run(run.settings):
            runs[cell] += (run,)
        if shortfall := _describe_shortfall(run, config):
            shortfalls[cell] += (shortfall,)
    return Sweep(runs, len(configs) // len(runs), sweep_config.kappas, trained_count, shortfalls)


def _describe_shortfall(run: Run | None, config: RunConfig) -> str | None:
    """Say why `run` is not the complete run that `config` asks for, or return None if it is."""
    if run is None:
        return "not begun"
    if not config.describes_run(run.settings):
        return "with other settings"
    if run.status in ("diverged", "unfinished"):
        return run.status
    columns = zip(run.history["accuracy"], run.history["minority_accuracy"], strict=True)
    rows = ({"accuracy": overall, "minority_accuracy": minority} for overall, minority in columns)
    crossings = (epoch for epoch, row in enumerate(rows, 1) if reached(row, config.until, config.protocol))
    last_epoch = min(next(crossings, config.epochs), config.epochs)
    if run.epochs == last_epoch:
        return None
    return "ended before the new limit" if run.epochs < last_epoch else "ended after the new limit"


def _needs_training(path: Path, config: RunConfig) -> bool:
    """A run with a damaged file counts, since `train` rewrites the file."""
    run, problems = read_run(path)
    return bool(problems) or _describe_shortfall(run, config) not in (None, "diverged")


def _train_in_process(pending: dict[Path, RunConfig], data_parallel: bool, show: bool | None) -> int:
    """Return how many runs were trained here, and not by another process."""
    trained_count = 0
    by_imbalance = {config.imbalance: config for config in pending.values()}
    load = functools.lru_cache(1)(lambda imbalance: by_imbalance[imbalance].load())
    with progress_bar("Sweep", len(pending), "run", show) as bar:
        # Existing directories come first: if one has other settings, that is reported now and not hours later.
        for path, config in sorted(pending.items(), key=lambda item: not item[0].exists()):
            bar.set_postfix_str(path.name, refresh=False)
            with contextlib.suppress(RunDirectoryLockedError):  # the result lists the run as unfinished
                if _needs_training(path, config):
                    config.run(load(config.imbalance), path, data_parallel, show)
                    trained_count += 1
            bar.update()
    return trained_count
