"""Atomic writes, and JSON objects that carry their own checksum."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


class DamagedFileError(ValueError):
    """A file of a run directory is unreadable, or contradicts its checksum or another file."""


def compute_checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def add_checksum(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"checksum": compute_checksum(json.dumps(fields, sort_keys=True))}


def verify_checksum(fields: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return `fields` without their checksum. Files written by jbias 0.1.0 have none."""
    content = {name: value for name, value in fields.items() if name != "checksum"}
    if "checksum" in fields and add_checksum(content)["checksum"] != fields["checksum"]:
        raise DamagedFileError(f"{path} is damaged or was edited: its checksum does not match.")
    return content


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise DamagedFileError(f"{path} is missing.") from None
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    if not isinstance(fields, dict):
        raise DamagedFileError(f"{path} is damaged: it is not a JSON object.")
    return fields


def write_json(path: Path, fields: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(add_checksum(fields), indent=2) + "\n")


def write_atomically(path: Path, text: str) -> None:
    """Write a file so that it has the old or the new content, even if the power fails."""
    temporary_path = get_temporary_path(path)
    with temporary_path.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")
