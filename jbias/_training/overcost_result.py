"""What `overcost` returns."""

import dataclasses
from collections.abc import Iterator

from jbias._core.result import Result

SMALL_GAIN = 0.03  # in accuracy


@dataclasses.dataclass(frozen=True, repr=False)
class HeldOut(Result):
    """Accuracy on held-out rows before and after the extra epochs, which run from T_early to T_final or to the end.

    Attributes:
        minority_before, minority_after: the minority's accuracy.
        before, after: the accuracy on all rows, or None if it was not given.
        noise: a change in the minority's accuracy up to this size tells nothing.
        helped: whether the minority gained more than that.
    """

    minority_before: float
    minority_after: float
    before: float | None
    after: float | None
    noise: float
    helped: bool

    @property
    def verdict(self) -> str:
        """In words. A large gain within a larger noise is too uncertain to be called nothing."""
        if self.helped:
            return "helped"
        return "bought nothing" if self.minority_after - self.minority_before <= SMALL_GAIN else "brought no clear gain"

    @property
    def brief(self) -> str:
        """The minority's change in a few characters, for a table."""
        return f"{self.minority_before:.1%} to {self.minority_after:.1%}" + ("" if self.helped else ", no clear gain")

    def __str__(self) -> str:
        change = f"minority {self.minority_before:.1%} to {self.minority_after:.1%} (noise {self.noise:.1%})"
        if self.before is not None:
            change += f", all rows {self.before:.1%} to {self.after:.1%}"
        return f"On held-out rows the extra epochs {self.verdict}: {change}."


@dataclasses.dataclass(frozen=True, repr=False)
class Overcost(Result):
    """The overcost at one threshold. Over several seeds, numbers are means, and None if any seed lacks them.

    Attributes:
        t_early, t_final: the first epochs at which all rows, and the minority's, reach `kappa`; None if they never do.
        value: (t_final - t_early) / t_early, so 1.5 means 150%. It is None unless both exist and t_early is above 0.
        at_least: a lower bound on the value, where only t_final is missing. Otherwise None.
        status: "reached"; "not yet"; "plateau", if a curve has settled short of kappa; "undefined", if t_early is 0.
        plateau, overall_plateau: the accuracy at which the minority, or all rows, settled short of kappa; or None.
        last_epoch: the end of the curves.
        relapse: the share of the epochs after t_final in which the minority was back below kappa, if there are any.
        held_out: what the extra epochs did on held-out rows, if there were such epochs and such curves.
        std: the sample standard deviation of the value over seeds.
        runs: the result of each seed. It is empty for a single curve.
        notes: reasons for caution.
    """

    kappa: float
    t_early: float | None
    t_final: float | None
    value: float | None
    at_least: float | None
    status: str
    plateau: float | None
    overall_plateau: float | None
    last_epoch: float
    relapse: float | None
    held_out: HeldOut | None
    std: float | None = None
    runs: tuple["Overcost", ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def brief(self) -> str:
        """The result in a few characters, for a table."""
        if self.value is not None:
            return f"{self.value:,.0%}" + ("" if self.std is None else f" +/- {self.std:,.0%}")
        if self.at_least is not None:
            bound = f"at least {int((100 * self.at_least + 1e-9) // 1):,}%"  # rounded down
            return bound + (" (plateau)" if self.status == "plateau" else "")
        return {"undefined": "undefined", "plateau": "not reached (plateau)"}.get(self.status, "not reached")

    def __str__(self) -> str:
        seeds = f", mean of {len(self.runs)} seed{'s' * (len(self.runs) > 1)}" if self.runs else ""
        lines = [f"Overcost at kappa {self.kappa:g}{seeds}: {self.brief}"]
        if self.runs:
            each = (f"{run.brief} ({_epoch(run.t_early)}/{_epoch(run.t_final)})" for run in self.runs)
            lines.append(f"Each seed, with T_early/T_final: {', '.join(each)}")
        else:
            lines.append(self._crossing("Accuracy on all rows", "T_early", self.t_early, self.overall_plateau))
            lines.append(self._crossing("The minority's", "T_final", self.t_final, self.plateau))
        return "\n  ".join([*lines, *([str(self.held_out)] if self.held_out else []), *self.notes])

    def _crossing(self, whose: str, name: str, epoch: float | None, plateau: float | None) -> str:
        if epoch is not None:
            return f"{whose} reached it at epoch {_epoch(epoch)} ({name})."
        ending = "not yet" if plateau is None else f"it has settled near {plateau:.1%}"
        return f"{whose} had not reached it by epoch {_epoch(self.last_epoch)}: {ending}."


@dataclasses.dataclass(frozen=True, repr=False)
class OvercostScan(Result):
    """The overcost at several thresholds: a sequence of `Overcost`, in the order of `kappas`."""

    kappas: tuple[float, ...]
    results: tuple[Overcost, ...]

    def __iter__(self) -> Iterator[Overcost]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: int) -> Overcost:
        return self.results[index]

    def __str__(self) -> str:
        rows = [("kappa", "T_early", "T_final", "overcost", "held-out minority" * any(r.held_out for r in self))]
        for result in self:
            change = result.held_out.brief if result.held_out else ""
            rows.append((f"{result.kappa:g}", _epoch(result.t_early), _epoch(result.t_final), result.brief, change))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        for note in dict.fromkeys(note for result in self for note in result.notes):
            where = [f"{result.kappa:g}" for result in self if note in result.notes]
            lines.append(note if len(where) == len(self) else f"At kappa {', '.join(where)}: {note}")
        return "\n".join(lines)


def _epoch(epoch: float | None) -> str:
    if epoch is None:
        return "-"
    return f"{epoch:.3g}" if epoch < 1 else f"{epoch:,.1f}".removesuffix(".0")
