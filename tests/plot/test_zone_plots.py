import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import jbias
from jbias.plot._style import ADVERSE, UNDECIDED
from tests.dynamics.regressions import T8, T9, T11

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
GRID = np.stack(np.meshgrid(np.linspace(-2, 3, 51), np.linspace(-1, 2, 31), indexing="ij"), -1)


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure((4, 3))).figure.add_subplot(facecolor="black")


def shows(ax, expected):
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3] / 255
    places = ax.transData.transform(list(expected)).astype(int)
    return np.allclose([pixels[y, x] for x, y in places], [to_rgb(colour) for colour in expected.values()], atol=0.01)


def legend(ax):
    return [text.get_text() for text in ax.legend().get_texts()]


@pytest.mark.parametrize("points", [GRID, {"a": GRID[..., 0], "b": GRID[..., 1]}])
def test_zones_are_white_red_and_grey(ax, points):
    result = jbias.zones(lambda x: x @ x / 2, lambda x: 0 * jnp.log(x[0] + 1) - x[0], GRID, 2)
    assert jbias.plot.zones(result, points, ax) is ax
    assert shows(ax, {(0.5, 0): ADVERSE, (0, 0.5): "white", (2, 1): "white", (-1.5, 0): UNDECIDED})
    assert legend(ax) == ["majority-training zone", "majority-adverse zone", "not finite"]
    assert ax.get_xlim() == (-2, 3) and ax.get_ylim() == (-1, 2)


@pytest.mark.parametrize(("factor", "colour"), [(0.0, ADVERSE), (1.0, "white"), (np.nan, UNDECIDED)])
def test_a_grid_all_of_one_kind(ax, factor, colour):
    result = jbias.zones(jnp.sum, lambda x: factor * x.sum(), GRID, 2)
    assert shows(jbias.plot.zones(result, GRID, ax, group="minority"), {(0, 0): colour, (2, 1): colour})


def test_zones_refuses_other_points(ax):
    with pytest.raises(ValueError, match="points must be the grid"):
        jbias.plot.zones(jbias.zones(jnp.sum, jnp.sum, GRID, 2), GRID[1:], ax)
    with pytest.raises(ValueError, match="batch_ndim=2"):
        jbias.plot.zones(jbias.zones(jnp.sum, jnp.sum, GRID[0]), GRID[0], ax)


def test_a_slice_marks_the_points_in_view(ax):
    s = jbias.zone_slice(lambda x: x @ x / 2, lambda x: -x[0], np.zeros(9), np.eye(9)[0], np.ones(9), window="gap")
    assert shows(jbias.plot.zone_slice(s, ax, levels=0), {(0.5, 0.3): ADVERSE, (0.5, 0.7): "white"})
    ax.clear()
    assert legend(jbias.plot.zone_slice(s, ax))[2:] == ["level curves of $L$", "stereotype", "representative"]


def test_exact_zones(ax):
    zone = lambda case: jbias.LeastSquares.from_hessians(*case).adverse_zone()
    assert shows(jbias.plot.adverse_zone(zone(T11), ax), {(-2, 0): ADVERSE, (0, -1): "white"})
    ax.clear()
    ax.set_aspect("auto")
    jbias.plot.adverse_zone(zone(T9), ax, window=((-300, 300), (-6, 6)))
    assert shows(ax, {(202, -2.5): ADVERSE, (100, 3): "white"})
    with pytest.raises(ValueError, match="needs 2"):
        jbias.plot.adverse_zone(zone(T8), ax)


def test_bounds_and_paths_draw_the_results_own_numbers(ax):
    p = jbias.LeastSquares.from_hessians(*T9)
    gap, apart, path = p.theorem2(), p.proposition1([1, 1], [0, 0.5, 1]), p.weight_path([0, 1, 10])

    def drawn(function, result):
        ax.clear()
        assert function(result, ax) is ax and legend(ax)
        ax.figure.canvas.draw()
        return {line.get_label(): np.array(line.get_data(), float) for line in ax.lines}

    ratios = drawn(jbias.plot.bounds, [gap, p.proposition6(), p.proposition7()])["paper's bound"][0]
    assert ratios[0] == gap.paper / gap.exact and np.isnan(ratios[1:]).all()
    assert (drawn(jbias.plot.curve_distance, apart)["sharp bound"] == [apart.ts, apart.sharp]).all()
    assert (drawn(jbias.plot.weight_path, path)["exact"] == [path.weights, path.gap]).all()
    marked = drawn(jbias.plot.tradeoff, path)["representative"][:, 0]
    assert marked.tolist() == [path.majority_loss[1], path.minority_loss[1]]
