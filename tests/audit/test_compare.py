import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from scipy.stats import sem
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jbias
from tests.audit.tables import loans

RNG = np.random.default_rng(0)
X, MINORITY = RNG.normal(size=(2000, 3)) * [1, 2, 5], np.arange(2000) < 200
FIRST, SECOND = np.array([1.0, 1.0, 1.0]), np.array([3.0, 1.0, 1.1])
Y = X @ SECOND + RNG.normal(size=2000)
linear = lambda theta, X: X @ theta


@pytest.mark.parametrize("classes", [2, 3])
def test_pipelines_on_a_frame_agree_with_fairlearn(classes):
    frame = loans()
    y, rural = frame.pop("repaid"), frame["area"] == "rural"
    y = y.where(frame["age"] < 70, "late") if classes == 3 else y
    encoder = lambda: make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["area"]), remainder=StandardScaler()
    )
    models = [make_pipeline(encoder(), LogisticRegression()).fit(frame[rows], y[rows]) for rows in (~rural, y.notna())]
    labels = models[0].classes_
    by_logits = jbias.compare(lambda model, X: model.decision_function(X), *models, frame, y, rural, classes=labels)
    by_shares = jbias.compare(
        lambda model, X: model.predict_proba(X), *models, frame, y, rural, classes=labels, output="probabilities"
    )
    flips = models[0].predict(frame) != models[1].predict(frame)
    for found in (by_logits, by_shares):
        assert found.flips.minority.value == flips[rural].mean() > 0
        assert found.flips.overall.error == pytest.approx(sem(flips))
        assert next(iter(found.features)) == "debt"
        for model, ours in zip(models, (found.stereotype, found.representative), strict=True):
            theirs = MetricFrame(
                metrics=accuracy_score, y_true=y, y_pred=model.predict(frame), sensitive_features=rural
            )
            assert [ours.accuracy.majority.value, ours.accuracy.minority.value] == pytest.approx(list(theirs.by_group))
            assert ours.loss.minority.value == pytest.approx(log_loss(y[rural], model.predict_proba(frame[rural])))


def test_values_are_decided_at_a_cutoff_and_features_move_by_coefficient_times_spread():
    found = jbias.compare(linear, FIRST, SECOND, X, Y, MINORITY, output="values", cutoff=2.0, feature_names=list("abc"))
    right = [(X @ theta > 2) == (Y > 2) for theta in (FIRST, SECOND)]
    assert found.stereotype.accuracy.overall.value == right[0].mean()
    assert found.change.accuracy.minority.error == pytest.approx(sem((1.0 * right[1] - right[0])[MINORITY]))
    assert found.representative.loss.overall.value == pytest.approx(mean_squared_error(Y, X @ SECOND) / 2)
    assert list(found.features) == ["a", "c", "b"]
    assert list(found.features.values()) == pytest.approx([2, 0.5, 0], rel=0.05, abs=1e-12)


def test_pandas_inputs_are_aligned_by_index_or_refused():
    frame, y, minority = pd.DataFrame(X), pd.Series(Y > 0), pd.Series(MINORITY)
    compare = lambda *data: jbias.compare(linear, FIRST, SECOND, *data)
    expected = compare(frame, y, minority)
    assert compare(frame, y[::-1], minority.sample(frac=1, random_state=0)) == expected
    assert compare(frame, y, MINORITY[::-1]) != expected
    with pytest.raises(ValueError, match="X has no index"):
        compare(X, y, minority[::-1])
    with pytest.raises(ValueError, match="minority cannot be aligned"):
        compare(frame, y, minority.set_axis(minority.index + 1))


def test_repeating_each_subjects_row_does_not_shrink_standard_errors():
    expected = jbias.compare(linear, FIRST, SECOND, X, Y > 0, MINORITY).change.loss.minority
    subjects = np.repeat(np.arange(2000), 4)
    data = X[subjects], Y[subjects] > 0, MINORITY[subjects]
    actual = jbias.compare(linear, FIRST, SECOND, *data, subjects=subjects.astype(str)).change.loss.minority
    assert (actual.value, actual.error) == pytest.approx((expected.value, expected.error))


def test_one_row_has_no_standard_error():
    found = jbias.compare(linear, FIRST, SECOND, X, Y > 0, np.arange(2000) == 0)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["flips"]["minority"]["error"] is None
    assert "minority's 1 " in str(found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"minority": [1, 1, 0, np.nan] * 500}, "minority has a missing"),
        ({"minority": np.zeros(2000, bool)}, "marks no row"),
        ({"y": Y}, "output='values'"),
        ({"y": np.sign(Y)}, "classes="),
        ({"y": Y[:5]}, "y must have"),
        ({"predict": lambda theta, X: 1 / (1 + np.exp(-X @ theta))}, "seems to return probabilities"),
        ({"predict": lambda theta, X: X @ theta * np.nan}, "NaN"),
        ({"predict": lambda theta, X: theta}, "predict must return"),
        ({"output": "probabilities"}, "outside"),
        ({"output": "scores"}, "output must be"),
        ({"cutoff": 0.5}, "cutoff"),
        ({"feature_names": ["a"]}, "feature_names"),
    ],
)
def test_a_wrong_call_is_named(changes, message):
    call = {"predict": linear, "stereotype": FIRST, "representative": SECOND, "X": X, "y": Y > 0, "minority": MINORITY}
    with pytest.raises(ValueError, match=message):
        jbias.compare(**call | changes)
