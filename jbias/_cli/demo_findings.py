"""The two experiments of `jbias demo`, and their picture."""

import dataclasses
from typing import Any

import numpy as np
import optax

import jbias
from jbias._core.result import Result
from jbias._training.overcost import Overcost
from jbias._training.run import Run, overcost_of

RIDGE = 1e-2
HIDDEN, STEP_SIZE, KAPPA, SEEDS = 32, 0.3, 0.9, 3
EIGHTS = {"rare": 10, "balanced": 130}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Findings(Result):
    rows: int
    minority_rows: int
    certificate: jbias.Certificate
    minority_accuracy: dict[str, float]
    overcost: dict[str, Overcost]

    def __str__(self) -> str:
        lines = [
            "1. How far apart are the models trained with and without a minority?",
            "",
            f"Odd against even on {self.rows:,} handwritten digits, of which only {self.minority_rows} are fours.",
            f"Logistic regression with ridge {RIDGE}. The stereotype is trained without the fours, the representative",
            "with them, and the gap is the distance between the two.",
            "",
            str(self.certificate),
            "",
            *([f"The two are {gap:.6f} apart."] if (gap := self.certificate.gap_estimate) else []),
            *(f"The {name} gets {share:.0%} of the fours right." for name, share in self.minority_accuracy.items()),
            "",
            "2. How much longer does a minority take to learn?",
            "",
            f"A 64-{HIDDEN}-10 network learns ten digits by full-batch descent, from eights and 1,170 other images.",
            f"The overcost is the further training that the eights need to reach {KAPPA:.0%} accuracy, once all images",
            "together have reached it.",
        ]
        for name, result in self.overcost.items():
            lines += ["", f"With {EIGHTS[name]} eights ({name}):", str(result)]
        return "\n".join(lines)


def prove() -> tuple[jbias.datasets.Dataset, jbias.Certificate, dict[str, float]]:
    data = jbias.datasets.digits()
    logits = lambda theta, images: images @ theta["weights"] + theta["intercept"]
    L1, L0 = jbias.group_losses(
        lambda theta, batch: optax.sigmoid_binary_cross_entropy(logits(theta, batch[0]), batch[1]),
        (data.X, data.y),
        data.minority,
        ridge=RIDGE,
    )
    certificate = jbias.certify(L1, L0, {"weights": np.zeros(64), "intercept": 0.0})
    accuracy = {
        name: float(np.mean((logits(theta, data.X) > 0) == data.y, where=data.minority))
        for name in ("stereotype", "representative")
        if (theta := getattr(certificate, name)) is not None
    }
    return data, certificate, accuracy


def train(eights: int) -> list[Run]:
    data = jbias.datasets.load("digits", imbalance=eights / EIGHTS["balanced"])
    model, optimizer = jbias.models.MLP(hidden=(HIDDEN,)), optax.sgd(STEP_SIZE)
    settings: dict[str, Any] = {"epochs": 3000, "batch_size": len(data.y), "until": KAPPA}
    return [jbias.train(model, data, optimizer, seed=seed, **settings) for seed in range(SEEDS)]


def run() -> tuple[Findings, dict[str, list[Run]]]:
    data, certificate, accuracy = prove()
    runs = {name: train(eights) for name, eights in EIGHTS.items()}
    overcosts = {name: overcost_of(seeds, KAPPA) for name, seeds in runs.items()}
    return Findings(len(data.y), int(data.minority.sum()), certificate, accuracy, overcosts), runs


def draw(findings: Findings, runs: dict[str, list[Run]]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    axes: Any = figure.subplots(1, 2, sharex=True, sharey=True)
    for ax, name in zip(axes, runs, strict=True):
        jbias.plot.curves(runs[name], ax, overcost=findings.overcost[name])
        ax.set_title(f"{EIGHTS[name]} eights ({name}): overcost {findings.overcost[name].brief}")
    axes[0].get_legend().remove()  # the other panel has room for it
    return figure
