"""Keeps a run directory up to date with a run."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jbias._training.fingerprint import compute_fingerprint
from jbias._training.history import Record, reached
from jbias._training.hosts import Hosts
from jbias._training.learner import Learner, State
from jbias._training.settings import describe_difference, describe_upgrade, make_mismatch_error
from jbias._training.signals import SignalGuard
from jbias._training.storage import checkpoints, run_directory
from jbias._training.storage.files import DamagedFileError
from jbias._training.storage.loading import read_settings
from jbias._training.storage.locking import RunDirectoryLockedError, acquire_lock, check_lock
from jbias._training.storage.run_directory import CHECKPOINTS, OUTCOME

_WORK_PER_SAVE = 20  # so checkpoints take a twentieth of the time at most


class SavedRun(NamedTuple):
    """What a run resumes from. `settings` and `fingerprint` are those under which it was saved."""

    leaves: list[np.ndarray]
    history: list[Record]
    settings: dict[str, Any]
    fingerprint: dict[str, Any] | None


class Recorder(contextlib.ExitStack):
    """Without a directory, and on every process but the first, it writes nothing.

    If an exception or a signal ends the run, the last whole epoch is saved on the way out.
    """

    def __init__(self, path: Path | None, settings: dict[str, Any], learner: Learner, hosts: Hosts) -> None:
        super().__init__()
        self._path = path if hosts.first else None
        self._settings, self._learner, self._hosts = settings, learner, hosts
        self._saved_epoch: int | None = None
        self._unsaved: tuple[State, list[Record], int] | None = None  # the state, the history and the state's epoch
        self._next_save_time = 0.0
        self._has_failed_write = False

    def restore_run(self) -> SavedRun | None:
        """Lock the directory, and return the run to resume, if there is one. No file of a run is changed."""
        leaves: list[np.ndarray] = []
        if self._hosts.several:  # they must all compile the same programs in the same order
            compute_fingerprint(self._learner)
        saved = self._hosts.on_first(lambda: self._path and self._read_directory(self._path, leaves))
        if saved is None:
            return None
        return SavedRun(self._hosts.share(leaves or checkpoints.make_zero_leaves(self._learner.shapes)), **saved)

    def start_recording(self, history: list[Record]) -> None:
        def reopen() -> None:
            if self._path:
                self._signals = self.enter_context(SignalGuard())
                self.push(self._save_on_error)
                with self._guard_write(self._path):
                    run_directory.reopen_run(self._path, self._settings, history)

        self._hosts.on_first(reopen)

    def add_epoch(self, state: State, history: list[Record]) -> None:
        if self._path:
            self._unsaved = state, history, len(history)
            with self._guard_write(self._path):
                run_directory.append_epoch(self._path, history[-1])
                if time.monotonic() >= self._next_save_time:
                    self._save_checkpoint(self._path, state, history)

    def finish_run(self, state: State, history: list[Record], status: str, reason: str) -> None:
        if self._path:
            with self._guard_write(self._path):
                if self._saved_epoch != len(history):
                    self._save_checkpoint(self._path, state, history)
                run_directory.write_outcome(self._path, status, reason, history)

    def _read_directory(self, path: Path, leaves: list[np.ndarray]) -> dict[str, Any] | None:
        """Fill `leaves`, and return the other fields of a `SavedRun` as JSON values."""
        self._read_matching_settings(path)  # before the lock, which is a file that an unrelated directory must not gain
        path.mkdir(parents=True, exist_ok=True)
        self._lock = acquire_lock(path)
        self.callback(self._lock.release)
        if (settings := self._read_matching_settings(path)) is None:
            return None
        try:
            checkpoint = checkpoints.read_checkpoint(path / CHECKPOINTS)
            restored = checkpoint and checkpoints.restore_leaves(checkpoint, self._learner)
        except DamagedFileError as error:
            raise DamagedFileError(
                f"{error} The run cannot be resumed. Restore the checkpoint from a backup, or move {path} away to "
                "train again."
            ) from None
        if checkpoint is None:
            if (path / OUTCOME).exists():
                raise ValueError(
                    f"{path} contains a run that has ended, but its {CHECKPOINTS} are gone, and training again would "
                    "overwrite its history. Read it with jbias.load_run, or choose another directory."
                )
            return None
        if restored is None:
            cause = "another model or another optimiser: the saved arrays have other names, shapes or dtypes"
            raise make_mismatch_error(path, cause + describe_upgrade(settings, self._settings))
        self._check_stopping_rule(checkpoint.history)
        leaves[:], self._saved_epoch = restored, len(checkpoint.history)
        fingerprint = checkpoint.metadata.get("fingerprint")
        return {"history": checkpoint.history, "settings": settings, "fingerprint": fingerprint}

    def _read_matching_settings(self, path: Path) -> dict[str, Any] | None:
        if run_directory.is_unused(path):
            return None
        if (settings := read_settings(path)) is None:
            raise ValueError(f"{path} contains something other than a run of jbias. Choose a new or empty directory.")
        if cause := describe_difference(settings, self._settings):
            raise make_mismatch_error(path, cause)
        return settings

    def _check_stopping_rule(self, history: list[Record]) -> None:
        """A run may be extended, but epochs that have been trained cannot be removed."""
        epochs, until, protocol = (self._settings[name] for name in ("epochs", "until", "protocol"))
        stop = next((int(row["epoch"]) for row in history[:epochs] if reached(row, until, protocol)), epochs)
        if stop < len(history):
            raise ValueError(
                f"{self._path} contains a run of {len(history):,} epochs, and epochs={epochs} with until={until} stops "
                f"at {stop:,}. Repeat its settings, or choose another directory."
            )

    @contextlib.contextmanager
    def _guard_write(self, path: Path) -> Iterator[None]:
        with self._signals.defer_signals():
            check_lock(self._lock, path)
            try:
                yield
            except OSError as error:
                self._has_failed_write = True
                raise OSError(
                    f"cannot write to {path}: {error}. Check the free disk space and the quota. "
                    + self._describe_resume()
                ) from None

    def _save_checkpoint(self, path: Path, state: State, history: list[Record]) -> None:
        metadata = {"settings": self._settings, "fingerprint": compute_fingerprint(self._learner)}
        start = time.monotonic()
        checkpoints.save_checkpoint(path / CHECKPOINTS, self._learner, state, history, metadata)
        self._saved_epoch, self._unsaved = len(history), None
        self._next_save_time = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - start)

    def _save_on_error(self, error_type: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None or self._path is None or self._has_failed_write or isinstance(error, RunDirectoryLockedError):
            return
        self._signals.is_deferring = True  # the process is already on its way out
        if self._unsaved:
            state, history, epoch = self._unsaved
            try:
                check_lock(self._lock, self._path)
                self._save_checkpoint(self._path, state, history[:epoch])
            except Exception as save_error:  # it must not replace the exception that ended the run
                print(f"Epoch {epoch:,} could not be saved: {save_error}", file=sys.stderr)
        print(f"Training in {self._path} was interrupted. {self._describe_resume()}", file=sys.stderr)

    def _describe_resume(self) -> str:
        if not self._saved_epoch:
            return "No epoch is saved, so the same command starts again."
        return f"Epoch {self._saved_epoch:,} is saved, and the same command resumes from it."
