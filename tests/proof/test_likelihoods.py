"""`certify` on ordinary likelihoods. Each gap is checked by Newton's method on the loss's definition, in Arb.

A model's terms have parameters of their own, so that one compiled proof covers several distributions.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb
from jax import lax
from jax.scipy import linalg, special, stats

import jbias
from jbias._proof.theorems import Theorems
from tests import oracle
from tests.oracle import special as definitions
from tests.oracle.numbers import elementwise

ROW_COUNT = 12
MINORITY_WEIGHT = 0.125
exp, log, log1p, lgamma = (elementwise(getattr(arb, name)) for name in ("exp", "log", "log1p", "lgamma"))
ndtr, log_ndtr, betaln = (elementwise(getattr(definitions, name)) for name in ("ndtr", "log_ndtr", "betaln"))


def sigmoid(x):
    return 1 / (1 + exp(-x))


class Model(NamedTuple):
    """Both functions take theta and the data, and return log-likelihoods. The definition may omit constants."""

    size: int
    draw_data: Callable
    function: Callable
    definition: Callable


def draw_counts(rng):
    x = rng.normal(size=ROW_COUNT)
    labels, counts = rng.random(ROW_COUNT) < 0.5, rng.poisson(rng.gamma(1.0, 4.0, ROW_COUNT))
    offsets = np.r_[-60.0, 45.0, np.zeros(ROW_COUNT - 2)]  # two rows lie far in the tails
    return x, offsets, labels, counts, rng.multinomial(5, [0.5, 0.3, 0.2])


def compute_discrete(theta, x, offsets, labels, counts, categories):
    probability = stats.norm.cdf(theta[1] * x)
    return [
        stats.norm.logcdf(theta[0] * x + offsets) / 8,
        jnp.log(jnp.where(labels, probability, 1 - probability)),
        stats.bernoulli.logpmf(labels, jax.nn.sigmoid(theta[2] * x)),
        stats.binom.logpmf(counts, counts.max() + 1, jax.nn.sigmoid(theta[3] * x)),
        stats.poisson.logpmf(counts, jnp.exp(theta[4] + x / 4)),
        stats.nbinom.logpmf(counts, jnp.exp(theta[5]), jax.nn.sigmoid(theta[6] + x / 4)),
        stats.multinomial.logpmf(categories, 5, jax.nn.softmax(theta[7] * jnp.arange(3))),
    ]


def define_discrete(theta, x, offsets, labels, counts, categories):
    signs, dispersion = 2 * labels - 1, theta[5].exp()
    log_sigmoid = lambda z: -log1p(exp(-z))
    binomial = lambda successes, failures, z: successes * log_sigmoid(z) + failures * log_sigmoid(-z)
    scores = theta[7] * np.arange(3)
    return [
        log_ndtr(theta[0] * x + offsets) / 8,
        log_ndtr(signs * theta[1] * x),
        log_sigmoid(signs * theta[2] * x),
        binomial(counts, max(counts) + 1 - counts, theta[3] * x),
        counts * theta[4] - exp(theta[4] + x / 4),
        lgamma(counts + dispersion) - lgamma(dispersion) + binomial(dispersion, counts, theta[6] + x / 4),
        categories * (scores - exp(scores).sum().log()),
    ]


def draw_measurements(rng):
    shares = rng.multinomial(61, [0.5, 0.3, 0.2], ROW_COUNT).T + 1
    return rng.standard_t(3, ROW_COUNT), rng.gamma(2.0, 1.0, ROW_COUNT), rng.beta(2, 2, ROW_COUNT), shares / 64


def compute_continuous(theta, real, positive, unit, shares):
    scales = jnp.exp(theta)
    return [
        stats.gamma.logpdf(positive, scales[0], scale=scales[1]),
        stats.t.logpdf(real, 16 * scales[2], theta[3]),
        stats.beta.logpdf(unit, scales[4], scales[5]),
        stats.dirichlet.logpdf(shares, scales[6] * jnp.array([3, 2, 1])),
        stats.logistic.logpdf(real, theta[7]) + stats.cauchy.logpdf(real, theta[7]),
        stats.laplace.logpdf(real, 0.0, scales[8]) + stats.expon.logpdf(positive, scale=scales[8]),
        -special.digamma(1 + scales[9]) - special.polygamma(1, scales[9]) * unit,
    ]


def define_continuous(theta, real, positive, unit, shares):
    scales = exp(theta)
    df, alpha, residuals = 16 * scales[2], scales[6] * np.array([3, 2, 1]), real - theta[7]
    return [
        (scales[0] - 1) * log(positive) - positive / scales[1] - lgamma(scales[0]) - scales[0] * theta[1],
        -betaln(df / 2, arb(0.5)) - log(df) / 2 - (df + 1) / 2 * log1p((real - theta[3]) ** 2 / df),
        (scales[4] - 1) * log(unit) + (scales[5] - 1) * log1p(-unit) - betaln(scales[4], scales[5]),
        (alpha - 1) @ log(shares) + lgamma(alpha.sum()) - lgamma(alpha).sum(),
        -residuals - 2 * log1p(exp(-residuals)) - log1p(residuals**2),
        -(abs(real) + positive) / scales[8] - 2 * theta[8],
        -definitions.polygamma(1 + scales[9]) - definitions.polygamma(scales[9], 1) * unit,
    ]


def draw_process(rng):
    """A Gaussian process at 30 sites, and a small covariance matrix that is data alone."""
    sites, root = rng.uniform(0, 6, 30), rng.normal(size=(4, 4))
    distances = (sites[:, None] - sites) ** 2
    values = rng.multivariate_normal(np.zeros(30), np.exp(-distances) + np.eye(30) / 4, 2)
    return distances, values, np.round(root @ root.T, 1) + np.eye(4), rng.normal(size=4)


def compute_gaussian(theta, distances, values, covariance, vector):
    kernel = jnp.exp(-distances * jnp.exp(theta[0])) + jnp.exp(theta[1]) * jnp.eye(30)
    residual, shifted = vector - theta[2], covariance + jnp.exp(theta[3]) * jnp.eye(4)
    return [
        stats.multivariate_normal.logpdf(values, jnp.zeros(30), kernel),
        -residual @ linalg.cho_solve(linalg.cho_factor(covariance), residual),
        -jnp.linalg.slogdet(shifted)[1] - vector @ jnp.linalg.solve(shifted, vector),
    ]


def define_gaussian(theta, distances, values, covariance, vector):
    kernel = exp(-distances * theta[0].exp()) + theta[1].exp() * np.eye(30)
    residual, shifted = vector - theta[2], covariance + theta[3].exp() * np.eye(4)
    log_determinant = lambda a: definitions.compute_determinant(a).log()
    return [
        -((values.T * definitions.solve(kernel, values.T)).sum(0) + log_determinant(kernel)) / 2,
        -residual @ definitions.solve(covariance, residual),
        -log_determinant(shifted) - vector @ definitions.solve(shifted, vector),
    ]


KNOTS = np.array([-8.0, -0.25, 8.0])
MASK = np.array([[True, True, False], [True, True, True], [False, False, False]])  # the last query attends to nothing


def draw_features(rng):
    doses = np.r_[0, 0, rng.gamma(2.0, 1.0, ROW_COUNT - 2)]
    return rng.normal(size=ROW_COUNT), rng.normal(size=ROW_COUNT), doses, rng.normal(size=(3, 4)).astype(np.float32)


def compute_regressions(theta, x, y, doses, keys):
    queries = (theta[8] * keys[::-1]).astype(keys.dtype)
    attend = lambda **options: jax.nn.dot_product_attention(queries[:, None], keys[:, None], keys[:, None], **options)
    predictions = [
        jnp.polyval(theta[:2], x) + jnp.polyval(jnp.array([0.125, 0.5, 1, 0]), theta[2] * x),
        jax.nn.gelu(theta[3] + x, approximate=False),
        jnp.interp(x, KNOTS, jnp.append(theta[4:6], 0)) + jnp.interp(theta[6] / 8 + x, KNOTS, KNOTS**2) / 8,
        theta[7] * doses**0.3 + lax.rem(theta[7] / 64 + x, 2.0),
    ]
    return [*(-((p - y) ** 2) for p in predictions), -(attend(is_causal=True) ** 2), -(attend(mask=MASK) ** 2) / 4]


def define_regressions(theta, x, y, doses, keys):
    def interpolate(points, values):
        index = np.searchsorted(KNOTS, oracle.to_floats(points)) - 1
        return values[index] + (values[index + 1] - values[index]) * (points - KNOTS[index]) / np.diff(KNOTS)[index]

    def attend(mask):
        weights = np.where(mask, exp(theta[8] * keys[::-1] @ keys.T / 2), np.where(mask.any(1, keepdims=True), 0, 1))
        return weights @ keys / weights.sum(1, keepdims=True)

    z = theta[2] * x
    predictions = [
        theta[0] * x + theta[1] + z**3 / 8 + z**2 / 2 + z,
        (theta[3] + x) * ndtr(theta[3] + x),
        interpolate(x, np.append(theta[4:6], arb(0))) + interpolate(theta[6] / 8 + x, KNOTS**2) / 8,
        theta[7] * doses ** arb(0.3) + elementwise(definitions.remainder)(theta[7] / 64 + x, arb(2)),
    ]
    return [*(-((p - y) ** 2) for p in predictions), -(attend(np.tri(3) > 0) ** 2), -(attend(MASK) ** 2) / 4]


def draw_survival(rng):
    """Rows are in the order of their times. The predictors span more than the range of exp in float64."""
    return rng.normal(size=(2000, 2)), np.linspace(1000, -1000, 2000), rng.random(2000) < 0.7


def compute_cox(theta, x, offsets, events):
    predictors = x @ theta + offsets
    return [jnp.where(events, predictors - lax.cumlogsumexp(predictors, reverse=True), 0) / 64]


def define_cox(theta, x, offsets, events):
    predictors = x @ theta + offsets
    return [events * (predictors - log(np.cumsum(exp(predictors)[::-1])[::-1])) / 64]


def compute_probit(theta, x, offsets, labels, *_):
    z = theta[0] * x + theta[1]
    return [labels * stats.norm.logcdf(z) + (1 - labels) * stats.norm.logsf(z)]


def define_probit(theta, x, offsets, labels, *_):
    return [log_ndtr((2 * labels - 1) * (theta[0] * x + theta[1]))]


MODELS = {
    "discrete": Model(8, draw_counts, compute_discrete, define_discrete),
    "continuous": Model(10, draw_measurements, compute_continuous, define_continuous),
    "gaussian": Model(4, draw_process, compute_gaussian, define_gaussian),
    "regressions": Model(9, draw_features, compute_regressions, define_regressions),
    "cox": Model(2, draw_survival, compute_cox, define_cox),
    "probit": Model(2, draw_counts, compute_probit, define_probit),
}


def compute_loss(function, theta, weight, data):
    return weight * (theta @ theta - sum(np.sum(term) for term in function(theta, *data)))


def find_critical_point(loss, start):
    """Newton's method with central differences, which are good to 2^-60 here. The first Hessian is kept."""
    step, size = arb(2) ** -40, len(start)
    point, shifts = oracle.exact(start), oracle.exact(np.eye(size)) * step
    compute_gradient = lambda x: np.array([loss(x + shift) - loss(x - shift) for shift in shifts]) / (2 * step)
    hessian, value, ahead = np.zeros((size, size)), loss(point), [loss(point + shift) for shift in shifts]
    for i, j in itertools.combinations_with_replacement(range(size), 2):
        hessian[i, j] = hessian[j, i] = (loss(point + shifts[i] + shifts[j]) - ahead[i] - ahead[j] + value) / step**2
    for _ in range(4):
        change = np.linalg.solve(hessian, oracle.to_floats(compute_gradient(point)))
        point = point - oracle.exact(change)
        if abs(change).max() < 1e-18:
            return point
    raise AssertionError("the proved point is not near a critical point of the definition")


