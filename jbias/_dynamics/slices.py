"""The zones on a plane through three points of a model of any size."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.linalg import norm

from jbias._core.result import Result
from jbias._dynamics.arrays import checked, read_only
from jbias._dynamics.pointwise import Function
from jbias._dynamics.zones import Zones, survey
from jbias._losses.loss import normalise
from jbias._losses.parameters import Parameters

_NAMES = ("stereotype", "representative", "start")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ZoneSlice(Result):
    """Zones and losses on the plane stereotype + x directions[0] + y directions[1].

    The directions are orthonormal, so x and y are distances between parameters. Arrays on the grid are indexed [y, x].

    Attributes:
        x: the grid's coordinates along the line from the stereotype to the representative.
        y: those across it, positive on the side of the start.
        zones: the zones of the whole model at the grid's points, from gradients in all the parameters.
        majority_loss: L1 on the grid.
        minority_loss: L0 on the grid.
        anchors: the (x, y) of "stereotype", "representative" and "start".
        origin: the stereotype, in the structure of theta.
        directions: two vectors, with theta's float leaves end to end.
    """

    x: np.ndarray
    y: np.ndarray
    zones: Zones
    majority_loss: np.ndarray
    minority_loss: np.ndarray
    anchors: dict[str, np.ndarray]
    origin: Any
    directions: np.ndarray

    def __post_init__(self) -> None:
        read_only(self, "origin")  # its leaves that are not floats are the user's own
        read_only(self.zones)

    @property
    def points(self) -> np.ndarray:
        """The (x, y) of every point of the grid."""
        return np.stack(np.meshgrid(self.x, self.y), -1)

    def theta(self, x: float, y: float) -> Any:
        """Return the parameters at a point of the plane."""
        layout = Parameters(self.origin)
        return layout.to_result(layout.to_numpy() + checked("x and y", (x, y), (2,)) @ self.directions)

    def project(self, theta: Any) -> np.ndarray:
        """Return the (x, y) nearest to `theta`. A point off the plane need not be in the zone that is drawn there."""
        layout = Parameters(self.origin)
        return self.directions @ (_vector("theta", theta, layout) - layout.to_numpy())

    def __str__(self) -> str:
        gap, (x, y) = self.anchors["representative"][0], self.anchors["start"]
        return (
            f"{len(self.y)} x {len(self.x)} slice in dimension {self.directions.shape[1]:,}: representative at "
            f"({gap:.4g}, 0), start at ({x:.4g}, {y:.4g})\n{self.zones}"
        )


def zone_slice(
    L1: Callable[..., Any],
    L0: Callable[..., Any],
    stereotype: Any,
    representative: Any,
    start: Any,
    *,
    resolution: int | tuple[int, int] = 101,
    window: Any = "all",
    args: tuple[Any, ...] = (),
) -> ZoneSlice:
    """Evaluate `zones` and both losses on a grid in the plane through three values of theta.

    Any three that are not in line will do. Each point of the grid costs one gradient of each loss. The points are made
    a block at a time, so the memory needed is that of a few gradients, whatever the resolution. This is a host call: it
    computes in the widest dtype of the three points, float64 included, and returns NumPy arrays.

    Args:
        L1: the majority's loss, `L1(theta, *args)`.
        L0: the minority's.
        stereotype: the origin of the plane. Its leaves that are not floats go to the losses as they are.
        representative: a point on the positive x axis.
        start: a point with positive y.
        resolution: the number of points along each axis, or along (x, y).
        window: "all" shows the three points. "gap" shows the first two from close by: use it when the start is many
            gaps away, since the majority-adverse zone can then fall between the grid's points. Or pass
            ((least x, most x), (least y, most y)).
        args: further arguments of both losses.

    >>> import jax.numpy as jnp, jbias
    >>> L1, L0 = lambda x: x @ x / 2, lambda x: -x[0]
    >>> s = jbias.zone_slice(L1, L0, jnp.zeros(50), jnp.eye(50)[0], jnp.ones(50), window="gap")
    >>> s.anchors["start"].round(6).tolist(), bool(s.zones.majority_adverse[50, 50])
    ([1.0, 7.0], True)
    """
    layout, given = Parameters(stereotype), (stereotype, representative, start)
    origin, second, third = (_vector(name, theta, layout) for name, theta in zip(_NAMES, given, strict=True))
    dtypes = [getattr(leaf, "dtype", float) for theta in given for leaf in Parameters(theta).floats.values()]
    dtype: Any = np.dtype(np.float64 if any(np.dtype(own) == np.float64 for own in dtypes) else np.float32)
    directions, anchors = _plane(origin, second, third, rounding=4 * float(np.finfo(dtype).eps))
    counts = np.asarray(resolution)
    if counts.dtype.kind not in "iu" or counts.shape not in ((), (2,)) or counts.min() < 2:
        raise ValueError(f"resolution must be a whole number of at least 2, or a pair of them, but is {resolution!r}.")
    x, y = map(np.linspace, *_limits(window, anchors).T, np.broadcast_to(counts, 2))
    x64 = jax.config.jax_enable_x64
    with jax.enable_x64(dtype == np.float64 or x64):
        named_losses = ("L1", L1), ("L0", L0)
        losses = [Function.of(normalise(name, loss, layout, args, dtype, x64=x64)) for name, loss in named_losses]
        source = jax.device_put([array.astype(dtype) for array in (origin, *directions, x, y)])
        found = survey(losses, _on_plane, source, (len(y), len(x)), keep_values=True)
    if isinstance(found[0].finite, jax.core.Tracer):
        raise TypeError("zone_slice is a host call, so it cannot be traced. Under jit or vmap, use jbias.zones.")
    zones, (majority, minority) = jax.tree.map(np.asarray, found)
    named = dict(zip(_NAMES, anchors, strict=True))
    return ZoneSlice(x, y, zones, majority, minority, named, layout.to_result(origin), directions)


def _vector(name: str, theta: Any, layout: Parameters) -> np.ndarray:
    if theta is None:
        raise TypeError(f"{name} is None, but must be a value of theta.")
    own = Parameters(theta)
    shapes = lambda parameters: {index: np.shape(leaf) for index, leaf in parameters.floats.items()}
    if own.structure != layout.structure or shapes(own) != shapes(layout):
        raise ValueError(f"{name} must have the structure of stereotype, with float leaves of the same shapes.")
    return np.concatenate([checked(name, leaf, (...,)).ravel() for leaf in own.floats.values()])


def _plane(origin: np.ndarray, second: np.ndarray, third: np.ndarray, rounding: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two orthonormal directions, and the coordinates of the three points in them."""
    gap = norm(second - origin)
    if gap <= rounding * norm(origin):
        raise ValueError("stereotype and representative coincide, so they fix no direction. Pass two distinct points.")
    along, across = (second - origin) / gap, third - origin
    x = across @ along
    for _ in range(2):  # the second pass removes the rounding error of the first
        across = across - (across @ along) * along
    y = norm(across)
    if y <= rounding * (norm(origin) + norm(third)):
        raise ValueError(
            "start is in line with stereotype and representative, so the three fix no plane. Pass a start off that "
            "line, or use jbias.zones on points along it."
        )
    return np.stack([along, across / y]), np.array([[0, 0], [gap, 0], [x, y]])


def _limits(window: Any, anchors: np.ndarray) -> np.ndarray:
    if not isinstance(window, str):
        limits = checked("window", window, (2, 2))
        if (limits[:, 0] >= limits[:, 1]).any():
            raise ValueError(f"window must be ((least x, most x), (least y, most y)), but is {window!r}.")
        return limits
    if window == "gap":
        return anchors[1, 0] * np.array([[-1, 2], [-1.5, 1.5]])
    if window == "all":
        middle, side = (anchors.min(0) + anchors.max(0)) / 2, np.ptp(anchors, axis=0).max()
        return np.add.outer(middle, [-0.75 * side, 0.75 * side])
    raise ValueError(f"window must be 'all', 'gap' or ((least x, most x), (least y, most y)), but is {window!r}.")


def _on_plane(source: list[jax.Array], start: Any, count: int) -> jax.Array:
    origin, along, across, x, y = source
    row, column = jnp.divmod(start + jnp.arange(count), len(x))
    return origin + (x[column, None] * along + y[row, None] * across)
