"""Train every model briefly on real data, and fail unless its loss falls: `python -m benchmarks.zoo_steps [NAME ...]`.

The TabNets see the first 960 rows of Adult, and the others the first 960 CIFAR-10 images without augmentation, in
batches of 32 with Adam. Losses are measured in evaluation mode after each epoch. The last must be below the first, and
below that of the best constant prediction.
"""

import argparse
import dataclasses
import sys

import numpy as np
import optax

import jbias
from benchmarks.timing import table

ROWS, BATCH, EPOCHS, RATE = 960, 32, 4, 3e-4
TABULAR = ("tabnet", "tabnet_sparsemax")
HEADER = ("model", "data", "best constant", "loss, epoch 1", f"loss, epoch {EPOCHS}", "held-out accuracy")


def line(name: str) -> tuple[list[str], bool]:
    """Return a line of the table, and whether the loss fell."""
    data = jbias.datasets.load("adult", encoding="codes") if name in TABULAR else jbias.datasets.load("cifar10", 1)
    data = dataclasses.replace(data.take(slice(ROWS)), test=data.test.take(slice(ROWS)), augment=False)
    model, optimizer = jbias.models.create(name, data.classes), optax.adam(10 * RATE if name in TABULAR else RATE)
    history = jbias.train(model, data, optimizer, epochs=EPOCHS, batch_size=BATCH).history
    shares = np.bincount(data.y) / ROWS
    constant, first, last = -shares @ np.log(shares), history["loss"][0], history["loss"][EPOCHS - 1]
    losses = (f"{loss:.2f}" for loss in (constant, first, last))
    print(f"{name}: {history['loss']}", file=sys.stderr, flush=True)
    return [f"`{name}`", data.name, *losses, f"{history['test_accuracy'][-1]:.0%}"], bool(last < min(first, constant))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(jbias.models.NAMES))
    results = {name: line(name) for name in parser.parse_args().names or jbias.models.NAMES}
    table(HEADER, (cells for cells, _ in results.values()))
    if stuck := [name for name, (_, fell) in results.items() if not fell]:
        sys.exit(f"The loss did not fall far enough for {', '.join(stuck)}.")
