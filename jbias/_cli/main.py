"""The `jbias` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import atexit
import functools
import gc
from collections.abc import Callable
from typing import Any

import typer

from jbias._cli import audit, demo, overcost, sweep
from jbias._cli.compilation_cache import enable_compilation_cache

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def describe() -> None:
    """Prove how far gradient training neglects a minority."""


def _with_clear_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except (ValueError, TypeError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(2) from error

    return run


for _name, _module in {"demo": demo, "audit": audit, "overcost": overcost, "sweep": sweep}.items():
    app.command(_name)(_with_clear_errors(_module.command))


def main() -> None:
    """Run the command, with compiled code kept on disk."""
    enable_compilation_cache()
    # Importing and tracing make millions of objects and little garbage: searching them is a sixth of an audit's time.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    app(prog_name="jbias")
