"""Orbax checkpoints: one directory per epoch, which appears atomically.

Beside the arrays and the history, a checkpoint's custom metadata has their checksums, a copy of the settings and the
optimiser's fingerprint. Checkpoints of jbias 0.1.0 have no custom metadata.
"""

import contextlib
import functools
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jbias._training import digest
from jbias._training.history import Record
from jbias._training.learner import Learner, State, is_key
from jbias._training.logs import mute_loggers
from jbias._training.storage.files import DamagedFileError, add_checksum, compute_checksum, read_json, verify_checksum
from jbias._training.storage.history_csv import format_history, parse_history

# Orbax's JSON files. They are read directly, so that reading a history neither imports Orbax nor loads the arrays.
_METADATA_FILE, _STRINGS_FILE = "_CHECKPOINT_METADATA", "_strings.json"


class Checkpoint(NamedTuple):
    path: Path
    history: list[Record]
    metadata: dict[str, Any]


def to_host(state: State) -> list[np.ndarray]:
    """Return the leaves of a state as NumPy arrays."""
    return [np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf) for leaf in jax.tree.leaves(state)]


def from_host(leaves: list[Any], shapes: State) -> State:
    old, layout = jax.tree.flatten(shapes)
    wrap = lambda leaf, old: jax.random.wrap_key_data(leaf, dtype=old.dtype) if is_key(old) else leaf
    return jax.tree.unflatten(layout, map(wrap, leaves, old))


def make_zero_leaves(shapes: State) -> list[np.ndarray]:
    """Return zeros in the form that `to_host` gives."""
    plain = (jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf for leaf in jax.tree.leaves(shapes))
    return [np.zeros(leaf.shape, leaf.dtype) for leaf in plain]


def save_checkpoint(
    directory: Path, learner: Learner, state: State, history: list[Record], metadata: dict[str, Any]
) -> None:
    """Write the checkpoint of the last epoch in `history`, and only then remove the older ones."""
    path, tree, text = directory / str(len(history)), _make_tree(learner, to_host(state)), format_history(history)
    checksums = {"array_checksum": _compute_array_checksum(tree), "history_checksum": compute_checksum(text)}
    directory.mkdir(exist_ok=True)
    _remove_matching(directory, r"\d+\.orbax-checkpoint-tmp.*")
    try:
        with _mute_orbax():
            _make_checkpointer().save(
                path, tree | {"history": text}, custom_metadata=add_checksum(metadata | checksums)
            )
    except Exception as error:  # TensorStore reports a failed write as a ValueError
        _remove_matching(directory, r"\d+\.orbax-checkpoint-tmp.*")
        raise OSError(_summarise_error(error)) from None
    for file_path in path.glob("_*"):  # TensorStore syncs its own files, and Orbax does not
        with file_path.open("rb+") as file:
            os.fsync(file.fileno())
    _remove_matching(directory, rf"(?!{path.name}$)\d+")


def find_latest_epoch(directory: Path) -> int | None:
    return max((int(path.name) for path in directory.glob("*") if path.name.isdecimal()), default=None)


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """Return the latest checkpoint without its arrays, or None if there is none."""
    if (epoch := find_latest_epoch(directory)) is None:
        return None
    path = directory / str(epoch)
    try:
        metadata = verify_checksum(read_json(path / _METADATA_FILE).get("custom_metadata") or {}, path / _METADATA_FILE)
        text = read_json(path / _STRINGS_FILE).get("history")
    except DamagedFileError:
        if find_latest_epoch(directory) != epoch:  # a running job has just replaced it
            return read_checkpoint(directory)
        raise
    if not isinstance(text, str) or (metadata and metadata.get("history_checksum") != compute_checksum(text)):
        raise DamagedFileError(f"{path / _STRINGS_FILE} is damaged: its history does not match the checksum.")
    if len(history := parse_history(text, path / _STRINGS_FILE)) != epoch:
        raise DamagedFileError(f"{path / _STRINGS_FILE} is damaged: it has {len(history)} epochs, not {epoch}.")
    return Checkpoint(path, history, metadata)


