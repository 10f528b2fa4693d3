import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_rgb

from jbias import effective, plot
from jbias.plot._style import UNDECIDED
from tests.effective.settings import ISOTROPIC

ROOT = Path(__file__).parents[2]
RATES = 2.0 ** (np.arange(-12, 13) / 4)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def colour_at(ax, x, y):
    ax.figure.canvas.draw()
    column, row = ax.transData.transform((x, y))
    return np.asarray(ax.figure.canvas.buffer_rgba())[-int(row), int(column), :3] / 255


@pytest.mark.parametrize("rates", [(RATES[:, None], RATES), (RATES, RATES[:, None])])
def test_a_phase_diagram_sets_apart_what_is_not_a_number(rates):
    ax = plot.phase_diagram(effective.risks(*ISOTROPIC, *rates), thresholds=False)
    assert colour_at(ax, 0.2, 4) == pytest.approx(to_rgb(UNDECIDED), abs=0.01) and colour_at(ax, 4, 1).max() == 0
    (red, _, blue), (other_red, _, other_blue) = colour_at(ax, 2, 1.19), colour_at(ax, 2, 0.42)
    assert red > blue + 0.2 and other_blue > other_red + 0.2
    assert ax.get_legend_handles_labels()[1] == ["EDD vanishes", "divergent or unsolved"]


def test_curves_hold_the_numbers_and_break_at_a_threshold():
    r, s = effective.risks(*ISOTROPIC, 2.0, RATES), effective.simulate(*ISOTROPIC, 2.0, [0.2, 3], n=40)
    ax = plot.risk_curves(s, plot.risk_curves(r, names=["$5", "_b$"]))
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), np.where(RATES == 1, np.nan, r.joint.risk[:, 1]))
    np.testing.assert_array_equal(ax.containers[1][0].get_ydata(), s.separate.risk[:, 0])
    assert [text.get_text() for text in ax.legend().texts][:2] == [r"joint, \$5", r"separate, \$5"]


def test_wrong_calls():
    line = effective.risks(*ISOTROPIC, RATES)
    for call, message in [
        (lambda: plot.phase_diagram(line), "two settings"),
        (lambda: plot.phase_diagram(line, show="risk"), "show must be"),
        (lambda: plot.phase_diagram(effective.risks(*ISOTROPIC, RATES[:, None], ridge=[0, 1])), "logarithmic"),
        (lambda: plot.risk_curves(effective.risks(*ISOTROPIC, RATES, RATES)), "one axis"),
        (lambda: plot.risk_curves(line, names=["a"]), "all 2 groups"),
        (lambda: plot.risk_curves(line.joint), "must come from"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_the_figures(tmp_path):
    assert runpy.run_path(str(ROOT / "paper_figures" / "effective_phases.py"))["main"]().converged.all()
    gaps = runpy.run_path(str(ROOT / "paper_figures" / "effective_curves.py"))["main"](n=100, draws=4)
    assert all(np.median(gap) < 0.08 for gap in gaps.values()) and len(list(tmp_path.glob("*.png"))) == 2


def test_the_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "effective_decisions.py"))
    printed = capsys.readouterr().out
    assert printed.count("minimises the worst group's risk") == 2 and "undefined" not in printed
