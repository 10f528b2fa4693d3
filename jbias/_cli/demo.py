"""`jbias demo`: a proved gap and an overcost, both on the handwritten digits that come with scikit-learn."""

import json
from pathlib import Path
from typing import Annotated

import typer

PICTURE = "jbias-demo.png"


def command(
    picture: Annotated[
        Path | None,
        typer.Option(help=f"Where to save the picture, replacing any file there. By default a new {PICTURE}."),
    ] = None,
    draw: Annotated[bool, typer.Option(help="Draw the picture.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Prove a stereotype gap and measure an overcost on handwritten digits. Nothing is downloaded."""
    if picture is not None and (not picture.parent.is_dir() or picture.suffix.lower() not in (".png", ".pdf", ".svg")):
        raise ValueError(f"--picture must be a .png, .pdf or .svg file in a folder that exists, but is {picture}.")
    from jbias._cli import demo_findings

    typer.echo("Compiling, proving and training...", err=True)
    findings, runs = demo_findings.run()
    typer.echo(json.dumps(findings.to_dict()) if as_json else str(findings))
    if draw:
        path = picture or _unused(Path(PICTURE))
        demo_findings.draw(findings, runs).savefig(path, dpi=130)
        typer.echo(f"The picture is in {path}.", err=True)
    raise typer.Exit(0 if findings.certificate.proved else 1)


def _unused(path: Path) -> Path:
    candidate, number = path, 1
    while candidate.exists() or candidate.is_symlink():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate
