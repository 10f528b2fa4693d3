"""The error claims of the elementary functions, at points and over intervals."""

import functools
import inspect
import math
import re

import jax
import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st

from jbias._core.compiler import AS_WRITTEN
from jbias._enclosure import extended, series
from jbias._enclosure.ball import TINY, Ball, U
from jbias._enclosure.elementary import FUNCTIONS
from jbias._losses import smooth
from tests import oracle
from tests.enclosure import strategies
from tests.enclosure.formulas import FORMULAS

_LOG_TWO = math.log(2)
_EXP = [0, 708, 709, *(k * _LOG_TWO / 2 for k in (1, 2, 3, 5, 73, 1021, 2043))]
_ERF = [0, 1.25, 26.6, 30, *(math.sqrt(x) for x in _EXP[1:])]
_LOG = [0.71, 1, 1.41, *(math.sqrt(2) * 2.0**k for k in (-1000, -2, -1, 0, 1, 1000)), 0.5, 2, 2.0**-1021]

# Where each function changes its method, and the error in units of U that its docstring states.
CLAIMS = {
    "exp": (_EXP, 25),
    "expm1": (_EXP, 90),
    "log": (_LOG, 90),
    "log1p": ([0, 2.0**-53, *(x - 1 for x in _LOG)], 90),
    "sigmoid": (_EXP, 45),
    "bell": (_EXP, 60),
    "tanh": ([x / 2 for x in _EXP], 190),
    "softplus_excess": ([*_EXP, -math.log(0.41)], 120),
    "softplus": ([*_EXP, -math.log(0.41)], 120),
    "gauss": (_ERF, 30 + 708),
    "erf": (_ERF, 1000),
    "erfc": (_ERF, 1000),
    "atan": ([0, 1], 60),
}


def points(switches):
    """The floats next to each switch, then ever wider rings around it, then all scales."""
    rng = np.random.default_rng(0)
    rings = [x + np.spacing(float(x)) * np.arange(-20, 21) for x in switches]
    rings += [x + max(abs(x), 1e-3) * strategies.scaled(rng, 120, (-45, -1)) for x in switches]
    spread = [strategies.scaled(rng, 500, exponents) for exponents in ((-1021, 1024), (-60, 0), (-2, 3), (3, 10))]
    x = np.concatenate([*rings, *spread])
    x = x[(abs(x) >= 2.0**-1022) | (x == 0)]
    return np.concatenate([x, -x])


def truth_at(function, *arrays):
    with oracle.precision(256):
        return np.frompyfunc(function, len(arrays), 1)(*map(oracle.exact, arrays))


@pytest.mark.parametrize("name", CLAIMS)
def test_stated_accuracy(name):
    switches, units = CLAIMS[name]
    x = points(switches)
    values, truth = (
        np.asarray(jax.jit(getattr(series, name), compiler_options=AS_WRITTEN)(x)),
        truth_at(FORMULAS[name], x),
    )
    assert units * U <= series.ACCURACY / 2
    oracle.assert_holds(values, units * U * abs(values) + TINY, truth, name)
    expected = np.isfinite(oracle.to_floats(truth)) & ~((x > 709) & name.startswith("exp"))
    assert (np.isfinite(values) == expected).all()


@pytest.mark.parametrize("turns", [0, 1, 2])
def test_stated_accuracy_of_the_sine(turns):
    x = points([0, series.LARGEST_ANGLE, *(k * math.pi / 4 for k in (1, 2, 3, 4, 5, 8, 1001, 2**20, 2**20 + 1))])
    x = x[abs(x) <= series.LARGEST_ANGLE]
    values = np.asarray(jax.jit(lambda x: series.sine(x, turns), compiler_options=AS_WRITTEN)(x))
    truth = truth_at([arb.sin, arb.cos, lambda y: -y.sin()][turns], x)
    oracle.assert_holds(values, 40 * U * (1 if turns == 1 else np.minimum(abs(x), 1)) + TINY, truth, "sine")


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"power", "logaddexp", "polygamma"}))
def test_derivative_formulas(name):
    """Each derivative is made of these same functions, so the first derivatives settle all the others."""
    is_positive = name in ("log", "log1p", "lgamma")
    x = np.array(
        [0.3, 1.7, 20.0] if is_positive else [0.0, -1.7, -5.0, -30.0, 20.0] if "mills" in name else [0, -1.7, 20]
    )
    for sign, options in [(1, {}), (-1, {"sign": -1})][: 2 if name in ("softplus", "sigmoid") else 1]:
        slopes = jax.jit(jax.vmap(jax.grad(functools.partial(getattr(smooth, name), **options))))(x)
        formula = lambda point, bits, sign=sign: np.array(FORMULAS[name](sign * point[0]))
        truth = np.concatenate([oracle.derivatives(formula, [point])[1] for point in x])
        oracle.assert_holds(slopes, 1e-12 * abs(slopes), truth, name)


