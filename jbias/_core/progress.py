"""Progress bars, on standard error."""

__lazy_modules__ = ["tqdm"]

from typing import Any

from tqdm import tqdm


def progress(description: str, total: int | None = None, unit: str = "step", show: bool | None = None) -> Any:
    """Return a tqdm bar. By default it appears only on a terminal, once the work has taken two seconds."""
    disable, delay = (None, 2) if show is None else (not show, 0)
    return tqdm(desc=description, total=total, unit=f" {unit}", disable=disable, delay=delay, leave=False)
