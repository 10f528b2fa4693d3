"""The verdict: whether the group's labels follow another rule than those of the other rows."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jbias._audit.basis_expansion import expand_features
from jbias._audit.learner import Learner
from jbias._audit.membership import Membership, find_identifying_features
from jbias._audit.null_model import NullModel, fit_null_model
from jbias._audit.score_test import DRAW_COUNT, LEVEL, ScoreTest, run_score_test
from jbias._audit.study import Study
from jbias._core.result import Result

_MIN_DUPLICATE_FRACTION = 0.02
_MAX_CONFLICT_FRACTION = 0.01  # of the duplicates
_MAX_MEAN_COPIES = 10


@dataclasses.dataclass(frozen=True, repr=False)
class Verdict(Result):
    """A test on the training rows of whether the group follows a rule of its own. Nothing here is proved.

    Attributes:
        stands_out: `p_value` is at most 0.05.
        p_value: the larger of the two controls' p-values.
        scope: what was tested. "group"; "attribute" for a group defined through the label, whose other conditions
            are tested on rows of every label; "within_labels" for a mask that lacks a label, which is compared with
            rows of its own labels; "labels" or "losses" for a group selected by those alone, for which `p_value` is 1.
        permutation_p_value: against random groups of the same size. None if nothing was tested.
        bootstrap_p_value: against labels redrawn from the rule common to all rows. None if that control does not apply.
        draws: the number of draws of each control.
        decisive_rows: `p_value` exceeds 0.05 without the residuals of this many rows. None if that takes more than 5,
            or if it does not stand out.
    """

    stands_out: bool
    p_value: float
    scope: str
    permutation_p_value: float | None = None
    bootstrap_p_value: float | None = None
    draws: int = 0
    decisive_rows: int | None = None

    def __str__(self) -> str:
        return f"The group {'stands' if self.stands_out else 'does not stand'} out (p = {self.p_value:.3g})."


def compute_verdict(study: Study, learner: Learner, membership: Membership, seed: int) -> Verdict:
    """Rows selected by their label depart from any rule by construction, so such a selection is never tested."""
    group, scope = membership.tested_rows, membership.scope
    if scope in ("labels", "losses"):
        return Verdict(False, 1.0, scope)
    strata = study.labels[study.train] if scope == "within_labels" else None
    subjects = None if study.subjects is None else np.unique(study.subjects[study.train], return_inverse=True)[1]
    if subjects is None and strata is None:
        subjects = _find_duplicate_clusters(study.X[study.train], study.targets[:, study.train], group)
    tests = []
    for null, tested_count in _fit_common_rules(study, learner, group, membership.columns):
        tests.append(run_score_test(null, tested_count, group, strata, subjects, seed))
        if _get_p_value(tests[-1]) > LEVEL:
            break
    test = max(tests, key=_get_p_value)
    p_value = _get_p_value(test)
    return Verdict(p_value <= LEVEL, p_value, scope, draws=DRAW_COUNT, **test._asdict())


def _get_p_value(test: ScoreTest) -> float:
    return max(test.permutation_p_value, test.bootstrap_p_value or 0)


def _find_duplicate_clusters(X: np.ndarray, targets: np.ndarray, group: np.ndarray) -> np.ndarray | None:
    """Return an index of each row's cluster of copies, as oversampling or a join creates them, or None.

    Independent rows with equal features have conflicting targets, or form a few large clusters. Copies do neither.
    """
    weights = np.random.default_rng(0).random(X.shape[1])
    keys = np.einsum("ij,j->i", X, weights) + group
    _, first_indices, clusters = np.unique(keys, return_index=True, return_inverse=True)
    duplicate_count = len(X) - len(first_indices)
    conflict_count = (targets != targets[:, first_indices[clusters]]).any(0).sum()
    has_copies = (
        duplicate_count >= _MIN_DUPLICATE_FRACTION * len(X)
        and conflict_count <= _MAX_CONFLICT_FRACTION * duplicate_count
        and len(X) <= _MAX_MEAN_COPIES * len(first_indices)
    )
    return clusters if has_copies else None


def _compute_sample_size(study: Study) -> int:
    """Return the effective number of training rows. For classes, only rows outside the commonest one add to it."""
    if study.task.kind == "numeric":
        return study.training
    return min(study.training, 2 * (study.training - int(np.bincount(study.labels[study.train]).max())))


def _fit_common_rules(
    study: Study, learner: Learner, group: np.ndarray, group_columns: tuple[str, ...]
) -> Iterator[tuple[NullModel, int]]:
    """Yield a linear and a nonlinear null model, each with the number of its last features that are tested.

    Both must be rejected, and neither must be able to give `group` a rule of its own.

    In a column that identifies the group, its rows get the mean of the other rows. The other columns that define the
    group enter linearly and through splines, which can follow a curved effect but not a jump at a threshold. For the
    remaining columns, the nonlinear model uses the features that the learner extracts, or else the same splines. Where
    the linear rule is true, the test on learned features alone exceeds its level.
    """
    X = study.X[study.train].copy()
    is_identifying = find_identifying_features(X, group, study.sources)
    X[:, is_identifying] -= X[np.ix_(~group, is_identifying)].mean(0)
    X[np.ix_(group, is_identifying)] = 0
    is_input = ~(is_identifying | np.isin(study.sources, group_columns))
    is_input[-1] = True
    targets = study.targets[:, study.train]
    null = fit_null_model(study.task, X, targets, X[:, :0])
    yield null, null.model.X.shape[1]
    learned_features = learner.replace_data(X.compress(is_input, 1), None).extract_features()
    is_expanded = ~is_identifying & ~is_input if learned_features.size else ~is_identifying
    basis = expand_features(X, is_expanded, group, _compute_sample_size(study))
    if learned_features.size:
        null = fit_null_model(study.task, X, targets, np.column_stack([learned_features, basis]))
        yield null, null.model.X.shape[1]
    elif basis.size:
        yield fit_null_model(study.task, X, targets, basis), X.shape[1]
