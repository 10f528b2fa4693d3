"""The rows of a history: each epoch's loss and accuracy, overall and for every group."""

from typing import Any

import numpy as np

from jbias._training.batches import Rows

PROTOCOLS = ("clean", "authors")
BASE_COLUMNS = ("epoch", "loss", "accuracy", "minority_loss", "minority_accuracy")
Record = dict[str, float]


def record(rows: Rows, scores: np.ndarray, protocol: str, history: list[Record]) -> Record:
    """Return the next row of `history` from each row's loss and hit. Accuracies are float64 ratios of counts."""
    row: Record = {}
    for prefix, part in (("", slice(rows.count)), ("test_", slice(rows.count, None))):
        if not len(scores[part]):
            continue
        columns = (np.ones(len(scores[part])), *scores[part].T.astype(np.float64))
        halves = np.array([np.bincount(rows.minority[part], column, 2) for column in columns])
        groups = np.array([np.bincount(rows.groups[part], column, len(rows.group_names)) for column in columns])
        names = ["", "minority_", *(f"group_{index}_" for index in range(len(rows.group_names)))]
        counts, losses, hits = np.column_stack([halves.sum(axis=1), halves[:, 1], groups])
        with np.errstate(invalid="ignore"):  # a group without rows has no accuracy
            for name, loss, accuracy in zip(names, losses / counts, hits / counts, strict=True):
                row[f"{prefix}{name}loss"], row[f"{prefix}{name}accuracy"] = float(loss), float(accuracy)
    if protocol == "authors":
        last = history[-1] if history else row
        best = {name: float((np.fmin if name.endswith("loss") else np.fmax)(row[name], last[name])) for name in row}
        row = best | {f"raw_{name}": value for name, value in row.items()}
    return {"epoch": len(history) + 1, **row}


def reached(row: Record, until: float | None, protocol: str) -> bool:
    lower = min(row["accuracy"], row["minority_accuracy"])
    return until is not None and (lower > until if protocol == "authors" else lower >= until)


def get_status(history: list[Record], settings: dict[str, Any]) -> str | None:
    """Return why a run with these settings stops after `history`, or None if it goes on."""
    if history and reached(history[-1], settings["until"], settings["protocol"]):
        return "reached"
    return "finished" if len(history) == settings["epochs"] else None


def format_reason(status: str, epochs: int, until: float | None) -> str:
    if status == "unfinished":
        return f"Unfinished after {epochs:,} epochs."
    if status == "diverged":
        return (
            f"Diverged in epoch {epochs + 1:,}: the loss or a parameter is no longer finite. The epochs before it are "
            "kept. Lower the learning rate, clip the gradients, or rescale the inputs."
        )
    if status == "reached":
        return f"Both training accuracies reached {until:g} in epoch {epochs:,}."
    return f"Finished at the cap, epoch {epochs:,}" + (f", short of {until:g}." if until else ".")


def columns(history: list[Record]) -> dict[str, np.ndarray]:
    names = history[0] if history else BASE_COLUMNS
    return {name: np.array([row[name] for row in history], int if name == "epoch" else float) for name in names}
