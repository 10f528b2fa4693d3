"""A history as CSV text, in history.csv and in each checkpoint."""

from pathlib import Path

from jbias._training.history import BASE_COLUMNS, Record
from jbias._training.storage.files import DamagedFileError


def format_history(history: list[Record], header: bool = True) -> str:
    lines = [*([history[0].keys()] if history and header else []), *(map(repr, row.values()) for row in history)]
    return "".join(",".join(line) + "\n" for line in lines)


def parse_history(text: str, path: Path) -> list[Record]:
    """Parse the content of `path`. Text after the last newline is an incomplete write, and is ignored."""
    lines = [line.split(",") for line in text.split("\n")[:-1]]
    if lines and tuple(lines[0][: len(BASE_COLUMNS)]) != BASE_COLUMNS:
        raise DamagedFileError(f"{path} is damaged: its header does not start with {','.join(BASE_COLUMNS)}.")
    history = []
    for epoch, line in enumerate(lines[1:], 1):
        try:
            row = dict(zip(lines[0], map(float, line), strict=True))
        except ValueError:
            row = {}
        if row.get("epoch") != epoch:
            raise DamagedFileError(f"{path} is damaged: line {epoch + 1} is not a complete record of epoch {epoch}.")
        row["epoch"] = epoch
        history.append(row)
    return history
