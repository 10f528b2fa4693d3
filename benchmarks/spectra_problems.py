"""Three models on real data, each written in JAX and in PyTorch with the same weights, in float32."""

import itertools
from typing import Any, NamedTuple

import numpy as np

import jbias


class Model(NamedTuple):
    """Layers of (weights, bias). Those with four axes are 3 x 3 convolutions, with ReLU and 2 x 2 max pooling."""

    layers: list[tuple[np.ndarray, np.ndarray]]
    X: np.ndarray
    y: np.ndarray


def layers(*shapes: tuple[int, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    random = np.random.default_rng(0)
    draw = lambda shape: np.float32(random.normal(size=shape) / np.sqrt(np.prod(shape[:-1])))
    return [(draw(shape), np.zeros(shape[-1], "float32")) for shape in shapes]


def images(count: int) -> tuple[np.ndarray, np.ndarray]:
    data = jbias.datasets.load("cifar10").take(slice(count))
    return data.inputs(), data.y


def dense() -> Model:
    X, y = images(4096)
    return Model(layers((3072, 128), (128, 10)), X.reshape(len(X), -1), y)


def convolutional() -> Model:
    kernels = [(3, 3, a, b) for a, b in itertools.pairwise((3, 16, 32, 64))]
    return Model(layers(*kernels, (1024, 10)), *images(256))


def logistic() -> Model:
    data = jbias.datasets.adult()
    return Model(layers((108, 1)), np.float32(data.X), np.float32(data.y))


def in_jax(model: Model) -> tuple[Any, Any, tuple[Any, Any]]:
    """Return the loss, theta and its arguments."""
    import jax
    import optax

    def loss(theta: Any, h: Any, y: Any) -> Any:
        for index, (w, b) in enumerate(theta):
            if w.ndim == 4:
                h = jax.lax.conv_general_dilated(h, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
                h = jax.lax.reduce_window(jax.nn.relu(h + b), -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
            else:
                h = h.reshape(len(h), -1) @ w + b
                h = h if index == len(theta) - 1 else jax.numpy.tanh(h)
        if h.shape[1] == 1:
            return optax.sigmoid_binary_cross_entropy(h[:, 0], y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(h, y).mean()

    return loss, *jax.device_put((model.layers, (model.X, model.y)))


def in_torch(model: Model) -> tuple[Any, Any, tuple[Any, Any]]:
    """Return the module, the criterion and the batch. Images are channels-last, which is PyTorch's faster layout."""
    import torch
    from torch import nn

    class Flatten(nn.Module):
        def forward(self, x: Any) -> Any:
            return x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x

    modules: list[Any] = []
    for w, b in model.layers:
        layer = nn.Conv2d(*w.shape[2:], 3, padding=1) if w.ndim == 4 else nn.Linear(*w.shape)
        layer.weight.data = torch.tensor(np.ascontiguousarray(w.transpose(3, 2, 0, 1) if w.ndim == 4 else w.T))
        layer.bias.data = torch.tensor(b)
        modules += [layer, nn.ReLU(), nn.MaxPool2d(2)] if w.ndim == 4 else [Flatten(), layer, nn.Tanh()]
    X, y = torch.tensor(model.X), torch.tensor(model.y)
    X = X.permute(0, 3, 1, 2) if X.ndim == 4 else X
    if y.is_floating_point():
        return nn.Sequential(*modules[:-1]), nn.BCEWithLogitsLoss(), (X, y[:, None])
    return nn.Sequential(*modules[:-1]), nn.CrossEntropyLoss(), (X, y.long())
