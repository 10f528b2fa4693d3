"""The losses L1 + w L0 in plain floats: values, gradients, and factored Hessians."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbias._curvature.hessian import dense_hessian
from jbias._curvature.operator import run
from jbias._losses.loss import Loss
from jbias._losses.structure import Derived, Structure

_EPSILON = float(np.finfo(float).eps)


class Family:
    def __init__(self, majority: Loss, minority: Loss) -> None:
        self.losses = majority, minority
        self._point: np.ndarray | None = None
        self._parts: list[np.ndarray] = []

    def parts(self, x: np.ndarray, count: int = 2) -> list[np.ndarray]:
        """For L1 and then L0, one array: the value, followed by the gradient."""
        if x is not self._point:  # one stage of the search starts where the last one stopped
            self._point, self._parts = x, []
        missing = self.losses[len(self._parts) : count]
        self._parts += map(np.asarray, [loss.structure.kernel(value_and_gradient)(loss.data, x) for loss in missing])
        return self._parts[:count]

    def evaluate(self, weight: float, x: np.ndarray) -> tuple[float, np.ndarray]:
        parts = self.parts(x, 2 if weight else 1)
        both = parts[0] + weight * parts[1] if weight else parts[0]
        return float(both[0]), both[1:]

    def curvature(self, weight: float, x: np.ndarray) -> "Curvature":
        return Curvature(self, weight, x, {})


def value_and_gradient(structure: Structure, data: Sequence[Any], x: jax.Array) -> jax.Array:
    both = Derived.of(jax.value_and_grad(structure.loss, 1), structure.data_shapes, structure.vector_shape)
    value, gradient = run(both.program, [*both.constants, *data, x])
    return jax.numpy.concatenate([value[None], gradient])


class Curvature:
    """The float Hessian of L1 + weight L0 at `point`. Everything is computed on first use."""

    def __init__(self, family: Family, weight: float, point: np.ndarray, parts: dict[int, Any]) -> None:
        self.family, self.weight, self.point, self._parts = family, weight, point, parts

    def reweighted(self, weight: float) -> "Curvature":
        return self if weight == self.weight else Curvature(self.family, weight, self.point, self._parts)

    def part(self, which: int) -> tuple[np.ndarray, list[jax.Array]]:
        """The Hessian of L1 (0) or of L0 (1), and the coefficients that it was made from."""
        if which not in self._parts:
            self._parts[which] = dense_hessian(self.family.losses[which], self.point)
        return self._parts[which]

    @functools.cached_property
    def matrix(self) -> np.ndarray:
        return self.part(0)[0] + self.weight * self.part(1)[0] if self.weight else self.part(0)[0]

    @functools.cached_property
    def finite(self) -> bool:
        return bool(np.isfinite(self.matrix).all())

    @functools.cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """W and signs with W diag(signs) W' near the inverse. A sign is 0 in a direction that looks flat."""
        with contextlib.suppress(np.linalg.LinAlgError):
            upper = np.linalg.cholesky(self.matrix).T
            if (np.diag(upper) ** 2 > 1e3 * _EPSILON * np.diag(self.matrix)).all():
                return np.linalg.inv(upper), np.ones(len(upper))
        root, signs = _roots(*self._eigen)
        if not signs.all() and (rows := np.sqrt(abs(self.matrix).max(1))).all():  # or is it only badly scaled?
            scaled_root, scaled_signs = _roots(*np.linalg.eigh(self.matrix / rows / rows[:, None]))
            if scaled_signs.all():
                return scaled_root / rows[:, None], scaled_signs
        return root, signs

    @property
    def index(self) -> int:
        return int((self.factors[1] < 0).sum())

    @property
    def singular(self) -> bool:
        return not self.factors[1].all()

    def newton_step(self, gradient: np.ndarray) -> np.ndarray:
        root, signs = self.factors
        return root @ (signs * (gradient @ root))

    def descent_step(self, gradient: np.ndarray) -> np.ndarray:
        """Apply a positive definite matrix: the inverse Hessian where that is one, else a damped stand-in."""
        if not self.finite or not self.matrix.any():
            return gradient
        if not self.singular and not self.index:
            return self.newton_step(gradient)
        values, vectors = self._eigen
        return vectors @ (gradient @ vectors / (abs(values) + abs(values[0]) + 1e-6 * abs(values).max()))

    @functools.cached_property
    def _eigen(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self.matrix)
        return values, vectors


def _roots(values: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = abs(values) <= 8 * len(values) * _EPSILON * abs(values).max()
    return vectors / np.sqrt(np.where(flat, 1, abs(values))), np.where(flat, 0, np.sign(values))
