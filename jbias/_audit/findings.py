"""What `audit` returns."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jbias._audit.compare import Comparison
from jbias._audit.control import Control
from jbias._audit.course import Course
from jbias._audit.output import write_atomically
from jbias._audit.proof import Outlook
from jbias._audit.remedies import Cell, Remedy
from jbias._audit.verdict import Verdict
from jbias._core.result import Result
from jbias._dynamics.slices import ZoneSlice
from jbias._proof.certificate import Certificate
from jbias._tables.encoding import Treatment

VERSION = 2  # of the fields of `to_dict` and their meaning


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit(Result):
    """The outcome of `audit`. Only `certificate` holds anything that is proved.

    Attributes:
        source: the name of the file, or None.
        target: the name of its column.
        task: "binary", "multiclass" or "numeric".
        labels: the possible decisions.
        minority: the group's conditions, in words.
        group_columns: the columns that define the group. For a mask, up to three that determine it, or none.
        through_label: the group is defined through the target, has one label only, or is a mask that follows the loss.
        rows: how many were used, held-out ones included.
        minority_rows: how many of those are the minority's.
        settings: the model, the ridge, the seed, the share held out and, for a network, the epochs.
        verdict: the test behind `stands_out` and `p_value`. None without controls.
        decisions: the stereotype against the representative, on held-out rows.
        constant_decision: the label that the representative predicts for every held-out row, or None.
        control: the minority against random groups of its size. None without controls.
        matched_control: against random groups with its labels too, if it is defined through the label.
        certificate: of the training loss, or for a network of its last layer. None if no proof was asked for.
        time: the course of training.
        forecast: of the rest of it, from its usual end. None if that was refused.
        cells: the attribute-by-label cells of the held-out rows.
        remedies: each with its accuracy in those cells.
        columns: what became of each column.
        notes: how the file was read, and which rows were left out.
        cautions: reasons to doubt the findings.
        feature_names: the columns of the encoded table, with the intercept last.
        stereotype: the parameters trained without the minority. For a linear model, a coefficient for each feature, and
            with several classes one class after another.
        representative: those trained on every training row.
        training_rows: the positions in the table, from 0, of the rows that were trained on. Not in `to_dict`.
        held_out_rows: likewise.
        zones: a slice through the two predictors of the certificate, or None. Not in `to_dict`.
    """

    source: str | None
    target: str
    task: str
    labels: tuple[str, ...]
    minority: str
    group_columns: tuple[str, ...]
    through_label: bool
    rows: int
    minority_rows: int
    settings: dict[str, Any]
    verdict: Verdict | None
    decisions: Comparison
    constant_decision: str | None
    control: Control | None
    matched_control: Control | None
    certificate: Certificate | None
    time: Course
    forecast: Outlook | None
    cells: tuple[Cell, ...]
    remedies: tuple[Remedy, ...]
    columns: tuple[Treatment, ...]
    notes: tuple[str, ...]
    cautions: tuple[str, ...]
    feature_names: tuple[str, ...]
    stereotype: np.ndarray
    representative: np.ndarray
    training_rows: np.ndarray
    held_out_rows: np.ndarray
    zones: ZoneSlice | None

    @property
    def stands_out(self) -> bool | None:
        """Whether the group's labels follow another rule than those of the other rows. None without controls."""
        return self.verdict.stands_out if self.verdict else None

    @property
    def p_value(self) -> float | None:
        """The p-value of that test, whose level is 0.05. None without controls."""
        return self.verdict.p_value if self.verdict else None

    def to_dict(self) -> dict[str, Any]:
        bulky: dict[str, Any] = dict.fromkeys(("training_rows", "held_out_rows", "zones"))
        fields = Result.to_dict(dataclasses.replace(self, **bulky))
        header = {"version": VERSION, "stands_out": self.stands_out, "p_value": self.p_value}
        return header | {name: value for name, value in fields.items() if name not in bulky}

    def to_html(self) -> str:
        """Return the report: one page, which loads nothing."""
        from jbias._audit.report import render

        return render(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_dict()` as JSON if `path` ends in .json, and otherwise the HTML report. The write is atomic."""
        is_json = Path(path).suffix.lower() == ".json"
        write_atomically(json.dumps(self.to_dict()) + "\n" if is_json else self.to_html(), path)

    def __str__(self) -> str:
        from jbias._audit.summary import summary

        return summary(self)
