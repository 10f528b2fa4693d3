import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jbias

X = np.arange(8.0).reshape(4, 2)
Y = np.array([1.0, -2.0, 0.5, 3.0])
MINORITY = [False, True, False, False]


def squared(theta, batch):
    return (batch["x"] @ theta["w"] - batch["y"]) ** 2 / 2


def split(minority=MINORITY, x=X, **options):
    return jbias.group_losses(squared, {"x": x, "y": Y}, minority, **options)


@pytest.mark.parametrize("container", [list, np.array, jnp.array, pd.Series, lambda m: np.array(m, float)])
def test_each_loss_is_its_sum_over_all_rows(container):
    L1, L0 = split(container(MINORITY), ridge=0.5)
    w = np.array([0.5, -1.0])
    rows = (X @ w - Y) ** 2 / 2
    theta = {"w": jnp.asarray(w), "step": 7}
    assert jax.jit(L0)(theta) == pytest.approx(rows[1] / 4)
    assert jax.jit(L1)(theta) == pytest.approx(rows[[0, 2, 3]].sum() / 4 + 0.25 * w @ w)


@pytest.mark.parametrize(
    "labels",
    [
        [1, 1, 0, float("nan")],
        np.array([1, 1, 0, np.nan]),
        jnp.array([1, 1, 0, np.nan]),
        [True, True, False, None],
        pd.Series([True, True, False, pd.NA], dtype="boolean"),
        np.ma.array([1, 1, 0, 0], mask=[0, 0, 0, 1]),
        [1, 1, 0, 2],
    ],
)
def test_a_missing_label_is_an_error(labels):
    with pytest.raises(ValueError, match=r"minority has a missing or invalid label in row 3"):
        split(labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minority": [0, 0, 0, 0]}, "minority group is empty"),
        ({"minority": [1, 1, 1, 1]}, "majority group is empty"),
        ({"minority": ["a", "b", "a", "a"]}, "invalid label in row 0"),
        ({"minority": [[0, 1, 0, 0]]}, "one label a row"),
        ({"minority": [0, 1, 0]}, r"data\['x'\] must be an array with 3 rows"),
        ({"x": np.where(X == 5, np.nan, X)}, r"data\['x'\] holds NaN in row 2"),
        ({"ridge": -1.0}, "ridge"),
        ({"ridge": float("nan")}, "ridge"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        split(**options)


def test_a_loss_that_averages_or_broadcasts_is_an_error():
    for loss in (lambda w, y: jnp.mean(w - y), lambda w, y: w - y[:, None] * y):
        with pytest.raises(ValueError, match="one loss a row"):
            jbias.group_losses(loss, Y, MINORITY)[0](0.0)
