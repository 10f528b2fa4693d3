"""Writing a run directory: settings.json, history.csv, checkpoints/ and, once the run has ended, outcome.json.

A kill at any moment leaves a directory that can be resumed. Whole files are replaced in one rename, history.csv only
gains lines, and a checkpoint has its own copy of the settings and the history, from which the other files are rebuilt.
"""

from pathlib import Path
from typing import Any

from jbias._training.history import Record
from jbias._training.storage.files import compute_checksum, get_temporary_path, write_atomically, write_json
from jbias._training.storage.history_csv import format_history
from jbias._training.storage.locking import LOCK_PREFIX

FORMAT, VERSION = "jbias run", 1
SETTINGS, HISTORY, OUTCOME, CHECKPOINTS = "settings.json", "history.csv", "outcome.json", "checkpoints"


def is_unused(directory: Path) -> bool:
    """Whether the path is absent, or contains only what a run leaves if it is killed before it writes its settings."""
    is_leftover = lambda path: path.name.startswith(LOCK_PREFIX) or path == get_temporary_path(directory / SETTINGS)
    return not directory.exists() or (directory.is_dir() and all(map(is_leftover, directory.iterdir())))


def reopen_run(directory: Path, settings: dict[str, Any], history: list[Record]) -> None:
    """Mark the run as unfinished, and drop the epochs that came after its last checkpoint."""
    (directory / OUTCOME).unlink(missing_ok=True)
    write_json(directory / SETTINGS, {"format": FORMAT, "version": VERSION, **settings})
    write_atomically(directory / HISTORY, format_history(history))


def append_epoch(directory: Path, row: Record) -> None:
    with (directory / HISTORY).open("a", encoding="utf-8", newline="") as file:
        file.write(format_history([row], header=row["epoch"] == 1))


def write_outcome(directory: Path, status: str, reason: str, history: list[Record]) -> None:
    checksum = compute_checksum(format_history(history))
    write_json(directory / OUTCOME, {"status": status, "reason": reason, "history_checksum": checksum})
