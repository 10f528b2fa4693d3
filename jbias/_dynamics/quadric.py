"""The exact adverse zones of least squares."""

import dataclasses
from typing import Any

import numpy as np
from numpy.linalg import norm

from jbias._core.result import Result
from jbias._dynamics.arrays import checked, read_only
from jbias._dynamics.quadratics import Pair

_BORDERLINE = 1e-12


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Quadric(Result):
    """A group's adverse zone: the theta with y' matrix y <= linear' y, where y = theta - optimum.

    Attributes:
        group: "majority" or "minority".
        optimum: the minimiser of the group's loss. It is on the boundary, and so is `representative`.
        representative: the minimiser of L.
        matrix: (H S + S H) / 2, for the group's Hessian H and the Hessian S of L.
        linear: H S (representative - optimum).
        bounded: whether `matrix` is positive definite, which makes the zone an ellipsoid. None if rounding hides it.
        center: of the ellipsoid. It and the next two are None unless `bounded`.
        semi_axes: their lengths, longest first.
        axes: their directions, one to a row.
        direction: if not `bounded`, a unit vector such that the whole ray along it from `optimum` is in the zone.
        radius_bound: the majority's zone lies within this distance, |grad L0(stereotype)| / (a - b / 8), of the
            stereotype, where Delta = b / a. None for the minority, and unless Delta < 8.
    """

    group: str
    optimum: np.ndarray
    representative: np.ndarray
    matrix: np.ndarray
    linear: np.ndarray
    bounded: bool | None
    center: np.ndarray | None = None
    semi_axes: np.ndarray | None = None
    axes: np.ndarray | None = None
    direction: np.ndarray | None = None
    radius_bound: float | None = None

    def __post_init__(self) -> None:
        read_only(self)

    def alignment(self, points: Any) -> np.ndarray:
        """Return <grad L, the group's gradient> at `points`, whose last axis is theta."""
        y = checked("points", points, (..., len(self.optimum))) - self.optimum
        return ((y @ self.matrix - self.linear) * y).sum(-1)

    def contains(self, points: Any) -> np.ndarray:
        """Return whether each point is in the zone. On the boundary, rounding decides."""
        return self.alignment(points) <= 0

    def __str__(self) -> str:
        if self.semi_axes is not None:
            shape = f"an ellipsoid with semi-axes from {self.semi_axes[-1]:.6g} to {self.semi_axes[0]:.6g}"
        else:
            shape = "within rounding of unbounded" if self.bounded is None else "unbounded"
        return f"{self.group}-adverse zone: {shape}"


def adverse_zone(pair: Pair, group: str) -> Quadric:
    radius = None
    if group == "majority":
        own, other, optimum, slope = pair.majority, pair.minority, pair.stereotype, -pair.pull
        if pair.delta_ratio < 8:
            radius = float(norm(pair.pull) / (own.eigen.values[-1] * (1 - pair.delta_ratio / 8)))
    elif group == "minority":
        own, other, optimum = pair.minority, pair.majority, pair.stereotype + pair.separation
        slope = other.times(pair.separation)
    else:
        raise ValueError(f"group must be 'majority' or 'minority', but is {group!r}.")
    product, linear = own.hessian @ pair.total.hessian, -own.times(slope)
    common = group, optimum, pair.stereotype + pair.shift, (product + product.T) / 2, linear
    values, vectors = own.eigen
    if group == "minority" and pair.rank < pair.size:  # its gradient is zero along a whole line
        return Quadric(*common, bounded=False, direction=vectors[:, -1])

    # The matrix has the square of a Hessian's condition number, and rounding would decide its definiteness. In the
    # eigenvectors of H each entry is known to its own scale, and scaling the diagonal to 1 takes the rest away.
    rotated = other.factor @ vectors
    graded = np.add.outer(values, values) / 2 * (np.diag(values) + rotated.T @ rotated)
    scales = np.sqrt(np.diag(graded))
    curvatures, directions = np.linalg.eigh(graded / np.outer(scales, scales))
    directions = directions / scales[:, None]
    if curvatures[0] < -_BORDERLINE:
        ray = vectors @ directions[:, 0]
        return Quadric(*common, bounded=False, direction=ray / np.copysign(norm(ray), ray @ linear))
    if curvatures[0] <= _BORDERLINE:
        return Quadric(*common, bounded=None, radius_bound=radius)
    inverse_root = directions / np.sqrt(curvatures)  # times its transpose, the inverse of the matrix
    half = -(values * (slope @ vectors)) @ inverse_root / 2
    axes, lengths, _ = np.linalg.svd(inverse_root)
    center = optimum + vectors @ (inverse_root @ half)
    return Quadric(*common, True, center, norm(half) * lengths, (vectors @ axes).T, radius_bound=radius)
