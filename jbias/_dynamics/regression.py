"""A user's regression, as one quadratic and one JAX function a group."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbias._core.alignment import align_rows, is_pandas
from jbias._dynamics.arrays import checked
from jbias._dynamics.quadratics import Quadratic
from jbias._losses.groups import checked_mask

ONLY = "minority"  # the name of a minority that was given none


class Group(NamedTuple):
    quadratic: Quadratic
    loss: Callable[[Any], jax.Array]  # on the user's own numbers, so that a certificate is about those
    rows: int | None = None


def groups_of_rows(X: Any, y: Any, minority: Any, ridge: float) -> tuple[Group, dict[Any, Group]]:
    X, y, minority = align_rows(X=X, y=y, minority=minority)
    X = checked("X", X, ("n", "d"), copy=False)  # each group copies its own rows
    (count, size), y = X.shape, checked("y", y, X.shape[:1])
    if size == 0:
        raise ValueError("X has no column. It needs one a parameter, and a column of ones for an intercept.")
    masks = {name: checked_mask(labels) for name, labels in _named(minority).items()}
    if wrong := [len(mask) for mask in masks.values() if len(mask) != count]:
        raise ValueError(f"minority must have one label for each of the {count} rows of X, but has {wrong[0]}.")
    memberships = np.sum(list(masks.values()), 0)
    if memberships.max() > 1:
        raise ValueError(
            f"minority puts row {memberships.argmax()} in more than one group. Make the overlap a group of its own."
        )
    if memberships.all():
        raise ValueError("the minorities mark every row, so the majority group is empty. Check their conditions.")
    ridge = float(checked("ridge", ridge, (), least=0))

    def group(mask: np.ndarray, ridge: float = 0.0) -> Group:
        rows, penalty = (X.compress(mask, 0), y[mask]), Quadratic(np.eye(size), np.zeros(size))
        quadratic = Quadratic.sum([(1 / count, Quadratic.of_rows(*rows)), (ridge, penalty)])
        return Group(quadratic, functools.partial(_loss_of_rows, *rows, count, ridge), len(rows[1]))

    return group(memberships == 0, ridge), {name: group(mask) for name, mask in masks.items()}


def groups_of_hessians(A: Any, B: Any, minority_optimum: Any, stereotype: Any) -> tuple[Group, dict[Any, Group]]:
    A, B, minority_optimum, stereotype = align_rows(A=A, B=B, minority_optimum=minority_optimum, stereotype=stereotype)
    size = len(checked("A", A, ("d", "d")))
    stereotype = np.zeros(size) if stereotype is None else checked("stereotype", stereotype, (size,))
    if _named(B).keys() != _named(minority_optimum).keys():
        raise ValueError("B and minority_optimum must name the same minorities: pass two arrays, or two dicts.")
    optima = {name: checked("minority_optimum", x, (size,)) for name, x in _named(minority_optimum).items()}
    return _bowl("A", A, stereotype), {name: _bowl("B", H, optima[name]) for name, H in _named(B).items()}


def checked_weights(weights: Any, names: list[Any]) -> dict[Any, float]:
    weights = weights.to_dict() if is_pandas(weights) else weights
    given = weights if isinstance(weights, Mapping) else dict.fromkeys(names, weights)
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"weights names {unknown[0]!r}, but the minorities are {names}.")
    return {name: float(checked("weights", given.get(name, 1.0), (), least=0)) for name in names}


def _named(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping) and not value:
        raise ValueError("the dict of minorities is empty. Give it one entry a minority.")
    return value if isinstance(value, Mapping) else {ONLY: value}


# The losses are partial applications of these two, and not closures, so that a problem can be pickled.
def _loss_of_rows(X: np.ndarray, y: np.ndarray, count: int, ridge: float, theta: Any) -> jax.Array:
    theta = jnp.asarray(theta)
    loss = jnp.sum((jnp.matmul(X, theta, precision="highest") - y) ** 2 / 2) / count
    return loss + ridge / 2 * jnp.sum(theta**2) if ridge else loss


def _loss_of_hessian(H: np.ndarray, optimum: np.ndarray, theta: Any) -> jax.Array:
    offset = jnp.asarray(theta) - optimum
    return jnp.sum(offset * jnp.matmul(H, offset, precision="highest")) / 2


def _bowl(name: str, matrix: Any, optimum: np.ndarray) -> Group:
    if is_pandas(matrix) and set(getattr(matrix, "columns", ())) == set(matrix.index) and matrix.index.is_unique:
        matrix = matrix.loc[:, matrix.index]  # the columns follow the aligned rows
    H = checked(name, matrix, optimum.shape * 2)
    scales = np.sqrt(np.where(np.diag(H) > 0, np.diag(H), abs(H).max(initial=0) or 1))
    unit = H / np.outer(scales, scales)
    values, vectors = np.linalg.eigh(unit)
    if not len(H) or abs(unit - unit.T).max() > 1e-12 or values[0] < -1e-12:
        raise ValueError(f"{name} must be a Hessian of least squares: symmetric, with no negative eigenvalue.")
    values[values < 4 * len(H) * math.ulp(values[-1])] = 0  # the root of a rounding error would look like data
    root = np.sqrt(values)[:, None] * vectors.T * scales
    factor = Quadratic.of_rows(root, np.zeros(len(H))).factor
    return Group(Quadratic(factor, factor @ optimum), functools.partial(_loss_of_hessian, H, optimum))
