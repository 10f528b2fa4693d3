import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from jbias.effective import catch_up, risks, simulate, tune
from tests.effective.settings import DIATOMIC, ISOTROPIC, SINGLE

RARE = ([[1, 0.02], [0.2, 1]], [0.5, 5], 0, 0.01, 0.1)


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_the_optimal_ridge_is_the_bayesian_one_in_any_units(scale):
    best = tune([1.0], [[scale]], 2 / scale, 0, 0.7, 1.5, over="ridge", objective="mean")
    assert best.value == approx(scale * 1.5 * 0.7 / 2, rel=1e-6) and not best.at_bound and best.caveat is None


@pytest.mark.parametrize(
    ("over", "setting"), [("ridge", {"psi": 0.9}), ("time", {"psi": 0.9}), ("psi", {"ridge": 0.01})], ids=str
)
@pytest.mark.parametrize("objective", ["worst", "add"])
def test_no_value_on_a_fine_grid_is_better(over, setting, objective):
    best = tune(*ISOTROPIC, 2.0, **setting, over=over, objective=objective, bounds=(0.01, 100))
    r = risks(*ISOTROPIC, 2.0, **setting, **{over: np.geomspace(0.01, 100, 500)})
    least = r.joint.risk.max(1).min() if objective == "worst" else np.nanmin(r.add)
    assert least * 0.99 < best.minimum <= least * (1 + 1e-9) and getattr(best.risks, over) == best.value


def test_a_weight_can_close_the_gap():
    problem = ([0.8, 0.2], [[1.0], [1.0]], 1.0, [[0.0], [2.0]], 0.1, 0.05)
    best = tune(*problem, ridge=0.01, over="weight", objective="odd")
    assert best.minimum < 1e-7 and best.value > 4 and best.group_weights @ [0.8, 0.2] == approx(1)
    s = simulate(*problem, ridge=0.01, group_weights=best.group_weights, n=2000)
    assert s.odd < 0.02 * s.joint.risk[0]
    assert tune(*problem, ridge=0.01, over="weight", group=0).value == approx(1 / best.value, rel=1e-6)


def test_choices_that_could_mislead_say_so():
    assert tune(*SINGLE[:4], 0.0, 0.5, over="ridge").at_bound
    assert "inflates EDD" in str(tune(*DIATOMIC, 0.8, over="psi", objective="add"))
    assert "untrained" in tune([0.9, 0.1], [[1, 0], [0, 1]], 1, 0, 0.01, 0.05, over="ridge", objective="odd").caveat
    twins = tune([0.5, 0.5], [[1.0], [1.0]], 1, 0, 1, 0.3, over="ridge", objective="add")
    assert twins.value is None and "undefined" in str(twins) and json.dumps(twins.to_dict(), allow_nan=False)


@pytest.mark.parametrize(("share", "times"), [(0.3, [1.829, 3.663]), (0.1, [1.532, 10.21]), (0.03, [1.459, 26.49])])
def test_catch_up_times(share, times):
    problem, options = ([1 - share, share], *RARE), {"fractions": [0.9, 0.1]}
    found = catch_up(*problem, **options)
    assert_allclose(found.times, times, rtol=5e-4)
    assert found.converged and found.overcost == approx(times[1] / times[0] - 1, rel=2e-3)
    start = risks(*problem, time=0, **options).joint.risk
    assert_allclose(risks(*problem, time=found.times, **options).joint.risk.diagonal(), 0.1 * start, rtol=1e-7)
    s = simulate(*problem, time=found.times, n=3000, draws=6, **options)
    assert_allclose(s.joint.risk.diagonal(), 0.1 * start, rtol=0.06)


@pytest.mark.parametrize("level", [1e-4, 0.1, 1 - 1e-5])
def test_with_endless_data_each_group_learns_exponentially(level):
    found = catch_up([1e-6, 1 - 1e-6], [[0, 2.0], [1.0, 0]], 1, 0, 0, 1e-18, level=level)
    assert_allclose(found.times, -np.log(level) / 2 / np.array([2e-6, 1 - 1e-6]), rtol=1e-5)
    assert (found.minority, found.majority) == (0, 1)


def test_a_level_that_is_never_reached_or_only_just():
    never = catch_up(*DIATOMIC, 1.0)
    assert np.isnan(never.times).all() and never.overcost is None and "does not reach" in str(never)
    bottom = tune(*SINGLE, 0.8, over="time")
    just, not_quite = (catch_up(*SINGLE, 0.8, level=bottom.minimum + x) for x in (1e-7, -1e-7))
    assert just.times[0] == approx(bottom.value, rel=0.01) and just.times[0] < bottom.value
    assert np.isnan(not_quite.times[0]) and not_quite.least[0] == approx(bottom.minimum)


def test_a_failed_solve_gives_no_time(monkeypatch):
    monkeypatch.setattr("jbias.effective._solver._STEPS", 1)
    found = catch_up([0.9, 0.1], *RARE)
    assert not found.converged and found.overcost is None and "NOT CONVERGED" in str(found)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (tune, {"over": "size"}, "over must be one of"),
        (tune, {"over": "ridge", "ridge": 0.1}, "Leave it out"),
        (tune, {"over": "weight", "group_weights": [1, 2]}, "Leave it out"),
        (tune, {"over": "ridge", "objective": "best"}, "objective must be one of"),
        (tune, {"over": "ridge", "bounds": (1, 0.1)}, "the lower first"),
        (tune, {"over": "ridge", "bounds": (0, 1)}, "bounds must be positive"),
        (tune, {"over": "weight", "group": 2}, "from 0 to 1"),
        (tune, {"over": "ridge", "psi": [1, 2]}, "one point"),
        (catch_up, {"level": 1.0}, "between 0 and 1"),
        (catch_up, {"minority": -1}, "minority must be"),
    ],
)
def test_bad_input(function, options, message):
    with pytest.raises(ValueError, match=message):
        function(*DIATOMIC, 0.5, **options)
