"""Whether a saved run is the requested one, when an upgrade has changed the digests of its functions.

The functions are then compared by their results. The checkpoint must have the recorded losses, the optimiser must have
the recorded fingerprint, and training from the start must reproduce the beginning of the history.
"""

import math
import re
from typing import Any

import jax
import numpy as np

from jbias._training.batches import Rows
from jbias._training.engine import Engine
from jbias._training.fingerprint import compute_fingerprint, fingerprints_match
from jbias._training.history import Record, record
from jbias._training.learner import Learner, State
from jbias._training.storage.recorder import SavedRun

REPLAY_STEPS = 1000


def describe_changed_results(
    saved: SavedRun, state: State, engine: Engine, learner: Learner, rows: Rows, settings: dict[str, Any]
) -> str | None:
    """Name what differs from the saved run by more than rounding, or return None. `state` is the checkpoint's."""
    if not saved.history:
        return None
    noise, data = _estimate_rounding_noise(learner, state), engine.put(rows.arrays)
    if cause := _compare_checkpoint(saved.history[-1], engine.evaluate(state, data), rows, noise):
        return f"another model or another loss: {cause}"
    has_changed_digest = saved.settings["digests"]["optimizer"] != settings["digests"]["optimizer"]
    if (
        has_changed_digest
        and saved.fingerprint
        and not fingerprints_match(saved.fingerprint, compute_fingerprint(learner))
    ):
        return "another optimiser, rate or schedule"
    if cause := _compare_replay(saved.history, engine, learner, rows, data, settings, noise):
        return f"another optimiser, rate or schedule, another model or other starting values: {cause}"
    return None


def _estimate_rounding_noise(learner: Learner, state: State) -> float:
    """The relative change that another compiler may make to an intermediate result."""
    if re.search(r"\bb?f16\[", str(learner.prediction_program)):
        return 2**-8
    is_cpu = all(device.platform == "cpu" for device in jax.tree.leaves(state.params)[0].devices())
    return 2**-18 if is_cpu else 2**-11  # accelerators multiply float32 matrices at a lower precision


def _get_tolerance(loss: float, noise: float) -> float:
    return min(25 * noise, 0.03) * abs(loss) + 3 * noise


def _compare_checkpoint(row: Record, measured: np.ndarray, rows: Rows, noise: float) -> str | None:
    """`measured` are the scores of the last rows: all of them, or under the authors' protocol the held-out ones."""
    scores = np.concatenate([np.full((rows.total - len(measured), 2), np.nan), measured])
    new_row = record(rows, scores, "clean", [])
    for name in ["loss"] * (len(measured) == rows.total) + ["test_loss"] * (rows.total > rows.count):
        loss, expected = new_row[name], row.get(f"raw_{name}", row[name])
        if math.isfinite(expected) and not abs(loss - expected) <= _get_tolerance(expected, noise):
            return f"the checkpoint's {name} is {loss:.6g}, and was {expected:.6g}"
    return None


def _compare_replay(
    history: list[Record],
    engine: Engine,
    learner: Learner,
    rows: Rows,
    data: Any,
    settings: dict[str, Any],
    noise: float,
) -> str | None:
    """Training amplifies rounding errors. A second replay with perturbed parameters measures by how much."""
    seed, generator = settings["seed"], np.random.default_rng(0)
    perturb = lambda leaf: (np.asarray(leaf) * (1 + noise * generator.normal(size=leaf.shape))).astype(leaf.dtype)
    state = perturbed = engine.start(seed, learner.network.given)
    epoch_count, sensitivity = max(1, REPLAY_STEPS // math.ceil(rows.count / settings["batch_size"])), 0.0
    for epoch, row in enumerate(history[:epoch_count], 1):
        perturbed = perturbed._replace(params=engine.put(jax.tree.map(perturb, perturbed.params)))
        plan = rows.plan(seed, epoch)
        state, scores, _ = engine.epoch(state, data, plan, seed, epoch, lambda steps: None)
        perturbed, perturbed_scores, is_finite = engine.epoch(perturbed, data, plan, seed, epoch, lambda steps: None)
        losses, expected = scores[: rows.count, 0].astype(float), row.get("raw_loss", row["loss"])
        if is_finite:
            sensitivity = max(sensitivity, float(abs(losses - perturbed_scores[: rows.count, 0]).mean()))
        if not abs(losses.mean() - expected) <= _get_tolerance(expected, noise) + 5 * sensitivity:
            return f"training from the start gives a loss of {losses.mean():.6g} in epoch {epoch}, not {expected:.6g}"
        if sensitivity > abs(expected) / 10:  # later epochs cannot tell a change from rounding
            break
    return None
