"""Writing a result without ever leaving a partial file."""

import os
import uuid
from pathlib import Path


def write_atomically(text: str, path: str | os.PathLike[str]) -> None:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(
            f"the report cannot replace {str(path)!r}, which is not a file. Name a file, such as report.html."
        )
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(text, "utf-8")
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
