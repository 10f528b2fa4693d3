"""`python -m paper_figures NAME`: one table or figure of the paper."""

import enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from paper_figures import overcosts, table1
from paper_figures.request import Request

MAKERS = {
    "table1": table1.make,
    "table2": overcosts.table2,
    "figure3": overcosts.figure3,
    "figure4": overcosts.figure4,
    "figure5": overcosts.figure5,
    "figure6": overcosts.figure6,
    "figure7": overcosts.figure7,
    "figure8": overcosts.figure8,
}
Name = enum.StrEnum("Name", list(MAKERS))
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(
    name: Name,
    small: Annotated[bool, Option("--small", help="Scale it down for two CPU cores.")] = False,
    out: Annotated[Path, Option(help="The folder for runs, tables and pictures.")] = Path("results"),
    model: Annotated[str | None, Option(help="Only this row of Table 2, such as resnet18.")] = None,
    cluster: Annotated[str | None, Option(help="slurm submits each training run as a job.")] = None,
) -> None:
    """Make a table or a figure at the paper's scale, which needs a GPU. The same command resumes it."""
    if (model and name != "table2") or (cluster and name == "table1"):
        raise typer.BadParameter("--model is for table2 only, and --cluster is for all but table1.")
    request = Request(name.value, small, out, model, cluster)
    try:
        request.folder.mkdir(parents=True, exist_ok=True)
        text = f"{request.title}\n\n{MAKERS[name](request)}\n"
    except (ValueError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    request.file(".md").write_text(text, encoding="utf-8")
    typer.echo(text)
    typer.echo(f"Saved as {request.file('.md')} and {request.file('.png')}.", err=True)


if __name__ == "__main__":
    app()