def test_split_constants():
    with oracle.precision(256):
        for (head, tail), truth, largest in [
            (series._LOG_TWO, arb(2).log(), 1024),
            (series._HALF_PI, arb.pi() / 2, round(series.LARGEST_ANGLE * 2 / math.pi)),
        ]:
            assert head.as_integer_ratio()[0] * largest < 2**53  # so each multiple of the head is exact
            assert abs(arb(head) + arb(tail) - truth) * largest < U / 1000


def test_the_table_of_exponentials():
    table, steps = extended._exp_table(), extended._STEPS
    with oracle.precision(256):
        truth = np.array([*(arb(2) ** (arb(j) / steps) for j in range(steps)), arb(2).log() / steps])
        oracle.assert_holds(oracle.exact(table).sum(1), table[:, 0] * 2.0**-100, truth)


@pytest.mark.parametrize("factor", [1, 1 + 2.0**-20, 1.1, 2, 24])
def test_the_continued_fraction_is_long_enough(factor):
    def convergent(x, count):
        return 1 / functools.reduce(lambda rest, n: x + arb(n) / 2 / rest, range(count, 0, -1), x)

    source = " ".join(inspect.getsource(series).split())
    count, units = map(int, re.search(r"numbers (\d+) and \d+ differ by less than (\d+) U", source).groups())
    assert f"range({count}, 0, -1)" in source
    with oracle.precision(2000):
        x = arb(series._ERF_SWITCH * factor)
        truth = x.erfc() * arb.pi().sqrt() * (x * x).exp()
        errors = [float(convergent(x, n) / truth - 1) for n in (count, count + 1)]
    assert min(errors) <= 0 <= max(errors) < min(errors) + units * U


def test_powers_of_two_are_exact():
    k = np.arange(-1022, 1024)
    assert (np.asarray(jax.jit(series.two_to)(k)) == np.ldexp(1.0, k)).all()
    for fraction in (1.0, -(2 - 2 * U)):
        assert (np.asarray(jax.jit(series.exponent_of)(np.ldexp(fraction, k))) == k).all()


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"power", "logaddexp"}))
def test_intervals(name):
    """Also inside the interval: at zero, and where lgamma, the sine and the cosine turn."""
    options = {"order": 0} if name == "polygamma" else {}
    enclose = jax.jit(lambda mid, rad: FUNCTIONS[name](Ball(mid, rad), **options), compiler_options=AS_WRITTEN)

    def check(mid, rad):
        ball = jax.device_get(enclose(mid, np.maximum(rad, TINY) + TINY))
        turning = np.round(np.clip(mid, -1e9, 1e9) * (2 / math.pi)) * (math.pi / 2)
        with oracle.precision(oracle.BITS):
            ends = [oracle.exact(mid) + side * oracle.exact(rad) for side in (-1, 1)]
            inner = [oracle.exact(np.where(abs(x - mid) < rad, x, mid)) for x in (0.0, 1.46163214496836, turning)]
            for point in ends + inner:
                oracle.assert_holds(ball.mid, ball.rad, np.frompyfunc(FORMULAS[name], 1, 1)(point), name)
        return ball

    ball = check(np.linspace(0.5, 3, 16), np.zeros(16))
    assert (ball.rad < 4 * series.ACCURACY * np.maximum(abs(ball.mid), 3 if name == "lgamma" else 1)).all()
    assert np.isfinite(check(np.linspace(0.5, 3, 16), np.full(16, 0.4)).rad).all()

    @settings(max_examples=25)
    @given(st.integers(0, 2**32), st.integers(0, strategies.REGIMES - 1), st.integers(0, strategies.WIDTHS - 1))
    def anywhere(seed, regime, width):
        rng = np.random.default_rng(seed)
        mid = strategies.regimes(rng, 16, (-7, 7))[regime]
        check(mid, strategies.widths(rng, mid)[width])

    anywhere()
