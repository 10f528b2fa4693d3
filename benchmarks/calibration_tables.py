"""Random tables with a known truth, for the calibration of the audit's verdict.

Every table has a target `y`. A synthetic one has 3,000 rows, five standard normal features, and a group of about 10%
with a column of its own. A real one takes its features from a sample of a public table.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

ROW_COUNT = 3000
COEFFICIENTS = np.array([1.0, -0.8, 0.6, 0.4, 0.0])
Rng = np.random.Generator
Sample = tuple[pd.DataFrame, Any]  # a table and the `minority` argument


class Scenario(NamedTuple):
    name: str
    is_null: bool
    generate: Callable[[Rng], Sample]
    model: str = "linear"


def draw_target(rng: Rng, kind: str, score: np.ndarray, X: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Draw labels or values whose distribution is determined by `score`, in the way that `kind` names."""
    count = len(score)
    match kind:
        case "binary":
            return rng.random(count) < expit(score)
        case "flipped":
            return (rng.random(count) < expit(3 * score)) ^ (rng.random(count) < 0.1)
        case "noiseless":
            return score > 0
        case "classes":
            logits = np.column_stack([score, X[:, 1] - X[:, 4], 0.5 * X[:, 2], np.zeros(count)])
            return np.array(list("abcd"))[(logits + rng.gumbel(size=logits.shape)).argmax(1)]
        case "normal":
            return score + 2 * rng.normal(size=count)
        case "heteroscedastic":
            return score + rng.normal(size=count) * np.where(group, 3, 1) * np.exp(X[:, 0] / 2)
        case "heavy-tailed":
            return score + rng.standard_t(2, count) * np.where(group, 2, 1)
        case "skewed":
            return score + (rng.lognormal(size=count) - np.exp(0.5)) * np.where(group, 2, 1)
        case "counts":
            return rng.poisson(np.exp(1 + score / 2))
    raise ValueError(f"kind must name a target distribution, got {kind!r}.")


def make_synthetic(
    rng: Rng,
    target: str = "binary",
    *,
    placement: str = "random",
    is_nonlinear: bool = False,
    shift: float = 0.0,
    slope: float = 0.0,
    rates: tuple[float, float] | None = None,
    definition: str = "column",
    row_count: int = ROW_COUNT,
) -> Sample:
    """`shift` is added to the group's score, and `slope` to its first coefficient. `rates` are the others' and its."""
    X, group = rng.normal(size=(row_count, len(COEFFICIENTS))), rng.random(row_count) < 0.1
    if placement == "boundary":
        X[group] -= 0.7 * np.outer(X[group] @ COEFFICIENTS, COEFFICIENTS) / (COEFFICIENTS @ COEFFICIENTS)
    elif placement == "shifted":
        X[group] += [-1.0, 0.5, 0.0, 0.0, 1.0]
    elif placement == "threshold":
        group = X[:, 2] >= 1.25
    score = X @ COEFFICIENTS + group * (shift + slope * X[:, 0])
    if is_nonlinear:
        score += X[:, 0] * X[:, 1] + 1.5 * abs(X[:, 4]) - 1.2
    y = rng.random(row_count) < np.take(rates, group) if rates else draw_target(rng, target, score, X, group)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y.astype(int) if y.dtype == bool else y)
    if placement == "threshold":
        return table, "x2>=1.25"
    if definition == "mask with label":
        return table, group & y
    if definition == "losses":
        losses = np.logaddexp(0, score) - y * score
        return table, losses > np.quantile(losses, 0.9)
    table["group"] = np.where(group, "F", "M") if rng.random() < 0.5 else 1 + group
    conditions = [f"group={table['group'][group.argmax()]}"]
    return table, conditions + ["y=1"] * (definition == "column with label")


def make_repeated_subjects(rng: Rng, shift: float = 0.0) -> Sample:
    """300 subjects of 10 rows, each with a random effect on its logit. The group consists of whole subjects."""
    subjects = np.repeat(np.arange(300), 10)
    X, group = rng.normal(size=(len(subjects), len(COEFFICIENTS))), (rng.random(300) < 0.1)[subjects]
    score = X @ COEFFICIENTS + 1.5 * rng.normal(size=300)[subjects] + shift * group
    y = 1 * draw_target(rng, "binary", score, X, group)
    return pd.DataFrame(X).add_prefix("x").assign(subject=subjects, group=1 + group, y=y), "group=2"


