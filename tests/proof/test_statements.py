"""The paper's general statements on random landscapes. Each test checks the hypotheses before the conclusions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm

import jbias

REACH = 4.3
seeds = st.integers(0, 11)
few = settings(max_examples=12)


def wells(x, mixing, *_):
    return -jnp.sum(jnp.cos(mixing @ x))


def ripple(x, _, directions, strength):
    return strength * jnp.sum(jnp.sin(directions @ x + 1))


@jax.jit
def _derivatives(points, args):
    at = lambda x: [order(loss)(x, *args) for loss in (wells, ripple) for order in (jax.grad, jax.hessian)]
    return jax.vmap(at)(points)


def derivatives(points, args):
    """g1, H1, g0 and H0, by JAX's own differentiation."""
    with jax.enable_x64():
        return map(np.asarray, _derivatives(points, args))


def around(random, centres, radius):
    offsets = random.normal(size=(4000, 2))
    offsets *= radius * random.uniform(size=(4000, 1)) ** 0.5 / norm(offsets, axis=1, keepdims=True)
    return centres[random.integers(len(centres), size=4000)] + offsets


@functools.cache
def landscape(seed):
    """Two Hessians that do not commute. The proved constants are checked on samples before any test uses them."""
    random = np.random.default_rng(seed)
    args = np.eye(2) + random.uniform(-0.07, 0.07, (2, 2)), random.uniform(-0.7, 0.7, (3, 2)), np.array(1e-3)
    found = jbias.critical_points(wells, ripple, [-REACH] * 2, [REACH] * 2, args=args)
    first, second = (np.array([p.theta for p in points]) for points in (found.stereotypes, found.representatives))
    k = found.theorem1
    assert k.holds and len(first) == 9 and np.allclose(np.sin(first @ args[0].T), 0, atol=1e-12)
    assert k.tau < min(k.c / 2, k.delta / 8, k.delta**2 / (32 * k.M))
    for points, near in ((random.uniform(-REACH, REACH, (4000, 2)), False), (around(random, first, 2 * k.c), True)):
        g1, H1, g0, H0 = derivatives(points, args)
        small = norm(g1, axis=1) <= k.c
        assert (small.sum() > 100 or not near) and (norm(H1[small], -2, (1, 2)) >= k.delta).all()
        assert norm(g0, axis=1).max() <= k.tau0 and norm(H0, 2, (1, 2)).max() <= k.tau1
        for H, moved in zip((H1, H0), list(derivatives(points * (1 - 1e-4), args))[1::2], strict=True):
            assert (norm(H - moved, 2, (1, 2)) <= k.M * 1e-4 * norm(points, axis=1)).all()
    return found, first, second, args


@few
@given(seeds)
def test_theorem_1_points_pair_off_and_stay_apart(seed):
    found, first, second, _ = landscape(seed)
    k, distances = found.theorem1, norm(first[:, None] - second, axis=2)
    for bound in (k.bound, k.sharp_bound):
        assert [tuple(pair) for pair in np.argwhere(distances <= bound)] == list(found.pairs)
    assert sorted(j for _, j in found.pairs) == list(range(9)) and 4 * k.sharp_bound <= k.bound * (1 + 1e-12)
    assert all(found.stereotypes[i].index == found.representatives[j].index for i, j in found.pairs)
    apart = [norm(points[:, None] - points, axis=2)[np.triu_indices(9, 1)].min() for points in (first, second)]
    assert apart[0] >= 2 * k.delta / k.M and apart[1] >= k.sharp_separation > k.separation


@few
@given(seeds)
def test_corollary_1_hausdorff_distances_and_strong_convexity(seed):
    found, first, second, args = landscape(seed)
    k, distances = found.theorem1, norm(first[:, None] - second, axis=2)
    assert max(distances.min(0).max(), distances.min(1).max()) in found.gap
    assert 0 < found.minimiser_gap.lo <= found.gap.hi <= k.sharp_bound
    minimisers = second[[point.index == 0 for point in found.representatives]]
    _, H1, _, H0 = derivatives(around(np.random.default_rng(seed), minimisers, 6 * k.tau / k.delta), args)
    assert np.linalg.eigvalsh(H1 + H0).min() >= 11 * k.delta / 16 > k.delta / 8


@few
@given(seeds)
def test_theorem_3_the_adverse_zone_lies_in_balls(seed):
    found, first, _, args = landscape(seed)
    k, random, seen = found.theorem1, np.random.default_rng(seed), 0
    for points in (random.uniform(-4, 4, (4000, 2)), around(random, first, 1.5 * k.sharp_bound)):
        g1, _, g0, _ = derivatives(points, args)
        adverse = points[((g1 + g0) * g1).sum(1) <= 0]
        assert (norm(adverse[:, None] - first, axis=2).min(1) <= k.sharp_bound).all()
        seen += len(adverse)
    assert seen > 10 and 2 * k.sharp_bound <= k.adverse_radius * (1 + 1e-12)


@few
@given(seeds, st.integers(0, 8))
def test_proposition_4_one_solution_in_the_ball(seed, which):
    _, first, second, args = landscape(seed)
    cert = jbias.certify(wells, ripple, first[which], args=args)
    k, distances = cert.proposition4, norm(second - first[which], axis=1)
    assert k.holds and k.tau < k.delta**2 / (4 * k.M) and (distances <= k.bound).sum() == 1
    sharp = 2 * k.tau / k.delta / (1 + np.sqrt(1 - 4 * k.tau * k.M / k.delta**2))
    assert abs(distances.min() - cert.gap.hi) < 1e-11 and cert.gap.hi <= sharp < k.bound


@few
@given(seeds, st.integers(0, 8), st.floats(0.01, 0.1), st.floats(0, 6.3))
def test_theorem_4_kantorovich_radii(seed, which, distance, angle):
    found, first, _, args = landscape(seed)
    z = first[which] + distance * np.array([np.cos(angle), np.sin(angle)])
    g, H, _, _ = (x[0] for x in derivatives(np.tile(z, (4000, 1)), args))
    eta, omega = norm(np.linalg.solve(H, g)), found.theorem1.M / norm(H, -2)
    h, distances = eta * omega, np.sort(norm(first - z, axis=1))
    assert h < 0.5  # so the paper's R = 2 eta has omega <= 1 / R
    assert 2 * eta / (1 + np.sqrt(1 + 2 * h)) <= distances[0] <= 2 * eta / (1 + np.sqrt(1 - 2 * h)) <= 2 * eta
    assert distances[1] >= (1 + np.sqrt(1 - 2 * h)) / omega > 2 * eta


@few
@given(seeds)
def test_lemma_2_a_bound_on_the_jacobian_bounds_differences(seed):
    found, _, _, args = landscape(seed)  # it has checked tau1 against the Jacobian of g0, on a box, which is convex
    x, y = np.random.default_rng(seed).uniform(-REACH, REACH, (2, 4000, 2))
    first, second = (list(derivatives(points, args))[2] for points in (x, y))
    assert 0.3 * found.theorem1.tau1 < (norm(first - second, axis=1) / norm(x - y, axis=1)).max() <= found.theorem1.tau1
