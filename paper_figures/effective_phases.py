"""The phase diagrams of "An Effective Theory of Bias Amplification". Writes effective_phases.png here.

From the authors' slides: the three quantities, the axes, the joint thresholds, and (from their check by simulation) two
equal groups with Sigma = 0.5 I and I. Ours: Theta = 2 I, Delta = I, unit noise and a ridge of 1e-6.
"""

import matplotlib.pyplot as plt
import numpy as np

import jbias
from jbias import effective


def main() -> effective.Risks:
    rates = np.geomspace(0.1, 10, 401)
    r = effective.risks([0.5, 0.5], [[0.5], [1.0]], 2.0, [[0.0], [1.0]], 1.0, rates[:, None], rates, ridge=1e-6)
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    for ax, show in zip(axes, ("odd", "edd", "add"), strict=True):
        jbias.plot.phase_diagram(r, ax, show=show)
    figure.legend(*axes[2].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig("effective_phases.png", dpi=85)
    return r


if __name__ == "__main__":
    print(main())
