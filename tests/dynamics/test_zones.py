import json

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.linalg import norm
from numpy.testing import assert_allclose

import jbias
from jbias._dynamics.unrolled import unrollable
from jbias._losses.loss import normalise
from jbias._losses.parameters import Parameters
from tests.dynamics.regressions import ascending, regression, seeds


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def check_against_plain_jax(result, L1, L0, points, tolerance=1e-10):
    def alignments(theta):
        g1, g0 = (jax.flatten_util.ravel_pytree(jax.grad(L)(theta))[0] for L in (L1, L0))
        return (g1 + g0) @ g1, (g1 + g0) @ g0

    for group, expected in zip(("majority", "minority"), jax.jit(jax.vmap(alignments))(points), strict=True):
        error, expected = tolerance * float(abs(expected).max()), np.asarray(expected)
        assert_allclose(np.ravel(getattr(result, f"{group}_alignment")), expected, rtol=0, atol=error)
        assert ((np.ravel(getattr(result, f"{group}_adverse")) == (expected <= 0)) | (abs(expected) < error)).all()


def wells(x, *_):
    return ((x**2 - 1) ** 2).sum() / 4


def ripple(x, wave):
    return 0.1 * jnp.sin(x @ wave)


def landscape(seed):
    """Nine critical points of L1, and their partners for L by Newton's method in NumPy."""
    random = np.random.default_rng(seed)
    angle = random.uniform(0, 2 * np.pi)
    wave = random.uniform(0.5, 1.2) * np.array([np.cos(angle), np.sin(angle)])
    gradients = lambda x: (x**3 - x, 0.1 * np.cos(x @ wave)[:, None] * wave)
    hessians = lambda x: (
        (3 * x**2 - 1)[..., None] * np.eye(2),
        -0.1 * np.sin(x @ wave)[:, None, None] * np.outer(wave, wave),
    )
    x = stereotypes = np.array([[a, b] for a in (-1.0, 0, 1) for b in (-1, 0, 1)])
    for _ in range(20):
        x = x - np.linalg.solve(sum(hessians(x)), sum(gradients(x))[..., None])[..., 0]
    return wave, gradients, hessians, stereotypes, x


@settings(max_examples=40)
@given(seeds)
@jax.enable_x64()
def test_lemma_1(seed):
    wave, gradients, _, first, second = landscape(seed)
    spread = norm(second - first, axis=1, keepdims=True)
    points = ((first + second) / 2 + spread * normal(100, 9, 2) / 2).reshape(-1, 2)
    z, (g1, g0) = jbias.zones(wells, ripple, points, args=(wave,)), gradients(points)
    inside = np.asarray(z.majority_adverse)
    assert (inside == (((g1 + g0) * g1).sum(1) <= 0)).all() and 100 < inside.sum() < 800
    assert ascending(0, norm(g1 + g0, axis=1)[inside] ** 2, np.asarray(z.minority_alignment)[inside])


@settings(max_examples=40)
@given(seeds)
@jax.enable_x64()
def test_lemma_1_in_least_squares(seed):
    case = regression(seed, 3).check_hypotheses()
    points = case.p.weight_path(np.linspace(0.01, 0.99)).thetas
    L1, L0 = (lambda x, H=H, c=c: x @ H @ x / 2 - c @ x for H, c in ((case.A, case.c1), (case.B, case.c0)))
    z = jbias.zones(L1, L0, points)
    assert z.majority_adverse.all()
    assert ascending(0, norm(sum(case.gradients(points)), axis=1) ** 2, np.asarray(z.minority_alignment))


@settings(max_examples=40)
@given(seeds)
@jax.enable_x64()
def test_proposition_5(seed):
    wave, gradients, hessians, first, second = landscape(seed)
    # Every point is nondegenerate, and critical for exactly one of the losses.
    assert min(abs(np.linalg.eigvalsh(H)).min() for H in (hessians(first)[0], sum(hessians(second)))) > 0.1
    assert abs(sum(gradients(second))).max() < 1e-14 and norm(second - first, axis=1).min() > 1e-7
    circle = np.exp(2j * np.pi * np.arange(16) / 16)[:, None].view(float)
    radii = 1e-3 * norm(second - first, axis=1)[:, None, None]
    points = np.stack([first, second])[:, :, None] + radii * circle
    z = jbias.zones(wells, ripple, points, 3, args=(wave,))
    assert z.majority_adverse.any(-1).all() and z.majority_training.any(-1).all()


def test_t6_two_intervals():
    x = np.arange(-64, 321) / 64
    z = jbias.zones(lambda x: x**2 - x**3 / 6, lambda x: -3 * x / 8 - x**2 / 2, x)
    ends = np.isin(x, [0.5, 1.5, 4])  # where the rounding of 1/6 decides
    assert ((z.majority_adverse == ((x >= 0) & (x <= 0.5) | (x >= 1.5) & (x <= 4))) | ends).all()


