"""A table prepared for an audit: the group, the held-out rows, the features and the target."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbias._audit.task import Task, numeric_cutoff
from jbias._tables import ambiguities
from jbias._tables.codes import Scale, infer_scale
from jbias._tables.columns import Column, Table
from jbias._tables.encoding import (
    DATE_UNIT,
    FeatureBlock,
    Treatment,
    build_design_matrix,
    convert_dates,
    encode_column,
    make_empty_block,
)
from jbias._tables.groups import select_group
from jbias._tables.identifiers import describe_levels, find_identifier_reason, is_identifier_name, is_personal
from jbias._tables.limits import MAX_CLASSES
from jbias._tables.splitting import get_subject_codes, split_rows
from jbias._tables.strings import format_list, format_number

_MAX_INTEGER_CLASSES = 10  # distinct integers, up to which a target is read as classes


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """The rows are in a new order, with the first `training` of them to learn from. `order` gives their old numbers.

    Attributes:
        X: the features, with a last column of ones.
        targets: in the layout of `Task`. A number has had its training mean taken off.
        attribute: the rows that meet the conditions on other columns than the target. None if there are none.
        attribute_names: those rows and the others, in words.
        group_columns: the names of the columns that the conditions use, the target included. Empty for a mask.
        sources: for each feature, the column that it comes from.
        subjects: with `subject=`, the subject of each row, numbered from 0. No subject is on both sides of the split.
    """

    task: Task
    X: np.ndarray
    targets: np.ndarray
    minority: np.ndarray
    attribute: np.ndarray | None
    order: np.ndarray
    training: int
    target: str
    label_names: tuple[str, ...]
    group_name: str
    attribute_names: tuple[str, str]
    through_label: bool
    features: tuple[str, ...]
    sources: tuple[str, ...]
    treatments: tuple[Treatment, ...]
    notes: tuple[str, ...]
    group_columns: tuple[str, ...] = ()
    subjects: np.ndarray | None = None

    @property
    def train(self) -> slice:
        return slice(0, self.training)

    @property
    def held_out(self) -> slice:
        return slice(self.training, len(self.X))

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self.task.decide(self.targets)

    def right(self, scores: np.ndarray) -> np.ndarray:
        """1 for each held-out row that these scores decide rightly, and otherwise 0."""
        return (self.task.decide(scores) == self.labels[self.held_out]).astype(float)


def prepare_study(
    table: Table,
    target: Any,
    minority: Any,
    *,
    features: Sequence[Any] = (),
    exclude: Sequence[Any] = (),
    numeric: Sequence[Any] = (),
    allow_leak: Sequence[Any] = (),
    subject: Any = None,
    independent_rows: bool = False,
    task: str | None = None,
    cutoff: float | None = None,
    held_out: float = 0.2,
    seed: int = 0,
    drop_missing: bool = False,
) -> Study:
    """The arguments are those of `jbias.audit`."""
    target_column = table.validate_column(table.get_column(target, "--target"))
    subject_column = None if subject is None else table.get_column(subject, "--subject")
    if subject_column is not None and (independent_rows or subject_column is target_column):
        raise ValueError(f"--subject {subject_column.name!r} cannot be the target or be used with --independent-rows.")
    requested, excluded = table.get_columns(features, "--feature"), table.get_columns(exclude, "--exclude")
    quantities, allowed_leaks = table.get_columns(numeric, "--numeric"), table.get_columns(allow_leak, "--allow-leak")
    ambiguities.check_target_placeholder(target_column, table)
    group = select_group(table, target_column, minority, drop_missing)
    subjects = None if subject_column is None else get_subject_codes(subject_column.take_rows(group.row_indices))
    permutation, training_count = split_rows(group.is_minority, held_out, seed, subjects)
    order, is_minority, train = group.row_indices[permutation], group.is_minority[permutation], slice(training_count)
    subjects = None if subjects is None else subjects[permutation]
    kind, targets, label_names, detail = _encode_target(target_column.take_rows(order), training_count, task, cutoff)
    labels = kind.decide(targets)
    if subjects is None and not independent_rows:
        loaded = [column for column in table.columns if len(column.codes) and column is not target_column]
        ambiguities.check_repeated_subjects(loaded, order, targets, labels)

    # One row per subject and label: further rows of a subject are not independent evidence about a column.
    evidence_rows: Any = train
    if subjects is not None:
        evidence_rows = np.unique(subjects[train] * len(label_names) + labels[train], return_index=True)[1]
    equality_columns = [condition.column for condition in group.conditions if condition.tests_equality]
    leak_candidates: list[Column] = []

    def encode_feature(column: Column) -> FeatureBlock:
        if column is target_column:
            return FeatureBlock(Treatment(column.name, "target", detail, column.missing_count))
        if column is subject_column:
            return make_empty_block(column, "it identifies the subjects of the split")
        if column in excluded or (requested and column not in requested):
            return make_empty_block(column, "as asked")
        ordered = column.take_rows(order)
        reason = None if column in requested or column in quantities else _find_exclusion(column, ordered, train)
        if reason:
            return make_empty_block(ordered, reason)
        table.validate_column(column)
        if column in quantities and not column.is_numeric:
            raise ValueError(f"--numeric names {column.name!r}, which contains categories: {describe_levels(column)}.")
        scale: Scale = "quantity"
        if column not in quantities:
            ordered = convert_dates(ordered, table.options.date_order)
            if ordered.is_numeric and ordered.unit != DATE_UNIT:
                scale = infer_scale(ordered.take_rows(train), targets[:, train], column in equality_columns)
        if column not in allowed_leaks:
            leak_candidates.append(ordered.take_rows(evidence_rows))
        return encode_column(ordered, training_count, scale)

    blocks = [encode_feature(column) for column in table.columns]
    X = build_design_matrix(blocks, len(order), kind.outputs)
    values = targets[0, evidence_rows] if kind.kind == "numeric" else None
    ambiguities.check_leakage(leak_candidates, labels[evidence_rows], values, target_column.name)
    group_columns = [condition.column for condition in group.conditions]
    minority_label_count = len(np.unique(labels[is_minority]))
    # A mask that lacks a label may have been derived from the target, and must then not influence any decision.
    has_attribute = group.has_attribute if group.conditions or minority_label_count == len(label_names) else None
    used_columns = [column for column, block in zip(table.columns, blocks, strict=True) if block.names]
    return Study(
        task=kind,
        X=X,
        targets=targets,
        minority=is_minority,
        attribute=None if has_attribute is None else has_attribute[permutation],
        order=order,
        training=training_count,
        target=target_column.name,
        label_names=label_names,
        group_name=group.name,
        attribute_names=group.attribute_names,
        through_label=target_column in group_columns or (kind.kind != "numeric" and minority_label_count == 1),
        features=(*(name for block in blocks for name in block.names), "intercept"),
        sources=(*(block.treatment.column for block in blocks for _ in block.names), "intercept"),
        treatments=tuple(block.treatment for block in blocks),
        notes=(*table.notes, *group.notes, *_describe_spellings([*used_columns, *group_columns, target_column])),
        group_columns=tuple(dict.fromkeys(column.name for column in group_columns)),
        subjects=subjects,
    )


def _find_exclusion(column: Column, ordered: Column, train: slice) -> str | None:
    """A numeric column with a corrupt cell consists of unique strings, but must not be dropped as an identifier."""
    if column.invalid_cell and not is_identifier_name(column.name):
        return None
    return find_identifier_reason(ordered.take_rows(train))


def _encode_target(
    column: Column, training_count: int, task: str | None, cutoff: float | None
) -> tuple[Task, np.ndarray, tuple[str, ...], str]:
    """Return the task, the targets, the names of the labels, and a description."""
    name, level_count = column.name, len(column.levels)
    if np.ptp(column.codes[:training_count]) == 0:
        raise ValueError(
            f"the target {name!r} has only one class or value, {column.labels[column.codes[0]]!r}"
            f"{' in the training rows' if level_count > 1 else ''}. Choose another --target."
        )
    has_classes = (
        level_count == 2 or not column.is_numeric or (level_count <= _MAX_INTEGER_CLASSES and column.is_integer)
    )
    if task == "classes" or (task is None and cutoff is None and has_classes):
        if level_count > MAX_CLASSES:
            raise ValueError(
                f"the target {name!r} has {level_count:,} classes, past the limit of {MAX_CLASSES}: "
                f"{describe_levels(column)}. Merge some, or choose another --target."
            )
        kind = Task("binary" if level_count == 2 else "multiclass", level_count)
        label_names = tuple(f"{name} is {label}" for label in column.labels)
        detail = f"{level_count} classes: {format_list(column.labels, MAX_CLASSES)}"
        return kind, kind.targets(column.codes), label_names, detail
    if not column.is_numeric:
        raise ValueError(f"--task numeric and --cutoff need numbers, but {name!r} contains {describe_levels(column)}.")
    values = column.numbers
    training_values = values[:training_count]
    cutoff, offset = numeric_cutoff(training_values) if cutoff is None else cutoff, float(training_values.mean())
    if not training_values.min() <= cutoff < training_values.max():
        raise ValueError(f"--cutoff {cutoff:g} is outside the range of the training values of {name!r}.")
    kind, text = Task("numeric", 2, cutoff - offset), format_number(float(f"{cutoff:.8g}"))
    detail = f"a number, centred; the decision is whether it is above {text}"
    return kind, kind.targets(values - offset), (f"{name} <= {text}", f"{name} > {text}"), detail


def _describe_spellings(columns: Sequence[Column]) -> list[str]:
    return [
        f"In {column.name!r}, {format_list(column.spelling_variants, 4)} counted as the most frequent spelling of the "
        "same value. --categorical keeps spellings apart."
        for column in dict.fromkeys(columns)
        if column.spelling_variants and not is_personal(column)
    ]
