"""Phase diagrams and curves of the high-dimensional theory."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm

from jbias.effective._results import Disparities, Simulation
from jbias.plot._style import ADVERSE, MAJORITY, MINORITY, PATH, TOTAL, UNDECIDED, axis, escape_label

_SETTINGS = {"phi": r"$\phi = d/n$", "psi": r"$\psi = m/n$", "ridge": r"ridge $\lambda$", "time": "training time $t$"}
_DISPARITIES = {"odd": ADVERSE, "edd": TOTAL, "add": PATH}


def phase_diagram(result: Disparities, ax: Axes | None = None, *, show: str = "add", thresholds: bool = True) -> Axes:
    """Colour a grid over two of phi, psi, ridge and time by "odd", "edd" or "add", and add a colour bar.

    Amplification is red and its opposite blue. Grey is where EDD vanishes, and black where a risk is divergent or
    was not solved for. `thresholds` marks those of covariances of full rank on a grid over phi and psi: solid for the
    joint model, and dashed for the separate ones. `ax.legend()` names all these.
    """
    if show not in _DISPARITIES:
        raise ValueError(f"show must be 'odd', 'edd' or 'add', but is {show!r}.")
    names = _varying(result)
    if np.ndim(result.odd) != 2 or len(names) != 2:
        raise ValueError("result must be of a grid over two settings, such as phi=rates[:, None], psi=rates.")
    ax, values = axis(ax), getattr(result, show)
    x, y = (np.log(_positive(getattr(result, name), name)) for name in names)
    corners = [np.exp(_corners(_corners(centres).T).T) for centres in (x, y)]
    known = values[np.isfinite(values) & (values > 0)]
    if show == "add":
        low, high = 0.1, 10.0
    else:  # the peaks on thresholds and the zeros would take up the whole scale
        high = np.quantile(known, 0.99) if known.size else 1.0
        low = np.clip(np.quantile(known, 0.01) if known.size else 0, high / 1e3, high / 2)
    colours = matplotlib.colormaps["RdBu_r" if show == "add" else "viridis"].with_extremes(bad="black")
    shown = np.ma.array(np.maximum(values, low / 2), mask=~np.isfinite(values))
    mesh = ax.pcolormesh(*corners, shown, norm=LogNorm(low, high), cmap=colours, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, extend="both", label=show.upper())
    vanishes = result.edd_vanishes & (show == "add")
    if vanishes.any():
        ax.pcolormesh(*corners, np.ma.masked_equal(vanishes, 0), cmap=ListedColormap([UNDECIDED]), rasterized=True)
        ax.fill([], [], color=UNDECIDED, label="EDD vanishes")
    if (shown.mask & ~vanishes).any():
        ax.fill([], [], color="black", label="divergent or unsolved")
    ax.set(xscale="log", yscale="log", xlabel=_SETTINGS[names[0]], ylabel=_SETTINGS[names[1]])
    ax.set(xlim=(corners[0].min(), corners[0].max()), ylim=(corners[1].min(), corners[1].max()))
    if thresholds and names == ["phi", "psi"]:
        least, far = np.min(corners), np.max(corners)
        style: dict[str, Any] = {"color": PATH if show == "add" else "white", "linewidth": 0.9}
        ax.plot([1, 1, far, np.nan, least, 1], [far, 1, 1, np.nan, least, 1], label="joint thresholds", **style)
        for index, p in enumerate(np.unique(result.proportions[0, 0])):
            ax.plot([p, p, far], [far, p, p], "--", label=None if index else "separate thresholds", **style)
    return ax


def risk_curves(
    result: Disparities, ax: Axes | None = None, *, show: str = "risk", x: Any = None, names: Sequence[str] = ()
) -> Axes:
    """Draw a prediction as lines, or a simulation as points with bars of two standard errors. Call it for each in turn.

    Args:
        result: of `effective.risks` or `effective.simulate`, along one axis.
        ax: the axis to draw on. `ax.legend()` names the lines.
        show: "risk", "bias" or "variance" for each group under joint and separate models, or "odd", "edd" or "add".
        x: the horizontal positions. By default they are the one of phi, psi, ridge and time that varies.
        names: the groups' names.
    """
    if show not in ("risk", "bias", "variance", *_DISPARITIES):
        raise ValueError(f"show must be 'risk', 'bias', 'variance', 'odd', 'edd' or 'add', but is {show!r}.")
    varying, groups = _varying(result), result.proportions.shape[-1]
    if np.ndim(result.odd) != 1 or (len(varying) != 1 if x is None else np.shape(x) != result.odd.shape):
        raise ValueError("result must vary along one axis, in one of phi, psi, ridge and time, or along x.")
    if len(names) not in (0, groups):
        raise ValueError(f"names must name all {groups} groups, but has {len(names)} entries.")
    ax, sampled = axis(ax), isinstance(result, Simulation)
    if x is None:
        x = getattr(result, varying[0])
        ax.set_xlabel(_SETTINGS[varying[0]])

    def draw(source: Any, index: Any, colour: Any, label: str, solid: bool = True) -> None:
        values = getattr(source, show)[index]
        values = np.where(np.isfinite(values), values, np.nan)
        if sampled:
            errors = 2 * getattr(source, f"{show}_se")[index]
            ax.errorbar(x, values, errors, fmt="o", color=colour, mfc=colour if solid else "white", ms=3.5, lw=0.8)
        else:
            ax.plot(x, values, "-" if solid else "--", color=colour, label=escape_label(label))

    if show in _DISPARITIES:
        draw(result, ..., _DISPARITIES[show], show.upper())
        if show == "add":
            ax.axhline(1, color=UNDECIDED, linewidth=0.8, zorder=0)
    else:
        for j in range(groups):
            colour, name = (MAJORITY, MINORITY)[j] if groups == 2 else f"C{j}", names[j] if len(names) else f"group {j}"
            draw(result.joint, (..., j), colour, f"joint, {name}")
            draw(result.separate, (..., j), colour, f"separate, {name}", solid=False)
    ax.set(xscale="log" if np.min(x) > 0 else "linear", ylabel=show.upper() if show in _DISPARITIES else show)
    return ax


def _varying(result: Disparities) -> list[str]:
    if not isinstance(result, Disparities):
        raise TypeError(f"result must come from effective.risks or effective.simulate, but is {type(result).__name__}.")
    return [name for name in _SETTINGS if (x := getattr(result, name)) is not None and len(np.unique(x)) > 1]


def _positive(values: np.ndarray, name: str) -> np.ndarray:
    if not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} must be positive and finite to lie on a logarithmic axis.")
    return values


def _corners(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres, ((1, 1), (0, 0)), "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2
