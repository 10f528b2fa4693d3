"""The problems that are timed. Each is (L1, L0, start), with the losses written as closures."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jbias

Problem = tuple[Callable[..., Any], Callable[..., Any], Any]


def split(loss: Callable[..., Any], X: Any, y: Any, minority: Any, ridge: float, start: Any) -> Problem:
    return *jbias.group_losses(lambda theta, batch: loss(theta, *batch), (X, y), minority, ridge), start


def logistic_loss(theta: Any, X: Any, y: Any) -> jax.Array:
    return optax.sigmoid_binary_cross_entropy(X @ theta, y)


def adult() -> Problem:
    data = jbias.datasets.adult()
    return split(logistic_loss, data.X, data.y, data.minority, 1e-3, np.zeros(108))


def gaussian(rows: int, columns: int) -> Problem:
    """Logistic regression on synthetic rows, of which a twentieth follow another rule."""
    random = np.random.default_rng(0)
    X, minority = random.normal(size=(rows, columns)), np.arange(rows) % 20 == 0
    scores = np.where(minority, X[:, 0], X @ random.normal(size=columns) / np.sqrt(columns))
    y = (2 * scores > random.logistic(size=rows)).astype(float)
    return split(logistic_loss, X, y, minority, 1e-2, np.zeros(columns))


def softmax_digits() -> Problem:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    loss = lambda p, X, y: optax.softmax_cross_entropy_with_integer_labels(X @ p["W"] + p["b"], y)
    return split(loss, X / 16, y, y == 8, 1e-2, {"W": np.zeros((64, 10)), "b": np.zeros(10)})


def tanh_network(*hidden: int) -> Problem:
    """On the first 2,000 rows of Adult, from a random start."""
    data, random, widths = jbias.datasets.adult(), np.random.default_rng(0), [108, *hidden, 1]
    start = [(random.normal(size=(a, b)) / np.sqrt(a), np.zeros(b)) for a, b in itertools.pairwise(widths)]

    def loss(layers: Any, X: Any, y: Any) -> jax.Array:
        for weights, bias in layers[:-1]:
            X = jnp.tanh(X @ weights + bias)
        return optax.sigmoid_binary_cross_entropy((X @ layers[-1][0] + layers[-1][1])[:, 0], y)

    return split(loss, data.X[:2000], data.y[:2000], data.minority[:2000], 1e-3, start)
