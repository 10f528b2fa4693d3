"""A score test of whether a group's labels follow the rule of the null model.

The score U is the sum over the group of each row's residual times its centred features. It is the direction in which
the group pulls the parameters, and has mean zero under the null hypothesis. Two statistics are combined: one for the
intercepts, and one for all coefficients. Their distribution is simulated under two controls, with no refit:

- Permutation. Random groups replace the group. This is exact for a group that is independent of features and labels,
  however wrong the null model is. For a numeric target it is studentised, which makes it conservative.
- Bootstrap. The group keeps its rows, and all labels are redrawn. This allows for a group with atypical features.
  Classes are drawn from the null model. For a numeric target, or correlated rows of one subject, the signs of the
  residuals are drawn instead (the wild bootstrap), which assumes no model of their variance.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jbias._audit.learner import blocks
from jbias._audit.null_model import NullModel, compute_leverages, standardise_columns

LEVEL = 0.05
DRAW_COUNT = 199
MAX_FRAGILE_ROWS = 5
_BLOCK_ENTRIES = 2**18  # draws times rows times outputs


class ScoreTest(NamedTuple):
    """The fields are those of `Verdict`."""

    permutation_p_value: float
    bootstrap_p_value: float | None
    decisive_rows: int | None


class _Control(NamedTuple):
    """The group's score and the simulated ones, with shapes (outputs, features) and (draws, outputs, features)."""

    observed: np.ndarray
    simulated: np.ndarray


def run_score_test(
    null: NullModel,
    tested_count: int,
    group: np.ndarray,
    strata: np.ndarray | None,
    subjects: np.ndarray | None,
    seed: int,
) -> ScoreTest:
    """Test the rows of the mask `group`. With `strata`, only permutations within each stratum are the control.

    The score covers the last `tested_count` features, and the others are nuisance parameters.
    `subjects` numbers the subject of each row from 0 without gaps, and cannot be combined with `strata`.
    """
    rng, X = np.random.default_rng([seed, 4]), null.model.X
    residuals = null.model.targets - null.predictions
    controls = [
        _permute_groups(null, residuals, group, np.zeros(len(X), int) if strata is None else strata, subjects, rng)
    ]
    if strata is None:
        controls.append(_bootstrap_labels(null, residuals, group, subjects, rng))
    whitening = _make_whitening(null, tested_count, group)
    controls = [_Control(control.observed @ whitening, control.simulated @ whitening) for control in controls]
    p_values = [_compute_p_value(*control) for control in controls]
    decisive_rows = None
    if max(p_values) <= LEVEL:
        decisive_rows = _count_decisive_rows(controls, residuals[:, group], X[group] @ whitening)
    return ScoreTest(p_values[0], p_values[1] if strata is None else None, decisive_rows)


def _make_whitening(null: NullModel, tested_count: int, group: np.ndarray) -> np.ndarray:
    """Return a centred and decorrelated basis of the last `tested_count` features, with the intercept still last.

    One row's worth of variance is added to each direction, so that rare categories do not dominate the statistic.
    """
    width, outputs = null.model.X.shape[1], null.model.task.outputs
    moments = np.einsum("kikj->ij", (null.hessian - null.model.penalty_hessian).reshape(outputs, width, outputs, width))
    moments = moments[-tested_count:, -tested_count:] / max(moments[-1, -1], np.finfo(float).tiny)
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - np.outer(mean, mean) + np.eye(tested_count - 1) / min(group.sum(), (~group).sum())
    basis = np.eye(tested_count)
    basis[:-1, :-1] = np.linalg.inv(np.linalg.cholesky(covariance)).T
    basis[-1, :-1] = -mean @ basis[:-1, :-1]
    return np.pad(basis, ((width - tested_count, 0), (0, 0)))


