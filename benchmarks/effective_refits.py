"""How far `effective.estimate` holds on a real table: python -m benchmarks.effective_refits TABLE.csv --help.

The table is halved at random. The theory sees one half. Ridge regression is refitted on subsamples of the other half,
with each group in its proportion, and scored on the rows of that half that were not drawn. The measured risk is that
score less the residual variance of the group's own fit to the whole half. Columns of text are one-hot with their first
level dropped, all columns and the target are standardised, and a column of ones is added.
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.timing import table
from jbias import effective


def refit(X, y, groups, counts, ridge, draws, random):
    """Return the test error of each draw, with shape (draws, joint or separate, K)."""
    members = [np.flatnonzero(groups == j) for j in range(len(counts))]
    errors = np.empty((draws, 2, len(counts)))
    fit = lambda A, b: np.linalg.solve(A.T @ A / len(A) + ridge * np.eye(A.shape[1]), A.T @ b / len(A))
    for draw in range(draws):
        splits = [np.split(random.permutation(rows), [count]) for rows, count in zip(members, counts, strict=True)]
        pooled = np.concatenate([train for train, _ in splits])
        joint = fit(X[pooled], y[pooled])
        for j, (train, test) in enumerate(splits):
            models = np.stack([joint, fit(X[train], y[train])], 1)
            errors[draw, :, j] = (((X @ models)[test] - y[test, None]) ** 2).mean(0)
    return errors


def compare(X, y, groups, sizes, ridges, draws):
    """Yield n, the ridge, the predicted and measured risks, each (2, K), and their test errors' ratio."""
    random = np.random.default_rng(0)
    seen = random.permutation(len(y)) < len(y) // 2
    fit = effective.estimate(X[seen], y[seen], groups[seen])
    floor = effective.estimate(X[~seen], y[~seen], groups[~seen]).noise_var
    print(fit, end="\n\n")
    for n in sizes:
        counts = np.rint(n * fit.counts / fit.counts.sum()).astype(int)
        for ridge in ridges:
            r = fit.predict(counts.sum(), proportions=counts / counts.sum(), ridge=ridge)
            errors = refit(X[~seen], y[~seen], groups[~seen], counts, ridge, draws, random).mean(0)
            predicted = np.array([r.joint.risk, r.separate.risk])
            yield n, ridge, predicted, errors - floor, (predicted + fit.noise_var) / errors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a CSV file with a header")
    parser.add_argument("--target", required=True)
    parser.add_argument("--features", nargs="+", required=True)
    parser.add_argument("--minority", required=True, help="a pandas query, such as \"race != 'White'\"")
    parser.add_argument("--sizes", nargs="+", type=int, default=[25, 100, 400])
    parser.add_argument("--ridges", nargs="+", type=float, default=[1.0, 0.1, 0.001])
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    rows = pd.read_csv(options.table)
    columns = pd.get_dummies(rows[[options.target, *options.features]], drop_first=True, dtype=float)
    y, *features = ((columns - columns.mean()) / columns.std()).to_numpy().T
    X, groups = np.column_stack([*features, np.ones(len(y))]), rows.eval(options.minority).to_numpy(int)
    results = list(compare(X, y, groups, options.sizes, options.ridges, options.draws))
    cell = lambda predicted, measured: f"{predicted:.3f} / {measured:.3f}"
    print("Risk, predicted / measured. The last column is the largest relative miss in test error.\n")
    table(
        ("n", "ridge", "joint, majority", "joint, minority", "separate, majority", "separate, minority", "miss"),
        [(n, f"{ridge:g}", *map(cell, p.flat, m.flat), f"{abs(x - 1).max():.0%}") for n, ridge, p, m, x in results],
    )


if __name__ == "__main__":
    main()
