"""One small data set and two small models, shared so that their programs are compiled once."""

import json

import flax.linen as nn
import numpy as np
import optax

import jbias
from jbias.datasets import Dataset

BATCH = 32  # 71 rows leave a last batch of 7, which no number of devices divides


def table(classes=3):
    """Three groups, of which the last is the minority and the middle one has no held-out row."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(101, 5)).astype(np.float32)
    y = np.argmax(X @ rng.normal(size=(5, classes)), axis=1)
    groups = np.repeat([0, 1, 2, 0, 2], [41, 20, 10, 22, 8])
    part = lambda rows, test=None: Dataset(
        "toy", X[rows], y[rows], groups[rows] == 2, groups=groups[rows], group_names=("a", "b", "c"), test=test
    )
    return part(slice(71), part(slice(71, None)))


def linear(outputs=3):
    return nn.Dense(outputs, kernel_init=nn.initializers.zeros)


class Stateful(nn.Module):
    """Has everything that a resumed or divided run could get wrong: running statistics and random masks."""

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dense(8, use_bias=False, kernel_init=nn.initializers.uniform(1.0))(x)
        x = nn.Dropout(0.2, deterministic=not train)(nn.BatchNorm(not train, momentum=0.9)(x))
        return linear()(nn.tanh(x))


def train_linear(data=None, rate=0.5, **options):
    return jbias.train(linear(), data or table(), optax.sgd(rate), **{"epochs": 4, "batch_size": BATCH} | options)


def train_stateful(**options):
    optimizer = optax.sgd(optax.cosine_decay_schedule(0.1, 100), momentum=0.9)
    return jbias.train(Stateful(), table(), optimizer, **{"epochs": 6, "batch_size": BATCH} | options)


def assert_same_history(ours, theirs, rtol=0.0):
    assert list(ours) == list(theirs)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=rtol, err_msg=name)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def remove_checksums(directory):
    """Make a run directory into one that jbias 0.1.0 wrote: no checksums, and no custom metadata in the checkpoint."""
    for path in (*directory.glob("*.json"), *directory.glob("checkpoints/*/_CHECKPOINT_METADATA")):
        fields = {name: value for name, value in json.loads(path.read_text()).items() if "checksum" not in name}
        path.write_text(json.dumps(fields | ({"custom_metadata": {}} if "custom_metadata" in fields else {})))
