import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure

import jbias
from jbias._dynamics.debias import DebiasTime
from paper_figures import figure2

L1, L0 = lambda p: (p["a"] ** 2 + 3 * p["b"] ** 2) / 2, lambda p: -p["a"]
L = lambda p: L1(p) + L0(p)


@pytest.fixture
def ax():
    axis = Figure().subplots()
    yield axis
    axis.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def paths():
    starts = {"a": np.array([-1.0, 2.0, np.nan]), "b": np.array([1.0, -1.0, 0.0])}
    return jbias.gradient_descent(L, starts, 0.1, 30, batch_ndim=1, until=lambda p: abs(p["a"] - 1) - 0.1)


def test_curves_are_drawn_as_far_as_they_were_reached(ax, paths):
    assert jbias.plot.flow(paths, ax, label="descent", c="red") is ax
    first, second, third = (line.get_xydata() for line in ax.lines[::2])
    assert first[0].tolist() == [-1, 1] and second[-1, 0] == paths.stop_theta["a"][1] and not len(third)
    assert ax.get_legend_handles_labels()[1] == ["descent"]


def test_losses_along_a_path(ax):
    path = jbias.gradient_descent(L, {"a": -1.0, "b": 1.0}, 0.1, 30)
    report = jbias.path_report(L1, L0, path)
    assert jbias.plot.path_losses(report, ax) is ax
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), report.minority_loss)
    assert "majority-adverse zone" in ax.get_legend_handles_labels()[1]


def test_only_proved_bounds_and_reached_times_are_marked(ax):
    ts = np.linspace(0, 1, 5)
    result = DebiasTime(0.01, jbias.Certificate(), lower_bound=0.4999, ts=ts, distances=np.exp(-ts))
    assert jbias.plot.debias_time(result, ax) is ax
    assert ax.get_legend_handles_labels()[1] == ["gap: not reached", "gap: at least 0.499 (proved)"]


def test_a_forecast(ax):
    assert jbias.plot.forecast(jbias.forecast(L, {"a": 0.0, "b": 0.0}), ax) is ax
    assert ax.get_legend_handles_labels()[1] == ["forecast: about 4.605"]


def test_what_cannot_be_drawn_is_an_error(ax, paths):
    with pytest.raises(ValueError, match="negative curvature"):
        jbias.plot.forecast(jbias.forecast(lambda x: -(x**2), 1.0), ax)
    with pytest.raises(ValueError, match="draws two"):
        jbias.plot.flow(dataclasses.replace(paths, thetas=paths.thetas["a"]), ax)


def test_figure_2_shows_the_order_that_the_paper_claims(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    epochs = figure2.main()
    assert (tmp_path / "figure2.png").stat().st_size > 50_000
    assert epochs["Unlucky"] > 3 * max(epochs["Lucky"], epochs["Careless"])