def restore_leaves(checkpoint: Checkpoint, learner: Learner) -> list[np.ndarray] | None:
    """Return the leaves of the saved state, or None if their names, shapes or dtypes are not those of `learner`."""
    saved, expected = _flatten_by_path(_restore_tree(checkpoint)), make_zero_leaves(learner.shapes)
    indices = _flatten_by_path(_make_tree(learner, list(range(len(expected)))))
    if saved.keys() != indices.keys():
        return None
    leaves = [np.asarray(saved[name]) for name in sorted(indices, key=indices.__getitem__)]
    matches = all((a.shape, a.dtype) == (b.shape, b.dtype) for a, b in zip(leaves, expected, strict=True))
    return leaves if matches else None


def read_variables(directory: Path, interface: str) -> Any:
    if (checkpoint := read_checkpoint(directory)) is None:
        raise ValueError(f"{directory.parent} has no checkpoint, so it has no variables. Run the same command again.")
    variables = _restore_tree(checkpoint)["variables"]
    if interface == "nnx":
        from flax import nnx

        return nnx.restore_int_paths(variables)
    return variables


def _restore_tree(checkpoint: Checkpoint) -> dict[str, Any]:
    try:
        with _mute_orbax():
            tree = _make_checkpointer().restore(checkpoint.path)
        del tree["history"]
    except MemoryError:
        raise
    except Exception as error:  # Orbax has no exception type for a damaged checkpoint
        raise DamagedFileError(f"{checkpoint.path} is damaged: {_summarise_error(error)}.") from None
    if checkpoint.metadata and checkpoint.metadata["array_checksum"] != _compute_array_checksum(tree):
        raise DamagedFileError(f"{checkpoint.path} is damaged: its arrays do not match their checksum.")
    return tree


def _make_tree(learner: Learner, leaves: list[Any]) -> dict[str, Any]:
    """Arrange the leaves so that the variables can be read without the model or the optimiser."""
    state = jax.tree.unflatten(jax.tree.structure(learner.shapes), leaves)
    optimizer = {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(state.optimizer))}
    return {"variables": learner.network.variables(state.params, state.rest), "optimizer": optimizer}


def _flatten_by_path(tree: Any) -> dict[str, Any]:
    """Key the leaves by a path that does not depend on container types, which Orbax does not restore."""
    to_name = lambda path: jax.tree_util.keystr(path, simple=True, separator="/")
    return {to_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _compute_array_checksum(tree: Any) -> str:
    leaves = _flatten_by_path(tree)
    return digest.of_arrays([leaves[name] for name in sorted(leaves)])


def _remove_matching(directory: Path, pattern: str) -> None:
    for path in directory.iterdir():
        if re.fullmatch(pattern, path.name):
            shutil.rmtree(path, ignore_errors=True)  # the next save tries again


@contextlib.contextmanager
def _mute_orbax() -> Iterator[None]:
    """A failed operation otherwise prints a traceback for each array."""
    try:
        with mute_loggers("absl", "asyncio"):
            yield
    except Exception:
        _ignore_late_completions()
        raise


@functools.cache
def _ignore_late_completions() -> None:
    """After a failure Orbax closes its event loop, and TensorStore's remaining operations then report to it."""
    report = sys.unraisablehook

    def handle_unraisable(event: Any) -> None:
        if event.object is not None or str(event.exc_value) != "Event loop is closed":
            report(event)

    sys.unraisablehook = handle_unraisable


def _summarise_error(error: BaseException) -> str:
    """Return the root cause in one line, without TensorStore's payloads and source locations."""
    while error.__cause__:
        error = error.__cause__
    line = (str(error) or type(error).__name__).splitlines()[0]
    if match := re.search(r"\[(?:OS error |os_error_code=')(\d+)", line):
        return os.strerror(int(match[1]))
    return re.split(r" \[(?:source locations|tensorstore_spec|os_error_code)", line)[0][:400].rstrip(".")


def _make_checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # Every host has the whole state, so one writes it and waits for no other.
    options = ocp.options.MultiprocessingOptions(jax.process_index(), active_processes={jax.process_index()})
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(multiprocessing_options=options), multiprocessing_options=options
    )
