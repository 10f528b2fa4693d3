"""`jbias overcost` and `jbias sweep` as whole processes beside a PyTorch script, and `load_run` beside pandas.

Both train an MLP on digits into new folders. For jbias, "cold" has an empty compilation cache and "warm" is the run
after it. The script is handed its rows ready to use. The final training accuracies must agree within two points.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jbias
from benchmarks.timing import Row, Timing, measure, process

EPOCHS = 200
SWEEP = f"""version = 1
epochs = {EPOCHS}
data = "digits"
models = ["mlp"]
optimizers = [{{name = "adam", learning_rate = 0.001}}]
imbalances = [0.1, 0.3, 1.0]
seeds = [0, 1, 2, 3]
"""


def compared(case: str, folder: Path, command: list[object], imbalances: list[float], seeds: int) -> Row:
    folder.mkdir()
    first, second = (
        process("-m", "jbias", *command, "--out", folder / out, "--json", cache=folder / "cache") for out in "12"
    )
    for imbalance in imbalances:
        data = jbias.datasets.load("digits", imbalance=imbalance)
        parts = [(part.inputs(), part.y, part.minority + 2 * index) for index, part in enumerate((data, data.test))]
        X, y, groups = map(np.concatenate, zip(*parts, strict=True))
        np.savez(folder / f"{imbalance}.npz", X=X, y=y.astype(int), groups=groups)
    script = Path(__file__).with_name("commands_script.py")
    seconds, memory, theirs = process(script, folder, EPOCHS, seeds, cache=folder)
    ours = [jbias.load_run(file.parent).history["accuracy"][-1] for file in (folder / "2").rglob("history.csv")]
    np.testing.assert_allclose(sorted(ours), sorted(theirs), atol=0.02)
    timing = Timing(first[0], second[0], max(first[1], second[1]), None)
    return Row(case, timing, "a PyTorch script", Timing(seconds, seconds, memory, None))


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        one, many, file = (Path(name) / part for part in ("one", "many", "sweep.toml"))
        file.write_text(SWEEP)
        overcost = ["overcost", "--data", "digits", "--imbalance", 0.1, "--epochs", EPOCHS]
        yield compared(f"`jbias overcost`, digits, {EPOCHS} epochs", one, overcost, [0.1], 1)
        yield compared("`jbias sweep`, 12 such runs", many, ["sweep", file], [0.1, 0.3, 1.0], 4)
        calls = lambda: jbias.load_run(one / "2").history, lambda: pd.read_csv(one / "2" / "history.csv")
        ours, theirs = (measure(call)._replace(memory=float("nan")) for call in calls)
        np.testing.assert_allclose(ours.result["loss"], theirs.result["loss"])
        yield Row(f"`load_run`, {EPOCHS} epochs", ours, "`pandas.read_csv`", theirs)
