"""Zones on a grid: the paper's Figure 1."""

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from jbias._dynamics.slices import ZoneSlice
from jbias._dynamics.zones import Zones
from jbias.plot._style import ADVERSE, MAJORITY, MINORITY, PATH, TOTAL, UNDECIDED, axis

_MARKS = {
    "stereotype": ("s", MAJORITY, 7),
    "representative": ("*", TOTAL, 13),
    "minority's optimum": ("D", MINORITY, 7),
    "start": ("o", PATH, 7),
}


def zones(result: Zones, points: Any, ax: Axes | None = None, *, group: str = "majority") -> Axes:
    """Draw a group's training zone in white and its adverse zone in red. Cells with a corner in neither are grey.

    Args:
        result: `jbias.zones(L1, L0, points, batch_ndim=2)`.
        points: the grid, with shape (rows, columns, 2), or as a pytree of two (rows, columns) arrays.
        ax: the axis to draw on. `ax.legend()` names the zones.
        group: "majority" or "minority".
    """
    if group not in ("majority", "minority"):
        raise ValueError(f"group must be 'majority' or 'minority', but is {group!r}.")
    shape = np.shape(result.finite)
    if len(shape) != 2 or min(shape) < 2:
        raise ValueError(f"result must be of a grid, from batch_ndim=2, but has shape {shape}.")
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(points) if np.shape(leaf)[:2] == shape]
    if sum(leaf.size for leaf in leaves) != 2 * np.size(result.finite):
        raise ValueError(
            f"points must be the grid of result, with shape {(*shape, 2)}. For more than two parameters, use "
            "jbias.zone_slice."
        )
    x, y = np.concatenate([leaf.reshape(*shape, -1) for leaf in leaves], -1).astype(float).transpose(2, 0, 1)
    return label_parameters(fill(axis(ax), x, y, getattr(result, f"{group}_alignment"), group))


def zone_slice(result: ZoneSlice, ax: Axes | None = None, *, group: str = "majority", levels: int = 8) -> Axes:
    """Draw the zones of a slice, `levels` level curves of L, and those of its three points that are in view."""
    ax = zones(result.zones, result.points, ax, group=group)
    loss = np.ma.masked_invalid(result.majority_loss + result.minority_loss)
    if levels and loss.count() and loss.min() < loss.max():
        heights = np.unique(np.quantile(loss.compressed(), np.linspace(0.1, 0.97, levels) ** 2))
        ax.contour(result.x, result.y, loss, heights, colors=PATH, linewidths=0.5, linestyles="solid", alpha=0.5)
        ax.plot([], [], color=PATH, linewidth=0.5, alpha=0.5, label="level curves of $L$")
    for name, (x, y) in result.anchors.items():
        if result.x[0] <= x <= result.x[-1] and result.y[0] <= y <= result.y[-1]:
            mark(ax, name, (x, y))
    ax.set(xlabel="towards the representative", ylabel="towards the start")
    if 1 / 3 < np.ptp(result.x) / np.ptp(result.y) < 3:
        ax.set_aspect("equal")
    return ax


def fill(ax: Axes, x: np.ndarray, y: np.ndarray, alignment: Any, group: str) -> Axes:
    """Colour by the sign of `alignment`, with the boundary interpolated between the grid's points."""
    values = np.clip(np.asarray(alignment, float), -1e300, 1e300)
    missing = np.isnan(values)
    if missing.any():  # the cells that are left unfilled show this
        ax.contourf(x, y, np.zeros_like(values), [-1, 1], colors=[UNDECIDED], zorder=0)
    if not missing.all():
        shown = np.ma.array(values, mask=missing)
        for colour, most in (("white", 2e300), (ADVERSE, 0)):  # one over the other, so that no seam shows
            ax.contourf(x, y, shown, [-2e300, most], colors=[colour], corner_mask=False, antialiased=True, zorder=0)
    keys = {f"{group}-training zone": "white", f"{group}-adverse zone": ADVERSE}
    for label, colour in (keys | {"not finite": UNDECIDED} if missing.any() else keys).items():
        ax.fill([], [], facecolor=colour, edgecolor=PATH, linewidth=0.5, label=label)
    return ax


def mark(ax: Axes, name: str, point: Any) -> None:
    marker, colour, size = _MARKS[name]
    ax.plot(*point, marker, color=colour, markersize=size, mec="white", mew=0.7, label=name, zorder=5)


def label_parameters(ax: Axes) -> Axes:
    ax.set(xlabel=r"$\theta^{(1)}$", ylabel=r"$\theta^{(2)}$")  # the paper's subscripts name groups
    return ax