def _split_rows(row_count: int, outputs: int) -> list[slice]:
    return blocks(row_count, max(1, _BLOCK_ENTRIES // (DRAW_COUNT * outputs)))


def _sum_scores(residuals: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Contract simulated `residuals` of shape (draws, outputs, rows) with `X`, in their own precision."""
    return (residuals.reshape(-1, len(X)) @ X.astype(residuals.dtype)).reshape(*residuals.shape[:2], -1)


def _draw_groups(group: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return masks with the size of `group` in each stratum, and each row's probability of being in one."""
    members, inclusion = np.zeros((DRAW_COUNT, len(group)), bool), np.zeros(len(group))
    for stratum in np.unique(strata[group]):
        indices = np.flatnonzero(strata == stratum)
        count = int(group[indices].sum())
        inclusion[indices] = count / len(indices)
        for member in members:
            member[rng.choice(indices, count, replace=False, shuffle=False)] = True
    return members, inclusion


def _permute_groups(
    null: NullModel,
    residuals: np.ndarray,
    group: np.ndarray,
    strata: np.ndarray,
    subjects: np.ndarray | None,
    rng: np.random.Generator,
) -> _Control:
    """A group that consists of whole subjects is replaced by whole subjects."""
    X = null.model.X
    if subjects is not None and ((is_member := np.bincount(subjects, group) > 0)[subjects] == group).all():
        members, inclusion = (array[..., subjects] for array in _draw_groups(is_member, 0 * is_member, rng))
    else:
        members, inclusion = _draw_groups(group, strata, rng)
    scale = max(abs(residuals).max(), np.finfo(float).tiny)  # keeps any unit of the target within float32's range
    scaled, simulated = (residuals / scale).astype(np.float32), np.zeros((DRAW_COUNT, len(residuals), X.shape[1]))
    for rows in _split_rows(len(X), len(residuals)):
        simulated += _sum_scores(members[:, None, rows] * scaled[:, rows], X[rows])
    simulated = scale * simulated - (residuals * inclusion) @ X
    if null.model.task.kind == "numeric":
        simulated *= _compute_deviation_ratios(residuals[0] / scale, group, members)[:, None, None]
    return _Control((residuals * (group - inclusion)) @ X, simulated)


def _compute_deviation_ratios(residuals: np.ndarray, group: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Return the standard deviation of `residuals` in `group` over that in each mask of `members`, or 1 if larger.

    These factors studentise the permutation control, which then reproduces skewed noise that is larger in the group.
    The wild bootstrap cannot, as it symmetrises the noise. The lower bound keeps the unstudentised control's level.
    """
    deviations = np.array([residuals[member].std() for member in members])
    return np.maximum(residuals[group].std() / np.maximum(deviations, np.finfo(float).eps), 1)


def _make_residual_sampler(
    null: NullModel, residuals: np.ndarray, subjects: np.ndarray | None, rng: np.random.Generator
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Return a function from row indices to float32 residuals of shape (draws, outputs, rows), and their unit."""
    is_numeric = null.model.task.kind == "numeric"
    if not is_numeric and subjects is None:
        return lambda indices: _draw_class_residuals(null.predictions[:, indices], rng), 1.0
    if is_numeric:
        residuals = residuals / np.sqrt(np.maximum(1 - compute_leverages(null), 1e-3))
    scale = max(abs(residuals).max(), np.finfo(float).tiny)
    scaled, units = (
        (residuals / scale).astype(np.float32),
        np.arange(residuals.shape[1]) if subjects is None else subjects,
    )
    signs = 2 * rng.integers(0, 2, (DRAW_COUNT, 1, units.max() + 1), np.int8) - 1
    return lambda indices: signs[..., units[indices]] * scaled[:, indices], scale


def _bootstrap_labels(
    null: NullModel, residuals: np.ndarray, group: np.ndarray, subjects: np.ndarray | None, rng: np.random.Generator
) -> _Control:
    """Each score is corrected by the Newton step that refitting the null model to the same labels would take."""
    model, (draw_residuals, scale) = null.model, _make_residual_sampler(null, residuals, subjects, rng)
    sums = np.zeros((2, 1 + DRAW_COUNT, len(residuals), model.X.shape[1]))
    for total, row_mask in zip(sums, (group, ~group), strict=True):
        total[0] = (residuals * row_mask) @ model.X
        for indices in _split_indices(row_mask, len(residuals)):
            total[1:] += _sum_scores(draw_residuals(indices), model.X[indices])
    sums[:, 1:] *= scale
    group_hessian = model.hessian(null.theta, group.astype(float)) - model.penalty_hessian
    corrections = sums.sum(0).reshape(1 + DRAW_COUNT, -1) @ np.linalg.solve(null.hessian, group_hessian)
    scores = sums[0] - corrections.reshape(sums[0].shape)
    return _Control(scores[0], scores[1:])


def _split_indices(row_mask: np.ndarray, outputs: int) -> Iterator[np.ndarray]:
    indices = np.flatnonzero(row_mask)
    return (indices[rows] for rows in _split_rows(len(indices), outputs))


def _draw_class_residuals(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one-hot labels from `probabilities` of shape (outputs, rows), and subtract their expectation."""
    probabilities = probabilities.astype(np.float32)
    uniform, upper = rng.random((DRAW_COUNT, 1, probabilities.shape[1]), np.float32), probabilities.cumsum(0)
    return ((upper - probabilities <= uniform) & (uniform < upper)) - probabilities


def _compute_p_value(observed: np.ndarray, simulated: np.ndarray) -> float:
    """Return the p-value of the smaller of the two statistics' ranks. The larger standard score breaks ties."""
    scores = np.concatenate([observed[None], simulated])
    squares = ((scores / max(abs(scores).max(), np.finfo(float).tiny)) ** 2).sum(1)
    statistics = np.stack([squares[:, -1], squares[:, :-1].sum(1)])
    ranks = (statistics[:, None] >= (1 - 1e-4) * statistics[..., None]).sum(2)  # float32 rounding must not break a tie
    rank, score = ranks.min(0), standardise_columns(statistics.T).max(1)
    return float(((rank < rank[0]) | ((rank == rank[0]) & (score >= score[0] - 1e-3))).mean())


def _count_decisive_rows(controls: list[_Control], residuals: np.ndarray, X: np.ndarray) -> int | None:
    """Return how many of the group's rows carry the finding, or None if that is more than `MAX_FRAGILE_ROWS`.

    The rows that contribute most to each statistic are removed from the score, until it is no longer significant.
    """
    contributions = residuals.T @ controls[-1].observed * X
    rankings = [np.argsort(-values) for values in (contributions[:, -1], contributions[:, :-1].sum(1))]
    for count in range(1, MAX_FRAGILE_ROWS + 1):
        for ranking in rankings:
            removed = residuals[:, ranking[:count]] @ X[ranking[:count]]
            if max(_compute_p_value(observed - removed, simulated) for observed, simulated in controls) > LEVEL:
                return count
    return None
