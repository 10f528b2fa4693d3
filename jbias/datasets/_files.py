"""Where the files of a data set are: in `JBIAS_DATA`, or else downloaded to the user's cache."""

import os
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

RETRY_COUNT = 3  # pooch waits 1, 2 and 3 seconds before them
Folder = str | os.PathLike[str] | None


class Archive(NamedTuple):
    url: str
    sha256: str


def find_file(name: str, archive: Archive, folder: Folder = None, *, older: str | None = None) -> Path:
    """Return the path of `name`, a file or folder in `archive`. A `folder` that the caller names must hold it.

    `older` is its name in an earlier release of the archive, which a user may have.
    """
    chosen = os.environ.get("JBIAS_DATA") if folder is None else folder
    for candidate in filter(None, (name, older)):
        if chosen and (path := Path(chosen).expanduser() / candidate).exists():
            return path
    if folder is not None:
        root = Path(folder).expanduser()
        raise FileNotFoundError(f"{root / name} does not exist. Unpack {archive.url} into {root}.")
    try:
        return _download(archive) / name
    except (OSError, ValueError, tarfile.TarError) as error:  # no connection, the wrong checksum, an unsafe member
        raise OSError(
            f"{name} is not in JBIAS_DATA ({chosen or 'not set'}) and could not be downloaded: {error}\n"
            f"Fetch {archive.url}, unpack it into a folder, and set JBIAS_DATA to that folder, which then holds {name}."
        ) from error


def _download(archive: Archive) -> Path:
    """Return the folder of the unpacked archive. It appears whole or not at all, also when jobs start together."""
    import pooch

    cache = Path(pooch.os_cache("jbias"))
    if (unpacked := cache / archive.sha256[:16]).is_dir():
        return unpacked
    name = f"{unpacked.name}-{archive.url.rpartition('/')[2]}"
    registry, urls = {name: f"sha256:{archive.sha256}"}, {name: archive.url}
    file = pooch.Pooch(cache, "", registry, urls, retry_if_failed=RETRY_COUNT).fetch(name, progressbar=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        staged = Path(scratch, "files")
        if archive.url.endswith(".zip"):
            with zipfile.ZipFile(file) as members:
                members.extractall(staged)  # it strips ".." and makes no links
        else:
            with tarfile.open(file) as entries:
                entries.extractall(staged, filter="data")
        try:
            staged.rename(unpacked)
        except OSError:
            if not unpacked.is_dir():  # otherwise another job was first
                raise
    return unpacked
