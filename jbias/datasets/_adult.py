"""The Adult census table (Becker and Kohavi 1996, CC BY 4.0)."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jbias.datasets._dataset import Dataset
from jbias.datasets._files import Archive, Folder, find_file
from jbias.datasets._sampling import thin

ARCHIVE = Archive(
    "https://archive.ics.uci.edu/static/public/2/adult.zip",
    "7537312dd56c2b98035880805ce99e68183a30ee468aa5329d6df0fbb3cc21bb",
)
_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"),
    *("race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"),
]
_NUMBERS = ["age", "fnlwgt", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
_TEXTS = [name for name in _COLUMNS[:-1] if name not in _NUMBERS]
_GROUPS = ("low-income men", "high-income men", "low-income women", "high-income women")
_CHOICES = {"sex": ["Female", "Male"], "income": ["<=50K", ">50K"]}


def adult(folder: Folder = None) -> Dataset:
    """Predict an income above $50,000. The minority is the women who have one: 1,179 of 32,561 rows.

    The six numeric columns are standardised. The eight others are one-hot, with "?" as a category of its own. That
    makes 108 features, and there is no column for an intercept.

    Args:
        folder: where `adult.data` is. By default it is looked for in `JBIAS_DATA`, and otherwise downloaded once.
    """
    table = _read(find_file("adult.data", ARCHIVE, folder))
    data = _encode(table, table, "one-hot")
    return Dataset(data.name, data.X, data.y.astype(float), data.minority, data.feature_names)


def adult_with_test(
    imbalance: float = 1.0, seed: int = 0, *, encoding: str = "one-hot", folder: Folder = None
) -> Dataset:
    """`adult` with the 16,281 rows of `adult.test` held out, and a group for each sex and income."""
    if encoding not in ("one-hot", "codes"):
        raise ValueError(f"encoding must be 'one-hot' or 'codes', but is {encoding!r}.")
    train, test = (_read(find_file(name, ARCHIVE, folder)) for name in ("adult.data", "adult.test"))
    kept = thin(_encode(train, train, encoding), imbalance, seed)
    return dataclasses.replace(kept, test=_encode(test, train, encoding))


def _encode(table: Any, train: Any, encoding: str) -> Dataset:
    """Scales and categories are those of `train`. A category that it lacks gets no 1, or the code -1."""
    seen = {name: sorted(train[name].unique()) for name in _TEXTS}
    codes = np.column_stack([table[name].cat.set_categories(seen[name]).cat.codes for name in _TEXTS])
    one_hot = [f"{name}={value}" for name in _TEXTS for value in seen[name]]
    names = (*_NUMBERS, *(_TEXTS if encoding == "codes" else one_hot))
    X, numbers = np.zeros((len(table), len(names))), train[_NUMBERS]
    X[:, : len(_NUMBERS)] = (table[_NUMBERS] - numbers.mean()) / numbers.std(ddof=0).replace(0, 1)
    if encoding == "codes":
        X[:, len(_NUMBERS) :] = codes
    else:
        starts = np.cumsum([len(_NUMBERS), *map(len, seen.values())])[:-1]
        X[np.nonzero(codes >= 0)[0], (starts + codes)[codes >= 0]] = 1
    rich, women = (table["income"] == ">50K").to_numpy(), (table["sex"] == "Female").to_numpy()
    groups = (2 * women + rich).astype(np.int32)
    return Dataset(
        "Adult", X, rich.astype(np.int32), rich & women, names, groups, _GROUPS, class_names=("<=50K", ">50K")
    )


def _read(path: Path) -> Any:
    import pandas as pd

    advice = "It must be the UCI file: 15 values a row, separated by commas, with no header."
    texts = {place: "category" for place, name in enumerate(_COLUMNS) if name not in _NUMBERS}
    try:
        table = pd.read_csv(path, header=None, dtype=texts, skipinitialspace=True, comment="|", low_memory=False)
    except ValueError as error:
        raise ValueError(f"{path} cannot be read: {str(error).strip()}. {advice}") from error
    if table.shape[1] != len(_COLUMNS):
        raise ValueError(f"{path} has {table.shape[1]} value(s) in its first row. {advice}")
    table = table.dropna(how="all").set_axis(_COLUMNS, axis=1)
    tidy = lambda text: text.strip().removesuffix(".")  # adult.test ends each row with a full stop
    for name in (*_TEXTS, "income"):
        table[name] = table[name].map(tidy, na_action="ignore").astype("category")
    numbers = table[_NUMBERS].apply(pd.to_numeric, errors="coerce").astype(float)
    wrong = table.isna()
    wrong[_NUMBERS] = ~np.isfinite(numbers)
    for name, choices in _CHOICES.items():
        wrong[name] = ~table[name].isin(choices)
    if wrong.any(axis=None):
        row, column = np.argwhere(wrong.to_numpy())[0]
        raise ValueError(f"{path} has '{table.iat[row, column]!s}' as {_COLUMNS[column]} in row {row + 1}. {advice}")
    return table.assign(**numbers)
