"""`estimate`: the theory's inputs, from a table of grouped regression data."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jbias._core.alignment import align_rows, is_pandas
from jbias._core.result import Result
from jbias.effective import _inputs as inputs
from jbias.effective._results import Risks
from jbias.effective._risks import risks

_SPARE = 2  # rows that a group needs beyond its rank, for its noise to be estimated at all


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate(Result):
    """A population with the second moments of a table. Every array has the group on its first axis.

    Attributes:
        names: the groups' labels, sorted.
        counts: their numbers of rows.
        feature_cov: (K, d, d), the mean of x x' in each group. The features are not centred.
        true_weights: (K, d), each group's own least-squares fit.
        noise_var: the variance of its residuals. A mean squared error on new rows is this plus the risk.
        resolution: the risk that this fit owes to noise. Risks and gaps of this size or less are not resolved.
        leverage: the mean of (x' Sigma^-1 x)^2 over its value for Gaussian features. Far above 1, rare or heavy-tailed
            features make the theory unreliable.
    """

    names: tuple[Any, ...]
    counts: np.ndarray
    feature_cov: np.ndarray
    true_weights: np.ndarray
    noise_var: np.ndarray
    resolution: np.ndarray
    leverage: np.ndarray

    def setting(self, n: Any = None, proportions: Any = None) -> dict[str, Any]:
        """Return the keywords of `risks`, `simulate`, `tune` and `catch_up` for training on n rows.

        By default n and the groups' proportions are those of the table. A Series of proportions is indexed by `names`.
        """
        if is_pandas(proportions) and proportions.ndim == 1:
            names = type(proportions)(self.counts, index=list(self.names))
            proportions = align_rows(names=names, proportions=proportions)[1].to_numpy()
        rows = self.counts.sum() if n is None else inputs.numbers("n", n, sign="positive")
        return {
            "proportions": self.counts / self.counts.sum() if proportions is None else proportions,
            "feature_cov": self.feature_cov,
            "weight_cov": 0.0,
            "shift_cov": 0.0,
            "noise_var": self.noise_var,
            "true_weights": self.true_weights,
            "phi": self.true_weights.shape[1] / rows,
        }

    def predict(self, n: Any = None, *, proportions: Any = None, **options: Any) -> Risks:
        """Return the risks after training on n rows, which can be an array. `options` go to `risks`."""
        return risks(**self.setting(n, proportions), **options)

    def __str__(self) -> str:
        lines = [f"{len(self.names)} groups, {self.true_weights.shape[1]} features"]
        for j, name in enumerate(self.names):
            lines.append(
                f"{name}: {self.counts[j]} rows, noise {self.noise_var[j]:.4g}, resolution {self.resolution[j]:.2g}, "
                f"leverage {self.leverage[j]:.2g}"
            )
        return "\n".join(lines)


def estimate(X: Any, y: Any, groups: Any) -> Estimate:
    """Estimate each group's covariance, true weights and noise, to predict the risks at other sizes and penalties.

    Each group needs more rows than its features have rank, and should have many times more. No intercept is added:
    append a column of ones, which the ridge then penalises too. Standardise the columns as the model will see them.

    Args:
        X: (n, d), the features.
        y: (n,), the targets.
        groups: (n,), a label for each row: numbers, booleans or strings. pandas inputs are aligned by index.

    >>> import numpy as np
    >>> from jbias import effective
    >>> random = np.random.default_rng(0)
    >>> X, minority = random.normal(size=(20000, 10)), np.arange(20000) < 2000
    >>> fit = effective.estimate(X, X[:, 0] + minority * X[:, 1] + random.normal(size=20000), minority)
    >>> fit.predict(n=100, ridge=0.1).joint.risk.round(1).tolist()
    [0.1, 0.9]
    """
    if isinstance(groups, Mapping):
        raise TypeError(f"groups must have one label per row, but is a dict with the keys {list(groups)[:8]}.")
    X, y, groups = align_rows(X=X, y=y, groups=groups)
    X, y, labels = inputs.numbers("X", X), inputs.numbers("y", y), np.asarray(groups)
    if X.ndim != 2 or not X.size or y.shape != X.shape[:1] or labels.shape != y.shape:
        raise ValueError(
            f"X, y and groups must have shapes (n, d), (n,) and (n,), but have {X.shape}, {y.shape} and {labels.shape}."
        )
    try:
        names, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    except TypeError:
        raise ValueError("groups mixes labels of different types, or has missing ones. Fill or drop those.") from None
    if (names != names).any():
        raise ValueError("groups has missing labels (NaN). Fill them, or drop those rows.")
    fits = [_fit(name, X[index == j], y[index == j]) for j, name in enumerate(names.tolist())]
    return Estimate(tuple(names.tolist()), counts, *map(np.array, zip(*fits, strict=True)))


def _fit(name: Any, X: np.ndarray, y: np.ndarray) -> tuple[Any, ...]:
    covariance = X.T @ X / len(X)
    values, vectors = inputs.spectrum(covariance)
    rank, scale = len(values), np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    if rank < len(inputs.spectrum(covariance / np.outer(scale, scale))[0]):
        raise ValueError(f"The columns of X differ too much in scale for float64 in group {name!r}. Standardise them.")
    if rank == 0:
        raise ValueError(f"All features are zero in group {name!r}. Add a column of ones, or leave the group out.")
    if len(X) < rank + _SPARE:
        raise ValueError(
            f"Group {name!r} has {len(X)} rows for features of rank {rank}, so its noise cannot be told from its "
            "signal. Merge it with another group, or use fewer features."
        )
    whitening = vectors / np.sqrt(values)
    white = X @ whitening
    coefficients = y @ white / len(X)
    coefficients += (y - white @ coefficients) @ white / len(X)  # a second pass repairs the rounding of the first
    noise = ((y - white @ coefficients) ** 2).sum() / (len(X) - rank)
    leverage = (np.vecdot(white, white) ** 2).mean() / (rank * (rank + 2))
    return covariance, whitening @ coefficients, noise, noise * rank / len(X), leverage
