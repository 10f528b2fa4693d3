"""The verdict's level and power, the coding of the group's column, and the sentences that lead the findings."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom

import jbias
from benchmarks.calibration import count_findings, evaluate_sample
from benchmarks.calibration_tables import SCENARIOS, make_synthetic
from jbias._audit.learner import Change
from jbias._audit.linear import Linear
from jbias._audit.network import Network
from jbias._audit.study import prepare_study
from jbias._tables.options import ReadOptions
from jbias._tables.reading import read_table


def make_sample(seed=0, **options):
    return make_synthetic(np.random.default_rng(seed), **options)


def run_audit(table, minority, **options):
    return jbias.audit(table, "y", minority, prove=False, **options)


def get_text(audit):
    return " ".join(str(audit).split())


@pytest.mark.parametrize(
    "name",
    [
        "Random group, nonlinear rule",
        "Shifted features, nonlinear rule",
        "A younger group, one quadratic effect of age",
        "Shifted features, one logarithmic effect",
        "Random group, every row duplicated",
        "Numeric, shifted features, Poisson counts",
        "Nearer the boundary, 10% of labels flipped",
        "Shifted features and one label",
        "A random mask within one label",
        "Random subjects with correlated rows",
        "Four classes, shifted features",
        "Numeric, shifted features, heteroscedastic",
        "Network, shifted features, nonlinear rule",
        "`age>=65`, one quadratic effect of age",
    ],
)
def test_a_null_rarely_stands_out(name):
    table_count = 12 if "Network" in name else 40
    assert count_findings(SCENARIOS[name], table_count, seed=0) <= binom.ppf(0.995, table_count, 0.05)


@pytest.mark.parametrize(
    "name",
    [
        "Logit shifted by 1",
        "One slope changed by 1",
        "Every row duplicated, logit shifted by 1",
        "A rate of 8% against 2%",
        "Logit shifted by 1, group with one label",
        "Four classes, one logit shifted by 1",
        "Numeric, shifted by half the noise's deviation",
        "Network, nonlinear rule, logit shifted by 1",
    ],
)
def test_a_planted_effect_stands_out(name):
    assert count_findings(SCENARIOS[name], 10, seed=0) >= 9


def test_the_permutation_control_keeps_its_level_under_larger_skewed_noise_in_the_group():
    samples = (make_sample(seed, target="skewed", row_count=600) for seed in range(60))
    count = sum(evaluate_sample(sample, "linear", 0).permutation_p_value <= 0.05 for sample in samples)
    assert count <= binom.ppf(0.995, 60, 0.05)


def test_rows_that_have_equal_features_by_chance_are_independent():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(0, 2, 3000), "group": 1 * (rng.random(3000) < 0.1)})
    table["y"] = 1 * (rng.random(3000) < expit(table["x"] - table["group"]))
    assert evaluate_sample((table, "group=1"), "linear", 0).stands_out


def test_the_calibration_measures_the_verdict_of_audit():
    sample = make_sample()
    audit = run_audit(*sample, seed=3)
    assert audit.verdict == evaluate_sample(sample, "linear", 3) and 0.05 < audit.p_value < 1
    assert "does not stand out" in str(audit).splitlines()[3 + len(audit.cautions) :][0]
    assert "Training without the group flips" not in get_text(audit)
    assert "decisions flip if it is left out" not in audit.to_html()


def test_a_mask_that_equals_a_condition_gives_the_same_findings():
    table, _ = make_sample(shift=-1)
    value = table["group"].value_counts().idxmin()
    by_condition, by_mask = run_audit(table, f"group={value}"), run_audit(table, table["group"] == value)
    assert by_mask.verdict == by_condition.verdict and by_mask.stands_out and by_mask.group_columns == ("group",)
    assert [each.setting for each in by_mask.remedies] == [each.setting for each in by_condition.remedies]
    assert "threshold" in [each.kind for each in by_mask.remedies]


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_verdict_ignores_the_unit_of_a_numeric_target(scale):
    table, minority = make_sample(target="normal")
    expected = evaluate_sample((table, minority), "linear", 0)
    assert evaluate_sample((table.assign(y=table["y"] * scale), minority), "linear", 0) == expected


@pytest.mark.parametrize("model", ["linear", "network"])
@pytest.mark.parametrize("target", ["binary", "classes", "normal", "a class only in the group"])
def test_the_stereotype_ignores_the_coding_of_a_column_that_is_constant_in_the_majority(model, target):
    table, _ = make_sample(target="classes" if " " in target else target, shift=1, row_count=300)
    is_member = (table["group"] == table["group"].value_counts().idxmin()).to_numpy()
    if " " in target:
        table.loc[is_member & (table["x0"] > 0), "y"] = "e"

    def predict(coding):
        frame = table.drop(columns="group") if coding is None else table.assign(group=np.take(coding, is_member))
        study = prepare_study(read_table(frame, ReadOptions()), "y", is_member)
        data, minority = (study.task, study.X[study.train], study.targets[:, study.train], 1e-3), study.minority[:240]
        learner = Linear(*data, minority) if model == "linear" else Network(*data, 30, 0, minority)
        return learner.scores(learner.fit(Change(np.flatnonzero(minority), 0.0))[None], study.X)

    expected = predict(None)
    for coding in ([1, 2], ["M", "F"], [100, 0]):
        np.testing.assert_allclose(predict(coding), expected, atol=1e-6 if model == "linear" else 1e-4)


def test_a_model_that_predicts_one_class_is_said_to_be_so_first():
    audit = run_audit(*make_sample(rates=(0.02, 0.08)))
    text = get_text(audit)
    assert audit.stands_out and audit.constant_decision == "y is 0" and audit.decisions.flips.overall.value == 0
    assert text.index("predicts one class") < text.index("This group stands out") < text.index("1. Decisions")
    assert "flips 0.0%" not in text and "A weight of 5 changes the accuracy of no held-out row" in text
    page = audit.to_html()
    assert page.index("predicts one class") < page.index("This group stands out") < page.index('class="tiles"')


def test_a_finding_that_rests_on_a_few_rows_is_said_to_be_so_first():
    table, _ = make_sample(rates=(0.002, 0.0))
    is_member = table["group"] == (value := table["group"].value_counts().idxmin())
    table.loc[table.index[is_member][:6], "y"] = 1
    audit = run_audit(table, f"group={value}")
    assert audit.stands_out and audit.verdict.decisive_rows <= 5
    assert get_text(audit).index("The verdict rests on") < get_text(audit).index("This group stands out")
    assert evaluate_sample(make_sample(shift=2), "linear", 0).decisive_rows is None


def test_with_skewed_labels_the_usual_stop_is_a_trained_model():
    table, minority = make_sample()
    table["y"] = 1 * (np.random.default_rng(1).random(len(table)) < expit(3 + table["x0"]))
    audit = run_audit(table, minority)
    time, rate = audit.time, table["y"].iloc[audit.training_rows].mean()
    accuracy, loss = (time.training[measure]["overall"] for measure in ("accuracy", "loss"))
    constant_loss = -rate * np.log(rate) - (1 - rate) * np.log(1 - rate)
    assert accuracy[0] >= 0.99 * accuracy[-1] and loss[0] > constant_loss
    assert constant_loss - loss[time.epochs == time.stop] >= 0.95 * (constant_loss - loss[-1])


@pytest.mark.parametrize("rule", ["highest", "lowest", "misclassified"])
def test_a_mask_made_from_the_losses_steers_no_decision_and_is_no_finding(rule):
    table, _ = make_sample()
    margin = (table["x0"] - 0.8 * table["x1"] + 0.6 * table["x2"]) * (2 * table["y"] - 1)
    limits = {"highest": (-np.inf, margin.quantile(0.1)), "lowest": (margin.quantile(0.9), np.inf)}
    audit = run_audit(table, margin.between(*limits.get(rule, (-np.inf, 0))))
    assert audit.through_label and (audit.stands_out, audit.verdict.scope) == (False, "losses")
    assert "threshold" not in [each.kind for each in audit.remedies] and "may encode the label" in get_text(audit)


def test_a_mask_from_outside_the_table_is_tested():
    table, _ = make_sample(shift=1)
    group = table.pop("group")
    verdict = evaluate_sample((table, pd.Series(group == group.value_counts().idxmin())), "linear", 0)
    assert verdict.stands_out and verdict.scope == "group"


@pytest.mark.parametrize(("target", "bound"), [("binary", 1), ("normal", 3)])
def test_a_mask_that_uses_the_target_gets_the_verdict_of_its_conditions(target, bound):
    table, (condition,) = make_sample(target=target)
    is_member, is_high = table["group"].astype(str) == condition.removeprefix("group="), table["y"] >= bound
    expected = evaluate_sample((table, [condition, f"y>={bound}"]), "linear", 0)
    assert evaluate_sample((table, is_member & is_high), "linear", 0) == expected and expected.scope == "attribute"
    assert evaluate_sample((table, is_high), "linear", 0).scope == "labels"
