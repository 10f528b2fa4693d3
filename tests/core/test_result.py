import dataclasses
import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jbias
from jbias._core.result import format_down, format_up

finite = st.floats(allow_nan=False, allow_infinity=False)


@given(finite, st.integers(1, 17))
def test_bounds_print_outward(value, digits):
    lo, hi = Fraction(format_down(value, digits)), Fraction(format_up(value, digits))
    assert lo <= Fraction(value) <= hi
    assert hi - lo <= abs(Fraction(value)) * Fraction(10) ** (1 - digits)


def test_an_interval_is_not_rounded_to_the_type_of_a_value():
    interval = jbias.Interval(0.1 - 1e-12, 0.1 + 1e-12)
    assert 0.1 in interval and np.float64(0.1) in interval and np.float32(0.1) not in interval


@given(finite, finite)
def test_a_printed_interval_holds_the_interval(a, b):
    interval = jbias.Interval(min(a, b), max(a, b))
    lo, hi = map(Fraction, str(interval).strip("[]").split(", "))
    assert lo <= Fraction(interval.lo) and Fraction(interval.hi) <= hi


def test_results_are_frozen_and_plain():
    interval = jbias.Interval(1.0, float("inf"))
    assert 2 in interval and 0.5 not in interval and not isinstance(interval, tuple)
    assert json.dumps(interval.to_dict(), allow_nan=False) == '{"lo": 1.0, "hi": null}'
    with pytest.raises(dataclasses.FrozenInstanceError):
        interval.lo = 0.0


def test_import_changes_no_setting_and_loads_nothing_heavy():
    script = """
import sys, jax
before = dict(jax.config.values)
import jbias
needs_them = {"plot", "models", "train", "sweep", "stereotype_gap", "load_run", "Run", "Sweep"}
assert all(getattr(jbias, name) for name in jbias.__all__ if name not in needs_them)
assert all(jax.config.values[key] == value for key, value in before.items())
assert not {"flax", "matplotlib", "pandas", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_version_is_that_of_the_citation():
    assert f"\nversion: {jbias.__version__}\n" in (Path(__file__).parents[2] / "CITATION.cff").read_text("utf-8")
