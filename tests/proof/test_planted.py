"""Random problems whose critical points, indices and constants are known by construction."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jbias
from jbias._enclosure.ball import Ball
from jbias._proof import rigorous

SIZE = 4


def planted(x, point, matrix, mixing):
    """Its gradient is exactly zero at `point`, where its Hessian is exactly 2 * matrix."""
    z = mixing @ (x - point)
    return (x - point) @ matrix @ (x - point) + jnp.sum(jnp.tanh(z) ** 3 + z**2 * jnp.sin(z) * jax.nn.sigmoid(z))


def symmetric(random, values):
    rotation = np.linalg.qr(random.normal(size=(len(values), len(values))))[0]
    matrix = rotation * values @ rotation.T
    return (matrix + matrix.T) / 2


def squared_distance(a, b):
    return sum((Fraction(x) - Fraction(y)) ** 2 for x, y in zip(a, b, strict=True))


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(0, SIZE), st.integers(0, 8), st.integers(-3, 3))
def test_planted_points_are_enclosed(seed, index, condition, scale):
    random = np.random.default_rng(seed)
    least = 10.0**-condition
    matrix = symmetric(
        random, np.geomspace(1, least, SIZE) * random.permutation(np.arange(SIZE) >= index).choose([-1, 1])
    )
    first = random.normal(size=SIZE) * 10.0**scale
    second = first + random.normal(size=SIZE) * least / 100
    mixings = random.normal(size=(2, SIZE, SIZE)) / 4
    L1 = lambda x: planted(x, first, matrix, mixings[0])
    L0 = lambda x: planted(x, second, matrix, mixings[1]) - L1(x)
    cert = jbias.certify(L1, L0, first + random.normal(size=SIZE) * least / 1000, pairing_steps=5)
    assert cert.proved, cert.reason
    assert squared_distance(cert.stereotype, first) <= Fraction(cert.stereotype_radius) ** 2
    assert squared_distance(cert.representative, second) <= Fraction(cert.representative_radius) ** 2
    assert Fraction(cert.gap.lo) ** 2 <= squared_distance(first, second) <= Fraction(cert.gap.hi) ** 2
    assert cert.index == cert.representative_index == index


def bumpy(x, matrix, mixing, *_):
    return x @ matrix @ x + jnp.sum(jnp.sin(mixing @ x + 1)) / 10


def wave(x, _, __, mixing, strength):
    return strength * jnp.sum(jnp.tanh(mixing @ x + 0.5))


@jax.jit
def derivatives(points, args):
    at = lambda x: (jax.hessian(bumpy)(x, *args), jax.hessian(wave)(x, *args), jax.grad(wave)(x, *args))
    return jax.vmap(at)(points)


def test_the_constants_of_both_statements_hold_on_their_regions():
    verdicts = set()
    for seed in range(24):
        random = np.random.default_rng(seed)
        values = random.uniform(1, 2, SIZE) * random.choice([-1, 1], SIZE)
        args = symmetric(random, values), *random.normal(size=(2, SIZE, SIZE)), np.array(10 ** random.uniform(-4, -0.7))
        cert = jbias.certify(bumpy, wave, np.zeros(SIZE), args=args)
        verdicts.add((cert.theorem1.holds, cert.proposition4.holds))
        for verdict, factor in ((cert.theorem1, 4), (cert.proposition4, 2)):
            directions = random.normal(size=(200, SIZE))
            points = max(verdict.region.radius, 1e-7) * directions / np.linalg.norm(directions, axis=1, keepdims=True)
            points[0] = 0
            with jax.enable_x64():
                H1, H0, g0 = map(np.asarray, derivatives(cert.stereotype + points, args))
            norm = lambda matrices, order=2: np.linalg.norm(matrices, order, axis=(1, 2))
            steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
            assert max((norm(np.diff(H, axis=0)) / steps).max() for H in (H1, H0)) <= verdict.M
            used = slice(None) if verdict.region.radius > 1e-7 and factor == 4 else slice(1)
            least = norm(H1[used], -2).min() if factor == 4 else min(norm(H1[:1], -2), norm((H1 + H0)[:1], -2))
            assert 0.8 * least * verdict.holds <= verdict.delta <= least
            assert max(norm(H0[used]).max(), np.linalg.norm(g0[used], axis=1).max()) <= verdict.tau
            delta, M, tau = verdict.delta, verdict.M, verdict.tau
            allowed = min(delta / 8, delta**2 / (32 * M)) if factor == 4 else delta**2 / (4 * M)
            assert verdict.holds == (verdict.margin > 1) == (verdict.bound is not None)
            if verdict.holds:
                assert verdict.margin == pytest.approx(allowed / tau) and cert.paired
                assert cert.gap.hi <= verdict.bound == pytest.approx(factor * tau / delta)
                assert verdict.bound + cert.stereotype_radius <= verdict.region.radius
    assert verdicts == {(True, True), (False, True), (False, False)}


@pytest.mark.parametrize(("kink", "holds"), [(0.03, False), (0.05, True)])
def test_a_kink_inside_the_needed_ball_voids_theorem_1(kink, holds):
    cert = jbias.certify(lambda x: x**2 / 2 + jax.nn.relu(-kink - x), lambda x: -x / 100, 0.0)
    assert cert.proved and cert.proposition4.holds and cert.theorem1.holds == holds == (cert.theorem1.margin > 1)


@given(st.integers(0, 2**32), st.integers(-100, 100))
def test_eigenvalue_enclosures_hold_exact_spectra(seed, exponent):
    random = np.random.default_rng(seed)
    values = np.sort(random.integers(-(2**40), 2**40, 4) >> random.integers(0, 41, 4)) * 2.0**exponent
    rotation = np.eye(4) - 0.5  # exactly orthogonal, so the product below is exact
    noise = random.uniform(-1, 1, (4, 4)) * 2.0**exponent * random.integers(0, 2)
    exact = rotation * values @ rotation
    enclosure = rigorous.eigenvalues(exact + noise, 1.001 * abs(exact + noise - exact).sum(1))
    assert (abs(enclosure.mid - values) <= enclosure.rad).all() and (enclosure.rad < 2.0 ** (exponent + 5)).all()


@given(st.lists(st.tuples(*[st.floats(-1e300, 1e300)] * 2), min_size=1, max_size=5))
def test_distances_are_rounded_outward(pairs):
    a, b = np.array(pairs).T
    lo, hi = rigorous.separation(Ball(a, 0 * a), Ball(b, 0 * b))
    assert Fraction(lo) ** 2 <= squared_distance(a, b) <= Fraction(hi) ** 2 and hi - lo <= 1e-13 * hi + 1e-290
