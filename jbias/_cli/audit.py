"""`jbias audit`: a table in, a summary and a report out."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer


def _make_option_factory(panel: str) -> Any:
    return lambda text, *names, **more: typer.Option(*names, help=text, rich_help_panel=panel, **more)


_model, _columns, _file = map(_make_option_factory, ("Model", "Columns", "Files"))


def command(
    file: Annotated[Path, typer.Argument(help="A CSV, Excel, Parquet, Feather, Stata or JSON Lines table.")],
    target: Annotated[str, typer.Option(help="The column to predict. With no header, its number from 1.")],
    minority: Annotated[
        list[str], typer.Option(help="A condition such as 'sex=Female' or 'age>=65'. Repeat it for 'and'.")
    ],
    out: Annotated[Path | None, typer.Option(help="Write the HTML report here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    model: Annotated[str, _model("'linear', or 'network' for one hidden layer.")] = "linear",
    task: Annotated[str | None, _model("Read the target as 'classes' or as 'numeric'.")] = None,
    cutoff: Annotated[float | None, _model("A numeric target is decided at this value, or else its median.")] = None,
    ridge: Annotated[float, _model("The penalty on the parameters.")] = 1e-3,
    held_out: Annotated[float, _model("The share of the rows that is held out.")] = 0.2,
    seed: Annotated[int, _model("Of the split, the random groups and a network.")] = 0,
    controls: Annotated[int, _model("The number of random groups.")] = 20,
    weight: Annotated[list[float] | None, _model("A weight to try for the minority. Repeatable.")] = None,
    kappa: Annotated[float, _model("The accuracy at which the overcost is measured.")] = 0.9,
    epochs: Annotated[int | None, _model("Of a network's training.")] = None,
    prove: Annotated[bool, _model("Make the certificate and the zone slice.")] = True,
    feature: Annotated[list[str] | None, _columns("Predict from these columns only. Repeatable.")] = None,
    exclude: Annotated[list[str] | None, _columns("Do not predict from this column. Repeatable.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read this column as categories. Repeatable.")] = None,
    numeric: Annotated[list[str] | None, _columns("Read this column as a quantity, not as codes. Repeatable.")] = None,
    allow_leak: Annotated[
        list[str] | None, _columns("Keep this column although it nearly determines the target. Repeatable.")
    ] = None,
    subject: Annotated[str | None, _columns("Keep rows with the same value here on one side of the split.")] = None,
    independent_rows: Annotated[
        bool, _columns("Split by row although an identifier repeats.", "--independent-rows")
    ] = False,
    missing: Annotated[
        list[str] | None, _columns("An extra missing-value marker, such as -999 or age=99. Repeatable.")
    ] = None,
    not_missing: Annotated[list[str] | None, _columns("A value, such as NA, that is not missing. Repeatable.")] = None,
    drop_missing: Annotated[
        bool, _columns("Exclude rows in which a --minority column is missing.", "--drop-missing")
    ] = False,
    names: Annotated[str | None, _columns("A name for every column, with commas between.")] = None,
    header: Annotated[bool | None, _file("Whether the first row names the columns.", "--header/--no-header")] = None,
    sep: Annotated[str | None, _file("The character between cells, 'tab' or 'space'.")] = None,
    decimal: Annotated[str | None, _file("The decimal mark: '.' or ','.")] = None,
    thousands: Annotated[str | None, _file("The thousands separator where it is ambiguous: '.' or ','.")] = None,
    date_order: Annotated[str | None, _file("For ambiguous dates: 'dmy', 'mdy' or 'ymd'.")] = None,
    skip_rows: Annotated[int, _file("The number of lines above the table.")] = 0,
    encoding: Annotated[str | None, _file("Such as cp1252 or utf-16. By default it is detected.")] = None,
    sheet: Annotated[str | None, _file("The name of a workbook's sheet.")] = None,
) -> None:
    """Report what training on a table does to a minority's decisions, and what remedies cost."""
    if out is not None:
        _check_destination(out, file)
    from jbias._audit.audit import audit

    findings = audit(
        file,
        target,
        minority,
        model=model,
        task=task,
        cutoff=cutoff,
        ridge=ridge,
        held_out=held_out,
        seed=seed,
        controls=controls,
        weights=weight or None,
        kappa=kappa,
        epochs=epochs,
        prove=prove,
        features=feature or (),
        exclude=exclude or (),
        categorical=categorical or (),
        numeric=numeric or (),
        allow_leak=allow_leak or (),
        subject=subject,
        independent_rows=independent_rows,
        missing=missing or (),
        not_missing=not_missing or (),
        drop_missing=drop_missing,
        names=names.split(",") if names else (),
        header=header,
        sep=sep,
        decimal=decimal,
        thousands=thousands,
        date_order=date_order,
        skip_rows=skip_rows,
        encoding=encoding,
        sheet=sheet,
    )
    if out is not None:
        findings.save(out)
    typer.echo(json.dumps(findings.to_dict()) if as_json else str(findings))
    typer.echo(f"\nThe report is in {out}." if out else "\nFor the full report, add --out report.html.", err=True)


def _check_destination(out: Path, file: Path) -> None:
    """Refuse before the work is done."""
    if out.exists() and file.exists() and out.samefile(file):
        raise ValueError("--out is the table itself. Name another file, such as report.html.")
    output_directory = out.resolve().parent
    if out.is_dir() or not output_directory.is_dir() or not os.access(output_directory, os.W_OK):
        raise ValueError(f"--out must name a file in an existing, writable directory, but is {str(out)!r}.")
