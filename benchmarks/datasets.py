"""Loading data sets, the overcost, and Table 1's protocol, each beside what a careful user would write.

The rivals are plain NumPy for CIFAR-10 and the overcost, Pillow for EuroSAT, pandas with scikit-learn for tables, and a
PyTorch loop with the same stopping rules for Table 1. They check no input, and the NumPy overcost finds only the two
crossings. Imports are not timed, and the files are in the system's cache. Real data is read from JBIAS_DATA.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Row, Timing, measure, race, versus

COLUMNS = {"numbers": [0, 2, 4, 10, 11, 12], "texts": [1, 3, 5, 6, 7, 8, 9, 13]}
STEP_SIZE, RIDGE = 0.05, 0.03


def cifar(ours: bool) -> Callable[[], Any]:
    from jbias.datasets import load

    def plain() -> tuple[np.ndarray, np.ndarray]:
        folder = Path(os.environ["JBIAS_DATA"], "cifar-10-batches-bin")
        read = lambda pattern: np.concatenate([np.fromfile(path, np.uint8) for path in sorted(folder.glob(pattern))])
        images = lambda records: np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        train, test = (read(pattern).reshape(-1, 3073) for pattern in ("data_batch_*.bin", "test_batch.bin"))
        dropped = np.random.RandomState([0, 0]).permutation(np.flatnonzero(train[:, 0] == 5))[50:]
        return images(np.delete(train, dropped, 0)), images(test)

    return (lambda: _inputs(load("cifar10"))) if ours else plain


def eurosat(ours: bool) -> Callable[[], Any]:
    from PIL import Image

    from jbias.datasets import load

    def plain() -> np.ndarray:
        root = Path(os.environ["JBIAS_DATA"])
        paths = [path for name in ("Highway", "River") for path in root.glob(f"*/{name}/*.jpg")]
        images = np.stack([np.asarray(Image.open(path)) for path in paths])
        order = np.argsort(images.mean((1, 2)) @ [0.5, 0.5, -1])
        train = images[np.random.default_rng(0).permutation(len(images))[:4000]]
        train.mean((0, 1, 2)), train.std((0, 1, 2))
        return images[order[:150]].mean((0, 1, 2))

    def loaded() -> np.ndarray:
        data = load("eurosat")
        return np.concatenate([part.X[part.minority] for part in (data, data.test)]).mean((0, 1, 2))

    return loaded if ours else plain


def adult(ours: bool) -> Callable[[], Any]:
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    from jbias.datasets import load

    def plain() -> tuple[np.ndarray, np.ndarray]:
        read = lambda name: pd.read_csv(
            Path(os.environ["JBIAS_DATA"], name), header=None, skipinitialspace=True, comment="|"
        )
        one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        encoder = make_column_transformer((StandardScaler(), COLUMNS["numbers"]), (one_hot, COLUMNS["texts"]))
        return encoder.fit_transform(read("adult.data")), encoder.transform(read("adult.test"))

    return (lambda: _inputs(load("adult"))) if ours else plain


def arrays(ours: bool, rows: int) -> Callable[[], Any]:
    import pandas  # noqa: F401  (imports are not timed)
    from sklearn.model_selection import train_test_split
    from sklearn.utils import check_X_y

    from jbias.datasets import from_arrays

    random = np.random.default_rng(0)
    X, y, groups = random.normal(size=(rows, 20)), random.integers(2, size=rows), np.arange(rows) % 25 // 10

    def plain() -> np.ndarray:
        return np.bincount(train_test_split(*check_X_y(X, y), groups, test_size=0.2, stratify=groups)[-1])

    return (lambda: np.bincount(from_arrays(X, y, groups, test=0.2).test.groups)) if ours else plain


def overcost(ours: bool, seeds: int, epochs: int) -> Callable[[], Any]:
    from jbias import overcost

    paces = np.random.default_rng(0).uniform(0.8, 1.2, (2, seeds, 1)) * np.reshape([30, 8], (2, 1, 1))
    overall, minority = 1 - np.exp(-paces * np.arange(1, epochs + 1) / epochs)

    def plain() -> float:
        early, final = ((curves >= 0.9).argmax(1) + 1 for curves in (overall, minority))
        return np.mean((final - early) / early)

    return (lambda: overcost(overall, minority).value) if ours else plain


def table1(ours: bool, name: str) -> Callable[[], Any]:
    """Logistic regression from zero under the authors' rules. The result is the debiasing time and the gap."""
    import flax.linen as nn

    import jbias

    data = jbias.datasets.digits() if name == "digits" else jbias.datasets.cifar2(size=8, augment=False)
    X = data.inputs().reshape(len(data.y), -1)
    if ours:
        model, table = (
            nn.Dense(1, kernel_init=nn.initializers.zeros),
            jbias.datasets.from_arrays(X, data.y, data.minority),
        )
        gap = jbias.stereotype_gap
        summary = lambda result: (result.debias_time, result.gap)
        return lambda: summary(gap(model, table, STEP_SIZE, ridge=RIDGE, protocol="authors"))
    import torch

    x, y, majority = torch.tensor(X), torch.tensor(data.y, dtype=torch.float32), torch.tensor(~data.minority)

    def plain() -> tuple[int, float]:
        theta = torch.zeros(x.shape[1] + 1, requires_grad=True)

        def step(x: Any, y: Any) -> float:
            loss = torch.nn.functional.binary_cross_entropy_with_logits(x @ theta[:-1] + theta[-1], y)
            gradient = torch.autograd.grad(loss, theta)[0] + RIDGE * theta.data
            theta.data -= STEP_SIZE * gradient
            return gradient.norm().item()

        batch = x[majority], y[majority]
        while step(*batch) >= 0.01:
            pass
        stereotype, distance, calm, steps = theta.data.clone(), 0.0, 0, 0
        while calm < 10:
            step(x, y)
            before, distance = distance, (theta.data - stereotype).norm().item()
            calm, steps = (calm + 1) * (distance <= 1.001 * before), steps + 1
        return steps, distance

    return plain


