"""The full-size networks, by their shapes alone, and what they say to a wrong call."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jbias import models
from tests.models.reduced import quickly

KEY = jax.random.key(0)
IMAGES, LARGE_IMAGES, TABLE = (np.zeros(shape, np.float32) for shape in ((2, 32, 32, 3), (2, 64, 64, 3), (2, 14)))
COUNTS = [
    ("mlp", {}, TABLE, 15 * 128 + 129 * 128 + 129 * 10),
    ("convnet", {}, IMAGES, 28 * 16 + 145 * 32 + 289 * 64 + 1025 * 128 + 129 * 10),
    ("resnet18", {}, IMAGES, 11_173_962),
    ("resnet18", {"batch_norm": False, "classes": 1}, LARGE_IMAGES, 11_159_745),
    ("resnet50", {}, IMAGES, 23_520_842),
    ("resnet101", {}, IMAGES, 42_512_970),
    ("vgg11", {}, IMAGES, 9_231_114),
    ("vgg19", {}, IMAGES, 20_040_522),
    ("squeezenet", {}, LARGE_IMAGES, 727_626),
    ("mobilenet", {}, LARGE_IMAGES, 543_050),
    ("mobilenet_v2", {"classes": 1000}, LARGE_IMAGES, 3_504_872),  # as torchvision counts the original
    ("tabnet", {"classes": 2}, TABLE, 35_092),
    ("tabnet_sparsemax", {"classes": 2}, TABLE, 31_912),  # those that pytorch-tabnet uses at these settings
]


@pytest.mark.parametrize(("name", "options", "x", "count"), COUNTS, ids=[case[0] for case in COUNTS])
def test_parameter_counts_and_types(name, options, x, count):
    model = models.create(name, dtype="bfloat16", **options)
    logits, variables = jax.eval_shape(model.init_with_output, KEY, x)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == count
    assert logits.shape == (2, model.classes) and set(variables) <= {"params", "batch_stats"}
    assert all(leaf.dtype == jnp.float32 for leaf in jax.tree.leaves((logits, variables)))


def test_every_name_is_counted():
    assert {case[0] for case in COUNTS} == set(models.NAMES)


@pytest.mark.parametrize(
    ("name", "options", "layer", "kind", "deviation"),
    [
        ("resnet18", {"blocks": [1]}, "Conv_0", "normal", (2 / (9 * 64)) ** 0.5),
        ("resnet18", {"blocks": [1]}, "Dense_0", "uniform", (1 / (3 * 64)) ** 0.5),
        ("vgg11", {"layers": [1]}, "Dense_0", "normal", 0.01),
        ("mobilenet", {"widths": [4], "stem": 256}, "Depthwise_0", "normal", (2 / (9 * 256)) ** 0.5),
        ("squeezenet", {"squeeze": []}, "Conv_0", "uniform", (2 / 27) ** 0.5),
        ("tabnet", {"steps": 1}, "Dense_1", "normal", (2 / 64) ** 0.5),
    ],
)
def test_starting_weights(name, options, layer, kind, deviation):
    model, x = models.create(name, 30, **options), TABLE if name == "tabnet" else IMAGES[:, :2, :2]
    weights = np.asarray(quickly(lambda key: model.init(key, x)["params"][layer]["kernel"], KEY)) / deviation
    assert weights.std() == pytest.approx(1, abs=0.06) and abs(weights.mean()) < 0.1
    assert np.abs(weights).max() > 2.6 if kind == "normal" else np.abs(weights).max() < 1.733  # no truncation at 2.27


def test_dropout_is_live_only_in_training():
    model, x = models.SqueezeNet(squeeze=(), width=32), np.ones((1, 2, 2, 3), np.float32)
    variables = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), jax.eval_shape(model.init, KEY, x))
    apply = lambda key: [model.apply(variables, x, train, rngs={"dropout": key})[0, 0] for train in (False, True)]
    clean, dropped = jax.jit(jax.vmap(apply))(jax.random.split(KEY, 400))
    assert np.unique(clean).tolist() == [32 * 13 + 1] and np.std(dropped) == pytest.approx(13 * 32**0.5, rel=0.15)


def test_float64_parameters_are_not_rounded():
    variables = {"params": {"Dense_0": {"kernel": np.full((1, 1), 0.1), "bias": np.zeros(1)}}}
    with jax.enable_x64():
        assert models.MLP(1, hidden=()).apply(variables, np.ones((1, 1), np.float32)).item() == 0.1


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("resnet", {}, ValueError, "no model called 'resnet'.*resnet18"),
        ("mlp", {"width": 3}, TypeError, "no option 'width'.*hidden"),
        ("mlp", {"classes": 0}, ValueError, "classes must be a positive integer"),
        ("mlp", {"hidden": 128}, ValueError, "hidden must be a tuple"),
        ("mlp", {"dtype": "int8"}, ValueError, "floating-point"),
        ("resnet18", {"width": 0.5}, ValueError, "width must be a positive integer"),
        ("vgg11", {"batch_norm": "false"}, TypeError, "batch_norm must be True or False"),
        ("squeezenet", {"dropout": 1}, ValueError, "dropout must be"),
        ("squeezenet", {"classes": 1}, ValueError, "Use classes=2"),
        ("mobilenet_v2", {"blocks": [1]}, ValueError, "every stage"),
    ],
)
def test_wrong_options(name, options, error, message):
    with pytest.raises(error, match=message):
        models.create(name, **options)


@pytest.mark.parametrize(
    ("name", "x", "error", "message"),
    [
        ("resnet18", TABLE, ValueError, "takes images.*'mlp'"),
        ("tabnet", IMAGES, ValueError, "takes a table"),
        ("mlp", TABLE[0], ValueError, "takes a batch"),
        ("vgg11", IMAGES[:, :28, :28], ValueError, "at least 32x32"),
        ("convnet", IMAGES.astype(np.uint8), TypeError, "raw bytes"),
    ],
)
def test_wrong_inputs(name, x, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(models.create(name).apply, {}, x)
