"""The lock that keeps a second process out of a run directory, and that does not outlive a killed process."""

import errno
from pathlib import Path
from typing import Any

LOCK_PREFIX = ".lock"
LEASE_SECONDS = 30.0
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


class RunDirectoryLockedError(ValueError):
    """Another process is training in the directory."""


def acquire_lock(directory: Path) -> Any:
    """Return the acquired lock, which the caller must release.

    The operating system releases `flock` when the process ends. Where the file system has no `flock`, the lock is a
    lease that its holder keeps renewing, and that another process takes after seeing it unchanged for `LEASE_SECONDS`.
    filelock's own fallback is a file that stays locked for ever once its host is gone.
    """
    import filelock

    try:
        try:
            lock: Any = filelock.FileLock(directory / LOCK_PREFIX, blocking=False, fallback_to_soft=False)
            lock.acquire()
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED:
                raise
            lock = filelock.SoftFileLease(directory / f"{LOCK_PREFIX}.lease", lease_duration=LEASE_SECONDS)
            lock.acquire(timeout=1.5 * LEASE_SECONDS, poll_interval=LEASE_SECONDS / 30)
    except filelock.Timeout:
        raise RunDirectoryLockedError(
            f"another process is training in {directory}. Let it end, or choose another directory."
        ) from None
    return lock


def check_lock(lock: Any, directory: Path) -> None:
    """Raise if a lease has passed to another process, as it does while its holder is suspended."""
    if getattr(lock, "compromise", None):
        raise RunDirectoryLockedError(f"another process has taken over {directory}, so this one has stopped training.")
