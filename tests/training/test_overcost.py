import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jbias

EPOCHS = np.arange(1, 201)
OVERALL = 0.99 - 0.5 * np.exp(-EPOCHS / 10)  # 0.9 at 10 log(50 / 9) = 17.1


def step_at(epoch, epochs=20):
    return np.where(np.arange(1, epochs + 1) >= epoch, 0.95, 0.5)


def test_exponential_curves_cross_where_their_logarithms_say():
    result = jbias.overcost(OVERALL, 1 - np.exp(-EPOCHS / 30))  # 30 log(10) = 69.1
    assert (result.t_early, result.t_final, result.value, result.at_least) == (18, 70, 52 / 18, None)
    assert result.status == "reached" and result.relapse == 0 and not result.notes and "289%" in str(result)


def test_an_unreached_threshold_is_a_lower_bound():
    result = jbias.overcost([0.5, 0.95, 0.97], [0, 0.2, 0.4])
    assert (result.t_early, result.t_final, result.value, result.at_least) == (2, None, None, 1.0)
    assert result.status == "not yet" and "at least 100%" in str(result) and "T_early is 2 or less" in str(result)
    assert jbias.overcost([0.5, 0.5, 0.97], [0, 0, 0]).brief == "at least 33%"
    assert jbias.overcost([0.5, 0.5, 0.97, 1], [0, 0, 0, 0]).brief == "at least 66%"  # a bound is rounded down


def test_the_overcost_is_negative_when_the_minority_is_first():
    minority, majority = np.array([0, 0.95, 0.95]), np.array([0, 0.5, 0.95])
    result = jbias.overcost(0.1 * minority + 0.9 * majority, minority, first_epoch=0)
    assert (result.t_early, result.t_final, result.value) == (2, 1, -0.5)


def test_without_t_early_there_is_no_number():
    never = jbias.overcost([0.5, 0.6], [0.5, 0.95])
    assert (never.t_early, never.t_final, never.value, never.at_least) == (None, 2, None, None)
    untrained = jbias.overcost([0.95, 0.96], [0.1, 0.95], first_epoch=0)
    assert (untrained.status, untrained.value, untrained.at_least) == ("undefined", None, None)


@given(st.integers(1, 60), st.integers(1, 100), st.booleans(), st.sampled_from([np.float32, float]), st.data())
def test_crossings_agree_with_counting_rows(rows, percent, strict, dtype, data):
    hits = np.array(data.draw(st.lists(st.integers(0, rows), min_size=1, max_size=8)))
    reached = 100 * hits > percent * rows if strict else 100 * hits >= percent * rows
    for curve in (hits.astype(dtype) / dtype(rows), hits.astype(dtype) * (1 / dtype(rows))):  # XLA does the second
        result = jbias.overcost(np.ones(len(hits)), curve.tolist(), percent / 100, strict=strict)
        assert result.t_final == (reached.argmax() + 1 if reached.any() else None)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=2, max_size=12), st.data())
def test_a_shorter_run_never_claims_more_than_the_longer_one_finds(pairs, data):
    overall, minority = np.array(pairs).T
    cut = data.draw(st.integers(1, len(pairs) - 1))
    short, full = jbias.overcost(overall[:cut], minority[:cut], 0.51), jbias.overcost(overall, minority, 0.51)
    if short.at_least is not None:
        assert 0 < short.at_least <= (full.at_least if full.value is None else full.value)


