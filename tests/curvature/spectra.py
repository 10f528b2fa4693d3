"""Quadratic losses with chosen eigenvalues. All of one size share their compiled code."""

import jax.numpy as jnp
import numpy as np

LARGE = 4200


def padded(first, low, high, size=LARGE):
    return np.concatenate([first, np.linspace(low, high, size - len(first))])


def reflect(x):
    normal = np.random.default_rng(1).normal(size=x.shape[-1])
    return x - (x @ normal)[..., None] * (2 * normal / (normal @ normal))


def diagonal(values):
    """The eigenvectors are the columns of a reflection."""
    return lambda x: jnp.sum(values * reflect(x) ** 2) / 2
