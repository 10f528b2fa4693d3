"""The audit of Adult in scikit-learn and Fairlearn, with no verdict, proof, zone slice or forecast.

    python benchmarks/audit_script.py adult.data report.html [--fits-only]

It holds out the rows that `jbias audit` holds out, so that the answers can be compared. Every fit starts from the
representative, with the fastest solver and sparse features. Intervals are standard errors, not Fairlearn's much slower
bootstrap. With `--fits-only` it leaves out the training curves, the remedies that need them, and all pictures.
"""

import base64
import copy
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, StandardScaler

RIDGE, CONTROLS = 1e-3, 20

table = pd.read_csv(sys.argv[1], header=None, skipinitialspace=True)
y, female = (table.pop(14) == ">50K").to_numpy(), (table[9] == "Female").to_numpy()
group = y & female
rng, test = np.random.default_rng(0), np.zeros(len(y), bool)
for rows in (np.flatnonzero(~group), np.flatnonzero(group)):
    test[rng.choice(rows, round(0.2 * len(rows)), replace=False)] = True
train, n = ~test, int((~test).sum())
numbers = list(table.select_dtypes("number"))
encoder = make_column_transformer((StandardScaler(), numbers), remainder=OneHotEncoder(handle_unknown="ignore"))
X = sparse.hstack([encoder.fit(table[train]).transform(table), np.ones((len(y), 1))], "csr")
X_train, X_test, y_train, y_test = X[train], X[test], y[train], y[test]

whole = LogisticRegression(alpha=RIDGE * n, solver="newton-cholesky", tol=1e-7, warm_start=True)
features, penalty = X_train[:, :-1], RIDGE * (np.arange(X.shape[1]) < X.shape[1] - 1)
get_theta = lambda model: np.append(model.coef_, model.intercept_)
representative = get_theta(whole.fit(features, y_train))
decided = X_test @ representative > 0


def refit(rows, weight):
    return get_theta(copy.deepcopy(whole).fit(features, y_train, np.where(rows[train], weight, 1.0)))


def metrics(scores, by):
    right = lambda truth, scores: (scores > 0) == truth
    loss = lambda truth, scores: np.logaddexp(0, scores) - truth * scores
    error = lambda values: values.std(ddof=1) / np.sqrt(len(values))
    measures = {
        "accuracy": lambda *pair: right(*pair).mean(),
        "accuracy error": lambda *pair: error(right(*pair)),
        "loss": lambda *pair: loss(*pair).mean(),
        "loss error": lambda *pair: error(loss(*pair)),
    }
    return MetricFrame(metrics=measures, y_true=y_test, y_pred=scores, sensitive_features=by).by_group


def effect(rows):
    theta = refit(rows, 0.0)
    flips = (X_test @ theta > 0) != decided
    return theta, {"all": flips.mean(), "own": flips[rows[test]].mean(), "gap": np.linalg.norm(theta - representative)}


def random_group(strata, rng):
    rows = np.zeros(len(y), bool)
    for stratum, count in zip(*np.unique(strata[group], return_counts=True), strict=True):
        rows[rng.choice(np.flatnonzero(strata == stratum), count, replace=False)] = True
    return rows


def descend(step, epochs, optimum):
    """Gradient descent, until a thousandth of the distance to the optimum is left. Sparse products are fastest."""
    thetas, transposed = [np.zeros(X.shape[1])], X_train.T.tocsr()
    while len(thetas) <= epochs and np.linalg.norm(thetas[-1] - optimum) > 1e-3 * np.linalg.norm(optimum):
        gradient = transposed @ (expit(X_train @ thetas[-1]) - y_train) / n + penalty * thetas[-1]
        thetas.append(thetas[-1] - step @ gradient)
    return np.array(thetas)


stereotype, observed = effect(group)
plain, matched = (pd.DataFrame(effect(random_group(s, rng))[1] for _ in range(CONTROLS)) for s in (test, 2 * y + test))
weights = (2, 5, 10, (~group[train]).sum() / group[train].sum())
remedies = {"none": X_test @ representative} | {f"weight {w:.3g}": X_test @ refit(group, w) for w in weights}
fitted = X_train @ representative
shift = -np.quantile(fitted[group[train]], (fitted[y_train & ~female[train]] <= 0).mean())
remedies["threshold"] = remedies["none"] + shift * female[test]

pictures = []
if "--fits-only" not in sys.argv:
    from matplotlib.figure import Figure

    bound = (X_train.T @ X_train).toarray() / (4 * n) + np.diag(penalty)
    thetas = descend(np.eye(len(bound)) / np.linalg.eigvalsh(bound)[-1], 10**6, representative)
    epochs = np.unique(np.geomspace(1, len(thetas) - 1, 200).round().astype(int))
    scores = X @ thetas[epochs].T
    curves = (scores > 0) == y[:, None], np.logaddexp(0, scores) - y[:, None] * scores
    accuracy = curves[0][train].mean(0)
    loss, rate = curves[1][train].mean(0), y_train.mean()
    improvement = -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate)) - loss
    stop = epochs[np.argmax((accuracy >= 0.99 * accuracy[-1]) & (improvement >= 0.95 * improvement[-1]))]
    remedies["stopped"], remedies["longer"] = (X_test @ thetas[min(k * stop, len(thetas) - 1)] for k in (1, 10))
    remedies["whitened"] = X_test @ descend(np.linalg.inv(bound), stop, representative)[-1]
    axes = [Figure(figsize=(4.8, 3.6)).subplots() for _ in range(4)]
    for ax, curve in zip(axes, curves, strict=False):
        for rows in (train & group, test & group, train & ~group, test & ~group):
            ax.semilogx(epochs, curve[rows].mean(0))
    for frame in (plain, matched, pd.DataFrame([observed])):
        axes[2].plot(frame["gap"], frame["own"], "o")
    for name, own in remedies.items():
        axes[3].plot(*(((own > 0) == y_test)[rows].mean() for rows in (group[test], ~group[test])), "o", label=name)
    for ax in axes:
        ax.figure.savefig(file := io.BytesIO(), format="svg")
        pictures.append(f'<img src="data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}">')

decisions = pd.concat([metrics(X_test @ theta, group[test]) for theta in (stereotype, representative)])
cells = pd.concat({name: metrics(own, 2 * ~female[test] + y_test) for name, own in remedies.items()})
Path(sys.argv[2]).write_text("".join([*(frame.to_html() for frame in (decisions, plain, matched, cells)), *pictures]))
print(json.dumps({**observed, "cells": cells["accuracy"].to_numpy().reshape(-1, 4).tolist()}))
