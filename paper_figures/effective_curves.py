"""Theory (lines) against simulation (points) for bias amplification. Writes effective_curves.png here.

From the slides of "An Effective Theory of Bias Amplification": two equal groups with Sigma = 0.5 I and I, curves
against the model's size and the ridge, and the reading of a ridge as 1 / t. Ours: Theta = 2 I, Delta = I, unit noise,
every value of phi, psi and n, exact gradient flow, and all settings of the last two panels.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

import jbias
from jbias import effective

ISOTROPIC = {"proportions": [0.5, 0.5], "feature_cov": [[0.5], [1.0]], "weight_cov": 2.0, "shift_cov": [[0.0], [1.0]]}
SPURIOUS = {"proportions": [0.9, 0.1], "feature_cov": [[2.0, 0.0], [2.0, 0.2]], "weight_cov": 1.0, "shift_cov": 0.0}


def main(n: int = 400, draws: int = 25) -> dict[str, np.ndarray]:
    """Draw the figure, and return each panel's relative gaps between the simulated and the predicted risks."""
    figure, axes = plt.subplots(2, 3, figsize=(12, 6.6), layout="constrained")
    gaps = {}

    def panel(title: str, views: dict[str, Axes], vary: Any, points: Any, **setting: Any) -> None:
        fine = np.geomspace(min(points), max(points), 400)
        theory = effective.risks(**setting, **vary(fine))
        sampled = effective.simulate(**setting, **vary(np.array(points)), n=n, draws=draws)
        there = effective.risks(**setting, **vary(np.array(points)))
        gaps[title] = np.abs(
            [sampled.joint.risk / there.joint.risk - 1, sampled.separate.risk / there.separate.risk - 1]
        )
        for show, ax in views.items():
            for result, x in ((theory, fine), (sampled, points)):
                x = x if "noise_var" not in setting else None
                jbias.plot.risk_curves(result, ax, show=show, x=x, names=("group 1", "group 2"))
            ax.set_title(title, fontsize=10)

    sizes = [0.1, 0.2, 0.3, 0.4, 0.65, 0.8, 1.25, 2, 4, 10]
    by_size, fixed = (lambda x: {"psi": x}), {**ISOTROPIC, "noise_var": 1.0, "phi": 2.0}
    panel("Model size (phi = 2)", {"risk": axes[0, 0], "add": axes[0, 1]}, by_size, sizes, **fixed, ridge=1e-6)
    axes[0, 0].set(yscale="log", ylim=(0.8, 60))
    axes[0, 0].legend(fontsize=8)
    axes[0, 1].set(yscale="log", ylim=(0.03, 30))

    title, decades = "(phi = 2, psi = 0.9)", np.geomspace(1e-4, 100, 13)
    panel(f"Ridge {title}", {"add": axes[0, 2]}, lambda x: {"ridge": x}, decades, **fixed, psi=0.9)
    panel(f"Training time {title}", {"add": axes[1, 0]}, lambda x: {"time": x}, 1 / decades, **fixed, psi=0.9)
    ridges = np.geomspace(1e-4, 100, 400)
    axes[1, 0].plot(1 / ridges, effective.risks(**fixed, psi=0.9, ridge=ridges).add, ":", color="grey")
    axes[1, 0].legend(axes[1, 0].lines[:1] + axes[1, 0].lines[-1:], ["gradient flow", "ridge = 1 / t"], fontsize=8)

    by_noise, ratios = (
        (lambda x: {"noise_var": np.stack([np.ones_like(x), x], 1)}),
        [0.1, 0.25, 0.5, 0.8, 1.25, 2, 4, 10],
    )
    setting = {**ISOTROPIC, "phi": 0.2, "psi": 2.0, "ridge": 1e-6}
    panel("Noise ratio (phi = 0.2, psi = 2)", {"add": axes[1, 1]}, by_noise, ratios, **setting)
    axes[1, 1].set(yscale="log", ylim=(0.03, 30), xlabel=r"$\sigma_2^2 / \sigma_1^2$")

    setting, sizes = {**SPURIOUS, "noise_var": 1.0, "phi": 1.0, "ridge": 1e-6}, [0.05, 0.2, 0.35, 0.8, 1.2, 2, 4, 10]
    panel("Features that only the minority has (phi = 1)", {"risk": axes[1, 2]}, by_size, sizes, **setting)
    axes[1, 2].set(yscale="log", ylim=(0.6, 30))
    figure.savefig("effective_curves.png", dpi=85)
    return gaps


if __name__ == "__main__":
    for title, gap in main().items():
        print(f"{title}: median gap {np.median(gap):.2%}, largest {gap.max():.2%}")
