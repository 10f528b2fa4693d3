"""The same measures for random groups of the same size: any rows move a model somewhat."""

import dataclasses

import numpy as np

from jbias._audit.learner import NO_CHANGE, Change, ColumnPermutation, Learner
from jbias._audit.membership import find_identifying_features
from jbias._audit.study import Study
from jbias._core.result import Result


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Rank(Result):
    """The minority's value among those of random groups.

    Attributes:
        observed: the minority's.
        random: one for each random group.
        as_large: how many of those are at least as large.
        p_value: (1 + as_large) / (1 + draws), for the hypothesis that the minority is a uniformly random set of rows.
            Atypical features alone refute that. `Audit.p_value` tests whether its labels follow another rule.
    """

    observed: float
    random: np.ndarray
    as_large: int
    p_value: float

    def __str__(self) -> str:
        return f"{self.observed:.3g}, against at most {self.random.max():.3g} in {len(self.random)} random groups"


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Control(Result):
    """What leaving a group out of training does. Nothing here is proved.

    Attributes:
        matched: the random groups have the minority's labels as well as its size.
        flips: the share of all held-out decisions that flip.
        group_flips: the share of the group's own.
        gain: the held-out accuracy that the group gains from its own training rows.
        distance: the distance between the parameters.
    """

    matched: bool
    flips: Rank
    group_flips: Rank
    gain: Rank
    distance: Rank

    def __str__(self) -> str:
        return "\n".join(f"{name}: {getattr(self, name)}" for name in ("flips", "group_flips", "gain", "distance"))


def draw_permutations(study: Study, matched: bool, draw_count: int, seed: int) -> np.ndarray:
    """Return one row order per draw. Each maps training rows to training rows, and if `matched` keeps every label."""
    rng, orders = np.random.default_rng([seed, 2 + matched]), np.zeros((draw_count, len(study.X)), np.int32)
    strata = 2 * study.labels.astype(int) * matched + (np.arange(len(study.X)) >= study.training)
    for stratum in np.unique(strata):
        indices = np.flatnonzero(strata == stratum)
        for order in orders:
            order[indices] = rng.permutation(indices)
    return orders


def run_control(
    study: Study, learner: Learner, stereotype: np.ndarray, matched: bool, draw_count: int, seed: int
) -> Control:
    """A column that identifies the group is permuted with it, so that each random group has such a column too."""
    orders, X = draw_permutations(study, matched, draw_count, seed), study.X[study.held_out]
    columns = np.flatnonzero(
        find_identifying_features(study.X[study.train], study.minority[study.train], study.sources)
    )
    groups = study.minority[orders]
    changes = [
        Change(np.flatnonzero(group), 0.0, ColumnPermutation(columns, order) if len(columns) else None)
        for group, order in zip(groups[:, study.train], orders[:, study.train], strict=True)
    ]
    stereotypes, representatives = np.vstack([stereotype, learner.fit_many(changes)]), learner.representative[None]
    decide = lambda thetas, X: study.task.decide(learner.scores(thetas, X))
    if len(columns):
        refits = learner.fit_many([NO_CHANGE._replace(permutation=change.permutation) for change in changes])
        representatives = np.vstack([representatives, refits])
        held_out_orders = np.vstack([np.arange(len(X)), orders[:, study.held_out] - study.training])
        pairs = zip(np.stack([stereotypes, representatives], 1), held_out_orders, strict=True)
        excluded, included = np.stack(
            [decide(pair, ColumnPermutation(columns, order).apply(X)) for pair, order in pairs], 1
        )
    else:
        excluded, included = decide(stereotypes, X), decide(representatives, X)
    members, labels = np.vstack([study.minority, groups])[:, study.held_out], study.labels[study.held_out]
    return Control(
        matched,
        _rank((excluded != included).mean(1)),
        _rank((excluded != included).mean(1, where=members)),
        _rank(((included == labels).astype(np.int8) - (excluded == labels)).mean(1, where=members)),
        _rank(np.linalg.norm(stereotypes - representatives, axis=1)),
    )


def _rank(values: np.ndarray) -> Rank:
    count = int((values[1:] >= values[0] - 1e-4 * abs(values[0])).sum())  # a refit of the same rows is a tie
    return Rank(float(values[0]), values[1:], count, (1 + count) / len(values))
