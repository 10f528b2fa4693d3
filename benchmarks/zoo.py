"""The models against channels-last PyTorch, from the same starting values and on the same batch of 128.

On a CPU, a row is one step of plain SGD in float32: forward, backward and update, each side called from Python. XLA
then gets its scratch memory afresh from the system at every step. `train` compiles a loop of steps, which pays that
once, so the rows "in a loop" time four steps in one call and divide the warm time by four. Cold is the first call, with
our compiling. The losses at the last step must agree within 1%.

On a GPU, the one row is a ResNet-18 epoch of CIFAR-10 in bfloat16 (see `zoo_epoch`).
"""

import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

from benchmarks import zoo_epoch
from benchmarks.timing import Row, Timing, measure, race
from jbias import models

BATCH, RATE, STEPS, LOOP = 128, 0.01, 8, 4
CASES = {
    "resnet18": "ResNet-18",
    "vgg11": "VGG-11",
    "mobilenet": "the authors' MobileNet",
    "tabnet": "the authors' TabNet",
}


def problem(name: str) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    """A model, its variables and a batch. NumPy draws the weights, so that PyTorch's process compiles nothing."""
    model, random = models.create(name), np.random.default_rng(0)
    x = random.standard_normal((BATCH, 14) if name == "tabnet" else (BATCH, 32, 32, 3), np.float32)

    def draw(path: Any, leaf: Any) -> np.ndarray:
        if path[-1].key == "kernel":
            return random.standard_normal(leaf.shape, np.float32) * (leaf.shape[-1] / leaf.size) ** 0.5
        return np.full(leaf.shape, path[-1].key in ("scale", "var"), np.float32)

    variables = jax.tree.map_with_path(draw, jax.eval_shape(model.init, jax.random.key(0), x))
    return model, {"batch_stats": {}, **variables}, x, random.integers(10, size=BATCH)


def ours(name: str, steps: int) -> Timing:
    model, variables, x, y = problem(name)
    variables, batches = jax.device_put((variables, (np.stack([x] * steps), np.stack([y] * steps))))

    def step(variables: Any, batch: Any) -> tuple[Any, jax.Array]:
        x, y = batch

        def loss(params: Any) -> tuple[jax.Array, Any]:
            logits, new = model.apply({**variables, "params": params}, x, train=True, mutable=["batch_stats"])
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), new

        (value, new), gradient = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        return {**new, "params": jax.tree.map(lambda p, g: p - RATE * g, variables["params"], gradient)}, value

    run = jax.jit(lambda variables, batches: jax.lax.scan(step, variables, batches), donate_argnums=0)

    def call() -> float:
        nonlocal variables
        variables, values = jax.block_until_ready(run(variables, batches))
        return float(np.asarray(values)[-1])

    timing = measure(call, STEPS // steps - 1)
    return timing._replace(warm=timing.warm / steps)


def pytorch(name: str) -> Timing:
    import torch

    from benchmarks.zoo_torch import twin

    model, variables, x, y = problem(name)
    network, inputs, labels = twin(model, variables["params"]), torch.from_numpy(x).movedim(-1, 1), torch.from_numpy(y)
    optimizer = torch.optim.SGD(network.parameters(), RATE, foreach=True)

    def call() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return measure(call, STEPS - 1)


def rows() -> Iterator[Row]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # several processes will use the one GPU
    if jax.default_backend() == "gpu":
        yield zoo_epoch.row(problem("resnet18")[1])
        return
    for name, title in CASES.items():
        ways = {"": (ours, name, 1)} | ({", in a loop": (ours, name, LOOP)} if name != "tabnet" else {})
        runs = race({**ways, "PyTorch": (pytorch, name)}, rounds=1)
        for way in ways:
            np.testing.assert_allclose(runs[way].result, runs["PyTorch"].result, rtol=0.01)
            yield Row(f"models: a training step of {title}{way}", runs[way], "PyTorch", runs["PyTorch"])
