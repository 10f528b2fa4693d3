"""`zones`, `zone_slice` and `path_report` on models, in float32, beside the same numbers from jitted JAX by hand.

The alternative maps one jitted function over the points in batches of 64, or on convolutions, whose gradients are
slow in an XLA loop and in a batch, calls it from Python. Ours also traces the losses at each call.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.dynamics_problems import convnet, logistic, perceptron, row
from benchmarks.timing import Row

Call = Callable[[], Any]
WINDOW = (-1.0, 2.0)


def _near(theta: Any, count: int) -> Any:
    """Points along a random walk from theta, with a leading axis on each leaf."""
    import jax

    random = np.random.default_rng(2)
    walk = lambda x: np.float32(x + random.normal(0, 0.05 / count**0.5, (count, *x.shape)).cumsum(0))
    return jax.device_put(jax.tree.map(walk, jax.device_get(theta)))


def _anchors(theta: Any) -> list[Any]:
    import jax

    points = jax.device_get(_near(theta, 3))
    return [jax.tree.map(lambda x, at=at: x[at], points) for at in range(3)]


def _at_point(L1: Any, L0: Any) -> Callable[[Any], Any]:
    """theta -> both alignments and both losses."""
    import jax

    def one(theta: Any) -> Any:
        (v1, g1), (v0, g0) = jax.value_and_grad(L1)(theta), jax.value_and_grad(L0)(theta)
        pairs = list(zip(jax.tree.leaves(g1), jax.tree.leaves(g0), strict=True))
        return sum(((a + b) * a).sum() for a, b in pairs), sum(((a + b) * b).sum() for a, b in pairs), v1, v0

    return one


def zones(L1: Any, L0: Any, theta: Any, count: int) -> Call:
    import jbias

    points = _near(theta, count)
    return lambda: ((z := jbias.zones(L1, L0, points)).majority_alignment, z.minority_alignment)


def zones_by_hand(L1: Any, L0: Any, theta: Any, count: int) -> Call:
    import jax

    points, function = _near(theta, count), jax.jit(lambda x: jax.lax.map(_at_point(L1, L0), x, batch_size=64)[:2])
    return lambda: function(points)


def zone_slice(L1: Any, L0: Any, theta: Any, side: int) -> Call:
    import jbias

    anchors = _anchors(theta)

    def call() -> Any:
        s = jbias.zone_slice(L1, L0, *anchors, resolution=side, window=(WINDOW, WINDOW))
        return s.zones.majority_alignment, s.zones.minority_alignment, s.majority_loss, s.minority_loss

    return call


def slice_by_hand(L1: Any, L0: Any, theta: Any, side: int, mapped: bool = True) -> Call:
    import jax
    from jax.flatten_util import ravel_pytree

    (origin, unravel), *others = map(ravel_pytree, _anchors(theta))
    basis, triangle = np.linalg.qr(np.stack([other - origin for other, _ in others], 1))
    frame = jax.device_put((origin, *(basis * np.sign(np.diag(triangle))).T))
    grid = np.float32(list(itertools.product(np.linspace(*WINDOW, side), repeat=2)))
    one = lambda frame, yx: _at_point(L1, L0)(unravel(frame[0] + yx[1] * frame[1] + yx[0] * frame[2]))
    whole, single = jax.jit(lambda f, g: jax.lax.map(lambda yx: one(f, yx), g, batch_size=64)), jax.jit(one)
    return lambda: whole(frame, grid) if mapped else np.array(jax.device_get([single(frame, yx) for yx in grid])).T


def slice_by_loop(L1: Any, L0: Any, theta: Any, side: int) -> Call:
    return slice_by_hand(L1, L0, theta, side, mapped=False)


def _path(L1: Any, L0: Any, theta: Any, count: int) -> Any:
    import jbias

    return jbias.gradient_descent(lambda x: L1(x) + L0(x), theta, 0.5, count - 1)


def path_report(L1: Any, L0: Any, theta: Any, count: int) -> Call:
    import jbias

    path = _path(L1, L0, theta, count)

    def call() -> Any:
        report = jbias.path_report(L1, L0, path)
        return (
            report.zones.majority_alignment,
            report.zones.minority_alignment,
            report.majority_loss,
            report.minority_loss,
        )

    return call


def report_by_hand(L1: Any, L0: Any, theta: Any, count: int) -> Call:
    """It leaves out the shares of the path, which cost next to nothing."""
    import jax

    path, function = _path(L1, L0, theta, count), jax.jit(lambda x: jax.lax.map(_at_point(L1, L0), x, batch_size=64))
    return lambda: function(path.thetas)


def rows() -> Iterator[Row]:
    pair = lambda ours, theirs: {"ours": ours, "`jit(lax.map)`": theirs}
    slices, reports = pair(zone_slice, slice_by_hand), pair(path_report, report_by_hand)
    yield row("`zones`, 100 points, logistic 100 x 5", pair(zones, zones_by_hand), (logistic, 100, 5), 100)
    yield row(
        "`zones`, 256 points, Flax perceptron of 42 leaves", pair(zones, zones_by_hand), (perceptron, 20, 24, 500), 256
    )
    yield row("`zone_slice`, 32 x 32, logistic 5,000 x 60", slices, (logistic, 5_000, 60), 32)
    yield row("`zone_slice`, 101 x 101, logistic 5,000 x 60", slices, (logistic, 5_000, 60), 101)
    looped = {"ours": zone_slice, "a loop of jitted calls": slice_by_loop}
    yield row("`zone_slice`, 11 x 11, Flax convnet", looped, (convnet,), 11)
    yield row("`path_report`, 1,024 points, logistic 20,000 x 40", reports, (logistic, 20_000, 40), 1_024)
    yield row("`path_report`, 256 points, Flax perceptron of 6 leaves", reports, (perceptron, 2, 100, 1_000), 256)
