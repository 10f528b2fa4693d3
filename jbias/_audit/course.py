"""The course of training: each group's curves, the overcost or the plateau, and what more training would buy."""

import dataclasses

import numpy as np

from jbias._audit.estimates import ByGroup, summarise_held_out
from jbias._audit.learner import Learner, Path, blocks
from jbias._audit.study import Study
from jbias._core.result import Result
from jbias._training.overcost import Overcost, OvercostScan, overcost

_KAPPAS = (0.5, 0.6, 0.7, 0.8, 0.9)
_SETTLED = 0.01  # of accuracy


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Course(Result):
    """One run of training on every training row. Nothing here is proved.

    Attributes:
        epochs: those at which it was measured: all to 40, and then at most a tenth apart. Other epochs in this result
            are as coarse.
        training: "accuracy" and "loss", each as curves for "overall", "majority" and "minority".
        held_out: likewise.
        converged: the run ended at the optimum, so its last values are what endless training gives.
        stop: the epoch at which training would usually end.
        settled: for each group, the epoch from which its training accuracy stays within a point of its last value.
        loss_settled: the epoch from which the minority's training loss stays within 1% of its range of its last value.
        gain: the change in held-out accuracy from `stop` to the end.
        overcost: the paper's measure at the `kappa` that was asked for.
        overcosts: the same at several thresholds.
    """

    epochs: np.ndarray
    training: dict[str, dict[str, np.ndarray]]
    held_out: dict[str, dict[str, np.ndarray]]
    converged: bool
    stop: int
    settled: dict[str, int]
    loss_settled: int
    gain: ByGroup
    overcost: Overcost
    overcosts: OvercostScan

    def __str__(self) -> str:
        return (
            f"{self.overcost}\nChange in held-out accuracy from epoch {self.stop:,} to {self.epochs[-1]:,}: {self.gain}"
        )


def course(study: Study, learner: Learner, path: Path, kappa: float) -> Course:
    training, held_out = (_curves(study, learner, path.thetas, rows) for rows in (study.train, study.held_out))
    stop = learner.stop(path, training["accuracy"]["overall"], training["loss"]["overall"])
    right = study.right(learner.scores(path.thetas[[path.at(stop), -1]], study.X[study.held_out]))
    every_epoch = lambda curve: np.repeat(curve, np.diff(path.epochs, append=path.epochs[-1] + 1))
    kappas = sorted({*_KAPPAS, kappa})
    scan = overcost(
        every_epoch(training["accuracy"]["overall"]),
        every_epoch(training["accuracy"]["minority"]),
        kappas,
        held_out=every_epoch(held_out["accuracy"]["overall"]),
        held_out_minority=every_epoch(held_out["accuracy"]["minority"]),
        minority_rows=int(study.minority[study.train].sum()),
        held_out_minority_rows=int(study.minority[study.held_out].sum()),
    )
    if path.converged:
        scan = OvercostScan(scan.kappas, tuple(_at_the_optimum(each, training["accuracy"]) for each in scan))
    loss = training["loss"]["minority"]
    return Course(
        epochs=path.epochs,
        training=training,
        held_out=held_out,
        converged=path.converged,
        stop=stop,
        settled={group: _settled(path, curve, _SETTLED) for group, curve in training["accuracy"].items()},
        loss_settled=_settled(path, loss, 0.01 * np.ptp(loss)),
        gain=summarise_held_out(study, right[1] - right[0]),
        overcost=scan[kappas.index(kappa)],
        overcosts=scan,
    )


def _curves(study: Study, learner: Learner, thetas: np.ndarray, rows: slice) -> dict[str, dict[str, np.ndarray]]:
    X, targets, labels, minority = study.X[rows], study.targets[:, rows], study.labels[rows], study.minority[rows]
    groups = np.column_stack([np.ones(len(X)), ~minority, minority])
    sums = np.zeros((2, len(thetas), 3))
    for part in blocks(len(X), 256):
        scores = learner.scores(thetas, X[part])
        sums[0] += (study.task.decide(scores) == labels[part]) @ groups[part]
        sums[1] += study.task.loss(scores, targets[:, part]) @ groups[part]
    named = lambda means: dict(zip(("overall", "majority", "minority"), means.T, strict=True))
    return {"accuracy": named(sums[0] / groups.sum(0)), "loss": named(sums[1] / groups.sum(0))}


def _settled(path: Path, curve: np.ndarray, tolerance: float) -> int:
    away = np.flatnonzero(abs(curve - curve[-1]) > tolerance)
    return int(path.epochs[away[-1] + 1 if len(away) else 0])


def _at_the_optimum(result: Overcost, accuracy: dict[str, np.ndarray]) -> Overcost:
    """A curve alone cannot always tell late from never, but a run that has converged can."""
    if result.status == "reached":
        return result
    level = lambda epoch, group: float(accuracy[group][-1]) if epoch is None else None
    plateau, overall = level(result.t_final, "minority"), level(result.t_early, "overall")
    return dataclasses.replace(result, status="plateau", plateau=plateau, overall_plateau=overall, notes=())
