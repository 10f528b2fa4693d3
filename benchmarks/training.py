"""`train` against a plain PyTorch loop: the same model, starting values, batches and optimiser, on the CPU.

Both sides do the whole job: shuffle, augment, train, and after each epoch measure loss and accuracy for each group on
training and held-out rows. PyTorch has its data in memory, fused Adam and channels-last images, and is handed its
starting values and its order of rows. Ours are whole calls of `train`: cold includes compiling, and warm still includes
tracing. The final training losses must agree within 3%.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

import jbias
from benchmarks.timing import Row, Timing, measure, race, versus
from jbias._training.batches import PADDING, as_rows

RATE, BATCH = 1e-3, 128


def problem(name: str) -> tuple[Any, Any]:
    if name == "convnet":
        data = jbias.datasets.load("cifar10")
        data = dataclasses.replace(data.take(slice(5000)), test=data.test.take(slice(1000)))
    else:
        data = jbias.datasets.load("adult", encoding="codes") if name == "tabnet" else jbias.datasets.load("digits")
    return jbias.models.create(name, data.classes), data


def ours(name: str, epochs: int) -> Timing:
    model, data = problem(name)
    train = jbias.train
    return measure(lambda: train(model, data, optax.adam(RATE), epochs=epochs, batch_size=BATCH).history["loss"][-1], 2)


def twin(model: Any, params: Any) -> Any:
    import torch
    from torch import nn

    from benchmarks import zoo_torch

    if isinstance(model, jbias.models.AuthorsTabNet):
        return zoo_torch.twin(model, params)

    class Flatten(nn.Module):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return x.permute(0, 2, 3, 1).flatten(1)

    layers: list[nn.Module] = []
    for name in sorted(params):
        weight, bias = (nn.Parameter(zoo_torch.from_flax(params[name][key]).contiguous()) for key in ("kernel", "bias"))
        shape = weight.shape[1], weight.shape[0]
        layer = nn.Conv2d(*shape, 3, padding=1) if weight.ndim == 4 else nn.Linear(*shape)
        layer.weight, layer.bias = weight, bias
        layers += [Flatten()] * (name == "Dense_0" and bool(layers))
        layers += [layer, *[nn.MaxPool2d(2)] * (weight.ndim == 4), nn.ReLU(True)]
    return nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)


def pytorch(name: str, epochs: int) -> Timing:
    import torch
    from torch.nn import functional

    model, data = problem(name)
    rows = as_rows(data)
    params = jax.jit(model.init)(jax.random.fold_in(jax.random.key(0), 0), data.take(slice(2)).inputs())["params"]
    plans = [torch.from_numpy(rows.plan(0, epoch + 1)).long() for epoch in range(epochs)]
    arrays = {key: torch.from_numpy(value) for key, value in rows.arrays.items()}
    X, y, groups = arrays["X"], arrays["y"].long(), torch.from_numpy(rows.groups).long()
    groups[rows.count :] += len(rows.group_names)
    if rows.augment:
        crops = functional.pad(X, (0, 0, *[PADDING] * 4)).unfold(1, X.shape[1], 1).unfold(2, X.shape[2], 1)
    normal = lambda x: ((x.float() - arrays["shift"]) * arrays["scale"]).permute(0, 3, 1, 2) if x.ndim == 4 else x

    def augmented(draws: torch.Tensor) -> torch.Tensor:
        x = crops[draws[:, 0], draws[:, 1], draws[:, 2]].permute(0, 2, 3, 1)
        return torch.where(draws[:, 3, None, None, None] == 1, x.flip(2), x)

    def run() -> float:
        network = twin(model, params)
        optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)
        for plan in plans:
            network.train()
            for draws in plan.split(BATCH):
                optimizer.zero_grad()
                x = augmented(draws) if rows.augment else X[draws[:, 0]]
                functional.cross_entropy(network(normal(x)), y[draws[:, 0]]).backward()
                optimizer.step()
            network.eval()
            with torch.inference_mode():
                outputs = torch.cat([network(normal(x)) for x in X.split(BATCH if X.ndim == 4 else 4096)])
                scores = functional.cross_entropy(outputs, y, reduction="none"), (outputs.argmax(1) == y).float()
                losses, _ = (groups.bincount(score) for score in scores)
        return float(losses[: len(rows.group_names)].sum()) / rows.count

    torch.optim.Adam([torch.zeros(1)])  # its imports are no more timed than ours
    return measure(run, 1)


CASES = {
    "train: MLP on digits, 100 epochs": ("mlp", 100),
    "train: TabNet on Adult, 8 epochs": ("tabnet", 8),
    "train: small convolutional network on 5,000 CIFAR-10 images, 3 epochs": ("convnet", 3),
}


def rows() -> Iterator[Row]:
    for case, arguments in CASES.items():
        runs = race({"jbias": (ours, *arguments), "PyTorch": (pytorch, *arguments)}, rounds=1)
        np.testing.assert_allclose(runs["jbias"].result, runs["PyTorch"].result, rtol=0.03)
        yield versus(case, runs)
