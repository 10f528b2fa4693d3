"""Flax models: those of the paper, the originals that two of them are named after, and two small ones.

Every model is a `flax.linen` module, called as `model.apply(variables, x, train=False)`.
"""

from jbias.models._catalogue import NAMES, create
from jbias.models._mobilenet import AuthorsMobileNet, MobileNetV2
from jbias.models._resnet import ResNet
from jbias.models._small import MLP, ConvNet
from jbias.models._squeezenet import SqueezeNet
from jbias.models._tabnet import AuthorsTabNet, SparsemaxTabNet
from jbias.models._vgg import VGG

__all__ = [
    "MLP",
    "NAMES",
    "VGG",
    "AuthorsMobileNet",
    "AuthorsTabNet",
    "ConvNet",
    "MobileNetV2",
    "ResNet",
    "SparsemaxTabNet",
    "SqueezeNet",
    "create",
]
