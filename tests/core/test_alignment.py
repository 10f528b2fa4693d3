import collections
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest

from jbias._core.alignment import align_rows

FRAME = pd.DataFrame({"x": [10, 20, 30, 40], "rare": [True, False, False, False]}, index=list("abcd"))
SHUFFLED = FRAME.iloc[[2, 0, 3, 1]]


def test_rows_follow_the_first_pandas_input():
    ridge, X, mask, name = align_rows(ridge=0.1, X=SHUFFLED, mask=FRAME["rare"], name="text")
    assert (ridge, name) == (0.1, "text") and X is SHUFFLED
    assert mask.tolist() == [False, True, False, False] and mask.index.equals(SHUFFLED.index)


def test_containers_keep_their_type_and_key_order():
    Pair = collections.namedtuple("Pair", "first second")
    masks = {"z": SHUFFLED["rare"], 1: ~SHUFFLED["rare"]}
    data, masks, proxy = align_rows(
        data=Pair(FRAME, [SHUFFLED["x"], None]), masks=masks, proxy=types.MappingProxyType(masks)
    )
    assert isinstance(data, Pair) and data.second[0].tolist() == [10, 20, 30, 40] and data.second[1] is None
    assert list(masks) == ["z", 1] and masks["z"].tolist() == proxy["z"].tolist() == [True, False, False, False]


def test_equal_indexes_may_have_duplicates_and_plain_arrays_beside_them():
    doubled, array = pd.concat([FRAME, FRAME]), np.arange(8)
    inputs = {"X": doubled, "y": array, "mask": doubled["rare"]}
    assert all(result is given for result, given in zip(align_rows(**inputs), inputs.values(), strict=True))


@pytest.mark.parametrize("y", [np.arange(4), [1, 2, 3, 4], (1, 2, 3, 4), FRAME["x"].array, {"key": np.arange(4)}])
def test_an_input_without_an_index_is_ambiguous_between_two_orders(y):
    with pytest.raises(ValueError, match=r"X and mask have their index in different orders, and y\S* has no index"):
        align_rows(X=FRAME, y=y, mask=SHUFFLED["rare"])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (FRAME.reset_index(drop=True), "its index lacks the label 'a'"),
        (FRAME.iloc[:3], "they have 3 and 4 rows"),
        (FRAME.iloc[[0, 1, 1, 3]], r"their indexes differ, and data\[1\] repeats the label 'b'"),
        (FRAME.set_index("x", append=True), "their indexes have 2 and 1 levels"),
        (FRAME.set_axis(pd.date_range("2020", periods=4, tz="UTC")), "its index lacks the label 'a'"),
    ],
)
def test_unmatched_indexes_are_refused(other, message):
    with pytest.raises(ValueError, match=rf"data\[1\] cannot be aligned with data\[0\]: {message}"):
        align_rows(data=(FRAME, other))


def test_index_levels_are_matched_by_name():
    series = pd.Series(range(4), pd.MultiIndex.from_product([[0, 1], [0, 1]], names=["i", "j"]))
    assert align_rows(a=series, b=series.swaplevel())[1].tolist() == [0, 1, 2, 3]


def test_pandas_is_not_imported():
    code = "import sys, jbias._core.alignment as a; a.align_rows(x=[1], y=(2,)); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
