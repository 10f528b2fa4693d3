"""The commands' cache of compiled code: bounded in size, and with damaged entries replaced.

JAX's own size limit takes a file lock for each lookup and reads every entry's access time for each write. It also never
overwrites an entry, so one that was truncated would cause a warning and a compilation in every later command.
"""

import atexit
import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

import platformdirs

MAX_CACHE_BYTES = 2**29
_READ_WARNING = r"Error reading persistent compilation cache entry for '(.+?)': "


def enable_compilation_cache() -> None:
    """Call this before JAX is imported. A directory that the user has chosen is repaired, but not pruned."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        default_directory = platformdirs.user_cache_path("jbias") / "compiled"
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(default_directory)
        atexit.register(prune_cache, default_directory, MAX_CACHE_BYTES)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    directory, show_warning = Path(os.environ["JAX_COMPILATION_CACHE_DIR"]), warnings.showwarning

    def handle_warning(message: Any, *arguments: Any, **options: Any) -> None:
        # JAX warns, compiles, and then writes the entry if it does not exist. The warning names only the function.
        if match := re.match(_READ_WARNING, str(message)):
            with contextlib.suppress(OSError):
                for path in directory.glob(f"{glob.escape(match[1])}-*-cache"):
                    path.unlink(missing_ok=True)
        else:
            show_warning(message, *arguments, **options)

    warnings.showwarning = handle_warning
    warnings.filterwarnings("always", _READ_WARNING)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache entry")  # a full or read-only disk


def prune_cache(directory: Path, max_bytes: int) -> None:
    """Delete the least recently used entries until the rest take at most `max_bytes`."""
    entries = []
    for path in directory.glob("*-cache"):
        with contextlib.suppress(OSError):  # another command may be pruning too
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            with contextlib.suppress(OSError):
                path.unlink()
