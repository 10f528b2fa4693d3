"""Draw the paper's Figure 1 as zones_2d.png: where training serves the majority, and the small zone where it does not.

The paper gives no settings for its figure, so these are ours.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jbias

jax.config.update("jax_enable_x64", True)


def backdrop(ax, L1, L0, lower, upper, starts, duration):
    """Zones, level curves of L, and gradient curves of L."""
    L = lambda theta: L1(theta) + L0(theta)
    grid = np.stack(np.meshgrid(*np.linspace(lower, upper, 500).T), -1)
    jbias.plot.zones(jbias.zones(L1, L0, grid, batch_ndim=2), grid, ax)
    heights = jax.jit(jax.vmap(jax.vmap(L)))(grid)
    levels = np.quantile(heights, np.linspace(0.03, 0.95, 9))
    ax.contour(*grid.transpose(2, 0, 1), heights, levels, colors="0.7", linewidths=0.5, linestyles="solid")
    ax.plot([], [], color="0.7", linewidth=0.5, label="level curves of $L$")
    curves = jbias.flow(L, np.array(starts), np.linspace(0, duration**0.5, 300) ** 2, batch_ndim=1)
    jbias.plot.flow(curves, ax, linewidth=0.8, label="gradient curves of $L$")
    ax.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), aspect="equal")


def regression(ax):
    random = np.random.default_rng(0)
    minority = np.arange(400) < 40
    X = random.normal(size=(400, 2)) @ np.array([[1.2, 0.4], [0.0, 0.7]])
    X[minority] = random.normal(size=(40, 2)) * 0.9
    y = np.where(minority, X @ [6.0, -2.5], X @ [0.0, 0.5]) + random.normal(size=400) / 10
    problem = jbias.LeastSquares(X, y, minority)
    starts = [[-1.3, 1.5], [-1.3, -0.2], [-0.8, -1.3], [0.5, -1.3], [1.7, -1.0], [1.7, 0.6], [1.1, 1.5], [-0.2, 1.5]]
    backdrop(ax, problem.L1, problem.L0, [-1.4, -1.5], [1.8, 1.7], starts, 25)
    jbias.plot.predictors(jbias.certify(problem.L1, problem.L0, np.zeros(2)), ax)
    ax.set_title("(a) Linear regression, with a minority of 10%")


def wells(ax):
    L1 = lambda x: jnp.cos(x[0]) + jnp.cos(x[1]) + jnp.sin(x[0]) * jnp.sin(x[1]) / 10
    L0 = lambda x: 0.34 * x[0] + 0.22 * x[1] + jnp.cos(x[0] - x[1]) / 30
    lower, upper = [-4.6, -4.6], [4.6, 4.6]
    starts = [[1.0, 0.7], [-0.5, 1.1], [-0.4, -0.9], [1.2, -0.6], [4.4, 1.1], [-1.0, 4.4], [-4.4, -1.0], [1.3, -4.4]]
    backdrop(ax, L1, L0, lower, upper, starts, 25)
    points = jbias.critical_points(L1, L0, lower, upper)
    print(points)
    jbias.plot.critical_points(points, ax)
    ax.set_title(f"(b) Four wells: balls of proved radius {points.theorem1.sharp_bound + 0.005:.2f}")


if __name__ == "__main__":
    plt.rcParams.update({"font.size": 9, "axes.titlesize": 10})
    figure, axes = plt.subplots(1, 2, figsize=(8.4, 5.2), layout="constrained")
    regression(axes[0])
    wells(axes[1])
    keys = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    figure.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig("zones_2d.png", dpi=200)
    print("Wrote zones_2d.png")
