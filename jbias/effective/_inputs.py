"""A user's arguments, checked and put in one form: the covariances, and the grid of everything that broadcasts."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jbias._core.alignment import is_pandas
from jbias._core.checks import is_traced

EPS = float(np.finfo(float).eps)
NULL = 1e-12  # an eigenvalue of a matrix below this fraction of its largest counts as zero
_SLIP = 1e-6  # what rounding to float32 can do to a sum, a symmetry or an eigenvalue


@dataclasses.dataclass(frozen=True)
class Population:
    """Either all covariances are eigenvalues, on atoms with these `fractions`, or all are dense and it is None."""

    features: np.ndarray  # (K, D) or (K, d, d)
    common: np.ndarray  # Theta
    shifts: np.ndarray  # Delta_j
    means: np.ndarray | None  # (K, d), the part of the true weights that is not random
    fractions: np.ndarray | None

    @property
    def null_risk(self) -> np.ndarray:
        """Each group's risk when every weight is zero."""
        prior, means = self.common + self.shifts, self.means
        if self.fractions is not None:
            return (self.features * (prior * self.fractions + (0 if means is None else means**2))).sum(1)
        fixed = 0 if means is None else np.einsum("ki,kij,kj->k", means, self.features, means)
        return (self.features * prior).sum((1, 2)) / len(self.common) + fixed


class Grid(NamedTuple):
    """The settings, broadcast to one shape. The first three have one more axis, for the group."""

    proportions: np.ndarray
    group_weights: np.ndarray
    noise_var: np.ndarray
    phi: np.ndarray
    psi: np.ndarray | None
    ridge: np.ndarray
    time: np.ndarray | None


def numbers(name: str, value: Any, *, sign: str = "", infinite: bool = False) -> np.ndarray:
    """Return `value` in float64. `sign` is "positive", "zero or more", or empty for any."""
    if is_traced(value):
        raise TypeError(f"{name} is traced. Call this outside jit, vmap and grad: it batches over arrays itself.")
    try:
        if value is None or np.iscomplexobj(value) or np.asarray(value).dtype.kind in "SU":
            raise TypeError
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a real number or a rectangular array of them, but is {value!r:.80}.") from None
    if not (~np.isnan(array) if infinite else np.isfinite(array)).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    if sign and not (array > 0 if sign == "positive" else array >= 0).all():
        raise ValueError(f"{name} must be {sign}, but holds {array.min():g}.")
    return array


def shares(name: str, value: Any) -> np.ndarray:
    """Return positive numbers that sum to 1 along the last axis."""
    array = numbers(name, value, sign="positive")
    if array.ndim == 0:
        raise ValueError(f"{name} must be a list that sums to 1, such as [0.9, 0.1], but is {value!r}.")
    total = array.sum(-1, keepdims=True)
    if (wrong := abs(total - 1) > _SLIP).any():
        raise ValueError(f"{name} must sum to 1, but sum to {total[wrong][0]:.8g}. Divide them by their sum.")
    return array / total


def check_group_order(
    proportions: Any, group_weights: Any, noise_var: Any, feature_cov: Any, true_weights: Any
) -> None:
    """Refuse pandas inputs that label the groups differently. Results number the groups, so none is reordered."""
    last_axis = {"proportions": proportions, "group_weights": group_weights, "noise_var": noise_var}
    first_axis = {"feature_cov": feature_cov, "true_weights": true_weights}
    labels = [(name, list(value.axes[-1])) for name, value in last_axis.items() if is_pandas(value)]
    labels += [(name, list(value.index)) for name, value in first_axis.items() if is_pandas(value)]
    for name, order in labels[1:]:
        if order != labels[0][1]:
            raise ValueError(
                f"{name} has the groups {order[:8]} in its index, but {labels[0][0]} has {labels[0][1][:8]}. "
                "Put all inputs in one order, for example with .sort_index()."
            )


