"""A small table in which the rural rows follow a rule of their own, and a reference fit."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge


def loans(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    rural = np.arange(rows) % 5 == 0
    income, debt = rng.normal(50, 10, rows).round(2), rng.normal(0, 1, rows).round(4)
    score = (income - 50) / 10 + np.where(rural, 2, -1) * debt + rng.normal(0, 0.4, rows)
    return pd.DataFrame(
        {
            "area": np.where(rural, "rural", rng.choice(["city", "suburb"], rows)),
            "income": income,
            "debt": debt,
            "age": rng.integers(18, 80, rows),
            "repaid": np.where(score > 0, "yes", "no"),
        }
    )


def fit_reference(X, y, weight, ridge, is_numeric=False):
    """Fit scikit-learn to `X`, whose last column of ones becomes its unpenalised intercept, and return theta."""
    if is_numeric:
        model = Ridge(ridge * len(y))
    else:
        solver = "newton-cholesky" if len(set(y)) == 2 else "newton-cg"
        model = LogisticRegression(alpha=ridge * len(y), solver=solver, tol=1e-12)
    model.fit(X[:, :-1], y, np.asarray(weight, float))
    return np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)]).ravel()
