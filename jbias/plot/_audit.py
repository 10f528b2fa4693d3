"""The pictures of an audit. They hold no text from the user's table."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter, StrMethodFormatter

from jbias.plot._style import MAJORITY, MINORITY, PATH, TOTAL, UNDECIDED, axis

_REMEDIES = {
    "threshold": ("D", MAJORITY, "moved threshold"),
    "stopped": ("X", PATH, "usual stop"),
    "longer": ("^", TOTAL, "ten times longer"),
    "whitened": ("v", UNDECIDED, "whitened"),
}


def audit_curves(audit: Any, ax: Axes | None = None, *, measure: str = "accuracy") -> Axes:
    """Draw each group's "accuracy" or "loss" against the epoch: solid on training rows and dashed on held-out ones."""
    if measure not in ("accuracy", "loss"):
        raise ValueError(f"measure must be 'accuracy' or 'loss', but is {measure!r}.")
    ax, time = axis(ax), audit.time
    for group, colour, name in (("majority", MAJORITY, "everyone else"), ("minority", MINORITY, "the group")):
        ax.plot(time.epochs, time.training[measure][group], color=colour, label=name)
        ax.plot(time.epochs, time.held_out[measure][group], "--", color=colour, linewidth=1.2)
    ax.plot([], [], "--", color=PATH, linewidth=1.2, label="held out")
    ax.axvline(time.stop, color=PATH, linestyle=":", linewidth=1, label="usual stop")
    ax.set(xscale="log", xlabel="epoch", ylabel=measure)
    ax.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_locator=NullLocator())
    if measure == "accuracy":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def audit_control(audit: Any, ax: Axes | None = None) -> Axes:
    """Draw how far leaving out each group moves the parameters, against the share of its own decisions that flip."""
    if audit.control is None:
        raise ValueError("this audit has no random groups. Run it with controls=20.")
    ax, plain = axis(ax), audit.control
    kinds = (plain, UNDECIDED, "random groups"), (audit.matched_control, MAJORITY, "random, same labels")
    for control, colour, name in kinds:
        if control:
            ax.plot(control.distance.random, control.group_flips.random, "o", color=colour, alpha=0.7, label=name)
    ax.plot(plain.distance.observed, plain.group_flips.observed, "D", color=MINORITY, markersize=9, label="the group")
    ax.update_datalim([(0, 0), (0, 0.01)])
    ax.autoscale_view()
    ax.set(xlabel="distance that the parameters move", ylabel="own decisions that flip")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def audit_remedies(audit: Any, ax: Axes | None = None) -> Axes:
    """Draw the held-out accuracy of the group against that of everyone else, for each remedy."""
    ax = axis(ax)
    place = lambda remedy: (remedy.accuracy.minority.value, remedy.accuracy.majority.value)
    sweep = sorted(
        (each for each in audit.remedies if each.kind in ("none", "weight")), key=lambda each: each.setting or 1
    )
    ax.plot(*np.transpose([place(each) for each in sweep]), "o-", color=MINORITY, label="the group's weight")
    for each in sweep:
        ax.annotate(f"{each.setting or 1:.3g}", place(each), (5, 5), textcoords="offset points")
    for each in audit.remedies:
        if each.kind in _REMEDIES:
            marker, colour, name = _REMEDIES[each.kind]
            ax.plot(*place(each), marker, color=colour, markersize=6, label=name)
    ax.margins(0.12)
    ax.locator_params(nbins=5)
    ax.set(xlabel="accuracy of the group", ylabel="accuracy of everyone else")
    for side in (ax.xaxis, ax.yaxis):
        side.set_major_formatter(PercentFormatter(1))
    return ax