def _inputs(data: Any) -> tuple[np.ndarray, np.ndarray]:
    return data.X, data.test.X


def _time(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> Timing:
    timing = measure(prepare(*arguments), repeats=2)
    sample = lambda part: np.ravel(part)[:: 1 + np.size(part) // 10_000]
    parts = timing.result if isinstance(timing.result, tuple) else [timing.result]
    return timing._replace(result=np.concatenate([sample(part) for part in parts]))


def rows() -> Iterator[Row]:
    cases = [
        ("`datasets.load`, CIFAR-10 at 1%", "NumPy", cifar),
        ("`datasets.load`, EuroSAT", "Pillow and NumPy", eurosat),
        ("`datasets.load`, Adult", "pandas and scikit-learn", adult),
        ("`from_arrays`, 1,000 rows", "scikit-learn", arrays, 1000),
        ("`from_arrays`, a million rows", "scikit-learn", arrays, 10**6),
        ("`overcost`, 1 seed of 100 epochs", "NumPy, crossings only", overcost, 1, 100),
        ("`overcost`, 100 seeds of 5,000 epochs", "NumPy, crossings only", overcost, 100, 5000),
        ("`stereotype_gap`, digits", "PyTorch", table1, "digits"),
        ("`stereotype_gap`, CIFAR-2 at 8 x 8", "PyTorch", table1, "cifar2"),
    ]
    for case, rival, prepare, *arguments in cases:
        jobs = {name: (_time, prepare, name == "jbias", *arguments) for name in ("jbias", rival)}
        runs = race(jobs, rounds=1)
        np.testing.assert_allclose(runs["jbias"].result, runs[rival].result, rtol=5e-3 if prepare is table1 else 1e-9)
        yield versus(case, runs)
