import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from benchmarks.effective_refits import compare
from jbias import datasets, effective


@pytest.fixture(scope="module")
def table():
    """Signs for features, an intercept, a repeated column, and a column that only the minority has."""
    random = np.random.default_rng(0)
    groups = (random.random(12000) < 0.25).astype(int)
    X = (
        random.choice([-1.0, 1.0], (12000, 30)) @ (np.eye(30) + 0.1 * random.normal(size=(30, 30)))
        + groups[:, None] / 4
    )
    X = np.column_stack([X, X[:, 0], groups * random.normal(size=12000), np.ones(12000)])
    weights = random.normal(size=33) / 6 + random.normal(size=(2, 33)) / 10
    return X, np.vecdot(X, weights[groups]) + (0.5 + groups / 2) * random.normal(size=12000), groups


def test_the_estimates_are_each_groups_least_squares(table):
    X, y, groups = table
    fit = effective.estimate(X, y, np.array(["many", "few"])[groups])
    assert fit.names == ("few", "many") and "few: " in str(fit)
    for j, rank in ((0, 32), (1, 31)):
        rows = groups == 1 - j
        model = LinearRegression(fit_intercept=False).fit(X[rows], y[rows])
        assert_allclose(X[rows] @ fit.true_weights[j], model.predict(X[rows]), atol=1e-8)
        assert_allclose(fit.noise_var[j], ((model.predict(X[rows]) - y[rows]) ** 2).sum() / (rows.sum() - rank))
    assert_allclose(fit.noise_var, [1.0, 0.25], rtol=0.06)
    assert_allclose(fit.leverage, 1, atol=0.1)


def test_predictions_match_refits_on_other_rows(table):
    for _, _, predicted, measured, _ in compare(*table, sizes=[20, 300], ridges=[0.1], draws=100):
        assert_allclose(predicted, measured, rtol=0.12)


def test_the_setting_serves_every_function(table):
    fit = effective.estimate(*table)
    best = effective.tune(**fit.setting(200), over="ridge")
    curve = fit.predict([100, 200, 400], ridge=best.value).joint.risk
    assert_allclose(curve[1], best.risks.joint.risk)
    assert_allclose(effective.simulate(**fit.setting(200), ridge=best.value, draws=100).joint.risk, curve[1], rtol=0.04)
    assert (np.diff(curve, axis=0) < 0).all() and fit.predict().converged
    assert effective.catch_up(**fit.setting(), level=0.5).minority == 1


def test_predictions_on_adult(data_folder):
    adult = datasets.adult(data_folder)
    X = np.column_stack([adult.X, np.ones(len(adult.y))])
    women = adult.X[:, list(adult.feature_names).index("sex=Female")].astype(int)
    for *_, ratio in compare(X, adult.y.astype(float), women, [400], [0.1], draws=20):
        assert_allclose(ratio, 1, rtol=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y, g: (X, y[1:], g), "must have shapes"),
        (lambda X, y, g: (X, np.where(g, np.nan, y), g), "y must be finite"),
        (lambda X, y, g: (X, y, np.where(g, np.nan, 0)), "missing labels"),
        (lambda X, y, g: (X, y, np.where(g, None, "a")), "missing ones"),
        (lambda X, y, g: (X, y, np.arange(len(y)) < 20), "Group True has 20 rows"),
        (lambda X, y, g: (X * np.geomspace(1e-5, 1e5, 33), y, g), "Standardise"),
        (lambda X, y, g: (X * g[:, None], y, g), "All features are zero in group 0"),
    ],
)
def test_bad_input(table, change, message):
    with pytest.raises(ValueError, match=message):
        effective.estimate(*change(*table))
