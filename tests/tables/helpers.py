"""Synthetic tables and shortcuts for the tests of the table reader."""

import numpy as np
import pandas as pd

from jbias._audit.study import prepare_study
from jbias._tables.groups import get_condition_strings
from jbias._tables.options import ColumnSelection, ReadOptions
from jbias._tables.reading import read_table


def make_loan_book(row_count=300, seed=0):
    """Return a table with an identifier, accents, integers above and below 1,000, decimals and dates."""
    rng = np.random.default_rng(seed)
    income = np.append(rng.integers(1000, 90_000, row_count - 2), [950, 916])
    return pd.DataFrame(
        {
            "name": [f"Client {number}" for number in range(row_count)],
            "region": rng.choice(["Bretagne", "Île-de-France", "Rhône-Alpes", "Réunion"], row_count),
            "sex": rng.choice(["Female", "Male"], row_count, p=[0.25, 0.75]),
            "age": rng.integers(18, 80, row_count),
            "income": income,
            "rate": rng.uniform(1, 15, row_count).round(2),
            "opened": (np.datetime64("2020-01-01") + rng.integers(0, 1400, row_count).astype("m8[D]")).astype(str),
            "repaid": np.where(income + rng.normal(0, 30_000, row_count) > 45_000, "yes", "no"),
        }
    )


def prepare_source(source, target="repaid", minority="sex=Female", **options):
    """Read and prepare a DataFrame or a path with the keywords of `jbias.audit`."""
    read_options = ReadOptions(**{key: options.pop(key) for key in list(options) if key in ReadOptions.__annotations__})
    selected = {key: options[key] for key in ColumnSelection._fields if key in options}
    selection = ColumnSelection(target, get_condition_strings(minority), **selected)
    return prepare_study(read_table(source, read_options, selection), target, minority, **options)


def assert_same_study(actual, expected):
    assert actual.features == expected.features
    np.testing.assert_allclose(actual.X, expected.X, atol=1e-12)
    np.testing.assert_array_equal(actual.targets, expected.targets)
    np.testing.assert_array_equal(actual.minority, expected.minority)


def get_roles(study):
    return {treatment.column: treatment.role for treatment in study.treatments}
