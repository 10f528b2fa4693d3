"""Pictures of what `LeastSquares` returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jbias._dynamics.comparison import Comparison, WeightPath
from jbias._dynamics.quadric import Quadric
from jbias.plot._style import MAJORITY, MINORITY, PATH, TOTAL, axis, escape_text
from jbias.plot._zones import fill, label_parameters, mark

# field: label, colour, line style, marker
_SERIES = {
    "paper": ("paper's bound", MAJORITY, ":", "^"),
    "sharp": ("sharp bound", TOTAL, "--", "s"),
    "exact": ("exact", PATH, "-", "o"),
}


def adverse_zone(zone: Quadric, ax: Axes | None = None, *, window: Any = None) -> Axes:
    """Draw the exact adverse zone of a problem with two parameters, and the two minimisers on its boundary.

    `window` is ((least x, most x), (least y, most y)). The default shows a bounded zone whole.
    """
    if len(zone.optimum) != 2:
        raise ValueError(f"zone has {len(zone.optimum)} parameters, but a picture needs 2. Use jbias.zone_slice.")
    if window is None:
        middle, reach = (zone.optimum + zone.representative) / 2, 2 * np.hypot(*(zone.optimum - zone.representative))
        if zone.semi_axes is not None:
            middle, reach = zone.center, 1.3 * zone.semi_axes[0]
        window = np.add.outer(middle, np.array([-1, 1]) * (reach or 1))
        ax = axis(ax)
        ax.set_aspect("equal")
    x, y = np.meshgrid(*(np.linspace(low, high, 601) for low, high in window))
    ax = label_parameters(fill(axis(ax), x, y, zone.alignment(np.stack([x, y], -1)), zone.group))
    mark(ax, "stereotype" if zone.group == "majority" else "minority's optimum", zone.optimum)
    mark(ax, "representative", zone.representative)
    ax.set(xlim=window[0], ylim=window[1])
    return ax


def bounds(comparisons: Comparison | Sequence[Comparison], ax: Axes | None = None) -> Axes:
    """Draw how loose bounds are: one row a statement, with each bound over the exact value on a log scale.

    A bound that is missing or zero, or whose exact value is missing, zero or infinite, gets no mark.
    """
    rows = [comparisons] if isinstance(comparisons, Comparison) else list(comparisons)
    if any(np.ndim(row.exact) for row in rows):
        raise ValueError("comparisons must each hold one value. For one with times, use jbias.plot.curve_distance.")
    ax = axis(ax)
    exact = np.array([row.exact for row in rows], float)
    ax.axvline(1, color=PATH, linewidth=1, label="exact")
    for field, size in (("sharp", 7), ("paper", 6)):
        label, colour, _, marker = _SERIES[field]
        with np.errstate(all="ignore"):
            ratios = np.array([getattr(row, field) for row in rows], float) / exact
        ratios[~np.isfinite(ratios) | (ratios <= 0)] = np.nan
        ax.plot(ratios, range(len(rows)), marker, color=colour, markersize=size, label=label)
    ax.set_yticks(range(len(rows)), [escape_text(row.name) for row in rows])
    ax.set(xscale="log", xlabel="bound / exact value", ylim=(len(rows) - 0.5, -0.5))
    ax.grid(axis="y", linewidth=0.4)
    return ax


def curve_distance(result: Comparison, ax: Axes | None = None) -> Axes:
    """Draw `LeastSquares.proposition1(start, ts)`: the distance between the two flows, under its bounds."""
    if result.ts is None or result.ts.ndim != 1:
        raise ValueError("result must come from proposition1(start, ts), with a list of times.")
    ax = _lines(axis(ax), result.ts, result.paper, result.sharp, result.exact)
    ax.set(xlabel="time", ylabel="distance between the flows of $L$ and $L_1$")
    return ax


def weight_path(path: WeightPath, ax: Axes | None = None) -> Axes:
    """Draw the gap against the minority's weight, under Theorem 2's bounds. The scales are logarithmic."""
    ax = _lines(axis(ax), _weights(path), path.paper, path.sharp, path.gap)
    ax.set_xscale("log", nonpositive="mask")
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="minority's weight $w$", ylabel="distance from the stereotype")
    return ax


def tradeoff(path: WeightPath, ax: Axes | None = None) -> Axes:
    """Draw what each gain in the minority's loss costs the majority, with the weights 0 and 1 marked if present."""
    ax, weights = axis(ax), _weights(path)
    order = np.argsort(weights)
    ax.plot(path.majority_loss[order], path.minority_loss[order], color=MINORITY, label="minimisers of $L_1 + w L_0$")
    for name, weight in (("stereotype", 0), ("representative", 1)):
        for index in np.flatnonzero(abs(weights - weight) <= 1e-12 * weight)[:1]:
            mark(ax, name, (path.majority_loss[index], path.minority_loss[index]))
    ax.set(xlabel="majority's loss $L_1$", ylabel="minority's loss $L_0$")
    return ax


def _weights(path: WeightPath) -> np.ndarray:
    if path.weights.ndim != 1:
        raise ValueError(f"path must be over a list of weights, but they have shape {path.weights.shape}.")
    return path.weights


def _lines(ax: Axes, x: np.ndarray, *series: Any) -> Axes:
    order = np.argsort(x)
    for (label, colour, style, _), values in zip(_SERIES.values(), series, strict=True):
        if values is not None:
            ax.plot(x[order], values[order], style, color=colour, label=label)
    return ax
