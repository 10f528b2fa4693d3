"""Every function that takes rows gives the same result for shuffled pandas inputs as for arrays in one order."""

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest

import jbias

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["a", "b"])
MINORITY = pd.Series(np.arange(40) < 8)
Y = ((X["a"] > 0) ^ MINORITY).astype(int)


def evaluate_group_losses(X, y, minority):
    losses = jbias.group_losses(lambda theta, batch: (batch[0] @ theta - batch[1]) ** 2, (X, y), minority)
    return [loss(np.ones(2)) for loss in losses]


def evaluate_model_losses(X, y, minority):
    model = nn.Dense(1)
    variables = {"params": {"kernel": np.ones((2, 1), np.float32), "bias": np.zeros(1, np.float32)}}
    *losses, theta = jbias.model_losses(model, (X, y), minority, variables=variables)
    return [loss(theta) for loss in losses]


def get_columns(data):
    assert all(isinstance(column, np.ndarray) for column in (data.X, data.y, data.minority))
    return data.X, data.y, data.minority


FUNCTIONS = {
    "group_losses": evaluate_group_losses,
    "model_losses": evaluate_model_losses,
    "LeastSquares": lambda *inputs: jbias.LeastSquares(*inputs).stereotype,
    "estimate": lambda *inputs: jbias.effective.estimate(*inputs).true_weights,
    "from_arrays": lambda *inputs: get_columns(jbias.datasets.from_arrays(*inputs)),
    "held_out": lambda *inputs: get_columns(jbias.datasets.from_arrays(X, Y, MINORITY, test=inputs).test),
    "Dataset": lambda *inputs: get_columns(jbias.datasets.Dataset("rows", *inputs)),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_rows_are_aligned_or_refused(function):
    y, minority = Y.sample(frac=1, random_state=1), MINORITY.sample(frac=1, random_state=2)
    expected = function(X.to_numpy(), Y.to_numpy(), MINORITY.to_numpy())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), function(X, y, minority), expected)
    with pytest.raises(ValueError, match="has no index"):
        function(X, Y.to_numpy(), minority)
    with pytest.raises(ValueError, match="cannot be aligned"):
        function(X, Y, MINORITY.set_axis(range(1, 41)))


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "LeastSquares"])
def test_a_dict_of_masks_is_named(name):
    with pytest.raises(TypeError, match=r"(minority|groups) must .* but is a dict"):
        FUNCTIONS[name](X, Y, {"first": MINORITY, "second": ~MINORITY})


def test_least_squares_aligns_each_mask_of_a_dict():
    masks = {"z": MINORITY, "a": pd.Series(np.arange(40) > 30)}
    result = jbias.LeastSquares(X, Y, {name: mask.iloc[::-1] for name, mask in masks.items()})
    assert list(result.pulls) == ["z", "a"]
    np.testing.assert_allclose(result.stereotype, np.linalg.lstsq(X[8:31], Y[8:31])[0])


def test_labelled_hessians_are_aligned_on_both_axes():
    A, B, optimum = X[8:].cov(), X[:8].cov(), pd.Series({"a": 1.0, "b": -2.0})
    result = jbias.LeastSquares.from_hessians(A, B.iloc[::-1, ::-1], optimum.iloc[::-1])
    np.testing.assert_allclose(result.representative, np.linalg.solve(A + B, B @ optimum))


def test_values_per_group_are_matched_by_name_or_refused():
    fit = jbias.effective.estimate(X, Y, np.where(MINORITY, "few", "many"))
    proportions = pd.Series({"many": 0.9, "few": 0.1})
    assert fit.setting(proportions=proportions)["proportions"].tolist() == [0.1, 0.9]
    with pytest.raises(ValueError, match=r"noise_var has the groups \['few', 'many'\]"):
        jbias.effective.risks(**fit.setting() | {"proportions": proportions, "noise_var": proportions.sort_index()})
