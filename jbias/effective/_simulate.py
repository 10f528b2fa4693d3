"""`simulate`: the risks of the theory's model at a finite size, by Monte Carlo."""

from typing import Any

import numpy as np

from jbias._core.checks import check_counts
from jbias._core.progress import progress
from jbias.effective import _inputs as inputs
from jbias.effective import _solver as solver
from jbias.effective._draws import Experiment
from jbias.effective._inputs import Grid, Population
from jbias.effective._results import EDD_TOL, SampledRisks, Simulation, disparities

_ROWS = 400


def simulate(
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
    n: int | None = None,
    draws: int = 25,
    seed: int = 0,
    fractions: Any = None,
    group_weights: Any = None,
    true_weights: Any = None,
    edd_tol: float = EDD_TOL,
    jit: bool = False,
) -> Simulation:
    """Measure what `risks` predicts, with n rows, d = phi n features and m = psi n parameters.

    Each draw samples the features and the projection. The true weights and the label noise are averaged over exactly.
    All values of `ridge` and `time` share one factorisation a draw, which costs about max(n, d)^3 operations or fewer.

    Args:
        n: the number of rows. The groups' sizes, d and m are rounded to whole numbers. Matrices and `true_weights` fix
            d, and n is then d / phi. Otherwise it is 400 by default.
        draws: how many training sets to average over.
        seed: the same seed gives the same draws, with `jit` or without.
        jit: compile the fits, once for each n, d and m, and run them on JAX's device.

    The other arguments are those of `risks`.

    Returns:
        A `Simulation`, whose `phi` and `psi` are those after rounding. Its standard errors leave out the gap to the
        theory, which is of order 1 / d.

    >>> from jbias import effective
    >>> s = effective.simulate([1.0], [[1.0]], 1.0, 0.0, 1.0, phi=0.25, n=200)  # the mean is d / (n - d - 1)
    >>> bool(abs(s.joint.risk[0] - 50 / 149) < 4 * s.joint.risk_se[0])
    True
    """
    inputs.check_group_order(proportions, group_weights, noise_var, feature_cov, true_weights)
    grid = inputs.grid(proportions, group_weights, noise_var, phi, psi, ridge, time)
    shape, groups = grid.phi.shape, grid.proportions.shape[-1]
    population = inputs.population(groups, feature_cov, weight_cov, shift_cov, true_weights, fractions)
    check_counts(2, draws=draws)
    check_counts(0, seed=seed)
    tolerance = inputs.numbers("edd_tol", edd_tol, sign="zero or more")
    counts, d, m = _sizes(population, grid, n)
    rows = counts.sum(-1)
    grid = grid._replace(proportions=counts / rows[..., None], phi=d / rows, psi=None if psi is None else m / rows)
    ridges, times = grid.ridge.ravel(), np.full(grid.phi.size, np.inf) if grid.time is None else grid.time.ravel()

    table = np.concatenate([d[..., None], m[..., None], counts, grid.group_weights, grid.noise_var], -1)
    designs, which = np.unique(table.reshape(-1, table.shape[-1]), axis=0, return_inverse=True)
    populations = [_expanded(population, int(design[0])) for design in designs]
    samples = np.empty((2, 2, draws, len(ridges), groups))  # joint or separate, bias or variance
    with progress("simulate", len(designs) * draws, unit="draw") as bar:
        for index, design in enumerate(designs):
            chosen, (sizes, weights, noise) = which.ravel() == index, design[2:].reshape(3, groups)
            experiment = Experiment(populations[index], sizes.astype(int), int(design[1]), weights, noise, jit)
            for batch, found in experiment.batches(seed, draws, ridges[chosen], times[chosen]):
                samples[:, :, batch, chosen] = found
                bar.update(found.shape[2])
    with np.errstate(all="ignore"):
        samples = np.maximum(samples, 0).reshape(2, 2, draws, *shape, groups)
        if ((ridges == 0) & np.isinf(times)).any():  # on a threshold each draw is finite, but their mean is not
            limits = np.stack([model(population, grid, False)[:2] for model in (solver.joint, solver.separate)])
            samples = np.where(np.isinf(limits)[:, :, None], np.inf, samples)
        return _summary(samples, grid, population.null_risk, tolerance)


def _sizes(population: Population, grid: Grid, n: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of each group, d, and m or 0, at each point."""
    fixed = population.features.shape[-1] if population.fractions is None or population.means is not None else None
    if n is None:
        rows = np.full(grid.phi.shape, _ROWS) if fixed is None else np.rint(fixed / grid.phi)
    else:
        check_counts(n=n)
        rows = np.full(grid.phi.shape, n)
        if fixed is not None and (np.rint(n * grid.phi) != fixed).any():
            raise ValueError(f"The covariances fix d = {fixed}, which is not phi times n = {n}. Leave n out.")
    d = np.rint(rows * grid.phi) if fixed is None else np.full(rows.shape, fixed)
    m = np.zeros(rows.shape) if grid.psi is None else np.rint(rows * grid.psi)
    counts = _apportion(grid.proportions, rows[..., None])
    if not (counts.all() and d.all() and (grid.psi is None or m.all())):
        raise ValueError(f"With n = {rows.min():g}, a group's size, d or m rounds to zero. Raise n.")
    return counts, np.asarray(d), np.asarray(m)


def _apportion(shares: np.ndarray, total: Any) -> np.ndarray:
    """Round `shares * total` so that the sum is kept: the largest remainders go up."""
    counts, remainders = np.divmod(shares * total, 1)
    ranks = np.argsort(np.argsort(-remainders, kind="stable"))
    return (counts + (ranks < total - counts.sum(-1, keepdims=True))).astype(int)


def _expanded(population: Population, d: int) -> Population:
    """Give each of the d directions its own eigenvalue."""
    if population.fractions is None:
        return population
    repeats = _apportion(population.fractions, d)
    if abs(repeats / d / population.fractions - 1).max() > 0.2:
        raise ValueError(
            f"d = {d} directions cannot be shared among {len(repeats)} eigenvalues in their fractions. "
            "Choose n so that phi n times each fraction is a whole number, or large."
        )
    repeat = lambda eigenvalues: np.repeat(eigenvalues, repeats, -1)
    features, common, shifts = map(repeat, (population.features, population.common, population.shifts))
    return Population(features, common, shifts, population.means, np.full(d, 1 / d))


def _summary(samples: np.ndarray, grid: Grid, null_risk: np.ndarray, tolerance: np.ndarray) -> Simulation:
    """Average over the draws. The disparities are not linear in the risks, so their errors come from the jackknife."""
    draws = samples.shape[2]
    samples = np.concatenate([samples.sum(1, keepdims=True), samples], 1)
    means, errors = samples.mean(2), samples.std(2, ddof=1) / np.sqrt(draws)
    joint, separate = (SampledRisks(*mean, *error) for mean, error in zip(means, errors, strict=True))
    odd, edd = np.ptp((draws * means[:, 0, None] - samples[:, 0]) / (draws - 1), axis=-1)
    odd_se, edd_se, add_se = (x.std(0) * np.sqrt(draws - 1) for x in (odd, edd, odd / edd))
    fields = disparities(joint, separate, grid, null_risk, tolerance, 3 * edd_se)
    add_se = np.where(np.isnan(fields["add"]), np.nan, add_se)[()]
    return Simulation(**fields, odd_se=odd_se, edd_se=edd_se, add_se=add_se, draws=draws)
