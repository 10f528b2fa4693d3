"""What the statements of `LeastSquares` return."""

import dataclasses
import math
from typing import Any

import numpy as np

from jbias._core.result import Result, format_down, format_up
from jbias._dynamics.arrays import read_only


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """One quantity, with the paper's bound on it and a sharper one. All are float64 evaluations, and none is proved.

    Attributes:
        name: the statement.
        quantity: what it bounds.
        side: "upper" if exact <= sharp <= paper, and "lower" if exact >= sharp >= paper.
        paper: the paper's bound. None where the paper gives none, or its hypotheses fail.
        sharp: the sharper bound. None where its hypotheses fail.
        exact: the quantity itself. None where it is not defined or never reached.
        opposite: a bound from the other side, where there is one.
        applies: the statement's hypotheses hold.
        reason: if they do not, why.
        ts: the times, if the other numbers are arrays with one entry a time.
        center: Proposition 6 only: the centre of a ball of radius `sharp`, and so of one of radius `paper`.
        exit_time: Proposition 7 only: when the flow first leaves the majority-adverse zone. None if it stays.
    """

    name: str
    quantity: str
    side: str
    paper: Any = None
    sharp: Any = None
    exact: Any = None
    opposite: float | None = None
    applies: bool = True
    reason: str | None = None
    ts: np.ndarray | None = None
    center: np.ndarray | None = None
    exit_time: float | None = None

    def __post_init__(self) -> None:
        read_only(self)

    def __str__(self) -> str:
        outward, inward = (format_up, format_down) if self.side == "upper" else (format_down, format_up)
        words = ("at most", "at least") if self.side == "upper" else ("at least", "at most")
        rows = [
            ("exact", self.exact, lambda value, digits: f"{value:.{digits}g}"),
            (f"sharp, {words[0]}", self.sharp, outward),
            (f"paper, {words[0]}", self.paper, outward),
            (words[1], self.opposite, inward),
        ]
        several = f" (the largest at {np.size(self.exact)} times)" if np.ndim(self.exact) else ""
        lines = [f"{self.name}: {self.quantity}{several}"]
        for label, value, show in rows:
            if value is not None:
                text = value if isinstance(value, int) else show(float(np.max(value, initial=-math.inf)), 6)
                lines.append(f"  {label:<17}{text}")
        return "\n".join(lines if self.applies else [*lines, f"  does not apply: {self.reason}"])


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class WeightPath(Result):
    """The minimisers of L1 + w L0. Each array has the axes of `weights` first.

    Attributes:
        weights: the values of w.
        thetas: the minimisers.
        gap: their distances from the stereotype, which need not grow with w.
        sharp: Theorem 2's sharp bound on `gap`, with w Delta for Delta.
        paper: the paper's, likewise. None if the minority's covariance is singular.
        majority_norm_gap: the distance in the norm of the majority's Hessian, which does grow with w.
        majority_loss: L1, which never falls as w grows.
        minority_loss: L0, without the factor w. It never rises.
        group_losses: each minority's own loss, without any weight. One of several can rise.
    """

    weights: np.ndarray
    thetas: np.ndarray
    gap: np.ndarray
    sharp: np.ndarray
    paper: np.ndarray | None
    majority_norm_gap: np.ndarray
    majority_loss: np.ndarray
    minority_loss: np.ndarray
    group_losses: dict[Any, np.ndarray]

    def __post_init__(self) -> None:
        read_only(self)

    def __str__(self) -> str:
        columns = [np.ravel(x) for x in (self.weights, self.gap, self.majority_loss, self.minority_loss)]
        count = len(columns[0])
        shown = np.unique(np.linspace(0, count - 1, min(count, 7)).round().astype(int))
        rows = [["w", "gap", "L1", "L0"], *([f"{column[row]:.6g}" for column in columns] for row in shown)]
        title = f"minimisers of L1 + w L0 ({len(shown)} of {count} shown)"
        return "\n".join([title, *("".join(f"{cell:>13}" for cell in row) for row in rows)])
