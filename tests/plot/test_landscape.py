import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import jbias


def L1(x):
    return (x[0] ** 2 - 1) ** 2 / 4 + x[1] ** 2 / 2


def L0(x):
    return -x[1] / 10


@pytest.fixture
def ax():
    return Figure().subplots()


def marks(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_a_census_is_marked_by_index_with_its_balls(ax):
    found = jbias.critical_points(L1, L0, [-2, -2], [2, 2])
    assert jbias.plot.critical_points(found, ax) is ax
    assert np.allclose(marks(ax)["stereotype, minimum"], [[-1, 0], [1, 0]])
    assert np.allclose(marks(ax)["representative, saddle"], [[0, 0.1]])
    assert [patch.radius for patch in ax.patches if isinstance(patch, Circle)] == [found.theorem1.sharp_bound] * 3


def test_undecided_boxes_are_shown(ax):
    found = jbias.critical_points(L1, L0, [-2, -2], [2, 2], max_boxes=50)
    assert "undecided" in jbias.plot.critical_points(found, ax).get_legend_handles_labels()[1]


def test_a_map_is_drawn_the_right_way_round(ax):
    cells = jbias.zone_map(L1, L0, [0.9, -0.05], [1.1, 0.35], cells=(20, 40))
    colours = jbias.plot.zone_map(cells, ax).collections[0].get_array()
    assert colours.shape == (40, 20) and colours[10, 10] == 1 and colours[35, 10] == 0


def test_predictors_need_a_plane(ax):
    assert np.allclose(marks(jbias.plot.predictors(jbias.certify(L1, L0, np.ones(2)), ax))["representative"], [1, 0.1])
    with pytest.raises(ValueError, match="only two"):
        jbias.plot.predictors(jbias.Certificate(stereotype=np.ones(3)), ax)