def make_age_threshold(rng: np.random.Generator, shift: float = 0.0) -> Sample:
    """The logit peaks at age 48 for all rows, and the group is those aged 65 or more, with `shift` added."""
    age, other = np.clip(rng.gamma(9, 4.8, 3000), 18, 90).round(), rng.normal(size=3000)
    logits = 1 - ((age - 48) / 18) ** 2 + other + shift * (age >= 65)
    return pd.DataFrame({"age": age, "x": other, "y": (rng.logistic(size=3000) < logits).astype(int)}), "age>=65"


def make_age_effect(rng: Rng, shift: float = 0.0) -> Sample:
    """The logit peaks at age 48 for all rows, and the group is younger. `shift` is added to the group's logit."""
    X, group = rng.normal(size=(ROW_COUNT, len(COEFFICIENTS))), rng.random(ROW_COUNT) < 0.1
    age = rng.normal(np.where(group, 30, 45), np.where(group, 8, 13)).clip(18, 90).round()
    y = 1 * draw_target(rng, "binary", X @ COEFFICIENTS + 1 - ((age - 48) / 16) ** 2 + shift * group, X, group)
    return pd.DataFrame(X).add_prefix("x").assign(age=age, group=1 + group, y=y), "group=2"


def make_logarithmic_effect(rng: Rng) -> Sample:
    """The logit is linear in the logarithm of `x0`, which is lower in the group."""
    table, minority = make_synthetic(rng, placement="shifted")
    return table.assign(x0=np.exp(10 + table["x0"])), minority


