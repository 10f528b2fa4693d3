"""A ResNet-18 epoch of CIFAR-10 on a GPU: `jbias.train` against a tuned PyTorch loop. It has not yet run on a GPU.

Both sides keep the images on the device, shuffle, crop and flip them there, compute in bfloat16, take plain SGD steps
on batches of 128, and tally each row's loss and verdict during the epoch. PyTorch has channels-last maps, cuDNN's
autotuner, `torch.compile`, a fused optimiser, and the whole step captured as one CUDA graph. Warm is a call of `EPOCHS`
epochs divided by their number, and ours includes tracing and the upload. The last epoch's accuracies must be within
0.02.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import optax

import jbias
from benchmarks.timing import Row, Timing, measure, race, versus

BATCH, RATE, EPOCHS, PADDING = 128, 0.05, 20, 4


def ours(data: Any, variables: Any, epochs: int) -> Timing:
    model = jbias.models.create("resnet18")
    options = {"batch_size": BATCH, "variables": variables, "dtype": "bfloat16", "protocol": "authors"}
    train = lambda: jbias.train(model, data, optax.sgd(RATE), epochs=epochs, progress=False, **options)
    return measure(lambda: train().history["accuracy"][-1], 2)


def captured(step: Callable[[Any], None], example: Any) -> Callable[[Any], None]:
    """Return `step` as a CUDA graph, for arguments like `example`."""
    import torch

    argument, stream, graph = example.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(argument)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        step(argument)

    def replay(new: Any) -> None:
        argument.copy_(new)
        graph.replay()

    return replay


def pytorch(data: Any, variables: Any, epochs: int, device: str = "cuda") -> Timing:
    import torch
    from torch.nn import functional

    from benchmarks.zoo_torch import twin

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network = twin(jbias.models.create("resnet18"), variables["params"]).to(device)
    start = {name: value.clone() for name, value in network.state_dict().items()}
    optimizer = torch.optim.SGD(network.parameters(), RATE, fused=True)
    X, y, mean, std = (torch.tensor(array, device=device) for array in (data.X, data.y, data.mean, data.std))
    X, y, mean, std = functional.pad(X, (0, 0, *[PADDING] * 4)), y.long(), mean.float(), std.float()
    pixels, tally = torch.arange(32, device=device), torch.zeros(len(y), 2, device=device)

    def scores(draws: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        row, top, left, flip = draws.T[:, :, None, None]
        x = X[row, top + pixels[:, None], left + torch.where(flip == 1, 31 - pixels, pixels)]
        with torch.autocast(device, torch.bfloat16, cache_enabled=False):
            logits = network(((x / 255 - mean) / std).permute(0, 3, 1, 2)).float()
        labels = y[draws[:, 0]]
        return functional.cross_entropy(logits, labels, reduction="none"), (logits.argmax(1) == labels).float()

    forward = torch.compile(scores, dynamic=False, disable=device != "cuda")

    def step(draws: torch.Tensor) -> None:
        optimizer.zero_grad()
        losses, right = forward(draws)
        losses.mean().backward()
        optimizer.step()
        tally.index_copy_(0, draws[:, 0], torch.stack([losses.detach(), right], 1))

    def batches() -> tuple[torch.Tensor, ...]:
        moves = [torch.randint(count, y.shape, device=device) for count in (2 * PADDING + 1, 2 * PADDING + 1, 2)]
        return torch.stack([torch.randperm(len(y), device=device), *moves], 1).split(BATCH)

    steps: dict[int, Callable[[Any], None]] = {}

    def run() -> float:
        for draws in batches():
            if len(draws) not in steps:
                steps[len(draws)] = captured(step, draws) if device == "cuda" else step
        network.load_state_dict(start)
        for _ in range(epochs):
            for draws in batches():
                steps[len(draws)](draws)
            accuracy = tally.cpu()[:, 1].mean()
        return float(accuracy)

    return measure(run, 2)


def row(variables: Any) -> Row:
    problem = dataclasses.replace(jbias.datasets.load("cifar10"), test=None), variables, EPOCHS
    runs = race({"jbias": (ours, *problem), "PyTorch": (pytorch, *problem)}, rounds=1)
    np.testing.assert_allclose(runs["jbias"].result, runs["PyTorch"].result, atol=0.02)
    runs = {name: run._replace(warm=run.warm / EPOCHS) for name, run in runs.items()}
    return versus("train: a ResNet-18 epoch of CIFAR-10", runs)
