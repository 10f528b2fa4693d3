"""The models by name."""

import dataclasses
from typing import Any

from jbias._core.checks import check_options
from jbias.models._base import Classifier
from jbias.models._mobilenet import AuthorsMobileNet, MobileNetV2
from jbias.models._resnet import ResNet
from jbias.models._small import MLP, ConvNet
from jbias.models._squeezenet import SqueezeNet
from jbias.models._tabnet import AuthorsTabNet, SparsemaxTabNet
from jbias.models._vgg import VGG

_MODELS: dict[str, Classifier] = {
    "mlp": MLP(),
    "convnet": ConvNet(),
    "resnet18": ResNet(blocks=(2, 2, 2, 2)),
    "resnet50": ResNet(blocks=(3, 4, 6, 3), bottleneck=True),
    "resnet101": ResNet(blocks=(3, 4, 23, 3), bottleneck=True),
    "vgg11": VGG(layers=(1, 1, 2, 2, 2)),
    "vgg19": VGG(layers=(2, 2, 4, 4, 4)),
    "squeezenet": SqueezeNet(),
    "mobilenet": AuthorsMobileNet(),
    "mobilenet_v2": MobileNetV2(),
    "tabnet": AuthorsTabNet(),
    "tabnet_sparsemax": SparsemaxTabNet(),
}
NAMES = tuple(_MODELS)


def create(name: str, classes: int = 10, **options: Any) -> Classifier:
    """Return the model called `name`, one of `NAMES`, with `classes` outputs.

    `options` set the other fields of its class, such as `dtype`, `width` or `batch_norm`. "mobilenet" and "tabnet" are
    the simplified networks behind the paper's results; the originals are "mobilenet_v2" and "tabnet_sparsemax".

    >>> import jax
    >>> model = create("resnet18")
    >>> variables = jax.eval_shape(model.init, jax.random.key(0), jax.numpy.zeros((1, 32, 32, 3)))
    >>> sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    11173962
    """
    if name not in _MODELS:
        raise ValueError(f"there is no model called {name!r}. Choose one of {', '.join(NAMES)}.")
    model = _MODELS[name]
    known = [field.name for field in dataclasses.fields(model) if field.name not in ("parent", "name", "classes")]
    check_options(name, options, known)
    # A module must be hashable, and a settings file gives lists.
    options = {key: tuple(value) if isinstance(value, list) else value for key, value in options.items()}
    return model.clone(classes=classes, **options)
