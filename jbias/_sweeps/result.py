"""What `sweep` returns."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbias._core.result import Result
from jbias._sweeps.sweep_config import Cell
from jbias._training.run import Run, overcost_of


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """The runs of a sweep. It prints as a table of overcosts.

    Attributes:
        runs: for each `(model, optimizer, imbalance)`, its runs in the order of the seeds. Those not begun, or made
            with other settings, are absent.
        seeds: how many runs each of these is to have.
        kappas: the thresholds of the table.
        trained: how many runs this call trained or submitted. The others had ended before.
        shortfalls: for each experiment, why runs are incomplete, such as "not begun" or "diverged", once per run.
    """

    runs: dict[Cell, tuple[Run, ...]]
    seeds: int
    kappas: tuple[float, ...]
    trained: int
    shortfalls: dict[Cell, tuple[str, ...]]

    @property
    def complete(self) -> bool:
        """Whether every run has ended at the sweep's `epochs` or `until`, without diverging."""
        return not any(self.shortfalls.values())

    def select(self, **labels: Any) -> tuple[Run, ...]:
        """Return the seeds of the one experiment that has this `model`, `optimizer` and `imbalance`.

        A label of which the sweep has only one may be left out.
        """
        if unknown := sorted(labels.keys() - Cell._fields):
            raise TypeError(f"an experiment has no {unknown[0]!r}. Choose by {', '.join(Cell._fields)}.")
        cells = [cell for cell in self.runs if labels.items() <= cell._asdict().items()]
        if len(cells) != 1:
            known = ", ".join(str(tuple(cell)) for cell in self.runs)
            raise ValueError(f"{labels} fits {len(cells)} experiments. As (model, optimizer, imbalance): {known}.")
        return self.runs[cells[0]]

    def curves(self, column: str, **labels: Any) -> list[np.ndarray]:
        """Return a column of the history for each seed of an experiment. With `until`, their lengths differ."""
        return [run.history[column] for run in self.select(**labels) if run.epochs]

    def overcost(self, kappa: float | Sequence[float] = 0.9, **labels: Any) -> Any:
        """Return the overcost of an experiment over its seeds."""
        if len(runs := self.select(**labels)) < self.seeds:
            raise ValueError(f"only {len(runs)} of {self.seeds} seeds have begun. Run the sweep again.")
        return overcost_of(runs, kappa)

    def table(self, kappa: float = 0.9) -> dict[Cell, Any]:
        """Return each experiment's overcost. It is None until every seed has an epoch: none is left out of a mean."""
        ready = lambda runs: len(runs) == self.seeds and all(run.epochs for run in runs)
        return {cell: overcost_of(runs, kappa) if ready(runs) else None for cell, runs in self.runs.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON values. The histories are left in their folders."""
        tables = [self.table(kappa) for kappa in self.kappas]
        brief = lambda run: {
            "seed": run.settings["seed"],
            "status": run.status,
            "epochs": run.epochs,
            "folder": str(run.folder),
        }
        experiments = [
            cell._asdict()
            | {"runs": list(map(brief, runs)), "overcosts": [table[cell] and table[cell].to_dict() for table in tables]}
            for cell, runs in self.runs.items()
        ]
        totals = {"complete": self.complete, "trained": self.trained, "seeds": self.seeds, "kappas": list(self.kappas)}
        return totals | {"experiments": experiments}

    def __str__(self) -> str:
        rows = [["model", "optimizer", "imbalance", "kappa", "overcost", "held-out minority", ""]]
        tables = {kappa: self.table(kappa) for kappa in self.kappas}
        for cell in self.runs:
            labels = [cell.model, cell.optimizer, "default" if cell.imbalance is None else f"{100 * cell.imbalance:g}%"]
            for kappa, table in tables.items():
                result = table[cell]
                change = result.held_out.brief if result and result.held_out else ""
                rows.append(
                    [*labels, f"{kappa:g}", result.brief if result else "-", change, self._format_shortfalls(cell)]
                )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        notes = dict.fromkeys(note for table in tables.values() for one in table.values() if one for note in one.notes)
        heading = f"Overcost over {self.seeds} seed{'s' * (self.seeds > 1)}"
        return "\n".join([heading, *lines, *(["In some rows:"] if notes else []), *(f"  {note}" for note in notes)])

    def _format_shortfalls(self, cell: Cell) -> str:
        return ", ".join(f"{count} {text}" for text, count in collections.Counter(self.shortfalls[cell]).items())
