"""Reduced networks: against PyTorch, under second derivatives, in bfloat16, and with a sharded batch."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from tests.models.reduced import REDUCED, quick_jit, quickly, reduced


@pytest.mark.parametrize("name", [name for name in REDUCED if name != "tabnet_sparsemax"])
def test_a_training_pass_equals_pytorch(name):
    torch = pytest.importorskip("torch")
    from benchmarks.zoo_torch import flax_names, from_flax, twin

    model, variables, x = reduced(name)
    network = twin(model, variables["params"], variables.get("batch_stats"))
    inputs = torch.from_numpy(x).movedim(-1, 1)
    network(inputs).sin().sum().backward()

    def loss(params):
        logits, new = model.apply({**variables, "params": params}, x, train=True, mutable=["batch_stats"])
        return jnp.sin(logits).sum(), model.apply({"params": params, **new}, x)

    with jax.enable_x64():
        gradient, afterwards = quickly(jax.grad(loss, has_aux=True), variables["params"])
    np.testing.assert_allclose(afterwards, network.eval()(inputs).detach(), rtol=1e-8, atol=1e-8)
    for label, layer in flax_names(network).items():
        for key, leaf in gradient[label].items():
            expected = (layer.bias if key == "bias" else layer.weight).grad
            np.testing.assert_allclose(from_flax(leaf), expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(("name", "options"), [("mobilenet", {"widths": (4,)}), ("tabnet_sparsemax", {"steps": 1})])
def test_a_linearised_gradient_equals_finite_differences(name, options):
    model, variables, x = reduced(name, **options)
    with jax.enable_x64():
        theta, unravel = ravel_pytree(variables["params"])
        logits = lambda theta: model.apply({**variables, "params": unravel(theta)}, x, True, mutable=["batch_stats"])[0]

        @quick_jit
        def both(theta, direction):
            gradient, product = jax.linearize(jax.grad(lambda theta: jnp.sin(logits(theta)).sum()), theta)
            return gradient, product(direction)

        direction = np.random.default_rng(1).normal(size=theta.shape)
        (below, _), (_, product), (above, _) = (both(theta + h * direction, direction) for h in (-1e-7, 0, 1e-7))
        assert np.linalg.norm((above - below) / 2e-7 - product) < 1e-5 * np.linalg.norm(product)


@pytest.mark.parametrize("name", ["resnet18", "vgg11"])
def test_no_batch_norm_equals_one_that_does_nothing(name):
    model, variables, x = reduced(name, np.float32)
    neutral = {"scale": 1, "bias": 0, "mean": 0, "var": 1 - 1e-5}
    idle = lambda path, leaf: np.full_like(leaf, neutral[path[2].key]) if "BatchNorm" in path[1].key else leaf
    variables = jax.tree.map_with_path(idle, variables)
    found, expected = quickly(lambda x: [model.clone(batch_norm=on).apply(variables, x) for on in (False, True)], x)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_bfloat16_is_close_to_float32():
    model, variables, x = reduced("resnet18", np.float32)
    apply = lambda dtype: model.clone(dtype=dtype).apply(variables, x, train=True, mutable=["batch_stats"])
    narrow, wide = map(jax.tree.leaves, quickly(lambda: (apply("bfloat16"), apply(None))))
    for a, b in zip(narrow, wide, strict=True):
        assert a.dtype == jnp.float32 and 0 < np.abs(a - b).max() < 0.05 * np.abs(b).max()


SHARDED = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jbias.models._convolution import convolve
from jbias.models._windows import depthwise, max_pool

def loss(convolution, kernel, x):
    x = max_pool(depthwise(convolution(x, kernel, 1), kernel[:, :, :1], 1), 3)
    return jax.numpy.sin(convolution(x, kernel, 2)).sum()

plain = lambda x, k, s: jax.lax.conv_general_dilated(x, k, (s, s), [(1, 1)] * 2, None, None, ("HWNC", "HWIO", "HWNC"))
random = np.random.default_rng(0)
kernel, x = random.normal(size=(3, 3, 16, 16)) / 8, random.normal(size=(6, 6, 4, 16))
split = jax.device_put(x, NamedSharding(Mesh(jax.devices(), ("batch",)), PartitionSpec(None, None, "batch")))
gradient = jax.jit(jax.grad(loss, 1), static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
program = gradient.lower(convolve, kernel, split).compile()
assert "all-reduce" in program.as_text() and "all-gather" not in program.as_text()
np.testing.assert_allclose(program(kernel, split), gradient(plain, kernel, x), atol=1e-10)
"""


def test_a_sharded_batch_is_never_gathered():
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "JAX_ENABLE_X64": "1"}
    subprocess.run(
        [sys.executable, "-c", SHARDED], env=os.environ | settings, cwd=Path(__file__).parents[2], check=True
    )
