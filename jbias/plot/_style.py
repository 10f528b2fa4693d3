"""Colours that mean the same in every picture."""

from typing import Any

from matplotlib.axes import Axes

ADVERSE = "#e4574f"
UNDECIDED = "#b8b8b8"
MAJORITY = "#1f5fa8"  # L1 and the stereotype
MINORITY = "#e69f00"
TOTAL = "#1b7f4d"  # L and the representative
PATH = "#30343b"


def axis(ax: Axes | None) -> Axes:
    """Return `ax`, or pyplot's current axis."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.gca()


def escape_text(value: Any) -> Any:
    """Return a user's string in a form that matplotlib draws literally, not as mathtext. Other values are unchanged."""
    return value.replace("$", r"\$") if isinstance(value, str) else value


def escape_label(label: Any) -> Any:
    """As `escape_text`, for a legend, which omits any label that starts with an underscore."""
    return f" {escape_text(label)}" if isinstance(label, str) and label.startswith("_") else escape_text(label)
