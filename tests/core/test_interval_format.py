import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jbias import Interval


@pytest.mark.parametrize(
    ("interval", "spec", "expected"),
    [
        (Interval(0.12349, 0.12349), ".3f", "[0.123, 0.124]"),
        (Interval(-0.12341, 0.5), "+.3f", "[-0.124, +0.500]"),
        (Interval(0.1, 0.1), "f", "[0.100000, 0.100001]"),
        (Interval(0.12345, 0.12345), ".1%", "[12.3%, 12.4%]"),
        (Interval(1234.5, 1234.5), ",.0f", "[1,234, 1,235]"),
        (Interval(0.0, math.inf), ".2f", "[0.00, inf]"),
        (Interval(1.0, 2.0), ">8", "  [1, 2]"),
        (Interval(1.0, 2.0), "", "[1, 2]"),
    ],
)
def test_formats(interval, spec, expected):
    assert format(interval, spec) == expected


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(1, 25), st.sampled_from(["e", "f", "g", ""]))
def test_a_formatted_interval_contains_the_interval(value, precision, kind):
    lo, hi = map(Fraction, format(Interval(value, value), f".{precision}{kind}")[1:-1].split(", "))
    assert lo <= Fraction(value) <= hi
