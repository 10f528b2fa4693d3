import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jbias.datasets import from_arrays

X, Y = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]


@pytest.mark.parametrize(
    "convert", [list, np.array, pd.Series, pd.Categorical, lambda values: np.array(values, object)]
)
def test_groups_in_any_container(convert):
    data = from_arrays(X, convert(["no", "yes", "no", "NA"]), convert([10, 10, 2, 10]))
    assert data.minority.tolist() == [False, False, True, False] and data.group_names == ("2", "10")
    assert [data.class_names[label] for label in data.y] == ["no", "yes", "no", "NA"] and data.classes == 3
    mask = from_arrays(jnp.asarray(X), Y, convert([True, True, True, False]))
    assert mask.minority.sum() == 3 and mask.group_names == ("majority", "minority") and mask.classes == 2


@pytest.mark.parametrize(
    "groups",
    [
        [1, 1, 0, np.nan],
        [1, 1, 0, None],
        ["a", "a", "b", np.nan],
        np.array([1, 1, 0, np.nan]),
        jnp.array([1, 1, 0, np.nan]),
        pd.Series([1, 1, 0, None], dtype="Int64"),
        pd.Categorical(["a", "a", "b", None]),
    ],
)
def test_a_missing_group_is_an_error_in_every_container(groups):
    with pytest.raises(ValueError, match="groups has a missing value in row 3"):
        from_arrays(X, Y, groups)


def test_a_share_of_each_group_is_held_out():
    table, groups = pd.DataFrame({"row": range(100), "flag": True}), np.repeat(list("abcd"), [60, 25, 10, 5])
    data = from_arrays(table, np.arange(100) % 3, groups, minority=["c", "d"], test=0.2)
    assert np.bincount(data.test.groups).tolist() == [12, 5, 2, 1] and data.feature_names == ("row", "flag")
    assert sorted([*data.X[:, 0], *data.test.X[:, 0]]) == list(range(100))
    for part in (data, data.test):
        assert (part.y == part.X[:, 0] % 3).all() and (part.minority == (part.X[:, 0] >= 85)).all()


def test_given_held_out_rows_share_the_numbering_and_the_statistics():
    images = np.random.default_rng(0).integers(0, 256, (6, 5, 5, 2), np.uint8)
    images[..., 1] = 7
    data = from_arrays(images[:4], list("uvuv"), list("aaab"), test=(images[4:], list("vv"), list("bb")), augment=True)
    assert data.test.y.tolist() == [1, 1] and data.test.minority.all() and data.augment and not data.test.augment
    assert data.test.mean == pytest.approx((images[:4, ..., 0].mean() / 255, 7 / 255))
    assert data.test.std == pytest.approx((images[:4, ..., 0].std() / 255, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": [False] * 4}, "needs a minority"),
        ({"groups": list("aabb")}, "Name the minority"),
        ({"minority": "c"}, "minority must be some"),
        ({"minority": ["a", "b"]}, "minority must be some"),
        ({"y": [0, 1]}, "y must have one entry"),
        ({"X": X[:, 0]}, "X must have shape"),
        ({"X": np.where(X == 5, np.nan, X)}, "in row 2"),
        ({"X": [["a"]] * 4}, "Encode categories"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": np.zeros((4, 3, 8, 8), np.uint8)}, "channels come first"),
        ({"augment": True}, "needs images"),
        ({"feature_names": ["one"]}, "feature_names has 1"),
        ({"test": 20}, "test must be"),
        ({"test": 0.2}, "no row of the minority"),
        ({"test": (X[:, :1], Y, list("aaab"))}, "columns of X"),
        ({"X": pd.DataFrame(X), "test": (pd.DataFrame(X)[[1, 0]], Y, list("aaab"))}, "columns of X"),
        ({"X": np.zeros((4, 2, 2, 3), np.uint8), "test": (np.zeros((4, 2, 2, 3)), Y, list("aaab"))}, "or neither"),
        ({"test": (X, Y, list("aacb"))}, "'c' in test only"),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(**{"X": X, "y": Y, "groups": list("aaab")} | change)


def test_labels_that_are_no_classes_are_kept():
    data = from_arrays(X, [0.5, 1.5, -1, 2], list("aaab"))
    with pytest.raises(ValueError, match="not classes"):
        assert data.y[0] == 0.5 and data.classes
