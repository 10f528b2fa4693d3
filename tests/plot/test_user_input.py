"""Users' strings are drawn literally, and what the axes already contain does not matter."""

import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

import jbias

RESULT = jbias.overcost([0.5, 0.9, 1], [0, 0, 0.9])


def get_drawn_strings(ax):
    """Return the legend's and the ticks' strings as matplotlib draws them, after checking that none is mathtext."""
    ax.figure.draw_without_rendering()
    drawn = [text._preprocess_math(text.get_text()) for text in (*ax.legend().get_texts(), *ax.get_xticklabels())]
    assert not any(is_math for _, is_math in drawn)
    return [string.strip() for string, _ in drawn]


@pytest.mark.parametrize("label", ["$x_$", "$5 to $10", "_private", r"\$"])
def test_labels_are_literal(label):
    ax = jbias.plot.overcost({label: RESULT}, Figure().subplots(), label=label)
    assert get_drawn_strings(ax) == [label, label]


def test_the_label_of_a_flow_is_literal():
    path = jbias.gradient_descent(lambda x: x @ x, jnp.ones(2), 0.1, 3)
    assert "$x_$" in get_drawn_strings(jbias.plot.flow(path, Figure().subplots(), label="$x_$"))


def test_spectral_density_on_axes_with_an_empty_line():
    density, ax = jbias.spectral_density(lambda x: x @ x + x[0] ** 2, jnp.ones(3)), Figure().subplots()
    ax.plot([], [])
    ax.plot([np.nan], [np.nan])
    expected = jbias.plot.spectral_density(density, ax=Figure().subplots()).get_ylim()
    assert jbias.plot.spectral_density(density, ax=ax).get_ylim() == expected


def test_the_mean_of_seeds_is_taken_at_equal_epochs():
    histories = [{"epoch": [1, 2, 3, 4], "accuracy": [0.1, 0.2, 0.3, 0.4]}, {"epoch": [2, 4], "accuracy": [0.4, 0.8]}]
    ax = jbias.plot.curves(histories, Figure().subplots())
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[2, 0.3], [4, 0.6]])
