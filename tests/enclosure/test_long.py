"""Long sums, in the orders that lose most. From 4,096 entries XLA uses other code, which may also drop a NaN."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbias._enclosure.ball import U
from jbias._enclosure.balls import Balls
from jbias._enclosure.extended import ExtendedBalls
from tests.enclosure import strategies
from tests.enclosure.harness import Case, kernel

N = 4200
LONG = {
    "sum": lambda x, data: x.sum(),
    "cumsum": lambda x, data: lax.cumsum(x)[N // 2 :: 1000],
    "pooling": lambda x, data: lax.reduce_window(x.reshape(2, -1), 0.0, lax.add, (2, 70), (1, 700), "VALID"),
    "scatter-add": lambda x, data: jnp.zeros(2).at[np.zeros(N, int)].add(x),
    "dot": lambda x, data: [x @ data, x @ x, x.reshape(2, -1) @ data.reshape(2, -1).T],
    "conv": lambda x, data: lax.conv(x.reshape(1, -1, 2), data.reshape(1, -1, 2), (1,), "VALID"),
}
CASES = {name: Case(name, function, ((N,),), data=((N,),)) for name, function in LONG.items()}
each_arithmetic = pytest.mark.parametrize("arithmetic", [Balls, ExtendedBalls])


def absorbed(leaders=1):
    """Ones, then terms so small that adding each to 1 changes nothing."""
    return np.where(np.arange(N) < leaders, 1.0, 0.99 * U)


@each_arithmetic
@pytest.mark.parametrize("name", CASES)
def test_long_sums(name, arithmetic):
    compiled, rng, ones = kernel(CASES[name], arithmetic), np.random.default_rng(0), np.ones(N)
    wide = strategies.scaled(rng, N // 2, (-30, 30))
    for centre, data in [
        (absorbed(), ones),
        (absorbed(64), ones),  # one for each lane of a vectorised loop
        (absorbed()[::-1], ones),
        (np.sort(np.r_[wide, -wide]), ones),
        (np.full(N, 1 - 2.0**-20 - U), np.full(N, 1 - 2.0**-20 - U)),  # the widest heads, all rounded one way
        (rng.uniform(1.9, 2, N), rng.uniform(1.9, 2, N)),
    ]:
        result = compiled.check(centre, 0.0, [data])
        assert result.accepted.all()
        scale = abs(centre).max() * max(abs(centre).max(), abs(data).max()) * N
        assert (result.rad <= scale * N * U * (4 if arithmetic is Balls else 2.0**-16)).all()
    for x, y in [(2.0**-512, 0.99 * 2.0**-510), (0.99 * 2.0**-1022, 2.0**900)]:  # a product or a factor is flushed
        assert compiled.check(np.full(N, x), 0.0, [np.full(N, y)]).accepted.all()
    assert compiled.check(ones, rng.uniform(0, 1, N), [ones], directions=[1.0]).accepted.all()

    for centre in (np.repeat([1e308, -1e308], N // 2), np.full(N, 1e305)):  # overflows in some orders, or in all
        compiled.check(centre, 0.0, [ones])
    assert not compiled.check(np.r_[np.nan, ones[1:]], 0.0, [ones]).accepted[0]


@each_arithmetic
def test_long_maxima(arithmetic):
    compiled = kernel(Case("maxima", jnp.max, ((N,),)), arithmetic)
    centre = np.random.default_rng(0).uniform(-1, 1, N)
    assert compiled.check(centre).accepted.all()
    for place in (0, N // 2, N - 1):
        spoiled = np.arange(N) == place
        assert not compiled.check(np.where(spoiled, np.nan, centre)).accepted[0]
        assert not compiled.check(centre, np.where(spoiled, np.inf, 0)).accepted[0]
        assert not compiled.check(np.where(spoiled, centre.max(), centre)).decided


def test_an_undefined_constant_in_a_long_maximum():
    compiled = kernel(Case("roots", lambda x, data: x * lax.sqrt(data).max(), ((1,),), data=((N,),)), Balls)
    assert compiled.check([1.0], 0.0, [np.ones(N)]).accepted.all()
    assert not compiled.check([1.0], 0.0, [np.r_[-1.0, np.ones(N - 1)]]).accepted.any()
