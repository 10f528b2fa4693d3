"""The rearranged product against JAX's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax
from jax.flatten_util import ravel_pytree

from jbias._curvature.point import Point

normal = np.random.default_rng(0).normal


def convolutions(numbers=("NHWC", "HWIO", "NHWC"), strides=(1, 1), padding="SAME", groups=1, pool=None, **options):
    sizes = {"N": 3, "H": 9, "W": 8, "C": 4}, {"H": 3, "W": 2, "I": 4 // groups, "O": 4}
    image, kernel = ([size[axis] for axis in axes] for size, axes in zip(sizes, numbers, strict=False))
    x = normal(size=image)

    def loss(kernels):
        h = x
        for w in kernels:
            h = lax.conv_general_dilated(
                h, w, strides, padding, dimension_numbers=numbers, feature_group_count=groups, **options
            )
            h = jnp.tanh(pool(h) if pool else h)
        return (h**2).sum()

    return loss, [normal(size=kernel) / 4 for _ in range(2)]


def products():
    X, Z = normal(size=(5, 6, 7)), normal(size=(7, 5, 6))

    def loss(p):
        first = jnp.einsum("abc,cd->abd", X, p[0]) * jnp.einsum("cd,cab->abd", p[0], Z)
        second = (
            jnp.einsum("abc,bde->acde", X, p[1]).sum(1) + jnp.einsum("bde,abc->dace", p[1], X)[0, :, :3].sum(1)[:, None]
        )
        return jnp.sin(first).sum() + jnp.cos(second).sum() + jnp.einsum("abc,abd->acd", X, first).var()

    return loss, [normal(size=(7, 2)), normal(size=(6, 2, 3))]


CASES = {
    "tiled pooling": lambda: convolutions(pool=lambda h: nn.max_pool(h, (2, 2), (2, 2))),
    "overlapping pooling": lambda: convolutions(pool=lambda h: nn.max_pool(h, (3, 3), (2, 2), "SAME")),
    "channels first, strided": lambda: convolutions(("NCHW", "OIHW", "NCHW"), (2, 1), ((1, 0), (2, 1))),
    "dilated": lambda: convolutions(padding=((2, -1), (0, 1)), lhs_dilation=(1, 2), rhs_dilation=(2, 1)),
    "grouped": lambda: convolutions(groups=2),
    "products": products,
}


@pytest.mark.parametrize("name", CASES)
def test_the_product_is_jaxs(name):
    with jax.enable_x64():
        loss, theta = CASES[name]()
        flat, unravel = ravel_pytree(theta)
        v = normal(size=flat.shape)
        expected = jax.jit(lambda x, v: jax.jvp(jax.grad(lambda x: loss(unravel(x))), (x,), (v,))[1])(flat, v)
        found = jax.jit(lambda operator, v: operator(v))(Point.of("L", loss, theta, (), False).operator, v)
        assert abs(expected).max() > 0.1
        np.testing.assert_allclose(found, expected, atol=1e-11 * abs(expected).max())
