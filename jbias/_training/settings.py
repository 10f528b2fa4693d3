"""The settings of a run: checked, described in plain JSON values, and compared with those of an earlier start."""

import importlib.metadata
import numbers
from pathlib import Path
from typing import Any

import numpy as np

from jbias import __version__
from jbias._training import digest
from jbias._training.batches import Rows
from jbias._training.history import PROTOCOLS
from jbias._training.learner import Learner

DTYPES = ("float32", "bfloat16")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= int(value) < 2**32:
        raise ValueError(f"{name} must be at least {least} and below 2**32, not {value}.")
    return int(value)


def checked(epochs: Any, batch_size: Any, seed: Any, protocol: Any, until: Any, dtype: Any) -> dict[str, Any]:
    if protocol not in PROTOCOLS:
        raise ValueError(f"protocol must be {' or '.join(map(repr, PROTOCOLS))}, not {protocol!r}.")
    if until is not None and not (isinstance(until, numbers.Real) and 0 < float(until) <= 1):
        raise ValueError(f"until must be an accuracy in (0, 1], such as 0.9, not {until!r}.")
    if until == 1 and protocol == "authors":
        raise ValueError("the authors' protocol needs an accuracy above until, so until must be below 1.")
    dtype = dtype if dtype is None or isinstance(dtype, str) else np.dtype(dtype).name
    if dtype not in (None, *DTYPES):
        raise ValueError(f"dtype must be {' or '.join(map(repr, DTYPES))}, not {dtype!r}.")
    return {
        "epochs": whole_number("epochs", epochs),
        "until": None if until is None else float(until),
        "batch_size": whole_number("batch_size", batch_size),
        "seed": whole_number("seed", seed, least=0),
        "protocol": protocol,
        "dtype": dtype,
    }


def described(name: str, rows: Rows, learner: Learner) -> dict[str, Any]:
    network = learner.network
    return {
        "data": name,
        "rows": rows.count,
        "minority_rows": int(rows.minority[: rows.count].sum()),
        "test_rows": rows.total - rows.count,
        "test_minority_rows": int(rows.minority[rows.count :].sum()),
        "groups": list(rows.group_names),
        "model": network.name,
        "interface": network.interface,
        "parameters": learner.parameters,
        "loss": learner.objective.name,
        "digests": {"data": rows.digest(), **learner.digests, "start": digest.of_arrays(network.given)},
        "versions": get_versions(),
    }


def get_versions() -> dict[str, str]:
    """Return the versions of the packages on which the digests of functions depend."""
    return {"jbias": __version__} | {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax")}


def describe_upgrade(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Return a parenthesis that lists the old versions, or an empty string if no version has changed."""
    versions = {"jbias": "0.1.0"} | old["versions"]  # the first release did not record its own
    changed = [f"{name} {version}" for name, version in versions.items() if version != new["versions"].get(name)]
    return f" (it was trained with {', '.join(changed)})" if changed else ""


def describe_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Name what makes `new` another run than `old`. When to stop is no part of that.

    After an upgrade, the digests of functions prove no difference, and `describe_changed_results` must decide.
    """
    if old["digests"]["data"] != new["digests"]["data"]:
        return f"other data ({old['data']}, {old['rows']:,} rows, {old['minority_rows']:,} in the minority)"
    for name in ("seed", "batch_size", "protocol", "dtype", "model", "parameters", "loss"):
        if old[name] != new[name]:
            return f"{name} {old[name]}, not {new[name]}"
    if describe_upgrade(old, new):
        return None
    # Each digest also depends on those before it, so only the first to differ is named.
    causes = {"loss": "another loss", "model": "another model", "optimizer": "another optimiser, rate or schedule"}
    causes["start"] = "other starting values"
    return next((cause for name, cause in causes.items() if old["digests"][name] != new["digests"][name]), None)


def make_mismatch_error(directory: Path | None, cause: str) -> ValueError:
    return ValueError(f"{directory} contains a run with {cause}. Repeat its settings, or choose another directory.")
