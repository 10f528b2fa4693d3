"""`jbias sweep`: train a grid of runs from a TOML file, and print the table of overcosts."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def command(
    file: Annotated[Path, Argument(help="A TOML file of data, models, optimisers, imbalances and seeds.")],
    out: Annotated[Path, Option(help="The folder of the run folders. Ended runs are skipped, killed ones resumed.")],
    cluster: Annotated[str | None, Option(help="slurm submits each run as a job. local rehearses that here.")] = None,
    wait: Annotated[bool, Option(help="Wait for a cluster's jobs.")] = True,
    train: Annotated[bool, Option(help="With --no-train, only print the table of what is there.")] = True,
    progress: Annotated[bool | None, Option(help="Show progress bars.", show_default="on a terminal")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Train models x imbalances x seeds from a TOML file, and print the table of overcosts."""
    from jbias._sweeps.sweep import sweep

    result = sweep(file, out, cluster=cluster, wait=wait, train=train, progress=progress)
    typer.echo(json.dumps(result.to_dict()) if as_json else str(result))
    shortfalls = {text for texts in result.shortfalls.values() for text in texts}
    is_locked_out = train and not result.trained and bool(shortfalls - {"diverged"})
    if is_locked_out:
        typer.echo("Nothing was trained: other processes have locked every run that has not ended.", err=True)
    raise typer.Exit(int(is_locked_out or "diverged" in shortfalls))
