"""Reading a run directory. A damaged file is replaced by the checkpoint's copy, or named in an error."""

import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jbias._training.history import BASE_COLUMNS, Record, columns, format_reason, get_status
from jbias._training.run import Run
from jbias._training.storage.checkpoints import Checkpoint, read_checkpoint, read_variables
from jbias._training.storage.files import DamagedFileError, compute_checksum, read_json, verify_checksum
from jbias._training.storage.history_csv import format_history, parse_history
from jbias._training.storage.run_directory import CHECKPOINTS, FORMAT, HISTORY, OUTCOME, SETTINGS, VERSION

_SETTING_NAMES = frozenset(
    {"epochs", "until", "batch_size", "seed", "protocol", "dtype", "data", "rows", "minority_rows", "test_rows"}
    | {"test_minority_rows", "groups", "model", "interface", "parameters", "loss", "digests", "versions", "tags"}
)


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Read a run directory, finished or not. It is not locked or changed, and `.variables` is read on first use.

    A damaged file is replaced by the checkpoint's copy, with a warning. If there is no intact copy, a `ValueError`
    names the file.
    """
    run, problems = read_run(Path(folder).absolute())
    if run is None:
        raise ValueError(f"{folder} is not a run folder: it has no {SETTINGS} written by jbias.train.")
    if problems:
        message = f"{' '.join(problems)} The run was read from its other files. Repeat its command to rewrite them."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return run


def read_run(directory: Path) -> tuple[Run | None, list[str]]:
    """Return the run, or None if `directory` contains none, and a message for each damaged file that was bypassed."""
    problems: list[str] = []
    if (settings := read_settings(directory, problems)) is None:
        return None, []
    has_ended = (directory / OUTCOME).exists()
    outcome = _try_reading(lambda: _read_outcome(directory / OUTCOME), problems) if has_ended else None
    text = _read_text(directory / HISTORY)
    if outcome and outcome.get("history_checksum") == compute_checksum(text):
        history, status = parse_history(text, directory / HISTORY), outcome["status"]
    else:
        history, status = _recover_history(directory, settings, outcome, problems)
        if has_ended and not outcome:
            status = get_status(history, settings) or status
    reason = format_reason(status, len(history), settings["until"])
    variables = functools.partial(read_variables, directory / CHECKPOINTS, settings["interface"])
    return Run(columns(history), status, reason, settings, directory, variables), problems


def read_settings(directory: Path, problems: list[str] | None = None) -> dict[str, Any] | None:
    """Return the settings of a run directory, or None for anything else. Damage is appended to `problems`."""
    path, problems = directory / SETTINGS, [] if problems is None else problems
    # The settings are written first, so a run that is starting right now is not mistaken for a damaged one.
    has_history = _read_text(directory / HISTORY, 64).startswith(",".join(BASE_COLUMNS))
    has_checkpoint = any(directory.glob(f"{CHECKPOINTS}/*/_strings.json"))
    fields: dict[str, Any] = {}
    try:
        fields = read_json(path)
        if fields.get("format") == FORMAT and isinstance(version := fields.get("version"), int) and version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this jbias reads version {VERSION}. Upgrade jbias."
            )
        if missing := sorted((_SETTING_NAMES | {"format", "version"}) - fields.keys()):
            raise DamagedFileError(f"{path} is damaged: it lacks {missing[0]!r}.")
        return {
            name: value for name, value in verify_checksum(fields, path).items() if name not in ("format", "version")
        }
    except DamagedFileError as error:
        if not (has_history or has_checkpoint or fields.get("format") == FORMAT):
            return None
        problems.append(str(error))
    checkpoint = _try_reading(lambda: read_checkpoint(directory / CHECKPOINTS), problems)
    if checkpoint is None or "settings" not in checkpoint.metadata:
        raise _make_unrecoverable_error(problems)
    return checkpoint.metadata["settings"]


def _recover_history(
    directory: Path, settings: dict[str, Any], outcome: dict[str, Any] | None, problems: list[str]
) -> tuple[list[Record], str]:
    """Return the longest history that the checkpoint and the outcome confirm, and its status."""
    path = directory / HISTORY
    # In this order, a running job's history.csv is at least as long as its checkpoint's history.
    checkpoint = _try_reading(lambda: read_checkpoint(directory / CHECKPOINTS), problems)
    logged = _try_reading(lambda: parse_history(_read_text(path), path), problems)
    if logged is not None and checkpoint and not _starts_with(logged, checkpoint, path):
        problems.append(f"{path} is damaged: it does not match the history in {checkpoint.path}.")
        logged = None
    if logged and not _has_integer_counts(logged, settings):
        problems.append(f"{path} is damaged: an accuracy is not a ratio of row counts.")
        logged = None
    candidates = [history for history in (logged, checkpoint and checkpoint.history) if history is not None]
    if outcome:
        for history in candidates:
            if _matches_outcome(history, outcome, settings):
                return history, outcome["status"]
        problems.append(f"{path} and {directory / OUTCOME} do not match, so one of them is damaged.")
        candidates = [checkpoint.history] if checkpoint else []
    if not candidates:
        raise _make_unrecoverable_error(problems)
    return candidates[0], "unfinished"


def _starts_with(history: list[Record], checkpoint: Checkpoint, path: Path) -> bool:
    saved, prefix = checkpoint.history, history[: len(checkpoint.history)]
    if format_history(prefix) == format_history(saved):
        return True
    if not checkpoint.metadata and len(prefix) == len(saved) and prefix[0].keys() == saved[0].keys():
        logged_values, saved_values = ([[row[name] for name in saved[0]] for row in rows] for rows in (prefix, saved))
        if not np.allclose(logged_values, saved_values, rtol=1e-6, equal_nan=True):
            raise DamagedFileError(
                f"{path} and the history in {checkpoint.path} have different values, and the checkpoint has no "
                f"checksum to show which is intact. Delete {path} to use the checkpoint's."
            )
    return False


def _has_integer_counts(history: list[Record], settings: dict[str, Any]) -> bool:
    """The only check that is possible on the values of epochs after the last checkpoint."""
    row_counts = {"accuracy": settings["rows"], "minority_accuracy": settings["minority_rows"]}
    accuracies = np.array([[row[name] for name in row_counts] for row in history])
    counts = accuracies * list(row_counts.values())
    return bool(((accuracies >= 0) & (accuracies <= 1) & (abs(counts - counts.round()) < 1e-3)).all())


def _matches_outcome(history: list[Record], outcome: dict[str, Any], settings: dict[str, Any]) -> bool:
    if "history_checksum" in outcome:
        return outcome["history_checksum"] == compute_checksum(format_history(history))
    status = get_status(history, settings) or "diverged"
    return status == outcome["status"] and (status != "diverged" or f"epoch {len(history) + 1:,}:" in outcome["reason"])


def _read_outcome(path: Path) -> dict[str, Any]:
    outcome = verify_checksum(read_json(path), path)
    if outcome.get("status") not in ("finished", "reached", "diverged") or not isinstance(outcome.get("reason"), str):
        raise DamagedFileError(f"{path} is damaged: it lacks a valid status or reason.")
    return outcome


def _read_text(path: Path, size: int = -1) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(size)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ""


def _try_reading[T](read: Callable[[], T], problems: list[str]) -> T | None:
    try:
        return read()
    except DamagedFileError as error:
        problems.append(str(error))
        return None


def _make_unrecoverable_error(problems: list[str]) -> DamagedFileError:
    return DamagedFileError(
        f"{' '.join(dict.fromkeys(problems))} No checkpoint has an intact copy. Restore the file from a backup, or "
        "move the run directory away to train again."
    )
