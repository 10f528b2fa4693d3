"""Pictures of Hessian spectra."""

import numpy as np
from matplotlib.axes import Axes

from jbias._curvature.density import Density
from jbias.plot._style import MAJORITY, MINORITY, axis


def spectral_density(
    majority: Density, minority: Density | None = None, ax: Axes | None = None, *, width: float | None = None
) -> Axes:
    """Draw the density of one Hessian, or the majority's against the minority's, with bands of two standard errors.

    Each is blurred by a Gaussian of deviation `width`, by default a hundredth of its own range. The picture ends below
    at a tenth of the height of one eigenvalue.
    """
    ax, floor = axis(ax), np.inf
    for density, name, colour in ((majority, "majority", MAJORITY), (minority, "minority", MINORITY)):
        if density is None:
            continue
        if not np.isfinite(density.nodes).all():
            raise ValueError(f"The {name}'s Hessian is not finite, so it has no density to draw.")
        blur = density.default_width if width is None else width
        grid = np.linspace(density.nodes[0] - 6 * blur, density.nodes[-1] + 6 * blur, 800)
        height, error = density.smoothed(grid, blur)
        floor = min(floor, 0.04 / (density.size * blur))
        label = f"trace {density.trace:.3g}" + (
            f" \N{PLUS-MINUS SIGN} {density.trace_error:.1g}" if density.probes else ""
        )
        ax.plot(grid, height, color=colour, label=label if minority is None else f"{name}, {label}")
        ax.fill_between(grid, np.maximum(height - 2 * error, 0), height + 2 * error, color=colour, alpha=0.2, lw=0)
    ax.set(xlabel="eigenvalue", ylabel="density", yscale="log")
    heights = np.concatenate([line.get_ydata(orig=False) for line in ax.lines])
    ax.set_ylim(floor, 3 * heights[np.isfinite(heights)].max())
    ax.legend(frameon=False)
    return ax
