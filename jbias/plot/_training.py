"""Curves of training by epoch, and overcosts."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jbias._training.overcost_result import Overcost, OvercostScan
from jbias.plot._style import ADVERSE, MINORITY, PATH, TOTAL, UNDECIDED, axis, escape_label, escape_text

_ROWS = {"training": [""], "held_out": ["test_"], "both": ["", "test_"]}


def curves(
    runs: Any, ax: Axes | None = None, *, metric: str = "accuracy", rows: str = "both", overcost: Overcost | None = None
) -> Axes:
    """Draw the accuracy or the loss by epoch, on all rows and on the minority's. Held-out curves are dashed.

    Args:
        runs: a `Run` or its history, or a list with one for each seed. Seeds are drawn faintly, and their mean is
            drawn at the epochs that all of them have.
        metric: "accuracy" or "loss".
        rows: "training", "held_out" or "both".
        overcost: a result whose threshold and extra epochs are marked.
    """
    if metric not in ("accuracy", "loss") or rows not in _ROWS:
        raise ValueError(f"metric must be accuracy or loss, and rows one of {', '.join(_ROWS)}: {metric!r}, {rows!r}.")
    seeds = runs if isinstance(runs, Sequence) else [runs]
    histories: list[Any] = [getattr(run, "history", run) for run in seeds]
    if not histories or not all(_ROWS[rows][0] + metric in history for history in histories):
        raise ValueError(f"runs must be one or more runs, or histories with the column {_ROWS[rows][0] + metric!r}.")
    ax, shared_epochs = axis(ax), functools.reduce(np.intersect1d, (history["epoch"] for history in histories))
    shared_indices = [np.intersect1d(history["epoch"], shared_epochs, return_indices=True)[1] for history in histories]
    shared_epochs = np.asarray(histories[0]["epoch"])[shared_indices[0]]
    for prefix in _ROWS[rows]:
        for group, label, color in (("", "all rows", TOTAL), ("minority_", "minority", MINORITY)):
            column = prefix + group + metric
            if not all(column in history for history in histories):
                continue
            style: dict[str, Any] = {"color": color, "linestyle": "--" if prefix else "-"}
            if len(histories) > 1:
                for history in histories:
                    ax.plot(history["epoch"], history[column], linewidth=0.6, alpha=0.35, **style)
            pairs = zip(histories, shared_indices, strict=True)
            mean = np.mean([np.asarray(history[column])[indices] for history, indices in pairs], axis=0)
            ax.plot(shared_epochs, mean, label=label + ", held out" * bool(prefix), **style)
    if overcost is not None:
        _mark(ax, overcost, metric == "accuracy")
    if metric == "accuracy":
        ax.set_ylim(-0.02, 1.02)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set(xlabel="epoch", ylabel=metric)
    ax.legend(fontsize="small")
    return ax


def _mark(ax: Axes, result: Overcost, with_threshold: bool) -> None:
    if not isinstance(result, Overcost):
        raise TypeError(f"overcost must be the result of jbias.overcost at one kappa, not {type(result).__name__}.")
    label = f"overcost at {100 * result.kappa:g}%: {result.brief}"
    if with_threshold:
        ax.axhline(result.kappa, color=UNDECIDED, linewidth=0.8, zorder=0)
    if result.t_early is None:
        ax.plot([], [], " ", label=label)
    else:
        end = result.last_epoch if result.t_final is None else result.t_final
        color = ADVERSE if end >= result.t_early else UNDECIDED  # grey where the minority was first
        ax.axvspan(result.t_early, end, color=color, alpha=0.12, linewidth=0, label=label)


def overcost(results: Any, ax: Axes | None = None, *, label: str | None = None, color: str = PATH) -> Axes:
    """Draw overcosts over kappa, or over the keys of a dictionary of results, such as imbalances or models.

    Large marks are means and small ones are seeds. A triangle is a lower bound: the minority never reached kappa. A
    cross on the axis stands where there is not even that.
    """
    named = results if isinstance(results, Mapping) else None
    if named is None:
        scan = results if isinstance(results, OvercostScan) else [results]
        named = {getattr(result, "kappa", None): result for result in scan}
    if not named or not all(isinstance(result, Overcost) for result in named.values()):
        raise TypeError("results must come from jbias.overcost, or be a dictionary of its results at one kappa each.")
    ax, positions = axis(ax), list(map(escape_text, named))
    ax.plot(
        positions, np.array([result.value for result in named.values()], float), color=color, label=escape_label(label)
    )
    for position, result in zip(positions, named.values(), strict=True):
        for each, size, alpha in [*((run, 3.5, 0.4) for run in result.runs), (result, 7, 1.0)]:
            style: dict[str, Any] = {"color": color, "markersize": size, "alpha": alpha}
            if each.value is not None:
                ax.plot([position], [each.value], "o", **style)
            elif each.at_least is not None:
                ax.plot([position], [each.at_least], "^", markerfacecolor="none", **style)
            elif each is result:
                (x,) = np.atleast_1d(ax.convert_xunits(position))
                ax.plot([x], [0], "x", transform=ax.get_xaxis_transform(), clip_on=False, **style)
                ax.update_datalim([(x, 0)], updatey=False)
    if any(result.value is None and result.at_least is not None for result in named.values()):
        ax.plot([], [], "^", color=color, markerfacecolor="none", label="at least")
    ax.axhline(0, color=UNDECIDED, linewidth=0.8, zorder=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylabel("overcost")
    if named is not results:
        ax.set_xlabel("threshold $\\kappa$")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small")
    return ax
