"""Training curves, the losses along them, and durations."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from jbias._core.result import format_down, format_up
from jbias._losses.parameters import Parameters
from jbias.plot._style import ADVERSE, MAJORITY, MINORITY, PATH, TOTAL, UNDECIDED, axis, escape_label

if TYPE_CHECKING:
    from jbias._dynamics.debias import DebiasTime
    from jbias._dynamics.forecast import Forecast
    from jbias._dynamics.paths import Path
    from jbias._dynamics.report import PathReport
    from jbias._dynamics.unlucky import UnluckyCurve


def flow(result: "Path | UnluckyCurve", ax: Axes | None = None, *, arrows: bool = True, **style: Any) -> Axes:
    """Draw one or many curves of two parameters, from `flow`, `gradient_descent` or `unlucky_curve`.

    A dot marks each start, and an arrow the way. `style` goes to `Axes.plot`, and a `label` appears once in a legend.
    """
    if result.ts is None:
        raise ValueError(f"result has no curve to draw: {result.reason}")
    shape = np.shape(result.ts)
    curves = _points(result.thetas, shape).reshape(-1, shape[-1], 2)
    if hasattr(result, "stop_theta"):
        curves = np.concatenate([curves, _points(result.stop_theta, shape[:-1]).reshape(-1, 1, 2)], 1)
    ax = axis(ax)
    if "label" in style:
        style["label"] = escape_label(style["label"])
    if not {"color", "c"} & style.keys():
        style["color"] = PATH
    if not {"linewidth", "lw"} & style.keys():
        style["linewidth"] = 1.1
    for curve in curves:
        curve = curve[np.isfinite(curve).all(1)]
        (line,) = ax.plot(*curve.T, **style)
        style.pop("label", None)
        shared: dict[str, Any] = {"color": line.get_color(), "alpha": line.get_alpha(), "zorder": line.get_zorder()}
        ax.plot(*curve[:1].T, "o", markersize=3, **shared)
        travelled = np.append(0, np.hypot(*np.diff(curve, axis=0).T).cumsum())
        if arrows and travelled[-1] > 0:
            tail, head = np.array([np.interp(travelled[-1] * np.array([0.399, 0.4]), travelled, x) for x in curve.T]).T
            arrow = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "linewidth": 0, "mutation_scale": 11} | shared
            ax.annotate("", head, tail, arrowprops=arrow)
    return ax


def _points(thetas: Any, shape: tuple[int, ...]) -> np.ndarray:
    leaves = [np.asarray(leaf, float).reshape(*shape, -1) for leaf in Parameters(thetas).floats.values()]
    points = np.concatenate(leaves, -1)
    if points.shape[-1] != 2:
        raise ValueError(
            f"result has {points.shape[-1]} parameters, and plot.flow draws two. "
            "For any other number, draw jbias.path_report with plot.path_losses."
        )
    return points


def path_losses(result: "PathReport", ax: Axes | None = None) -> Axes:
    """Draw each group's loss along one path, and shade the times at which it is in the majority-adverse zone."""
    if np.ndim(result.ts) != 1:
        raise ValueError("result holds many paths. Pick one with jax.tree.map(lambda x: x[0], result).")
    ax, ts = axis(ax), np.asarray(result.ts)
    ax.plot(ts, result.majority_loss, color=MAJORITY, label="majority, $L_1$")
    ax.plot(ts, result.minority_loss, color=MINORITY, label="minority, $L_0$")
    if (adverse := np.asarray(result.zones.majority_adverse)).any():
        band = {"color": ADVERSE, "alpha": 0.2, "linewidth": 0, "transform": ax.get_xaxis_transform()}
        ax.fill_between(ts, 0, 1, where=adverse.tolist(), label="majority-adverse zone", **band)  # type: ignore[arg-type]
    ax.set(xlabel="time", ylabel="loss")
    ax.legend()
    return ax


def debias_time(result: "DebiasTime", ax: Axes | None = None) -> Axes:
    """Draw what remains of the gap and of the minority's loss on the way from the stereotype, and the proved bounds."""
    if result.ts is None or result.distances is None:
        raise ValueError(f"result has no curve to draw: {result.reason}")
    ax, later = axis(ax), result.ts > 0
    _decay(ax, result.ts[later], result.distances[later], result.time, result.eps, TOTAL, "gap")
    if result.losses is not None:
        _decay(ax, result.ts[later], result.losses[later], result.loss_time, result.eps, MINORITY, "fall of $L_0$")
    ax.axhline(result.eps, color=UNDECIDED, linewidth=0.8, zorder=0)
    if result.lower_bound is not None:
        label = f"gap: at least {format_down(result.lower_bound)} (proved)"
        ax.axvline(result.lower_bound, color=TOTAL, linestyle=":", linewidth=1, label=label)
    if result.upper_bound is not None:
        label = f"gap: at most {format_up(result.upper_bound)} (proved)"
        ax.axvline(result.upper_bound, color=TOTAL, linestyle="--", linewidth=1, label=label)
    ax.set(xscale="log", yscale="log", ylim=(result.eps / 3, None))
    ax.set(xlabel="time from the stereotype", ylabel="share that remains")
    ax.legend(loc="lower left")
    return ax


def forecast(result: "Forecast", ax: Axes | None = None) -> Axes:
    """Draw the forecast distance to the end of training against the time from now."""
    if result.ts is None or result.distances is None or result.within is None:
        raise ValueError(f"result has no curve to draw: {result.reason}")
    ax = axis(ax)
    _decay(ax, result.ts, result.distances, result.time, result.distances[-1], TOTAL, "forecast")
    ax.axhline(result.within, color=UNDECIDED, linewidth=0.8, zorder=0)
    ax.set(yscale="log" if result.time else "linear", xlabel="time from now", ylabel="distance to the end of training")
    ax.legend()
    return ax


def _decay(ax: Axes, ts: Any, values: Any, time: float | None, level: float, color: str, name: str) -> None:
    ax.plot(ts, values, color=color, label=f"{name}: {'not reached' if time is None else f'about {time:.4g}'}")
    if time is not None:
        ax.plot(time, level, "o", color=color, markersize=5)
