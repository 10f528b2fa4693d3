"""`audit`: from a table to findings that a reader can act on."""

import math
import numbers
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jbias._audit.analysis import analyse_study
from jbias._audit.findings import Audit
from jbias._audit.learner import Learner
from jbias._audit.linear import Linear
from jbias._audit.study import prepare_study
from jbias._core.progress import progress as progress_bar
from jbias._core.threads import one_blas_thread
from jbias._tables.groups import get_condition_strings
from jbias._tables.options import ColumnSelection, ReadOptions
from jbias._tables.reading import read_table


def audit(
    table: Any,
    target: Any,
    minority: Any,
    *,
    model: str = "linear",
    task: str | None = None,
    cutoff: float | None = None,
    ridge: float = 1e-3,
    held_out: float = 0.2,
    seed: int = 0,
    controls: int = 20,
    weights: Sequence[float] | None = None,
    kappa: float = 0.9,
    epochs: int | None = None,
    prove: bool = True,
    features: Sequence[Any] = (),
    exclude: Sequence[Any] = (),
    categorical: Sequence[Any] = (),
    numeric: Sequence[Any] = (),
    allow_leak: Sequence[Any] = (),
    subject: Any = None,
    independent_rows: bool = False,
    missing: Sequence[str] = (),
    not_missing: Sequence[str] = (),
    drop_missing: bool = False,
    names: Sequence[str] = (),
    header: bool | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_order: str | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    sheet: str | None = None,
    progress: bool | None = None,
) -> Audit:
    """Find what training on a table does to a minority, whether more training would help, and what remedies cost.

    Some rows are held out. On the rest, the stereotype is trained without the minority and the representative with it.
    No held-out row takes part in any fit, imputation, scaling or setting of a remedy. Messages name each argument as
    the command line spells it: `skip_rows` is `--skip-rows`.

    Args:
        table: a pandas DataFrame, or the path of a CSV, Excel, Parquet, Feather, Stata or JSON Lines file, or of
            a directory of Parquet files.
        target: the column to predict. The columns of a file with no header are numbered from 1.
        minority: a condition such as "sex=Female" or "age>=65", a list of them that must all hold, or a Boolean
            mask. "race=Black|Hispanic" allows either value. A Series is aligned by index, and an array by position.
        model: "linear" for logistic, softmax or least-squares regression, or "network" for one hidden layer.
        task: "classes" or "numeric". By default, text and up to ten whole numbers are classes.
        cutoff: for a numeric target, the decision is whether it is above this. The default is the training median.
        ridge: the weight of the penalty (ridge / 2) |weights|^2. Intercepts are not penalised.
        held_out: the share of each group's rows that is held out.
        seed: of that split, of the random groups and of a network's training.
        controls: the number of random groups. With 0 there is no verdict either.
        weights: the minority's weights to try. The default is 2, 5, 10 and the one that balances the groups.
        kappa: the accuracy at which the overcost is measured.
        epochs: of a network's training. The default allows 2,000 steps, and at least ten epochs.
        prove: whether to make the certificate and the zone slice.
        features: the only columns to predict from. The default is all but the target, identifiers and constants.
        exclude: columns not to predict from. They can still define the minority.
        categorical: columns to read as categories although they look like numbers.
        numeric: integer columns to read as quantities although they look like codes or identifiers.
        allow_leak: columns to keep although each alone nearly determines the target, which is otherwise an error.
        subject: a column that identifies the subject of each row. The split then keeps a subject's rows together.
        independent_rows: split by row although an identifier repeats, which is otherwise an error.
        missing: missing-value markers, in addition to the empty cell and the defaults such as "NA" and "?".
            "age=99" applies to one column only.
        not_missing: values that are not missing, such as "NA" for North America or a class named "unknown".
        drop_missing: exclude the rows in which a column of the conditions is missing, which are otherwise an error.
        names: a name for every column, replacing the header's.
        header: whether a text file's first row names the columns. By default its first lines decide.
        sep: the character between cells. Likewise.
        decimal: "." or ",". Likewise.
        thousands: "." or ",": the thousands separator, for columns in which a value such as 1.234 is ambiguous.
        date_order: "dmy", "mdy" or "ymd", for columns in which a date such as 01/02/2024 is ambiguous.
        skip_rows: the number of lines above the table. Titles are skipped without it.
        encoding: of a text file. By default it is detected.
        sheet: the name of a workbook's sheet. The default is the one that contains the target.
        progress: whether to show a bar. By default, on a terminal.

    Returns:
        An `Audit`. It prints as a summary, and `save` writes the report.
    """
    weights = None if weights is None else [float(weight) for weight in _as_list(weights)]
    _validate_settings(
        model, task, cutoff, ridge, held_out, kappa, epochs, weights, seed=seed, controls=controls, skip_rows=skip_rows
    )
    read_options = ReadOptions(
        sep=sep,
        decimal=decimal,
        thousands=thousands,
        date_order=date_order,
        header=header,
        names=_as_list(names),
        skip_rows=skip_rows,
        encoding=encoding,
        sheet=sheet,
        missing=[str(marker) for marker in _as_list(missing)],
        not_missing=[str(value) for value in _as_list(not_missing)],
        categorical=_as_list(categorical),
    )
    features, exclude = _as_list(features), _as_list(exclude)
    selection = ColumnSelection(target, get_condition_strings(minority), features, exclude, subject)
    study = prepare_study(
        read_table(table, read_options, selection),
        target,
        minority,
        features=features,
        exclude=exclude,
        numeric=_as_list(numeric),
        allow_leak=_as_list(allow_leak),
        subject=subject,
        independent_rows=independent_rows,
        task=task,
        cutoff=cutoff,
        held_out=held_out,
        seed=seed,
        drop_missing=drop_missing,
    )
    data = study.task, study.X[study.train], study.targets[:, study.train], float(ridge)
    settings = {"model": model, "ridge": float(ridge), "seed": int(seed), "held_out": float(held_out)}
    learner: Learner
    if model == "network":
        from jbias._audit.network import Network

        learner = network = Network(*data, epochs, seed)
        settings["epochs"] = network.epochs
    else:
        learner = Linear(*data)
    source = Path(table).name if isinstance(table, str | os.PathLike) else None
    with progress_bar("Auditing", 4, "part", progress) as bar, one_blas_thread(study.X.shape[1] * study.task.outputs):
        return analyse_study(study, learner, source, settings, controls, weights, kappa, prove, bar)


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | numbers.Number) else list(values)


