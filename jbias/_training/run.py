"""What training returns."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jbias._core.result import Result
from jbias._training.overcost import overcost


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run(Result):
    """A training run.

    `history` maps each column's name to an array with an entry an epoch. `status` is "finished" (all epochs were run),
    "reached" (stopped by `until`), "diverged", or for a folder still in work or killed, "unfinished". `reason` says the
    same in a sentence. `settings` are those in a run folder's settings.json.
    """

    history: dict[str, np.ndarray]
    status: str
    reason: str
    settings: dict[str, Any]
    folder: Path | None
    _read_variables: Callable[[], Any]

    @property
    def epochs(self) -> int:
        return len(self.history["epoch"])

    @functools.cached_property
    def variables(self) -> Any:
        """The model's variables after the last finite epoch, or at the last checkpoint of an unfinished run."""
        return self._read_variables()

    def overcost(self, kappa: float | Sequence[float] = 0.9) -> Any:
        """Return the overcost at one `kappa` or several, by this run's protocol, with its effect on held-out rows."""
        return overcost_of([self], kappa)

    def to_dict(self) -> dict[str, Any]:
        plain = super().to_dict() | {"folder": self.folder and str(self.folder)}
        return {name: value for name, value in plain.items() if not name.startswith("_")}

    def __str__(self) -> str:
        settings = self.settings
        lines = [f"{settings['model']} on {settings['data']}, seed {settings['seed']}. {self.reason}"]
        best = " (best so far)" if settings["protocol"] == "authors" else ""
        for title, prefix in (("Training", ""), ("Held-out", "test_")):
            if self.epochs and f"{prefix}accuracy" in self.history:
                overall, minority = (self.history[prefix + name][-1] for name in ("accuracy", "minority_accuracy"))
                lines.append(f"{title} accuracy{best}: {overall:.1%} overall, {minority:.1%} on the minority.")
        return "\n".join(lines)


def overcost_of(runs: Sequence[Run], kappa: float | Sequence[float]) -> Any:
    """Return the overcost of runs that differ in their seed alone."""
    if empty := [run for run in runs if not run.epochs]:
        raise ValueError(f"a run without a single epoch has no overcost. {empty[0].reason}")
    settings = runs[0].settings
    # Best-so-far curves cross a threshold when the raw ones first do, but they hide relapses and plateaus.
    prefix = "raw_" if settings["protocol"] == "authors" else ""

    def curves(name: str) -> Any:
        found = [run.history[prefix + name] for run in runs]
        return found[0] if len(runs) == 1 else found

    held_out = settings["test_minority_rows"]
    return overcost(
        curves("accuracy"),
        curves("minority_accuracy"),
        kappa,
        held_out=curves("test_accuracy") if held_out else None,
        held_out_minority=curves("test_minority_accuracy") if held_out else None,
        minority_rows=settings["minority_rows"],
        held_out_minority_rows=held_out or None,
        strict=settings["protocol"] == "authors",
    )