def test_t7_one_interval():
    z = jbias.zones(lambda x: x**2 / 2, lambda x: -x / 100, np.array([-1e-6, 0, 0.005, 0.009999, 0.010001]))
    assert z.majority_adverse.tolist() == [False, True, True, True, False]


def test_t12_a_shared_critical_point_inside_the_zone():
    assert jbias.zones(lambda x: x**2 / 2, lambda x: -(x**2), np.linspace(-5, 5, 101)).majority_adverse.all()


M, T = normal(2, 3), normal(2, 2, 3)
SMALL = {
    "products": lambda x: (x @ M.T) @ M @ x + jnp.einsum("bij,bj,ib->", T, M * x, M[:, :2] * x[:2]),
    "moves": lambda x: jnp.sin(jnp.concatenate([x[::-2], jnp.pad(x, 1)[1:4], jnp.stack([x[0], x[2]])])) @ normal(7),
    "layouts": lambda x: (jnp.tanh((M * x).T.reshape(2, 3)).sum(0) * jnp.split(x, [1])[0]).sum(),
    "branches": lambda x: jnp.where((x > 0) & (x < 1), x**3, jax.nn.softplus(x)).sum() + abs(x[1]),
}


@pytest.mark.parametrize("name", SMALL)
@jax.enable_x64()
def test_unrolled_losses_against_plain_jax(name):
    L1, L0, points = SMALL[name], lambda x: x[0] * x[1], normal(200, 3)
    assert unrollable(normalise("L1", L1, Parameters(points[0]), (), np.float64).structure, exact=False)
    check_against_plain_jax(jbias.zones(L1, L0, points), L1, L0, points)


@pytest.mark.parametrize("convolve", [False, True])
@jax.enable_x64()
def test_a_pytree_in_several_blocks_with_a_ragged_last_one(convolve):
    data = normal(5000, 4)
    layer = lambda w, rows: jnp.convolve(rows.ravel(), w) if convolve else rows @ w
    L1, L0 = (
        lambda p, X=X, n=3: jnp.tanh(layer(p["w"], X) + p["b"] * p.get("n", n)).sum() for X in (data, -data[:999])
    )
    points = {"w": normal(7, 31, 4), "b": normal(7, 31)}
    result = jbias.zones(L1, L0, points | {"n": 3}, 2)
    assert result.finite.shape == (7, 31)
    check_against_plain_jax(result, L1, L0, jax.tree.map(lambda x: x.reshape(217, *x.shape[2:]), points))


@pytest.mark.parametrize("count", [2**15, 2**20 + 3])
def test_many_points_of_a_small_loss(count):
    x = np.linspace(-1, 2, count, dtype=np.float32)
    x[[0, 7]] = np.nan
    z = jbias.zones(lambda x: x**2 / 2, lambda x: -x, x)
    assert (z.majority_adverse == (x >= 0) & (x <= 1)).all() and (z.minority_adverse == (x >= 1)).all()
    assert_allclose([z.majority_alignment, z.minority_alignment], [x * (x - 1), 1 - x], rtol=1e-6)


@pytest.mark.parametrize(("rows", "chunk_size"), [(1000, None), (200_000, 1000)])
def test_working_memory_does_not_grow_with_the_batch(rows, chunk_size):
    losses = jbias.group_losses(
        lambda x, X: jnp.tanh(X @ x), normal(rows, 2), np.arange(rows) % 2, chunk_size=chunk_size
    )
    points = jax.ShapeDtypeStruct((10**7, 2), np.float32)
    compiled = jax.jit(lambda points: jbias.zones(*losses, points)).lower(points).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2e7  # all at once, one array would take 4e10


def test_jit_and_vmap_over_points_and_data():
    points, waves = normal(3, 50, 2).astype(np.float32), np.float32([[1, 2], [3, -1], [0, 5]])
    call = lambda x, wave: jbias.zones(wells, ripple, x, args=(wave,))
    together = jax.jit(jax.vmap(call))(points, waves)
    for index, wave in enumerate(waves):
        one = jax.tree.map(lambda field, index=index: field[index], together)
        check_against_plain_jax(one, wells, lambda x, wave=wave: ripple(x, wave), points[index], 1e-5)


def test_new_data_is_seen_and_does_not_recompile(compilations):
    target = np.array([1.0])
    call = lambda k: jbias.zones(lambda x: k * x @ x, lambda x: -target @ x, np.array([[0.25]]))
    assert call(1.0).majority_adverse[0]
    target[0], before = -1, len(compilations)
    assert not np.asarray(call(1.5).majority_adverse)[0] and len(compilations) == before