def grid(proportions: Any, group_weights: Any, noise_var: Any, phi: Any, psi: Any, ridge: Any, time: Any) -> Grid:
    by_group = {
        "proportions": shares("proportions", proportions),
        "group_weights": numbers("group_weights", 1 if group_weights is None else group_weights, sign="positive"),
        "noise_var": numbers("noise_var", noise_var, sign="zero or more"),
    }
    groups = by_group["proportions"].shape[-1]
    for name, array in by_group.items():
        if array.shape[-1:] not in ((), (groups,)):
            raise ValueError(f"{name} must have an entry for each of {groups} groups, but has shape {array.shape}.")
    others = {
        "phi": numbers("phi", phi, sign="positive"),
        "psi": None if psi is None else numbers("psi", psi, sign="positive"),
        "ridge": numbers("ridge", ridge, sign="zero or more"),
        "time": None if time is None else numbers("time", time, sign="zero or more", infinite=True),
    }
    shapes = {name: x.shape[:-1] for name, x in by_group.items()}
    shapes |= {name: x.shape for name, x in others.items() if x is not None}
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"These shapes do not broadcast: {listed}. For a grid, give one as x[:, None].") from None
    fields: list[Any] = [np.broadcast_to(x, (*shape, groups)) for x in by_group.values()]
    fields += [None if x is None else np.broadcast_to(x, shape) for x in others.values()]
    return Grid(*fields)


def population(
    groups: int, feature_cov: Any, weight_cov: Any, shift_cov: Any, true_weights: Any, fractions: Any
) -> Population:
    features = numbers("feature_cov", feature_cov)
    if features.ndim not in (2, 3) or len(features) != groups or not features.size:
        raise ValueError(
            f"feature_cov must have shape ({groups}, D) for eigenvalues or ({groups}, d, d) for matrices, as there are "
            f"{groups} proportions, but has shape {features.shape}. Multiples of the identity look like [[0.5], [1.0]]."
        )
    size = features.shape[-1]
    covariances = [
        _covariance("feature_cov", features, (groups,), size),
        _covariance("weight_cov", weight_cov, (), size)[None],
        _covariance("shift_cov", 0 if shift_cov is None else shift_cov, (groups,), size),
    ]
    if not covariances[0].reshape(groups, -1).any(1).all():
        raise ValueError("feature_cov is zero for a group, which then has no features. Leave that group out.")
    means = None if true_weights is None else numbers("true_weights", true_weights)
    if means is not None and means.shape != (groups, size):
        raise ValueError(f"true_weights must have shape {(groups, size)}, a row a group, but has {means.shape}.")
    dense = any(array.ndim == 3 for array in covariances)
    if fractions is not None:
        fractions = shares("fractions", fractions)
        if dense or means is not None:
            raise ValueError("fractions go with eigenvalues only. Leave them out with matrices or true_weights.")
        if fractions.shape != (size,):
            raise ValueError(f"fractions must have shape {(size,)}, one an eigenvalue, but has {fractions.shape}.")
    elif dense:
        covariances = [array if array.ndim == 3 else array[..., None] * np.eye(size) for array in covariances]
    else:
        fractions = np.full(size, 1 / size)
    return Population(covariances[0], covariances[1][0], covariances[2], means, fractions)


def _covariance(name: str, value: Any, lead: tuple[int, ...], size: int) -> np.ndarray:
    array = numbers(name, value)
    if array.shape in ((), (*lead, size)):
        if array.min() < 0:
            raise ValueError(f"{name} has a negative eigenvalue, {array.min():g}. A covariance has none.")
        return np.broadcast_to(array, (*lead, size))
    if array.shape != (*lead, size, size):
        raise ValueError(
            f"{name} must have shape {(*lead, size)} for eigenvalues or {(*lead, size, size)} for matrices, to match "
            f"feature_cov, but has shape {array.shape}."
        )
    slip = _SLIP * abs(array).max((-2, -1))
    if (abs(array - array.mT).max((-2, -1)) > slip).any():
        raise ValueError(f"{name} is not symmetric. Pass a covariance matrix, not a factor of one.")
    if ((least := np.linalg.eigvalsh(array)[..., 0]) < -slip).any():
        raise ValueError(f"{name} has a negative eigenvalue, {least.min():g}. A covariance has none.")
    return (array + array.mT) / 2


def spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of a covariance that stand above rounding, and their eigenvectors."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > max(NULL * values[-1], -4 * values[0])  # a negative one shows the size of the noise
    return values[kept], vectors[:, kept]


def root(matrix: np.ndarray) -> np.ndarray:
    """Return F with F F' = matrix, and as many columns as its rank."""
    values, vectors = spectrum(matrix)
    return vectors * np.sqrt(values)
