"""`risks`: each group's test risk in high dimension."""

from typing import Any

import numpy as np

from jbias.effective import _inputs as inputs
from jbias.effective import _solver as solver
from jbias.effective._results import EDD_TOL, PredictedRisks, Risks, across, disparities


def risks(
    proportions: Any,
    feature_cov: Any,
    weight_cov: Any,
    shift_cov: Any,
    noise_var: Any,
    phi: Any,
    psi: Any = None,
    ridge: Any = 0.0,
    time: Any = None,
    *,
    fractions: Any = None,
    group_weights: Any = None,
    true_weights: Any = None,
    edd_tol: float = EDD_TOL,
    jit: bool = False,
) -> Risks:
    """Predict each group's risk under one joint linear model and under separate ones, as n, d and m grow together.

    Group j has x ~ N(0, Sigma_j) and y = x.w_j + noise, with w_j = w_0 + delta_j, w_0 ~ N(0, Theta / d) and
    delta_j ~ N(0, Delta_j / d). The model minimises |y - X S eta|^2 / n + ridge |eta|^2, where S is the identity or a
    random d x m projection. `phi`, `psi`, `ridge` and `time` broadcast, also with any leading axes of `proportions`,
    `noise_var` and `group_weights`. A point costs about K^2 D operations, or K^2 d^3 with matrices.

    Args:
        proportions: (K,), each group's share of the n rows.
        feature_cov: Sigma_j, as eigenvalues (K, D) in a basis common to all covariances, or as matrices (K, d, d).
        weight_cov: Theta, as (D,) or (d, d). A number is that multiple of the identity.
        shift_cov: Delta_j, as (K, D) or (K, d, d). With 0, all groups have the same true weights.
        noise_var: (K,), the variance of the label noise, or one number for all groups.
        phi: d / n.
        psi: m / n, or None for no projection.
        ridge: the penalty. At 0, the fit has the least norm. With `time`, it is weight decay.
        time: stop gradient flow on half the loss at this time, starting from zero. None trains to the end.
        fractions: (D,), the share of the d directions that each eigenvalue has. By default they are equal.
        group_weights: (K,), a factor on each group's rows in the joint model's loss.
        true_weights: (K, d), added to the random w_j. For known weights, set `weight_cov` and `shift_cov` to 0.
        edd_tol: EDD counts as vanishing, and ADD is NaN, where EDD is at most this fraction of the risks.
        jit: compile the solver and run it on JAX's device. By default NumPy runs the same code, with no wait.

    Returns:
        `Risks`, in float64. A divergent risk is infinite, and one that was not solved for is NaN.

    >>> from jbias import effective
    >>> r = effective.risks([0.5, 0.5], [[0.5], [1.0]], [2.0], [[0.0], [1.0]], [1.0, 1.0], phi=2.0, psi=[0.45, 0.9])
    >>> r.add.round(2).tolist()
    [0.2, 4.35]
    """
    inputs.check_group_order(proportions, group_weights, noise_var, feature_cov, true_weights)
    grid = inputs.grid(proportions, group_weights, noise_var, phi, psi, ridge, time)
    groups = grid.proportions.shape[-1]
    population = inputs.population(groups, feature_cov, weight_cov, shift_cov, true_weights, fractions)
    return evaluate(population, grid, edd_tol, jit)


def evaluate(population: inputs.Population, grid: inputs.Grid, edd_tol: float, jit: bool) -> Risks:
    tolerance = inputs.numbers("edd_tol", edd_tol, sign="zero or more")
    with np.errstate(all="ignore"):
        joint, separate = (predicted(model(population, grid, jit)) for model in (solver.joint, solver.separate))
        fields = disparities(joint, separate, grid, population.null_risk, tolerance)
    return Risks(**fields, converged=across(np.logical_and, np.isfinite(joint.risk) & np.isfinite(separate.risk)))


def predicted(values: np.ndarray) -> PredictedRisks:
    bias, variance, train_error = values
    return PredictedRisks(np.where(np.isinf(variance), np.inf, bias + variance), bias, variance, train_error)