def _validate_settings(
    model: str,
    task: str | None,
    cutoff: float | None,
    ridge: float,
    held_out: float,
    kappa: float,
    epochs: int | None,
    weights: list[float] | None,
    **counts: int,
) -> None:
    is_integer = lambda value, minimum: isinstance(value, numbers.Integral) and value >= minimum
    rules: list[tuple[str, Any, bool, str]] = [
        ("model", model, model in ("linear", "network"), "'linear' or 'network'"),
        ("task", task, task in (None, "classes", "numeric"), "'classes' or 'numeric'"),
        (
            "cutoff",
            cutoff,
            cutoff is None or (task != "classes" and math.isfinite(cutoff)),
            "a value of a numeric target",
        ),
        ("ridge", ridge, 1e-8 <= ridge <= 1e8, "from 1e-8 to 1e8, so that each fit has one solution"),
        ("held_out", held_out, 0 < held_out < 1, "a fraction between 0 and 1"),
        ("kappa", kappa, 0 < kappa <= 1, "an accuracy above 0 and at most 1"),
        (
            "epochs",
            epochs,
            epochs is None or (model == "network" and is_integer(epochs, 1)),
            "positive, with --model network",
        ),
        *(("weight", weight, 0 < weight <= 1e6, "above 0 and at most 1e6") for weight in weights or ()),
        *((name, count, is_integer(count, 0), "an integer of at least 0") for name, count in counts.items()),
    ]
    for name, value, is_valid, expected in rules:
        if not is_valid:
            raise ValueError(f"--{name.replace('_', '-')} must be {expected}, but is {value!r}.")
