"""The report: one HTML page with its pictures inside it."""

import base64
import functools
import io
import math
from collections.abc import Callable
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jbias._audit import summary
from jbias._audit.estimates import percent
from jbias._audit.findings import Audit
from jbias._audit.headline import describe_verdict
from jbias._core.escaping import escape_unprintable
from jbias._core.result import format_down, format_up
from jbias.plot._audit import audit_control, audit_curves, audit_remedies
from jbias.plot._zones import zone_slice

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jbias",  # so that the same audit gives the same bytes
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render(audit: Audit) -> str:
    drawings: dict[str, Callable[[Axes], Any]] = {
        "accuracy": functools.partial(audit_curves, audit),
        "loss": functools.partial(audit_curves, audit, measure="loss"),
        "remedies": functools.partial(audit_remedies, audit),
    }
    if audit.control:
        drawings["control"] = functools.partial(audit_control, audit)
    if audit.zones:
        drawings["zones"] = functools.partial(zone_slice, audit.zones)
    with matplotlib.style.context(["default", _STYLE]):
        pictures = {name: _picture(draw) for name, draw in drawings.items()}
    return _template().render(
        audit=audit,
        headline=describe_verdict(audit),
        sections=summary.sections(audit),
        model=summary.model_name(audit),
        pictures=pictures,
    )


def _picture(draw: Callable[[Axes], Any]) -> str:
    figure, file = Figure(figsize=(4.8, 3.6)), io.BytesIO()
    draw(ax := figure.add_axes((0.16, 0.14, 0.8, 0.66)))
    ax.set_aspect("auto")
    ax.locator_params("y", nbins=5)
    handles, labels = ax.get_legend_handles_labels()
    labels = [label.replace("$L$", "the loss") for label in labels]
    figure.legend(handles, labels, loc="upper center", ncols=2, frameon=False, labelspacing=0.3)
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jbias._audit", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_unprintable(value) if type(value) is str and not value.isprintable() else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    number = lambda value, spec=".3g": "n/a" if value is None or math.isnan(value) else format(value, spec)
    environment.filters |= {"percent": percent, "number": number, "down": format_down, "up": format_up}
    return environment.get_template("report.html")
