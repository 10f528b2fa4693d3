"""Read a sweep file into the runs that it asks for."""

import dataclasses
import itertools
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jbias._sweeps.run_config import RunConfig

VERSION = 1
_REQUIRED = ("data", "models", "optimizers", "epochs")
_FOR_EACH_RUN = ("epochs", "batch_size", "protocol", "loss", "until", "dtype")
_KEYS = {*_REQUIRED, *_FOR_EACH_RUN, "version", "imbalances", "seeds", "kappas", "data_parallel", "slurm"}


class Cell(NamedTuple):
    """The labels that the seeds of one experiment share."""

    model: str
    optimizer: str
    imbalance: float | None


@dataclasses.dataclass(frozen=True)
class SweepConfig:
    runs: dict[str, tuple[Cell, RunConfig]]  # by the name of the run's folder
    kappas: tuple[float, ...]
    data_parallel: bool
    slurm: dict[str, Any]


def read_sweep_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> SweepConfig:
    try:
        file = source if isinstance(source, Mapping) else tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{source} is not valid TOML: it must be saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{source} is not valid TOML: {error}.") from None
    if (version := file.get("version", VERSION)) != VERSION:
        raise ValueError(f"the sweep has format version {version}, and this jbias reads version {VERSION}.")
    if unknown := sorted(file.keys() - _KEYS):
        raise ValueError(f"a sweep has no key {unknown[0]!r}. Its keys are {', '.join(sorted(_KEYS))}.")
    if missing := [key for key in _REQUIRED if key not in file]:
        raise ValueError(f"the sweep lacks {', '.join(missing)}. In TOML, plain keys go above the first [table].")

    data, models, optimizers = _named("data", file["data"]), _labelled(file, "models"), _labelled(file, "optimizers")
    users = {label: _listed(options, "models", list(models)) for label, options in optimizers.items()}
    if strangers := [model for some in users.values() for model in some if model not in models]:
        raise ValueError(f"an optimiser is for the model {strangers[0]!r}, but the models are {', '.join(models)}.")
    if idle := [model for model in models if not any(model in some for some in users.values())]:
        raise ValueError(f"no optimiser is for the model {idle[0]!r}. Add it to an optimiser's models.")

    shared = {key: file[key] for key in _FOR_EACH_RUN if key in file}
    runs = {}
    for model, optimizer, imbalance, seed in itertools.product(
        models, optimizers, _shares(file, "imbalances", [None]), _listed(file, "seeds", [0])
    ):
        if model in users[optimizer]:
            options = {key: value for key, value in optimizers[optimizer].items() if key != "models"}
            config = RunConfig(data, models[model], options, imbalance=imbalance, seed=seed, **shared)
            name = f"{model}--{optimizer}--{'default' if imbalance is None else imbalance}--seed{seed}"
            runs[name] = Cell(model, optimizer, imbalance), config
    if not isinstance(file.get("data_parallel", False), bool) or not isinstance(file.get("slurm", {}), Mapping):
        raise TypeError("data_parallel must be true or false, and slurm a table of submitit's parameters.")
    kappas = tuple(_shares(file, "kappas", [file.get("until") or 0.9]))
    return SweepConfig(runs, kappas, file.get("data_parallel", False), dict(file.get("slurm", {})))


def _listed(table: Mapping[str, Any], key: str, default: list[Any]) -> list[Any]:
    values = table.get(key, default)
    if not isinstance(values, list | tuple | range) or not values:
        raise TypeError(f"{key} must be a list that is not empty, not {values!r}.")
    if any(value in values[:place] for place, value in enumerate(values)):
        raise ValueError(f"{key} holds a value twice. Remove one.")
    return list(values)


def _shares(file: Mapping[str, Any], key: str, default: list[Any]) -> list[Any]:
    if key not in file:
        return default
    values = _listed(file, key, default)
    if not all(isinstance(value, int | float) and 0 < value <= 1 for value in values):
        raise ValueError(f"{key} must be above 0 and at most 1, not {values!r}. For 10%, write 0.1.")
    return [float(value) for value in values]


def _named(key: str, entry: Any) -> dict[str, Any]:
    entry = {"name": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str):
        raise TypeError(f"{key} takes a name, or a table with a name and options, not {entry!r}.")
    return dict(entry)


def _labelled(file: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for entry in (_named(key, entry) for entry in _listed(file, key, [])):
        label = entry.pop("label", entry["name"])
        if not (isinstance(label, str) and re.fullmatch(r"\w+([-.+]\w+)*", label)):
            raise ValueError(f"a label names a folder: use letters and digits, joined by - . + or _, not {label!r}.")
        if label.casefold() in map(str.casefold, entries):
            raise ValueError(f"two {key} are called {label!r}. Give each its own label.")
        entries[label] = entry
    return entries
