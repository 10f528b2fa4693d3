"""The paper's models in plain PyTorch: the rivals of the benchmark, and the oracle of the tests."""

import collections
from typing import Any

import numpy as np
import torch
from torch import nn

from jbias import models


def normed(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1, bias: bool = False
) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=bias), nn.BatchNorm2d(outputs)]


def pooled_head(inputs: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)]


class Sum(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self[0](x).add_(self[1](x))


class Concatenation(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([branch(x) for branch in self], 1)


def resnet(model: Any) -> nn.Module:
    layers, now = [*normed(3, model.width, 3), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], model.width
    for stage, blocks in enumerate(model.blocks):
        width = model.width << stage
        for stride in [2 if stage else 1] + [1] * (blocks - 1):
            if model.bottleneck:
                body = [*normed(now, width, 1), nn.ReLU(True), *normed(width, width, 3, stride), nn.ReLU(True)]
                body += normed(width, out := 4 * width, 1)
            else:
                body = [*normed(now, width, 3, stride), nn.ReLU(True), *normed(width, out := width, 3)]
            shortcut = normed(now, out, 1, stride) if stride > 1 or now != out else []
            layers += [Sum([nn.Sequential(*body), nn.Sequential(*shortcut)]), nn.ReLU(True)]
            now = out
    return nn.Sequential(*layers, *pooled_head(now, model.classes))


def vgg(model: Any) -> nn.Module:
    layers, now = [], 3
    for factor, count in zip((1, 2, 4, 8, 8), model.layers, strict=False):
        for _ in range(count):
            layers += [*normed(now, now := factor * model.width, 3, bias=True), nn.ReLU(True)]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(now, model.classes))


def mobilenet(model: Any) -> nn.Module:
    layers, now = [*normed(3, model.stem, 3), nn.ReLU(True)], model.stem
    for pair, width in enumerate(model.widths, 1):
        layers += [*normed(now, now, 3, 2 if pair in (2, 4, 6) else 1, groups=now), nn.ReLU(True)]
        layers += [*normed(now, now := width, 1), nn.ReLU(True)]
    return nn.Sequential(*layers, *pooled_head(now, model.classes))


def mobilenet_v2(model: Any) -> nn.Module:
    layers, now = [*normed(3, model.stem, 3, model.stem_stride), nn.ReLU6(True)], model.stem
    for stage, (width, blocks, first) in enumerate(zip(model.widths, model.blocks, model.strides, strict=True)):
        for stride in [first] + [1] * (blocks - 1):
            wide = 6 * now if stage else now
            body = [*normed(now, wide, 1), nn.ReLU6(True)] if stage else []
            body += [*normed(wide, wide, 3, stride, groups=wide), nn.ReLU6(True), *normed(wide, width, 1)]
            layers += [Sum([nn.Sequential(*body), nn.Identity()])] if stride == 1 and now == width else body
            now = width
    *pool, head = pooled_head(model.head, model.classes)
    return nn.Sequential(*layers, *normed(now, model.head, 1), nn.ReLU6(True), *pool, nn.Dropout(model.dropout), head)


def squeezenet(model: Any) -> nn.Module:
    pool, now = nn.MaxPool2d(2, ceil_mode=True), model.width
    layers = [nn.Conv2d(3, now, 3, padding=1), nn.ReLU(True), pool]
    for index, width in enumerate(model.squeeze):
        branches = Concatenation([nn.Conv2d(width, 4 * width, size, padding=size // 2) for size in (1, 3)])
        layers += [nn.Conv2d(now, width, 1), nn.ReLU(True), branches, nn.ReLU(True), *[pool] * (index in (1, 3))]
        now = 8 * width
    head = [nn.Dropout(model.dropout), nn.Conv2d(now, model.classes, 1), nn.ReLU(True)]
    return nn.Sequential(*layers, *head, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class TabNet(nn.Module):
    def __init__(self, model: Any, columns: int) -> None:
        super().__init__()
        wide, self.cut, self.relaxation = model.decision + model.attention, model.decision, model.relaxation
        half = lambda inputs: [nn.Linear(inputs, wide), nn.ReLU(), nn.BatchNorm1d(wide)]
        block = lambda: nn.Sequential(*half(columns), *half(wide))
        mask = lambda: nn.Sequential(nn.Linear(model.attention, columns), nn.BatchNorm1d(columns), nn.Softmax(1))
        self.opening = block()
        self.steps = nn.ModuleList(nn.ModuleList([mask(), block()]) for _ in range(model.steps))
        self.head = nn.Linear(model.decision * (model.steps + 1), model.classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs, prior = [self.opening(x)], 1
        for attend, block in self.steps:
            mask = attend(outputs[-1][:, self.cut :]) * prior
            prior = prior * (self.relaxation - mask)
            outputs.append(block(mask * x))
        return self.head(torch.cat([output[:, : self.cut] for output in outputs], 1))


def flax_names(network: nn.Module) -> dict[str, nn.Module]:
    """The layers that have parameters, under the names that Flax gives them: by kind, counted in order."""
    layers, seen = {}, collections.Counter[str]()
    for layer in network.modules():
        if list(layer.parameters(recurse=False)):
            kind = {nn.Linear: "Dense", nn.Conv2d: "Conv"}.get(type(layer), "BatchNorm")
            kind = "Depthwise" if getattr(layer, "groups", 1) > 1 else kind
            layers[f"{kind}_{seen[kind]}"] = layer
            seen[kind] += 1
    return layers


def from_flax(leaf: Any) -> torch.Tensor:
    """A parameter in PyTorch's order of axes."""
    tensor = torch.from_numpy(np.array(leaf))
    return tensor.permute(3, 2, 0, 1) if tensor.ndim == 4 else tensor.t()


def twin(model: Any, params: Any, statistics: Any = None) -> nn.Module:
    """The PyTorch network equal to a Flax `model` with `params` and running `statistics`, in their precision.

    Images must have three channels, and VGG must pool them down to one pixel.
    """
    builders = {
        models.ResNet: resnet,
        models.VGG: vgg,
        models.AuthorsMobileNet: mobilenet,
        models.MobileNetV2: mobilenet_v2,
        models.SqueezeNet: squeezenet,
        models.AuthorsTabNet: lambda model: TabNet(model, len(params["Dense_0"]["kernel"])),
    }
    names = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
    network = builders[type(model)](model)
    layers = flax_names(network)
    assert set(layers) == set(params)
    for name, layer in layers.items():
        leaves = {**params[name], **(statistics or {}).get(name, {})}
        state = {names[key]: from_flax(leaf).contiguous() for key, leaf in leaves.items()}
        layer.load_state_dict(layer.state_dict() | state, assign=True)
    return network.to(memory_format=torch.channels_last)
