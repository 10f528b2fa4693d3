"""How membership of the group relates to the table's columns and to its labels."""

from typing import NamedTuple

import numpy as np

from jbias._audit.learner import Learner, find_constant_features
from jbias._audit.study import Study

_MAX_RULE_COLUMNS = 3
_LOSS_SELECTION_AUC = 0.9


class Membership(NamedTuple):
    """What is known about the origin of the group.

    Attributes:
        scope: what can be tested; see `Verdict.scope`.
        tested_rows: the mask of the training rows to test.
        columns: the columns whose values define the group. For a mask they are inferred.
        is_observable: its attribute is known without the label, so a decision rule may use it.
    """

    scope: str
    tested_rows: np.ndarray
    columns: tuple[str, ...] = ()
    is_observable: bool = False


def analyse_membership(study: Study, learner: Learner) -> Membership:
    """Conditions state their columns. A mask may have been computed from anything, the labels included."""
    X, targets, group = study.X[study.train], study.targets[:, study.train], study.minority[study.train]
    if study.group_columns:
        if study.attribute is None or (attribute := study.attribute[study.train]).all():
            return Membership("labels", group, study.group_columns, True)
        scope = "group" if (study.attribute == study.minority).all() else "attribute"
        return Membership(scope, attribute, study.group_columns, True)
    if rule := _infer_rule(X, group, ~group, study.sources):
        return Membership("group", group, rule[0], True)
    peers = ~group & ~_find_violations(targets.T, group).any(1)
    if not peers.any():
        return Membership("labels", group)
    if rule := _infer_rule(X, group, peers, study.sources):
        return Membership("attribute", rule[1], rule[0])
    if _is_loss_selected(study.task.loss(learner.scores(learner.representative[None], X)[0], targets), group):
        return Membership("losses", group)
    if study.attribute is not None:
        return Membership("group", group)
    return Membership("within_labels" if study.subjects is None else "labels", group)


def find_identifying_features(X: np.ndarray, group: np.ndarray, sources: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the features of each column in which every row of `group` has a value that no other row has.

    Only features that are constant outside the group count: no rule can be learned for them without the group.
    """
    is_constant, names = find_constant_features(X, ~group), np.array(sources)
    differs = X[:, is_constant][group] != X[group.argmin(), is_constant]
    constant_names = names[is_constant]
    return np.isin(names, [name for name in set(constant_names) if differs[:, constant_names == name].any(1).all()])


def _find_violations(X: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return which entries of `X` are below their column's minimum in `group`, and then which above its maximum."""
    members = X[group]
    return np.hstack([members.min(0) > X, members.max(0) < X])


def _infer_rule(
    X: np.ndarray, group: np.ndarray, others: np.ndarray, sources: tuple[str, ...]
) -> tuple[tuple[str, ...], np.ndarray] | None:
    """Search greedily for up to three columns whose ranges in `group` together exclude all rows of `others`.

    Return those columns and the mask of the rows within the bounds that exclude something, or None.
    """
    violations, names = _find_violations(X, group), np.tile(sources, 2)
    is_binding = violations.any(0, where=others[:, None])
    excluded = {name: violations[:, is_binding & (names == name)].any(1) for name in dict.fromkeys(sources)}
    is_inside, columns = np.ones(len(X), bool), []
    for _ in range(_MAX_RULE_COLUMNS):
        columns.append(max(excluded, key=lambda name: (excluded[name] & is_inside & others).sum()))
        is_inside &= ~excluded[columns[-1]]
        if not (is_inside & others).any():
            return tuple(columns), is_inside
    return None


def _is_loss_selected(losses: np.ndarray, group: np.ndarray) -> bool:
    """Whether the loss ranks the group almost wholly above or below the other rows, and beyond chance."""
    others = np.sort(losses[~group])
    ranks = sum(np.searchsorted(others, losses[group], side) for side in ("left", "right")) / 2
    deviation = abs(np.mean(ranks) / len(others) - 0.5)
    standard_error = np.sqrt((len(losses) + 1) / (12 * len(others) * group.sum()))
    return bool(deviation >= max(_LOSS_SELECTION_AUC - 0.5, 3 * standard_error))
