"""`compare`: what the minority's rows change in a model's decisions."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jbias._audit.estimates import ByGroup, by_group, percent
from jbias._audit.task import Task, numeric_cutoff
from jbias._core.alignment import align_rows
from jbias._core.escaping import escape_unprintable
from jbias._core.result import Result
from jbias._losses.groups import checked_mask

_OUTPUTS = ("logits", "probabilities", "values")
_SHUFFLED = 2_000  # rows on which features are measured
_LEAST = 1e-15  # probability, so that a loss is finite


@dataclasses.dataclass(frozen=True, repr=False)
class Performance(Result):
    """The share of right decisions, and the mean cross-entropy or half the mean squared error."""

    accuracy: ByGroup
    loss: ByGroup

    def __str__(self) -> str:
        return f"accuracy: {self.accuracy}\nloss: {self.loss}"


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Result):
    """The outcome of `compare`. All of it is estimated from the rows given.

    Attributes:
        flips: the share of rows that the two models decide differently.
        stereotype: the performance of the model that was trained without the minority.
        representative: that of the model that was trained with it.
        change: the second less the first, with the errors of paired differences.
        features: how much each feature's effect on the output differs between the two, largest first.
    """

    flips: ByGroup
    stereotype: Performance
    representative: Performance
    change: Performance
    features: dict[str, float]

    def __str__(self) -> str:
        before, after = self.stereotype, self.representative
        lines = [
            f"{percent(self.flips.overall.value)} of {self.flips.overall.rows:,} decisions flip, and "
            f"{percent(self.flips.minority.value)} of the minority's {self.flips.minority.rows:,} (estimates).",
            f"  {'':<18}{'stereotype':<22}representative",
        ]
        for measure in ("accuracy", "loss"):
            for group in ("majority", "minority"):
                first, second = (getattr(getattr(model, measure), group) for model in (before, after))
                lines.append(f"  {f'{group} {measure}':<18}{first!s:<22}{second}")
        moved = ", ".join(f"{escape_unprintable(name)} ({size:.2g})" for name, size in list(self.features.items())[:3])
        return "\n".join([*lines, *([f"  features that move most: {moved}"] if moved else [])])


def compare(
    predict: Callable[[Any, Any], Any],
    stereotype: Any,
    representative: Any,
    X: Any,
    y: Any,
    minority: Any,
    *,
    output: str | None = None,
    classes: Sequence[Any] | None = None,
    cutoff: float | None = None,
    feature_names: Sequence[str] | None = None,
    seed: int = 0,
    subjects: Any = None,
) -> Comparison:
    """Compare the decisions of two models, from any framework, on rows that neither was trained on.

    pandas objects among `X`, `y`, `minority` and `subjects` are aligned by index, or refused if that is ambiguous.

    A feature's movement is the root mean square change, over the square root of 2, in the difference of the two outputs
    when that feature is shuffled among up to 2,000 rows. For linear models it estimates the change of the feature's
    coefficient times its standard deviation. Each feature costs two calls of `predict`.

    Args:
        predict: `predict(model, X)` -> shape (n,) for two classes or a number, and (n, classes) otherwise.
        stereotype: the model, or the parameters, trained without the minority.
        representative: the same, trained on every row.
        X: the held-out rows, in any form that `predict` takes.
        y: their classes, numbered from 0, or their values.
        minority: n Booleans.
        output: what `predict` returns: "logits", "probabilities" or "values". The default is logits, but outputs that
            look like probabilities are then refused.
        classes: the labels in `y`, in the order of the outputs, if they are not 0, 1, ...
        cutoff: for values, the decision is whether one is above this. The default is the median of `y`.
        feature_names: one for each column of `X`; columns of one name move together. A DataFrame has its own. Without
            names, no feature is measured.
        seed: of the shuffle.
        subjects: one identifier per row, if rows of one subject are correlated. Standard errors are then clustered.

    >>> import numpy as np, jbias
    >>> X, y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), np.array([0, 1, 1, 1])
    >>> c = jbias.compare(lambda bias, X: X[:, 0] + bias, 0.0, 1.5, X, y, minority=[False, True, True, False])
    >>> c.flips.overall.value, c.stereotype.accuracy.minority.value, c.representative.accuracy.minority.value
    (0.25, 0.5, 1.0)
    """
    if output is not None and output not in _OUTPUTS:
        raise ValueError(f"output must be one of {_OUTPUTS}, but is {output!r}.")
    if cutoff is not None and not (output == "values" and math.isfinite(cutoff)):
        raise ValueError("cutoff must be a finite number, and goes with output='values'. Shift logits in predict.")
    X, y, minority, subjects = align_rows(X=X, y=y, minority=minority, subjects=subjects)
    mask = checked_mask(minority)
    subject_codes = None if subjects is None else _encode_subjects(subjects, len(mask))
    both = lambda X, rows: [_outputs(predict(model, X), rows) for model in (stereotype, representative)]
    first, second = both(X, len(mask))
    if first.shape != second.shape:
        raise ValueError(f"the two models must have the same outputs, but have {len(first)} and {len(second)} a row.")
    task, targets = _task(y, np.concatenate([first, second], 1), len(mask), output, classes, cutoff)
    if output == "probabilities":
        log = lambda shares: np.log(np.maximum(shares, _LEAST))
        first, second = (log(p) if len(p) > 1 else log(p) - log(1 - p) for p in (first, second))

    def difference(X: Any) -> np.ndarray:
        before, after = both(X, len(X))
        change = after - before
        return change - change.mean(0) if len(change) > 1 else change  # a shift of all logits is no change

    names = getattr(X, "columns", None) if feature_names is None else feature_names
    moved = {} if names is None else _movements(difference, X, [str(name) for name in names], seed)
    return _comparison(task, first, second, targets, mask, subject_codes, moved)


def _encode_subjects(subjects: Any, row_count: int) -> np.ndarray:
    import pandas as pd

    if np.shape(subjects) != (row_count,):
        raise ValueError(f"subjects must have shape ({row_count},), as minority has, got {np.shape(subjects)}.")
    if (codes := pd.factorize(np.asarray(subjects))[0]).min() < 0:
        raise ValueError(f"subjects has a missing value in row {codes.argmin()}.")
    return codes


def _comparison(
    task: Task,
    first: np.ndarray,
    second: np.ndarray,
    targets: np.ndarray,
    mask: np.ndarray,
    subjects: np.ndarray | None,
    moved: dict[str, float],
) -> Comparison:
    scores = np.stack([first, second])
    decisions = task.decide(scores)
    right, loss = (decisions == task.decide(targets)).astype(float), task.loss(scores, targets)
    pairs = (right[0], loss[0]), (right[1], loss[1]), (right[1] - right[0], loss[1] - loss[0])
    before, after, change = (Performance(*(by_group(values, mask, subjects) for values in pair)) for pair in pairs)
    return Comparison(by_group(decisions[0] != decisions[1], mask, subjects), before, after, change, moved)


def _outputs(predicted: Any, rows: int) -> np.ndarray:
    values = np.asarray(predicted)
    if values.ndim not in (1, 2) or len(values) != rows or values.dtype.kind in "OUS":
        raise ValueError(
            f"predict must return numbers of shape ({rows},) or ({rows}, classes), one row for each label of minority, "
            f"but returned {values.dtype} of shape {values.shape}. Return scores, not class names."
        )
    if not np.isfinite(values := values.astype(float)).all():
        raise ValueError(f"predict returned NaN or infinity in row {np.argwhere(~np.isfinite(values))[0, 0]}.")
    return values.reshape(rows, -1).T


def _task(
    y: Any, outputs: np.ndarray, rows: int, output: str | None, classes: Sequence[Any] | None, cutoff: float | None
) -> tuple[Task, np.ndarray]:
    y, width = np.asarray(y), len(outputs)
    if y.shape != (rows,):
        raise ValueError(f"y must have one entry for each label of minority, shape ({rows},), but has {y.shape}.")
    if output == "values":
        if width > 1 or y.dtype.kind not in "biuf" or not np.isfinite(y).all():
            raise ValueError("with output='values', predict and y must each give one finite number a row.")
        task = Task("numeric", 2, numeric_cutoff(y.astype(float)) if cutoff is None else cutoff)
        return task, task.targets(y)
    shares = outputs.min() >= 0 and outputs.max() <= 1 and (width == 1 or np.allclose(outputs.sum(0), 1, atol=1e-2))
    if output is None and shares:
        raise ValueError("predict seems to return probabilities. Pass output='probabilities', 'logits' or 'values'.")
    if output == "probabilities" and not shares:
        raise ValueError("output is 'probabilities', but those of predict are outside [0, 1] or do not sum to 1.")
    task = Task("multiclass", width) if width > 1 else Task("binary")
    codes = {label: code for code, label in enumerate(range(task.classes) if classes is None else classes)}
    if len(codes) != task.classes:
        raise ValueError(
            f"classes must have {task.classes} distinct labels, as predict's outputs say, but has {len(codes)}."
        )
    if strange := [label for label in y.tolist() if label not in codes]:
        raise ValueError(
            f"y holds {strange[0]!r}, but the classes are {list(codes)[:10]}. Pass classes= for other labels, or "
            "output='values' for a regression."
        )
    return task, task.targets(np.array([codes[label] for label in y.tolist()]))


def _movements(difference: Callable[[Any], np.ndarray], X: Any, names: list[str], seed: int) -> dict[str, float]:
    frame = hasattr(X, "iloc")
    if np.ndim(X) != 2 or np.shape(X)[1] != len(names):
        raise ValueError(f"feature_names has {len(names)} names, one for each column, but X has shape {np.shape(X)}.")
    rows = np.random.default_rng(seed).permutation(len(X))[:_SHUFFLED]
    source: Any = X.iloc if frame else np.asarray(X)
    sample, donor = source[rows], source[np.roll(rows, 1)]
    base, sizes = difference(sample), {}
    for name in dict.fromkeys(names):
        shuffled = sample.copy()
        for column in (number for number, own in enumerate(names) if own == name):
            if frame:
                shuffled.isetitem(column, donor.iloc[:, column].array)
            else:
                shuffled[:, column] = donor[:, column]
        sizes[name] = math.sqrt(np.mean((difference(shuffled) - base) ** 2) / 2)
    return dict(sorted(sizes.items(), key=lambda item: -item[1]))
