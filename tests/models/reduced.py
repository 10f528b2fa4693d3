"""Small networks of each family, and random variables for them that cost no compilation."""

import functools

import jax
import numpy as np

from jbias import models

# name: options, and the shape of one row
REDUCED = {
    "resnet18": ({"blocks": (1, 1), "width": 4}, (8, 8, 3)),
    "resnet50": ({"blocks": (1, 1), "width": 2}, (8, 8, 3)),
    "vgg11": ({"layers": (1, 2), "width": 4}, (4, 4, 3)),
    "squeezenet": ({"squeeze": (2, 2, 3), "width": 4, "dropout": 0}, (10, 10, 3)),
    "mobilenet": ({"widths": (4, 6), "stem": 4}, (6, 6, 3)),
    "mobilenet_v2": (
        {"widths": (4, 3), "blocks": (1, 1), "strides": (1, 2), "stem": 4, "head": 8, "dropout": 0},
        (6, 6, 3),
    ),
    "tabnet": ({"decision": 3, "attention": 4, "steps": 3}, (5,)),
    "tabnet_sparsemax": ({"decision": 3, "attention": 4, "steps": 2, "ghost_batch": 4}, (5,)),
}


def reduced(name, dtype=np.float64, **changes):
    """A model, variables unlike those at the start of training, and a batch of six rows."""
    options, shape = REDUCED[name]
    model, random = models.create(name, 3, **options | changes), np.random.default_rng(0)
    x = random.normal(size=(6, *shape)).astype(dtype)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)

    def draw(path, leaf):
        values = random.uniform(0.5, 2, leaf.shape) if path[-1].key == "var" else random.normal(size=leaf.shape)
        return (values * (4 if name == "mobilenet_v2" else 0.7)).astype(dtype)  # large enough to reach ReLU6's cap

    return model, jax.tree.map_with_path(draw, shapes), x


quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def quickly(function, *arguments):
    return quick_jit(function)(*arguments)
