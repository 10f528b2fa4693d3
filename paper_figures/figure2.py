"""Figure 2 of "When majority rules, minority loses": unlucky, lucky and careless training. Writes figure2.png here.

The paper gives neither its data nor its settings, so these are ours, and so are the counts of epochs. The model is
logistic regression on two features. The majority's label shows in the first. The minority's shows in the second, and
the first points slightly the wrong way for it. An epoch is one step of full-batch gradient descent.
"""

from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

import jbias
from jbias.plot._style import ADVERSE, MAJORITY, PATH, TOTAL, UNDECIDED

MAJORITY_ROWS, MINORITY_ROWS, RIDGE, STEP_SIZE = 1985, 15, 3e-3, 0.5
LUCKY_START = np.array([-0.5, 8.4])  # about as far from the representative as the unlucky start


def make_data() -> tuple[np.ndarray, np.ndarray]:
    """Return the features times their label of 1 or -1, which is all that the loss uses, and the minority's rows."""
    random = np.random.default_rng(0)
    majority = random.normal([1.0, 0.0], 0.25, (MAJORITY_ROWS, 2))
    minority = random.normal([-0.25, 2.0], [0.05, 0.2], (MINORITY_ROWS, 2))
    return np.vstack([majority, minority]), np.arange(MAJORITY_ROWS + MINORITY_ROWS) >= MAJORITY_ROWS


def shortfall(theta: Any, rows: np.ndarray) -> Any:
    """At most zero exactly when the accuracy on these rows is above 99%."""
    return 100 * jnp.sum(rows @ theta <= 0) - len(rows) + 0.5


def main() -> dict[str, int]:
    """Draw the figure, and return the epochs of each run."""
    rows, minority = make_data()
    L1, L0 = jbias.group_losses(lambda theta, rows: jnp.logaddexp(0, -(rows @ theta)), rows, minority, RIDGE)
    L = lambda theta: L1(theta) + L0(theta)
    unlucky = jbias.unlucky_curve(L1, L0, np.zeros(2), distance=9.0)
    careless = lambda theta: shortfall(theta, rows)
    fair = lambda theta: jnp.maximum(careless(theta), shortfall(theta, rows[minority]))
    panels = [
        ("Unlucky", unlucky.start, fair, r"Acc$_0$ and Acc", 800),
        ("Lucky", LUCKY_START, fair, r"Acc$_0$ and Acc", 140),
        ("Careless", unlucky.start, careless, "Acc", 100),
    ]

    def draw(ax: Axes, path: Any, xs: tuple[float, float], ys: tuple[float, float]) -> None:
        grid = np.stack(np.meshgrid(np.linspace(*xs, 160), np.linspace(*ys, 160)), -1)
        x, y, levels = grid[..., 0], grid[..., 1], np.log(on_grid(grid))
        ax.contourf(x, y, jbias.zones(L1, L0, grid, 2).majority_alignment, [-np.inf, 0], colors=ADVERSE, alpha=0.75)
        ax.contour(x, y, levels, 12, colors=UNDECIDED, linewidths=0.5, linestyles="-")
        jbias.plot.flow(path, ax, linewidth=1.5)
        ax.plot(*path.stop_theta, "s", color=PATH, markersize=5, zorder=5)
        ax.plot(*unlucky.stereotype, "o", color=MAJORITY, markeredgecolor="white", markersize=7, zorder=4)
        ax.plot(*unlucky.representative, "*", color=TOTAL, markeredgecolor="white", markersize=12, zorder=4)
        ax.set(xlim=xs, ylim=ys)

    on_grid, epochs = jax.jit(lambda grid: jax.lax.map(jax.vmap(L), grid)), {}
    figure, axes = plt.subplots(1, 3, figsize=(10.5, 5), sharey=True, layout="constrained")
    for ax, (name, start, until, criterion, papers) in zip(axes, panels, strict=True):
        path = jbias.gradient_descent(L, start, STEP_SIZE, 5000, until=until)
        assert path.stopped, path.reason
        epochs[name] = int(path.steps)
        draw(ax, path, (-1.5, 7.5), (-9, 9))
        if name == "Unlucky":
            draw(inset := ax.inset_axes((0.05, 0.5, 0.42, 0.46), xticks=[], yticks=[]), path, (4, 5.15), (-0.4, 1.4))
            ax.indicate_inset_zoom(inset, edgecolor=PATH, linewidth=0.6)
        accuracy = np.mean(rows[minority] @ np.asarray(path.stop_theta) > 0)
        notes = [
            f"stopped at {criterion} > 99%",
            f"final $L_0$ = {L0(path.stop_theta):.2g}, Acc$_0$ = {accuracy:.0%}",
            f"the paper's run: {papers} epochs",
        ]
        box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
        ax.text(0.03, 0.03, "\n".join(notes), transform=ax.transAxes, va="bottom", fontsize=8.5, bbox=box)
        ax.set(title=f"{name}: {epochs[name]:,} epochs", xlabel=r"$\theta^{(1)}$")
    axes[0].set_ylabel(r"$\theta^{(2)}$")
    handles = [
        Line2D([], [], color=PATH, marker="s", markersize=5, label="gradient descent, and its stop"),
        Line2D([], [], color=MAJORITY, marker="o", linestyle="", label="stereotype"),
        Line2D([], [], color=TOTAL, marker="*", markersize=10, linestyle="", label="representative"),
        Patch(color=ADVERSE, alpha=0.75, label="majority-adverse zone"),
        Line2D([], [], color=UNDECIDED, linewidth=0.8, label="levels of $L$"),
    ]
    settings = (
        f"Our settings (the paper gives none): logistic regression, {MAJORITY_ROWS:,} + {MINORITY_ROWS} rows, "
        f"ridge {RIDGE:g}, full-batch steps of {STEP_SIZE:g}"
    )
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False, title=settings, title_fontsize=9)
    figure.savefig("figure2.png", dpi=200)
    plt.close(figure)
    return epochs


if __name__ == "__main__":
    main()
