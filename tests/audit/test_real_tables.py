"""Audits of public tables, against pandas, scikit-learn and Fairlearn."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from scipy.stats import sem
from sklearn.compose import make_column_transformer
from sklearn.metrics import accuracy_score, log_loss, mean_squared_error
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jbias
from tests.audit.tables import fit_reference

# The file, how pandas reads it, the target, the attribute with its value, and any label that the group must have.
CASES = {
    "adult": ("adult.data", {"names": range(1, 16), "skipinitialspace": True}, 15, 10, "Female", ">50K"),
    "german": ("german.data", {"names": range(1, 22), "sep": " "}, 21, 20, "A202", None),
    "law": ("law_data.csv", {"index_col": 0}, "first_pf", "race", "Black", None),
    "law grades": ("law_data.csv", {"index_col": 0}, "ZFYA", "race", "Black", None),
}


@pytest.mark.parametrize("case", CASES)
def test_an_unaided_audit_is_proved_and_agrees_with_refits(data_folder, case):
    file, options, target, column, value, label = CASES[case]
    if not (path := data_folder / file).is_file():
        pytest.skip(f"put {file} in JBIAS_DATA")
    audit = jbias.audit(path, target, [f"{column}={value}", *([f"{target}={label}"] if label else [])])

    frame, train, test = pd.read_csv(path, **options).rename(columns=str), audit.training_rows, audit.held_out_rows
    outcome, attribute = frame.pop(str(target)).to_numpy(), (frame[str(column)] == value).to_numpy()
    group = attribute & (outcome == label) if label else attribute
    assert (audit.rows, audit.minority_rows, audit.through_label) == (len(frame), group.sum(), bool(label))
    numbers, categories = list(frame.select_dtypes("number")), OneHotEncoder(handle_unknown="ignore")
    encoder = make_column_transformer((StandardScaler(), numbers), remainder=categories, sparse_threshold=0)
    X = np.column_stack([encoder.fit(frame.iloc[train]).transform(frame), np.ones(len(frame))])
    if target == "ZFYA":
        y = outcome - outcome[train].mean()
        cutoff, loss = np.median(y[train]), lambda truth, scores: mean_squared_error(truth, scores) / 2
    else:
        y, cutoff = outcome == max(outcome), 0
        loss = lambda truth, scores: log_loss(truth, 1 / (1 + np.exp(-scores)), labels=[False, True])
    fit = lambda weight: fit_reference(X[train], y[train], np.where(group[train], weight, 1), 1e-3, target == "ZFYA")
    stereotype, representative, weighted = fit(0), fit(1), fit(5)

    certificate = audit.certificate
    assert certificate.proved and certificate.paired
    assert certificate.gap.lo - 1e-8 <= np.linalg.norm(stereotype - representative) <= certificate.gap.hi + 1e-8
    np.testing.assert_allclose(audit.stereotype, certificate.stereotype, atol=1e-7)
    np.testing.assert_allclose(audit.representative, certificate.representative, atol=1e-7)

    flips = (X[test] @ stereotype > cutoff) != (X[test] @ representative > cutoff)
    assert audit.decisions.flips.overall.value == flips.mean()
    assert audit.decisions.flips.minority.value == flips[group[test]].mean() == audit.control.group_flips.observed
    metrics = {
        "accuracy": lambda truth, scores: accuracy_score(truth > cutoff, scores > cutoff),
        "error": lambda truth, scores: sem((truth > cutoff) == (scores > cutoff)),
        "loss": loss,
    }
    by = lambda theta, keys: (
        MetricFrame(metrics=metrics, y_true=y[test], y_pred=X[test] @ theta, sensitive_features=keys[test]).by_group
    )
    for theta, ours in ((stereotype, audit.decisions.stereotype), (representative, audit.decisions.representative)):
        pairs = (ours.accuracy.majority, ours.loss.majority), (ours.accuracy.minority, ours.loss.minority)
        np.testing.assert_allclose([(a.value, a.error, b.value) for a, b in pairs], by(theta, group), atol=1e-6)
    remedy = next(each for each in audit.remedies if (each.kind, each.setting) == ("weight", 5))
    cells = [cell.value for cell in remedy.cells if cell.rows]
    np.testing.assert_allclose(cells, by(weighted, 2 * ~attribute + (y > cutoff))["accuracy"])
    if case == "law grades":  # a high accuracy in the group hides a cell in which the model is never right
        assert cells[1] == 0 and "right on 0.0% of rows where race is Black and ZFYA > 0.09" in " ".join(
            str(audit).split()
        )
    assert audit.stands_out == (case not in ("german", "law"))
    if case == "law":  # skewed labels: the commonest class alone has 99% of the model's accuracy
        stopped = next(each for each in audit.remedies if each.kind == "stopped")
        assert stopped.loss.overall.value < 1.02 * audit.decisions.representative.loss.overall.value
        assert "Always predicting 'first_pf is 1'" in audit.cautions[0]
    assert audit.time.converged
    assert audit.time.held_out["accuracy"]["minority"][-1] == audit.decisions.representative.accuracy.minority.value
    assert audit.zones.zones.majority_adverse.any() and not audit.zones.zones.majority_adverse.all()