class Tensor:
    """Like PyTorch's on a GPU or with gradients, it gives lists but no NumPy array."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, f"torch.{values.dtype}"

    def tolist(self):
        return self.values.tolist()

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return map(Tensor, self.values)

    def __array__(self, *args, **kwargs):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")


@pytest.mark.parametrize(
    "convert",
    [
        lambda curve: curve,
        lambda curve: curve.astype(float),
        lambda curve: [float(f"{value:.8f}") for value in curve],
        lambda curve: pd.Series(curve),
        lambda curve: pd.Series(curve, index=list("dcba")),
        jnp.asarray,
        lambda curve: list(jnp.asarray(curve)),
        lambda curve: curve.astype(jnp.bfloat16),
        lambda curve: curve.astype(np.float16),
        Tensor,
        lambda curve: list(Tensor(curve)),
        lambda curve: Tensor(np.stack([curve, curve])),
        lambda curve: pd.DataFrame([curve, curve]),
    ],
)
def test_nine_of_ten_reaches_ninety_percent_in_any_container(convert):
    overall, minority = (np.float32(hits) / np.float32(10) for hits in ([5, 9, 9, 10], [0, 8, 9, 10]))
    for kappa in (0.9, np.float32(0.9)):
        result = jbias.overcost(convert(overall), convert(minority), kappa)
        assert (result.t_early, result.t_final, result.value) == (2, 3, 0.5)
    assert jbias.overcost(convert(overall), convert(minority), strict=True).t_final == 4


def test_one_row_short_does_not_reach():
    assert jbias.overcost([1.0], np.float32([44_549]) / 45_000, 0.99).t_final is None
    assert jbias.overcost([1.0], [0.9 - 1e-9]).t_final is None


def test_seeds_are_measured_one_by_one():
    overall, minority = [step_at(4), step_at(5, 30), step_at(10)], [step_at(8), step_at(20, 30), step_at(15)]
    result = jbias.overcost(overall, minority)
    assert [run.value for run in result.runs] == [1, 3, 0.5] and result.value == 1.5
    assert result.std == pytest.approx(np.std([1, 3, 0.5], ddof=1)) and result.t_early == pytest.approx(19 / 3)
    pad = lambda curves: np.stack([np.pad(curve, (0, 30 - len(curve)), constant_values=np.nan) for curve in curves])
    padded = jbias.overcost(pad(overall), pad(minority))
    assert padded == result and json.loads(json.dumps(result.to_dict()))["runs"][1]["t_final"] == 20


def test_a_seed_that_never_gets_there_makes_the_mean_a_bound():
    result = jbias.overcost([step_at(4), step_at(7)], [step_at(8), np.linspace(0, 0.8, 20)])
    assert (result.value, result.std, result.t_final, result.at_least) == (None, None, None, (1 + 2) / 2)
    assert jbias.overcost([step_at(4), step_at(99)], [step_at(8), step_at(99)]).at_least is None
    assert "transposed" in str(jbias.overcost(np.ones((9, 3)), np.ones((9, 3))))


def test_several_thresholds():
    scan = jbias.overcost(OVERALL, 0.95 - 0.95 * np.exp(-EPOCHS / 10), [0.6, 0.9, 0.98, 0.999])
    assert [result.t_final for result in scan] == [10, 30, None, None] and scan[1].kappa == 0.9
    assert [line.split()[:3] for line in str(scan).splitlines()[2:5]] == [
        ["0.9", "18", "30"],
        ["0.98", "40", "-"],
        ["0.999", "-", "-"],
    ]


@pytest.mark.parametrize("jitter", [0, 0.01, 0.05])
def test_a_plateau_is_told_from_not_yet(jitter):
    for noise in np.random.default_rng(0).normal(0, jitter, (10, len(EPOCHS))):
        measure = lambda curve, noise=noise: jbias.overcost(OVERALL, np.clip(curve + noise, 0, 0.89))
        settled = measure(0.47 - 0.47 * np.exp(-EPOCHS / 5))
        assert settled.status == "plateau" and settled.plateau == pytest.approx(0.47, abs=0.02)
        assert "only grows" in str(settled)
        rising = [1 - np.exp(-EPOCHS / 300), 0.15 * np.log(EPOCHS), 1 / (1 + np.exp((300 - EPOCHS) / 30)), 0 * EPOCHS]
        assert [measure(curve).status for curve in rising] == ["not yet"] * 4


def test_overall_accuracy_can_settle_too():
    result = jbias.overcost(np.full(50, 0.851), np.full(50, 0.47))
    assert (result.overall_plateau, result.plateau) == pytest.approx((0.851, 0.47))
    assert result.brief == "not reached (plateau)" and jbias.overcost([0.85] * 5, [0.47] * 5).status == "not yet"


def test_a_relapse_and_a_tiny_group_are_pointed_out():
    result = jbias.overcost([0, 0, 1, 1, 1, 1, 1, 1], [0, 0, 0, 0.9, 0.8, 0.8, 0.8, 1], minority_rows=10)
    assert result.relapse == 0.75 and "fell back" in str(result) and "only 10 rows" in str(result)


@pytest.mark.parametrize(
    ("after", "rows", "verdict"),
    [
        (0.59, None, "bought nothing"),
        (0.59, 590, "bought nothing"),
        (0.59, 100_000, "helped"),
        (0.40, 590, "bought nothing"),
        (0.80, 590, "helped"),
        (0.80, 10, "brought no clear gain"),
    ],
)
def test_the_verdict_on_held_out_rows(after, rows, verdict):
    line = lambda start, end: np.interp(np.arange(1, 21), [5, 15], [start, end])
    curves = {"held_out": line(0.843, 0.824), "held_out_minority": line(0.57, after)}
    result = jbias.overcost(step_at(5), step_at(15), held_out_minority_rows=rows, **curves)
    held = result.held_out
    assert (held.minority_before, held.minority_after, held.before, held.after) == (0.57, after, 0.843, 0.824)
    assert held.helped == (verdict == "helped") and f"the extra epochs {verdict}" in str(result)


def test_noise_alone_is_seldom_called_a_gain():
    noise = np.random.default_rng(0).normal(0.55, 0.08, (300, 60))
    result = jbias.overcost([step_at(10, 60)] * 300, [step_at(50, 60)] * 300, held_out_minority=noise)
    assert np.mean([run.held_out.helped for run in result.runs]) < 0.06 and not result.held_out.helped


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"accuracy": [50, 95]}, "Divide percentages"),
        ({"kappa": 90}, "write 0.9"),
        ({"kappa": []}, "kappa must"),
        ({"kappa": float("nan")}, "kappa must"),
        ({"minority_accuracy": []}, "minority_accuracy is empty"),
        ({"minority_accuracy": [np.nan, np.nan]}, "at least one row"),
        ({"minority_accuracy": [np.nan, 0.5]}, "NaN at index 0"),
        ({"minority_accuracy": [0.5]}, "every epoch"),
        ({"minority_accuracy": ["low", "high"]}, "must hold numbers"),
        ({"accuracy": 0.9}, r"shape \(epochs,\)"),
        ({"accuracy": np.zeros((1, 1, 2))}, r"shape \(epochs,\)"),
        ({"first_epoch": -1}, "first_epoch"),
        ({"minority_rows": 0}, "minority_rows"),
        ({"held_out": [0.5, 0.5]}, "needs held_out_minority"),
    ],
)
def test_a_wrong_call_names_its_cause(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jbias.overcost(**{"accuracy": [0.5, 0.95], "minority_accuracy": [0.1, 0.95]} | change)


def test_a_threshold_that_is_a_ratio_of_counts_is_met_by_that_ratio():
    for right in range(1, 72):
        curve = [(right - 1) / 71, right / 71]
        assert jbias.overcost(curve, curve, right / 71).t_final == 2
        assert jbias.overcost(curve, curve, right / 71, strict=True).t_final is None


def test_a_short_steep_rise_is_a_gain():
    held_out = np.array([0, 0, 1, 7, 8, 14, 21, 22]) / 44
    minority = [0, 0, 0.2, 0.5, 0.7, 0.9, 1, 1]
    assert jbias.overcost([0.9] * 8, minority, held_out_minority=held_out, held_out_minority_rows=44).held_out.helped
