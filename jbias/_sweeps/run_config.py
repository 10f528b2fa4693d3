"""A run described by names and numbers, as a sweep file or the command line gives it."""

import dataclasses
import inspect
import json
import math
import numbers
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jbias import datasets, models
from jbias._core.checks import check_options
from jbias._training.loop import train
from jbias._training.objective import as_objective
from jbias._training.run import Run
from jbias._training.settings import checked, describe_upgrade, get_versions, make_mismatch_error, whole_number
from jbias._training.storage.loading import read_settings

SCHEDULES = ("constant", "cosine")
_SWITCHES = ("true", "false", "yes", "no", "on", "off")


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """`data`, `model` and `optimizer` each hold a "name" and its options. Mistakes are refused before data is read."""

    data: dict[str, Any]
    model: dict[str, Any]
    optimizer: dict[str, Any]
    epochs: int
    imbalance: float | None = None
    seed: int = 0
    batch_size: int = 128
    protocol: str = "clean"
    loss: str = "cross_entropy"
    until: float | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        checked(self.epochs, self.batch_size, self.seed, self.protocol, self.until, self.dtype)
        if "imbalance" in self.data:
            raise ValueError("imbalance is no data option: use --imbalance, or in a sweep file imbalances = [...].")
        for key, value in (*self.data.items(), *self.model.items(), *self.optimizer.items()):
            if key != "name" and isinstance(value, str) and value.strip().lower() in _SWITCHES:  # any text is true
                raise ValueError(f"{key} is the text {value!r}. Write true or false, in lower case and without quotes.")
        as_objective(self.loss)
        models.create(**self.model)
        create_optimizer(1, self.epochs, **self.optimizer)

    def load(self) -> datasets.Dataset:
        return datasets.load(imbalance=self.imbalance, **self.data)

    def describes_run(self, settings: dict[str, Any]) -> bool:
        """Whether a run with these settings was made by this configuration, apart from when to stop."""
        tags = json.loads(json.dumps(dataclasses.asdict(self), default=str))
        stopping_rule = {"epochs": None, "until": None}
        return settings["tags"] | stopping_rule == tags | stopping_rule and self._has_optimizer_of(settings["tags"])

    def _has_optimizer_of(self, tags: dict[str, Any]) -> bool:
        def add_defaults(options: dict[str, Any], epochs: int) -> dict[str, Any]:
            defaults = {"schedule_epochs": epochs} if options.get("schedule") == "cosine" else {"schedule": "constant"}
            return defaults | json.loads(json.dumps(options, default=str))

        return add_defaults(tags["optimizer"], tags["epochs"]) == add_defaults(self.optimizer, self.epochs)

    def _check_upgraded_run(self, directory: Path) -> None:
        """The tags show a changed schedule even where an old checkpoint has no fingerprint of its optimiser."""
        settings = read_settings(directory)
        if settings and settings["tags"].keys() == dataclasses.asdict(self).keys():
            upgrade = describe_upgrade(settings, {"versions": get_versions()})
            if upgrade and not self._has_optimizer_of(settings["tags"]):
                raise make_mismatch_error(directory, f"another optimiser, rate or schedule{upgrade}")

    def run(
        self, data: datasets.Dataset, out: str | os.PathLike[str] | None, data_parallel: bool, progress: bool | None
    ) -> Run:
        """Train on `data`, which is what `load` returns. The configuration is kept in the run's tags."""
        if out is not None:
            self._check_upgraded_run(Path(out).absolute())
        shared = ("epochs", "seed", "batch_size", "protocol", "loss", "until", "dtype")
        return train(
            models.create(**dict(self.model, classes=self.model.get("classes", data.classes))),
            data,
            create_optimizer(math.ceil(len(data.y) / self.batch_size), self.epochs, **self.optimizer),
            **{name: getattr(self, name) for name in shared},
            out=out,
            mesh=jax.local_devices()[: None if data_parallel else 1],
            tags=dataclasses.asdict(self),
            progress=progress,
        )


def create_optimizer(
    steps: int,
    epochs: int,
    /,
    name: str,
    learning_rate: float | None = None,
    schedule: str = "constant",
    schedule_epochs: int | None = None,
    **options: Any,
) -> optax.GradientTransformation:
    """Return the optax optimiser called `name`, for `epochs` epochs of `steps` steps."""
    factory: Any = getattr(optax, name, None)
    known = list(inspect.signature(factory).parameters) if inspect.isfunction(factory) else []
    if "learning_rate" not in known:
        raise ValueError(f"optax has no optimiser {name!r}. Choose one with a learning rate, like sgd, adam or adamw.")
    check_options(name, options, [*known, "schedule", "schedule_epochs"])
    if not (isinstance(learning_rate, numbers.Real) and 0 < learning_rate < math.inf):
        raise ValueError(f"{name} needs a learning_rate above 0, such as 0.001, not {learning_rate!r}.")
    if schedule not in SCHEDULES:
        raise ValueError(f"schedule must be {' or '.join(map(repr, SCHEDULES))}, not {schedule!r}.")
    if schedule == "constant":
        if schedule_epochs is not None:
            raise ValueError("schedule_epochs is the length of the cosine schedule. Add schedule = 'cosine'.")
        return factory(learning_rate=learning_rate, **options)
    span = epochs if schedule_epochs is None else whole_number("schedule_epochs", schedule_epochs)
    cosine = optax.cosine_decay_schedule(learning_rate, span)
    return factory(learning_rate=lambda step: cosine(jnp.floor_divide(step, steps)), **options)  # one rate an epoch