@pytest.mark.parametrize("size", [1, 5000])
def test_a_nan_is_in_no_zone(size):
    # Valid; a NaN loss with a finite gradient; an infinite gradient; NaN and infinity in a parameter that is unused.
    first, unused = np.array([4.0, -1, 1, 4, 4]), np.zeros((5, size))
    unused[3:, -1] = np.nan, np.inf
    z = jbias.zones(lambda p: jnp.log(p[0]), lambda p: jnp.sqrt(abs(p[0] - 1)), (first, unused))
    assert z.finite.tolist() == z.majority_training.tolist() == [True, False, False, False, False]
    assert not z.majority_adverse.any() and not z.minority_adverse.any() and not z.minority_training[1:].any()
    assert np.isnan(z.majority_alignment[1:]).all() and np.isnan(z.minority_alignment[1:]).all()
    assert "4 not finite" in str(z) and json.dumps(z.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "outer",
    [
        lambda y: jnp.maximum(0, y),
        lambda y: jnp.clip(y, 0, 1),
        jnp.sign,
        lambda y: jax.nn.logsumexp(jax.lax.cummin(jnp.stack([1.0, y]))),
        lambda y: jax.lax.scan(lambda low, _: (jnp.minimum(low, y), None), 5.0, length=2)[0],
    ],
)
def test_a_nan_passes_through_a_kink(outer):
    assert jbias.zones(lambda x: outer(jnp.log(x)), jnp.sin, np.array([-1.0, 2])).finite.tolist() == [False, True]


@pytest.mark.parametrize(
    "L1",
    [
        lambda x: jnp.log1p(x) / 3 - 2 * jnp.log(4 - x),
        lambda x: jax.nn.softplus(-jnp.log(x + 1)) + jnp.cos(jnp.log(4 - x)),
        lambda x: x / jax.nn.softplus(x) + jnp.log(2 * jnp.sin(x)) + jnp.log(jnp.log(x)),
    ],
)
def test_finite_is_that_of_the_loss_itself(L1):
    x = np.float32([-3, -1, -0.5, 0, 0.5, 2, 3.5, 4, 7])
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(L1)))(x)
    expected = np.isfinite(value) & np.isfinite(gradient)
    assert (jbias.zones(L1, jnp.sin, x).finite == expected).all() and 0 < expected.sum() < len(x)


def test_a_nan_that_the_loss_masks_is_no_fault():
    L1 = lambda x: jnp.where(x > 0, jnp.maximum(0, jnp.log(x)), x)
    assert jbias.zones(L1, jnp.sin, np.array([-1.0, 2])).finite.all()


@pytest.mark.parametrize("size", [2, 300])
def test_products_that_underflow_or_overflow_keep_their_sign(size):
    points = np.float32([0.5, 2, -1])[:, None] * np.ones(size, np.float32)
    for scale in np.float32([1e-30, 1e-15, 1e15, 1e30]):
        z = jbias.zones(lambda x, k: k * (x @ x) / 2, lambda x, k: -k * x.sum(), points, args=(scale,))
        assert z.majority_adverse.tolist() == [True, False, False] and z.finite.all()
        if 1e-20 < scale < 1e20:
            assert_allclose(z.majority_alignment, size * float(scale) ** 2 * np.array([-0.25, 2, 2]), rtol=1e-4)


def test_dtypes_and_batch_shapes():
    L1, L0 = lambda x: x**2, lambda x: -x
    assert jbias.zones(L1, L0, 0.25, 0).majority_adverse.shape == ()
    assert jbias.zones(L1, L0, jnp.ones(3, jnp.bfloat16)).majority_alignment.dtype == jnp.bfloat16
    with jax.enable_x64():
        assert jbias.zones(L1, L0, np.ones(3, np.float32)).majority_alignment.dtype == np.float32


@pytest.mark.parametrize(
    ("points", "batch_ndim", "message"),
    [
        (np.ones(3), 2, "batch_ndim=2"),
        ((np.ones(3), np.ones(4)), 1, "same batch_ndim"),
        (np.ones(3), -1, "batch_ndim must"),
        (np.arange(3), 1, "no floating-point leaf"),
        (np.ones((0, 2)), 1, "points is empty"),
        (np.ones((3, 3, 2)), 1, "must return a scalar"),
    ],
)
def test_wrong_calls(points, batch_ndim, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jbias.zones(lambda x: x[0], lambda x: x[1], points, batch_ndim)


def test_one_parameter_vector_is_one_point():
    L1, L0, theta = lambda x: jnp.sum(x**2) / 2, lambda x: -jnp.sum(x), jnp.array([-1.0, 0.5, 2.0])
    result = jbias.zones(L1, L0, theta)
    assert result.majority_alignment == (theta - 1) @ theta and "1 point: 0 majority-adverse" in str(result)
    assert jbias.zones(L1, L0, theta, batch_ndim=1).majority_adverse.tolist() == [False, True, False]
    layer = {"weights": theta, "bias": 0.5}
    assert jbias.zones(lambda p: L1(p["weights"]), lambda p: p["bias"], layer).majority_alignment == theta @ theta


def test_a_vector_is_a_batch_for_losses_that_need_a_scalar():
    y = np.array([0.0, 1.0])
    result = jbias.zones(lambda t: jnp.sum((t - y) ** 2), lambda t: -t, np.array([0.0, 0.6, 2.0]))
    assert result.majority_adverse.tolist() == [False, True, False]
