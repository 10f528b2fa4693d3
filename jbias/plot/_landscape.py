"""Proved results in the plane: a certificate's two points, a census, and a map of cells."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Circle, Rectangle

from jbias.plot._style import ADVERSE, MAJORITY, TOTAL, UNDECIDED, axis
from jbias.plot._zones import mark

if TYPE_CHECKING:
    from jbias._dynamics.zone_map import ZoneMap
    from jbias._proof.census import Census
    from jbias._proof.certificate import Certificate

_KINDS = ("minimum", "o"), ("saddle", "X"), ("maximum", "^")
_ROLES = ("stereotype", MAJORITY), ("representative", TOTAL)


def predictors(result: "Certificate", ax: Axes | None = None) -> Axes:
    """Mark the stereotype and the representative of a certificate with two parameters."""
    ax = axis(ax)
    for role, _ in _ROLES:
        if (theta := getattr(result, role)) is not None:
            mark(ax, role, _coordinates(theta))
    return ax


def critical_points(result: "Census", ax: Axes | None = None, *, balls: bool = True) -> Axes:
    """Mark a census in two parameters by index, and shade its undecided boxes.

    With `balls`, circle each stereotype with the sharp radius of Theorem 3, if that was proved.
    """
    ax = axis(ax)
    undecided = np.concatenate([result.undecided_stereotypes, result.undecided_representatives])
    _require_plane(undecided.shape[-1])
    for number, (lower, upper) in enumerate(undecided):
        ax.add_patch(Rectangle(lower, *(upper - lower), color=UNDECIDED, label=None if number else "undecided"))
    if balls and (radius := result.theorem1.sharp_bound) is not None:
        for number, point in enumerate(result.stereotypes):
            x, y = _coordinates(point.theta)
            label = None if number else "ball of Theorem 3, sharp"
            ax.add_patch(Circle((x, y), radius, fill=False, color=MAJORITY, ls="--", lw=0.8, zorder=4, label=label))
    for (role, colour), points in zip(_ROLES, (result.stereotypes, result.representatives), strict=True):
        for index, (kind, marker) in enumerate(_KINDS):
            if chosen := [point.theta for point in points if point.index == index]:
                _mark(ax, chosen, colour, marker, f"{role}, {kind}")
    return ax


def zone_map(result: "ZoneMap", ax: Axes | None = None) -> Axes:
    """Draw a map in two parameters: red where proved adverse, white where proved not, grey where undecided."""
    ax = axis(ax)
    _require_plane(len(result.edges))
    codes = 1 * result.adverse + 2 * result.undecided
    colours = ListedColormap(["white", ADVERSE, UNDECIDED])
    ax.pcolormesh(*result.edges, codes.T, cmap=colours, vmin=0, vmax=2, rasterized=True)
    for colour, label in ((ADVERSE, f"proved {result.group}-adverse"), (UNDECIDED, "undecided")):
        ax.fill([], [], color=colour, label=label)
    return ax


def _mark(ax: Axes, thetas: list[Any], colour: str, marker: str, label: str) -> None:
    x, y = np.array([_coordinates(theta) for theta in thetas]).T
    ax.plot(x, y, marker, color=colour, markeredgecolor="white", markeredgewidth=0.5, ms=5.5, zorder=5, label=label)


def _coordinates(theta: Any) -> np.ndarray:
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(theta) if np.asarray(leaf).dtype == float])
    _require_plane(len(flat))
    return flat


def _require_plane(size: int) -> None:
    if size != 2:
        raise ValueError(f"result has {size} parameter(s), and only two can be drawn. See jbias.zone_slice for more.")
