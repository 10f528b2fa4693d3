"""The `slurm` table of a sweep, checked and put in the form that submitit handles correctly."""

import math
import re
from collections.abc import Mapping
from typing import Any

_DEFAULTS = {"name": "jbias", "timeout_min": 240}  # submitit's own limit is five minutes
_TASK_COUNTS = ("nodes", "tasks_per_node", "ntasks_per_node", "ntasks")
_NUMBERS = {"mem_gb": int | float, "cpus_per_task": int, "gpus_per_node": int}
_ONE_TASK = "each run is one task on one node, but the slurm table has {}. For several GPUs, set data_parallel = true."


def normalise_options(given: Mapping[str, Any], cluster: str) -> dict[str, Any]:
    """Return the keywords for `update_parameters`. submitit accepts each option under several names."""
    options: dict[str, Any] = _DEFAULTS | dict(given)
    sbatch_flags: dict[str, Any] = {}
    for key in ("additional_parameters", "slurm_additional_parameters"):
        if not isinstance(flags := options.pop(key, {}), Mapping):
            raise TypeError(f"{key} must be a table of sbatch options, not {flags!r}.")
        sbatch_flags |= {name.replace("-", "_"): value for name, value in flags.items()}
    for key, value in (*options.items(), *sbatch_flags.items()):
        name = re.sub("^(slurm|local)_", "", key)
        if name in _TASK_COUNTS and str(value) != "1":
            raise ValueError(_ONE_TASK.format(f"{key} = {value!r}"))
        if name == "srun_args" and re.search(
            r"(^| )(-[nN]|--nodes|--ntasks(-per-node)?)[ =]?(?!1\b)\d", " ".join(value)
        ):
            raise ValueError(_ONE_TASK.format(f"{key} = {value!r}"))
    for key in _NUMBERS.keys() & options.keys():
        if isinstance(options[key], bool) or not isinstance(options[key], _NUMBERS[key]):
            kind = "a number of gigabytes" if key == "mem_gb" else "an integer"
            raise TypeError(f"{key} must be {kind}, without quotes or a unit, not {options[key]!r}.")

    # submitit computes with the time limit when a job times out, so a string there prevents requeueing.
    limits = {
        key: options.pop(key) for key in ("timeout_min", "slurm_timeout_min", "time", "slurm_time") if key in options
    }
    if "time" in sbatch_flags:
        limits["time"] = sbatch_flags.pop("time")
    minutes = [_parse_minutes(key, value) for key, value in limits.items()]
    options["timeout_min"] = minutes[-1 if cluster == "slurm" else 0]  # the most specific name takes precedence
    return options | ({"slurm_additional_parameters": sbatch_flags} if sbatch_flags else {})


def _parse_minutes(key: str, value: Any) -> int:
    """Convert any of sbatch's time formats to minutes, rounded up as Slurm does."""
    seconds, text = 0, str(value)
    if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        fields = re.split("[-:]", text)
        units = (86400, 3600, 60, 1) if "-" in text else (3600, 60, 1) if len(fields) == 3 else (60, 1)
        seconds = sum(int(field) * unit for field, unit in zip(fields, units, strict=False))
    if not seconds:
        raise ValueError(f'{key} must be a positive integer of minutes, or a time such as "2:00:00", not {value!r}.')
    return math.ceil(seconds / 60)
