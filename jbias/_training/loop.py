"""`train`: epochs until a budget or a threshold, with every group's loss and accuracy after each."""

import functools
import json
import math
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jbias._core.progress import progress as progress_bar
from jbias._training.batches import Rows, as_rows
from jbias._training.engine import Engine, Schedule, engine_for
from jbias._training.history import Record, columns, format_reason, get_status, record
from jbias._training.hosts import Hosts
from jbias._training.learner import Learner, State
from jbias._training.network import as_network
from jbias._training.objective import RowLoss, as_objective
from jbias._training.run import Run
from jbias._training.settings import checked, describe_upgrade, described, make_mismatch_error
from jbias._training.storage import checkpoints
from jbias._training.storage.recorder import Recorder
from jbias._training.upgrade import describe_changed_results
from jbias.datasets import Dataset


def train(
    model: Any,
    dataset: Dataset,
    optimizer: Any,
    *,
    epochs: int,
    batch_size: int = 128,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    protocol: str = "clean",
    loss: str | RowLoss = "cross_entropy",
    until: float | None = None,
    variables: Any = None,
    dtype: Any = None,
    mesh: Any = None,
    tags: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Run:
    """Train a classifier, and record each group's loss and accuracy after every epoch.

    Args:
        model: A `flax.linen` or `flax.nnx` module that maps a batch to logits. It is not changed.
        dataset: A `jbias.datasets.Dataset`. Its `test` rows, if any, give the held-out columns.
        optimizer: An optax optimiser that needs no per-row gradients. An epoch has ceil(rows / batch_size) steps.
        epochs: The most epochs to run.
        batch_size: Rows in a step, over all devices. A short last batch is kept.
        seed: Sets the order of the rows, augmentation, dropout, and a linen model's starting values.
        out: A run directory. The same call resumes it, and a larger `epochs` or `until` extends it. Ctrl-C and SIGTERM
            save the last whole epoch before they end the run.
        protocol: "clean" measures in evaluation mode after each epoch, without augmentation. "authors" tallies during
            the epoch in training mode, keeps the best value so far, and wants thresholds exceeded.
        loss: "cross_entropy", "squared_error", "summed_squared_error", or a function of (outputs, labels) that returns
            a loss for each row. A model with one output is read through a sigmoid.
        until: Stop once the overall and the minority's training accuracy have both reached this.
        variables: Starting values for a linen model, in place of `model.init`.
        dtype: "float32" or "bfloat16", to compute in. The default is bfloat16 for images on a GPU or TPU, and otherwise
            the model's own type. The variables keep theirs.
        mesh: A `jax.sharding.Mesh` or a list of devices, which share each batch. The default is one device, or after
            `jax.distributed.initialize` all devices of all processes.
        tags: Plain JSON values to keep with the settings.
        progress: Whether to show a bar. By default, on a terminal.

    Returns:
        A `Run`. Divergence is no error: it ends the run with a warning, and the finite epochs are kept.

    >>> import optax, jbias
    >>> model, data = jbias.models.create("mlp"), jbias.datasets.load("digits")
    >>> run = train(model, data, optax.sgd(0.1), epochs=300, until=0.9)
    >>> run.status, bool(run.history["minority_accuracy"][-1] >= 0.9)
    ('reached', True)
    """
    settings = checked(epochs, batch_size, seed, protocol, until, dtype)
    rows, hosts = as_rows(dataset), Hosts(mesh)
    size = min(settings["batch_size"], rows.count)
    dtype = settings["dtype"] or default_dtype(model, rows, hosts.devices[0].platform)
    learner = Learner(as_network(model, variables, dtype), as_objective(loss), optimizer, rows, size)
    settings |= {
        "dtype": dtype,
        **described(dataset.name, rows, learner),
        "tags": json.loads(json.dumps(dict(tags or {}), default=str)),
    }
    hosts.check_agreement(settings)
    schedule = Schedule(rows.count, size, rows.count if protocol == "authors" else 0, tuple(hosts.devices))
    directory = None if out is None else Path(out).absolute()

    with Recorder(directory, settings, learner, hosts) as recorder:
        saved = recorder.restore_run()
        history = saved.history if saved else []
        is_upgraded = saved is not None and saved.settings["digests"] != settings["digests"]
        if saved and not is_upgraded and get_status(history, settings):  # it has ended before, so nothing is compiled
            state = checkpoints.from_host(saved.leaves, learner.shapes)
            recorder.start_recording(history)
        else:
            engine = engine_for(learner, schedule, rows.arrays, rows.plan(0, 0))
            if saved is None:
                state = engine.start(settings["seed"], learner.network.given)
            else:
                state = checkpoints.from_host(engine.put(saved.leaves), learner.shapes)
                if is_upgraded and (cause := describe_changed_results(saved, state, engine, learner, rows, settings)):
                    raise make_mismatch_error(directory, cause + describe_upgrade(saved.settings, settings))
            recorder.start_recording(history)
            state = _run_epochs(engine, state, rows, settings, history, recorder, hosts.first and progress)
        status = get_status(history, settings) or "diverged"
        reason = format_reason(status, len(history), settings["until"])
        recorder.finish_run(state, history, status, reason)
    if status == "diverged":
        warnings.warn(reason, RuntimeWarning, stacklevel=2)
    trained = learner.network.variables(*jax.device_get((state.params, state.rest)))
    return Run(columns(history), status, reason, settings, directory, functools.partial(dict, trained))


def _run_epochs(
    engine: Engine,
    state: State,
    rows: Rows,
    settings: dict[str, Any],
    history: list[Record],
    recorder: Recorder,
    show: bool | None,
) -> State:
    """Extend `history` until the run ends or diverges, and return the last finite state."""
    data, seed = engine.put(rows.arrays), settings["seed"]
    steps = (settings["epochs"] - len(history)) * math.ceil(rows.count / settings["batch_size"])
    with progress_bar("Training", steps, show=show) as bar:
        while not get_status(history, settings):
            epoch = len(history) + 1
            new, scores, finite = engine.epoch(state, data, rows.plan(seed, epoch), seed, epoch, bar.update)
            if not finite:
                break
            state = new
            history.append(row := record(rows, scores, settings["protocol"], history))
            recorder.add_epoch(state, history)
            note = f"epoch {epoch}: {row['accuracy']:.1%}, minority {row['minority_accuracy']:.1%}"
            bar.set_postfix_str(note, refresh=False)
    return state


def default_dtype(model: Any, rows: Rows, platform: str) -> str | None:
    """Tables stay as they are: eight bits would merge distinct values of a column."""
    narrow = platform != "cpu" and rows.arrays["X"].ndim == 4 and getattr(model, "dtype", None) is None
    return "bfloat16" if narrow else None
