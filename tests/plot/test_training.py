import numpy as np
import pytest
from matplotlib.figure import Figure

import jbias
from jbias.plot import _training as plot


@pytest.fixture
def ax():
    return Figure().subplots()


def history(epochs, pace):
    epoch = np.arange(1, epochs + 1)
    columns = {
        "accuracy": np.minimum(epoch / 4, 1),
        "minority_accuracy": np.minimum(epoch / pace, 1),
        "loss": 1 / epoch,
    }
    return {"epoch": epoch, **columns, "test_minority_accuracy": columns["minority_accuracy"] / 2}


def measure(runs, kappa):
    return jbias.overcost([run["accuracy"] for run in runs], [run["minority_accuracy"] for run in runs], kappa)


def test_the_mean_ends_with_the_shortest_seed_and_the_extra_epochs_are_shaded(ax):
    runs = [history(10, 10), history(20, 20)]
    plot.curves(runs, ax, overcost=measure(runs, 0.9))
    lines = {line.get_label(): line for line in ax.lines}
    assert lines["minority"].get_ydata() == pytest.approx(np.arange(1, 11) * 0.075)
    assert lines["minority, held out"].get_linestyle() == "--" and max(len(line.get_xdata()) for line in ax.lines) == 20
    (span,) = ax.patches
    assert (span.get_x(), span.get_x() + span.get_width()) == (4, 13.5) and "238%" in span.get_label()


def test_losses_are_on_a_logarithmic_axis(ax):
    plot.curves(history(3, 10), ax, metric="loss", rows="training", overcost=measure([history(3, 10)], 0.9))
    assert ax.get_yscale() == "log" and [line.get_label() for line in ax.lines][1].endswith("not reached")


def test_a_bound_does_not_look_like_a_value(ax):
    plot.overcost(measure([history(10, 20)], [0.5, 0.9]), ax)
    marks = [(line.get_marker(), *line.get_xydata()[0]) for line in ax.lines if line.get_markersize() == 7]
    assert marks == [("o", 0.5, 4), ("^", 0.9, 1.75)] and np.isnan(ax.lines[0].get_ydata()[1])


def test_named_results_keep_their_place_without_a_number(ax):
    plot.overcost({"1%": measure([history(10, 10)], 0.9), "10%": measure([history(2, 10)], 0.9)}, ax)
    ax.figure.draw_without_rendering()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1%", "10%"] and ax.get_xlim()[1] >= 1
    assert [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "x"] == [1]


def test_mistakes_are_named(ax):
    with pytest.raises(ValueError, match="'test_loss'"):
        plot.curves(history(3, 10), ax, metric="loss", rows="held_out")
    with pytest.raises(TypeError, match="at one kappa"):
        plot.curves(history(3, 10), ax, overcost=measure([history(3, 10)], [0.5]))
    with pytest.raises(TypeError, match="must come from"):
        plot.overcost([0.5], ax)
