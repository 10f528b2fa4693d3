"""Table 1: the way from the stereotype to the representative on CIFAR-2.

The paper's numbers come from the authors' stopping rules, so those are used. At the small scale a convex model is run
too, under those rules and to convergence, to show what they measure.
"""

import json
import statistics
from typing import Any

from matplotlib.figure import Figure

import jbias
from jbias._training.storage.files import write_atomically
from paper_figures.request import Request, markdown

COLUMNS = {
    "debias_time": ("Debiasing time", ",.0f"),
    "gap": ("Gap", ".4f"),
    "max_gap": ("Largest change", ".4f"),
    "relative_gap": ("Relative gap", ".5f"),
    "drift": ("Drift", ".0%"),
}
PAPER = ["469 ± 9.4", "0.6723 ± 0.0083", "0.0353 ± 0.0047", "0.00602 ± 0.00007", "-"]
_AUTHORS = {"step_size": 0.01, "protocol": "authors", "max_steps": 5000}
_LINEAR = {"model": {"name": "mlp", "classes": 1, "hidden": []}, "data": {"size": 8, "augment": False}, "seeds": 3}
_RIDGE = {"step_size": 0.05, "ridge": 0.03, "max_steps": 50_000}
LARGE = {
    "ResNet-18, authors' rules": {
        "model": {"name": "resnet18", "classes": 2},
        "data": {},
        "seeds": 30,
        "descent": _AUTHORS,
    }
}
SMALL = {
    "narrow ResNet-18, authors' rules": {
        "model": {"name": "resnet18", "classes": 2, "width": 4},
        "data": {"size": 16, "per_class": 250},
        "seeds": 3,
        "descent": _AUTHORS,
    },
    "logistic, authors' rules": _LINEAR | {"descent": _RIDGE | {"protocol": "authors"}},
    "logistic, to convergence": _LINEAR | {"descent": _RIDGE | {"protocol": "clean"}},
}


def make(request: Request) -> str:
    experiments: dict[str, Any] = SMALL if request.small else LARGE
    figure, rows, reasons = Figure(figsize=(max(6, 3.8 * len(experiments)), 3.4), layout="constrained"), [], []
    for ax, (name, settings) in zip(
        figure.subplots(1, len(experiments), squeeze=False)[0], experiments.items(), strict=True
    ):
        runs = [_run(request, name, settings, seed) for seed in range(settings["seeds"])]
        rows.append([name, *(_summary([run[field] for run in runs], form) for field, (_, form) in COLUMNS.items())])
        reasons += [f"{name}, seed {seed}: {run['reason']}" for seed, run in enumerate(runs) if run["reason"]]
        for run in runs:
            (line,) = ax.plot(run["distances"], linewidth=1)
            if (time := run["debias_time"]) is not None:
                ax.plot(time, run["distances"][time], "o", color=line.get_color())
        ax.set(xlabel="steps on the whole loss", ylabel="distance from the stereotype")
        ax.set_title(name, fontsize="medium")
    request.save(figure, "CIFAR-2. A dot marks the debiasing time")
    table = markdown(
        ["", *(title for title, _ in COLUMNS.values())], [*rows, ["the paper: ResNet-18, 30 runs", *PAPER]]
    )
    return "\n\n".join([table, *reasons])


def _run(request: Request, name: str, settings: dict[str, Any], seed: int) -> dict[str, Any]:
    """Return one run's numbers, which are kept on disk with their settings."""
    file = request.folder / "table1" / f"{''.join(filter(str.isalnum, name))}-seed{seed}.json"
    header = {"version": 1, "settings": settings}
    if file.exists() and header.items() <= (saved := json.loads(file.read_text())).items():
        return saved
    data = jbias.datasets.cifar2(**settings["data"])
    result = jbias.stereotype_gap(jbias.models.create(**settings["model"]), data, seed=seed, **settings["descent"])
    fields = (*COLUMNS, "reason", "stereotype_steps", "minority_accuracy")
    run = header | {field: getattr(result, field) for field in fields} | {"distances": result.distances.tolist()}
    file.parent.mkdir(exist_ok=True)
    write_atomically(file, json.dumps(run))
    return run


def _summary(values: list[Any], form: str) -> str:
    if missing := values.count(None):
        return f"none in {missing} of {len(values)} runs"
    return f"{statistics.fmean(values):{form}} ± {statistics.stdev(values):{form}}"
