"""`jbias overcost`: train one model, and say how much longer its minority took."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

_PAIRS = "As KEY=VALUE, with the value in TOML. It can be repeated."


def command(
    data: Annotated[str, Option(help="A data set: adult, cifar10, cifar2, digits or eurosat.")],
    model: Annotated[str, Option(help="A model of the zoo, such as mlp, convnet, tabnet or resnet18.")] = "mlp",
    epochs: Annotated[int, Option(help="The most epochs to run.")] = 50,
    seed: Annotated[int, Option(help="Sets the starting values and the order of the rows.")] = 0,
    out: Annotated[Path | None, Option(help="A folder for history.csv. The same command resumes it.")] = None,
    kappa: Annotated[list[float] | None, Option(help="A threshold. It can be repeated.", show_default="0.9")] = None,
    until: Annotated[float | None, Option(help="Stop once both training accuracies reach this.")] = None,
    imbalance: Annotated[float | None, Option(help="The share of the minority's rows to keep.")] = None,
    optimizer: Annotated[str, Option(help="An optax optimiser, such as sgd, adam or adamw.")] = "adam",
    learning_rate: Annotated[float, Option(help="The optimiser's rate.")] = 1e-3,
    schedule: Annotated[str, Option(help="constant, or cosine over the epochs.")] = "constant",
    batch_size: Annotated[int, Option(help="Rows in a step.")] = 128,
    protocol: Annotated[str, Option(help="clean, or authors: tallied in training mode, best so far.")] = "clean",
    loss: Annotated[str, Option(help="cross_entropy, squared_error or summed_squared_error.")] = "cross_entropy",
    dtype: Annotated[str | None, Option(help="float32 or bfloat16, which images on a GPU get by default.")] = None,
    data_parallel: Annotated[bool, Option("--data-parallel", help="Use every device of this machine.")] = False,
    data_option: Annotated[list[str] | None, Option(help=f"An option of the data set. {_PAIRS}")] = None,
    model_option: Annotated[list[str] | None, Option(help=f"An option of the model. {_PAIRS}")] = None,
    optimizer_option: Annotated[list[str] | None, Option(help=f"An option of the optimiser. {_PAIRS}")] = None,
    progress: Annotated[bool | None, Option(help="Show a progress bar.", show_default="on a terminal")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Train a model, and measure how much longer the minority takes to reach an accuracy."""
    from jbias._sweeps.run_config import RunConfig

    kappas = kappa or [until or 0.9]
    config = RunConfig(
        data=_options(data_option) | {"name": data},
        model=_options(model_option) | {"name": model},
        optimizer={
            "learning_rate": learning_rate,
            "schedule": schedule,
            **_options(optimizer_option),
            "name": optimizer,
        },
        epochs=epochs,
        imbalance=imbalance,
        seed=seed,
        batch_size=batch_size,
        protocol=protocol,
        loss=loss,
        until=until,
        dtype=dtype,
    )
    if not all(0 < level <= 1 for level in kappas):
        raise ValueError(f"--kappa must be above 0 and at most 1, not {kappas}. For 90%, write 0.9.")
    run = config.run(config.load(), out, data_parallel, progress)
    overcost = run.overcost(kappas if len(kappas) > 1 else kappas[0]) if run.epochs else None
    if as_json:
        typer.echo(json.dumps(run.to_dict() | {"overcost": overcost and overcost.to_dict()}))
    else:
        typer.echo(
            "\n\n".join(str(part) for part in (run, overcost, out and f"History: {out / 'history.csv'}") if part)
        )
    raise typer.Exit(int(run.status == "diverged"))


def _options(pairs: list[str] | None) -> dict[str, Any]:
    options = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"an option is written KEY=VALUE, as in momentum=0.9, not {pair!r}.")
        try:
            options[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # a word, whose quotes the shell would take away
            options[key.strip()] = text
    return options