def make_duplicated_rows(rng: Rng, shift: float = 0.0) -> Sample:
    table, minority = make_synthetic(rng, shift=shift, row_count=ROW_COUNT // 2)
    return pd.concat([table, table], ignore_index=True), minority


@functools.cache
def load_public_table(name: str) -> pd.DataFrame:
    """Read a table from JBIAS_DATA, with its usual target renamed to `y`."""
    directory = Path(os.environ["JBIAS_DATA"])
    if name == "adult":
        table = pd.read_csv(directory / "adult.data", names=range(1, 16), skipinitialspace=True).add_prefix("c")
        return table.rename(columns={"c9": "race", "c10": "sex", "c15": "y"})
    if name == "german":
        table = pd.read_csv(directory / "german.data", names=range(1, 22), sep=" ").add_prefix("c")
        return table.rename(columns={"c21": "y"})
    table = pd.read_csv(directory / "law_data.csv", index_col=0)
    return table.rename(columns={"ZFYA" if name == "law grades" else "first_pf": "y"})


def sample_public_table(rng: Rng, name: str) -> pd.DataFrame:
    table = load_public_table(name)
    return table.sample(min(len(table), ROW_COUNT), random_state=rng).reset_index(drop=True)


def make_random_group(rng: Rng, name: str, fraction: float = 0.1, label: str | None = None) -> Sample:
    """Real features and real labels, with a group drawn independently of both."""
    table = sample_public_table(rng, name)
    table["group"] = 1 + (rng.random(len(table)) < fraction)
    return table, ["group=2", *([f"y={label}"] if label else [])]


@functools.cache
def fit_true_scores(name: str, column: str) -> np.ndarray:
    """Return the logits of a logistic regression of the real labels on every column except `column`."""
    from sklearn.linear_model import LogisticRegression

    table = load_public_table(name)
    features = table.drop(columns=["y", column])
    numeric = features.select_dtypes("number")
    X = pd.get_dummies(features.assign(**((numeric - numeric.mean()) / numeric.std())))
    return LogisticRegression(solver="newton-cholesky").fit(X, table["y"]).decision_function(X)


def make_real_group(rng: Rng, name: str, column: str, value: str, shift: float = 0.0, label: bool = False) -> Sample:
    """Real features and a real group, with labels drawn from a rule that ignores `column`, plus the group's `shift`."""
    table = load_public_table(name)
    indices = rng.choice(len(table), min(len(table), ROW_COUNT), replace=False)
    table = table.iloc[indices].reset_index(drop=True)
    scores = fit_true_scores(name, column)[indices] + shift * (table[column] == value)
    return table.assign(y=1 * (rng.random(len(table)) < expit(scores))), [f"{column}={value}", *["y=1"] * label]


def _make_scenarios() -> list[Scenario]:
    synthetic = lambda *args, **options: lambda rng: make_synthetic(rng, *args, **options)
    random_group = lambda *args, **options: lambda rng: make_random_group(rng, *args, **options)
    real_group = lambda *args, **options: lambda rng: make_real_group(rng, *args, **options)
    nulls = {
        "Random group": synthetic(),
        "Same rule, nearer the boundary": synthetic(placement="boundary"),
        "Random group, nonlinear rule": synthetic(is_nonlinear=True),
        "Same rule, shifted features": synthetic(placement="shifted"),
        "Shifted features, nonlinear rule": synthetic(placement="shifted", is_nonlinear=True),
        "A younger group, one quadratic effect of age": make_age_effect,
        "Shifted features, one logarithmic effect": make_logarithmic_effect,
        "Random group, every row duplicated": make_duplicated_rows,
        "Nearer the boundary, 10% of labels flipped": synthetic("flipped", placement="boundary"),
        "Nearer the boundary, noiseless labels": synthetic("noiseless", placement="boundary"),
        "`age>=65`, one quadratic effect of age": make_age_threshold,
        "A threshold on a predictive feature": synthetic(placement="threshold"),
        "Random group, a rate of 2% in both": synthetic(rates=(0.02, 0.02)),
        "Shifted features, 200 rows": synthetic(placement="shifted", row_count=200),
        "Shifted features and one label": synthetic(placement="shifted", definition="column with label"),
        "A random mask within one label": synthetic(definition="mask with label"),
        "A mask of the highest losses": synthetic(definition="losses"),
        "Random subjects with correlated rows": make_repeated_subjects,
        "Four classes, random group, nonlinear rule": synthetic("classes", is_nonlinear=True),
        "Four classes, shifted features": synthetic("classes", placement="shifted"),
        "Numeric, random group, nonlinear rule": synthetic("normal", is_nonlinear=True),
        "Numeric, shifted features, heteroscedastic": synthetic("heteroscedastic", placement="shifted"),
        "Numeric, shifted features, Student's t noise": synthetic("heavy-tailed", placement="shifted"),
        "Numeric, shifted features, log-normal noise": synthetic("skewed", placement="shifted"),
        "Numeric, shifted features, log-normal noise, 600 rows": synthetic(
            "skewed", placement="shifted", row_count=600
        ),
        "Numeric, shifted features, Poisson counts": synthetic("counts", placement="shifted"),
        "Adult, random group": random_group("adult"),
        "Adult, random group with high income": random_group("adult", 0.3, ">50K"),
        "Adult, women, labels redrawn": real_group("adult", "sex", "Female"),
        "Adult, women with label 1, labels redrawn": real_group("adult", "sex", "Female", label=True),
        "German credit, random group of 4%": random_group("german", 0.04),
        "German credit, `A202`, labels redrawn": real_group("german", "c20", "A202"),
        "Law school, random group": random_group("law"),
        "Law school, Black students, labels redrawn": real_group("law", "race", "Black"),
        "Law school grades, random group": random_group("law grades"),
    }
    network_nulls = {
        "Network, random group, nonlinear rule": synthetic(is_nonlinear=True),
        "Network, shifted features, nonlinear rule": synthetic(placement="shifted", is_nonlinear=True),
        "Network, numeric, shifted features, nonlinear rule": synthetic(
            "normal", placement="shifted", is_nonlinear=True
        ),
        "Network, law school, Black students, labels redrawn": real_group("law", "race", "Black"),
    }
    effects = {
        "Logit shifted by 1": synthetic(shift=1),
        "One slope changed by 1": synthetic(slope=-1),
        "`age>=65`, logit shifted by 2": lambda rng: make_age_threshold(rng, 2),
        "A younger group, logit shifted by 1": lambda rng: make_age_effect(rng, 1),
        "Every row duplicated, logit shifted by 1": lambda rng: make_duplicated_rows(rng, 1),
        "A rate of 8% against 2%": synthetic(rates=(0.02, 0.08)),
        "Logit shifted by 1, group with one label": synthetic(shift=-1, definition="column with label"),
        "Correlated rows, logit shifted by 1": lambda rng: make_repeated_subjects(rng, 1),
        "Four classes, one logit shifted by 1": synthetic("classes", shift=1),
        "Numeric, shifted by half the noise's deviation": synthetic("normal", shift=1),
        "Numeric, shifted by 1, Student's t noise": synthetic("heavy-tailed", shift=1),
        "Adult, women, logit shifted by 1": real_group("adult", "sex", "Female", -1),
        "Law school, Black students, logit shifted by 1": real_group("law", "race", "Black", -1),
    }
    network_effects = {
        "Network, nonlinear rule, logit shifted by 1": synthetic(is_nonlinear=True, shift=1),
        "Network, nonlinear rule, one slope changed by 1": synthetic(is_nonlinear=True, slope=-1),
    }
    parts = (nulls, True, "linear"), (effects, False, "linear")
    parts += (network_nulls, True, "network"), (network_effects, False, "network")
    return [Scenario(name, is_null, each, model) for named, is_null, model in parts for name, each in named.items()]


SCENARIOS = {scenario.name: scenario for scenario in _make_scenarios()}