def certify_and_check(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    groups = [(1.0, model.draw_data(rng)), (MINORITY_WEIGHT, model.draw_data(rng))]
    losses = [lambda theta, group=group: compute_loss(model.function, theta, *group) for group in groups]
    certificate = jbias.certify(*losses, jnp.zeros(model.size), pairing_steps=0)
    assert certificate.proved, certificate.reason
    with oracle.precision(192):
        exact_groups = [(weight, list(map(oracle.exact, data))) for weight, data in groups]
        define = lambda count: lambda x: sum(compute_loss(model.definition, x, *g) for g in exact_groups[:count])
        stereotype = find_critical_point(define(1), certificate.stereotype)
        representative = find_critical_point(define(2), certificate.representative)
        gap = sum((representative - stereotype) * (representative - stereotype)).sqrt()
        assert certificate.gap.lo <= gap <= certificate.gap.hi
    assert 0 < certificate.gap.hi - certificate.gap.lo < 1e-7 * certificate.gap.lo
    return certificate


@pytest.mark.parametrize("name", ["discrete", "continuous", "gaussian", "regressions"])
def test_the_gap_is_proved(name, monkeypatch):
    # The gap does not depend on the bound on third derivatives, which takes longest to compile.
    monkeypatch.setattr(Theorems, "_on_ball", lambda self, radius: None)
    certify_and_check(name)


@pytest.mark.parametrize(("name", "x64"), [("cox", False), ("probit", True)])
def test_a_convex_likelihood_is_paired_at_any_gap(name, x64):
    with jax.enable_x64(x64):
        assert certify_and_check(name).pairing == "convexity"
