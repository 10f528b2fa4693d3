import json

import jax
import matplotlib.figure
import numpy as np
import pytest

import jbias
from tests.curvature.spectra import LARGE, diagonal, padded

START = np.zeros(LARGE, "float32")


def test_the_krylov_space_runs_out():
    values = np.repeat([1.0, 4.0], [3 * LARGE // 4, LARGE // 4])
    density = jbias.spectral_density(lambda x: x @ (values * x) / 2, START)
    assert density.probes == 10 and density.trace == pytest.approx(values.sum(), rel=1e-5)
    for node, weight in ((1, 0.75), (4, 0.25)):
        assert density.weights[abs(density.nodes - node) < 1e-4].sum() == pytest.approx(weight, abs=1e-5)
    zero = jbias.spectral_density(diagonal(padded([], 0, 0)), START)
    assert not zero.nodes.any() and zero.weights.sum() == pytest.approx(1)


def test_standard_errors_describe_the_scatter():
    # A dense matrix of low rank, since sign probes have almost no variance on a nearly diagonal one.
    factor = np.random.default_rng(0).normal(size=(LARGE, 30)) / np.sqrt(LARGE)
    values = np.linalg.eigvalsh(factor.T @ factor)
    loss = lambda x: ((x @ factor) ** 2).sum() / 2
    runs = [jbias.spectral_density(loss, START, key=jax.random.key(seed), steps=10) for seed in range(40)]
    for estimates, exact in (
        ([(run.trace, run.trace_error) for run in runs], values.sum()),
        ([run.total(lambda x: x**3) for run in runs], (values**3).sum()),
    ):
        means, errors = np.transpose(estimates)
        assert abs(means.mean() - exact) < 3 * errors.mean() / np.sqrt(40)
        assert 0.7 < means.std() / errors.mean() < 1.4


@pytest.mark.parametrize(("size", "unit"), [(300, 1), (LARGE, 1), (LARGE, 1e-25)])
def test_the_smoothed_density(size, unit):
    values, grid = unit * padded([-1, 3], 0, 1, size), unit * np.linspace(-1.5, 3.5, 101)
    density = jbias.spectral_density(diagonal(values), START[:size])
    exact = np.exp(-(((grid[:, None] - values) / unit / 0.1) ** 2) / 2).mean(1) / (0.1 * np.sqrt(2 * np.pi))
    height, error = density.smoothed(grid, 0.1 * unit)
    assert (abs(height * unit - exact) <= 6 * error * unit + 1e-4).all() and (error.any() == (size == LARGE))
    assert json.dumps(density.to_dict()) and "trace" in str(density)


def test_the_picture_and_what_is_refused():
    majority, minority, broken = (
        jbias.spectral_density(diagonal(padded([top], 0, 1)), START) for top in (3, 1, np.nan)
    )
    ax = jbias.plot.spectral_density(majority, minority, matplotlib.figure.Figure().subplots())
    assert [np.trapezoid(*line.get_data()[::-1]) for line in ax.lines] == pytest.approx([1, 1], abs=1e-3)
    assert np.isnan(broken.trace)
    with pytest.raises(ValueError, match="not finite"):
        jbias.plot.spectral_density(broken, ax=ax)
    with pytest.raises(TypeError, match="key must"):
        jbias.spectral_density(sum, START, key=3)
    with pytest.raises(TypeError, match="under jit"):
        jax.jit(lambda x: jbias.spectral_density(lambda x: x**2, x))(1.0)
