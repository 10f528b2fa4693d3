"""Table 2 and Figures 3 to 8. Each is a sweep, from a TOML file beside this one, set against the paper's numbers."""

import tomllib
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import jbias
from jbias._training.run import overcost_of
from paper_figures.request import Request, markdown

KAPPA = 0.9
IMBALANCES = (0.01, 0.1, 0.3, 0.8)
# The paper's overcosts in percent, at those imbalances.
PAPER = {
    "mobilenet": {0.9: (450, 275, 166, 0), 0.99: (62, 52, 42, 0)},
    "squeezenet": {0.9: (270, 203, 150, 0), 0.99: (55, 53, 32, 0)},
    "vgg11": {0.9: (291, 171, 114, 0), 0.99: (53, 44, 25, 0)},
    "resnet18": {0.9: (292, 164, 113, 0), 0.99: (61, 49, 31, 0)},
    "vgg19": {0.9: (280, 152, 112, 0), 0.99: (70, 65, 50, 0)},
    "resnet50": {0.9: (157, 86, 68, 0), 0.99: (50, 37, 37, 0)},
    "resnet101": {0.9: (145, 90, 64, 0), 0.99: (34, 36, 26, 0)},
}
PAPER_EUROSAT, PAPER_ADULT = "45% (ResNet-18)", "416%"
HEADER = ["T_early/T_final of each seed", "Overcost", "Held-out minority", "The paper's overcost"]


def table2(request: Request) -> str:
    sweep = _sweep(request, "table2", model=request.model)
    figure, rows = Figure(figsize=(4.5 * len(sweep.kappas), 3.6), layout="constrained"), []
    for ax, kappa in zip(figure.subplots(1, len(sweep.kappas), squeeze=False)[0], sweep.kappas, strict=True):
        for index, model in enumerate(dict.fromkeys(cell.model for cell in sweep.runs)):
            results = {zeta: sweep.overcost(kappa, model=model, imbalance=zeta) for zeta in IMBALANCES}
            for zeta, result in results.items():
                cells = _cells(result, sweep.select(model=model, imbalance=zeta))
                rows.append([model, f"{kappa:.0%}", f"{zeta:.0%}", *cells, _papers(model, kappa, zeta)])
            jbias.plot.overcost(
                {f"{zeta:.0%}": each for zeta, each in results.items()}, ax, label=model, color=f"C{index}"
            )
        ax.set(title=f"$\\kappa$ = {kappa:.0%}", xlabel="share of the dogs kept, $\\zeta$")
    request.save(figure, "CIFAR-10")
    return markdown(["Model", "κ", "ζ", *HEADER], rows)


def figure3(request: Request) -> str:
    return _cifar(request, "table2", "mlp" if request.small else "resnet18", ["accuracy"])


def figure6(request: Request) -> str:
    return _appendix(request, "resnet50")


def figure7(request: Request) -> str:
    return _appendix(request, "vgg19")


def figure8(request: Request) -> str:
    return _appendix(request, "vgg11")


def figure4(request: Request) -> str:
    """The authors' bluish group cannot be recovered, so both readings of it are run."""
    sweeps = {f"bluish by {blue}": _sweep(request, "figure4", blue=blue) for blue in ("channel", "tint")}
    panels = {title: (sweep.select(), PAPER_EUROSAT) for title, sweep in sweeps.items()}
    return _draw(request, panels, ["accuracy", "loss"], "EuroSAT")


def figure5(request: Request) -> str:
    panels = {"high-income women": (_sweep(request, "figure5").select(), PAPER_ADULT)}
    return _draw(request, panels, ["accuracy", "loss"], "Adult")


def _appendix(request: Request, model: str) -> str:
    return _cifar(request, "appendix" if request.small else "table2", model, ["accuracy", "loss"])


def _cifar(request: Request, name: str, model: str, metrics: list[str]) -> str:
    sweep = _sweep(request, name, model=model, imbalances=IMBALANCES[:3])
    panels = {f"ζ = {zeta:.0%}": (sweep.select(imbalance=zeta), _papers(model, KAPPA, zeta)) for zeta in IMBALANCES[:3]}
    return _draw(request, panels, metrics, "CIFAR-10")


def _sweep(
    request: Request, name: str, model: str | None = None, imbalances: tuple[float, ...] = (), **data: str
) -> Any:
    """Run a sweep file, or a part of it. Parts share a folder, so no run is made twice."""
    file = Path(__file__).parent / ("small" if request.small else "") / f"{name}.toml"
    plan = tomllib.loads(file.read_text(encoding="utf-8"))
    plan["data"] |= data
    if imbalances:
        plan["imbalances"] = imbalances
    if model:
        models = {entry if isinstance(entry, str) else entry["name"]: entry for entry in plan["models"]}
        if model not in models:
            raise ValueError(f"{file.name} has no model {model!r}. Choose one of {', '.join(models)}.")
        plan["models"] = [models[model]]
    out = request.folder / "-".join([name, *data.values()])
    sweep = jbias.sweep(plan, out, cluster=request.cluster)
    if any(sum(run.status != "unfinished" for run in runs) < sweep.seeds for runs in sweep.runs.values()):
        raise ValueError(f"another process is still training in {out}. Run this command again when it has ended.")
    return sweep


def _draw(request: Request, panels: dict[str, tuple[Any, str]], metrics: list[str], data: str) -> str:
    """Draw each experiment's curves as they were measured. The paper's are the best so far, and hide relapses."""
    shape = (len(metrics), len(panels)) if len(panels) > 1 else (1, len(metrics))
    figure, rows = Figure(figsize=(4.2 * shape[1], 0.8 + 2.8 * shape[0]), layout="constrained"), []
    axes = figure.subplots(*shape, squeeze=False).reshape(len(metrics), len(panels))
    for column, (title, (runs, papers)) in zip(axes.T, panels.items(), strict=True):
        result = overcost_of(runs, KAPPA)
        for ax, metric in zip(column, metrics, strict=True):
            jbias.plot.curves([_raw(run.history) for run in runs], ax, metric=metric, overcost=result)
            ax.get_legend().remove()
        column[0].set_title(f"{title}: overcost {result.brief}", fontsize="medium")
        rows.append([title, *_cells(result, runs), papers])
    handles, labels = axes[0, -1].get_legend_handles_labels()
    figure.legend(handles, [*labels[:-1], "T_early to T_final"], loc="outside lower center", ncols=5, frameon=False)
    request.save(figure, f"{runs[0].settings['tags']['model']['name']} on {data}")
    return markdown(["", *HEADER], rows)


def _raw(history: dict[str, Any]) -> dict[str, Any]:
    return {name: history.get(f"raw_{name}", curve) for name, curve in history.items()}


def _cells(result: Any, runs: Any) -> list[str]:
    epochs = ", ".join(f"{run.t_early or '-'}/{run.t_final or '-'}" for run in result.runs or [result])
    if diverged := sum(run.status == "diverged" for run in runs):
        epochs += f" ({diverged} diverged)"
    return [epochs, result.brief, result.held_out.brief if result.held_out else "-"]


def _papers(model: str, kappa: float, zeta: float) -> str:
    row = PAPER.get(model, PAPER["resnet18"]).get(kappa)
    return "-" if row is None else f"{row[IMBALANCES.index(zeta)]}%" + " (ResNet-18)" * (model not in PAPER)
