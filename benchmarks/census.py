"""A complete census of a landscape in 4 dimensions, with 81 critical points each for L1 and L."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from benchmarks.timing import Row, Timing, measure, race

SIZE, REACH = 4, 2.0
COUPLING = 0.02 * (np.eye(SIZE, k=1) + np.eye(SIZE, k=-1))
STRENGTH = 0.01


def minority(rows: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(rows, SIZE))


def ours(rows: int) -> Timing:
    import jbias

    X = minority(rows)
    L1 = lambda x: jnp.sum((x**2 - 1) ** 2) / 4 + x @ COUPLING @ x / 2
    L0 = lambda x: STRENGTH * jnp.mean(jnp.tanh(X @ x + 0.3))

    def call() -> tuple:
        points = jbias.critical_points(L1, L0, [-REACH] * SIZE, [REACH] * SIZE)
        assert points.complete and len(points.pairs) == 81
        found = points.stereotypes, points.representatives
        return points.boxes, *(np.array([point.theta for point in group]) for group in found)

    return measure(call)


def flint(rows: int) -> Timing:
    """The same search in Arb at 53 bits, with derivatives written by hand. It leaves out the pairing and Theorem 1."""
    from flint import arb, arb_mat, ctx

    ctx.prec = 53
    X = minority(rows)
    coupling, identity, data = (arb_mat(matrix.tolist()) for matrix in (COUPLING, np.eye(SIZE), X))
    pulls = data.transpose() * STRENGTH / rows
    outers = arb_mat([[arb(x[i]) * x[j] * STRENGTH / rows for x in X] for i in range(SIZE) for j in range(SIZE)])

    def square(x: arb) -> arb:  # x * x would forget that both factors are one number
        return (x.abs_lower() ** 2).union(x.abs_upper() ** 2)

    def activations(x: list) -> list:
        return [(z + 0.3).tanh() for z in (data * arb_mat(SIZE, 1, x)).entries()]

    def gradient(x: list, both: bool) -> arb_mat:
        column = arb_mat(SIZE, 1, x)
        g = arb_mat(SIZE, 1, [t * (square(t) - 1) for t in x]) + coupling * column
        return g + pulls * arb_mat(rows, 1, [1 - t * t for t in activations(x)]) if both else g

    def hessian(x: list, both: bool) -> arb_mat:
        H = arb_mat(coupling)
        if both:
            bends = arb_mat(rows, 1, [-2 * t * (1 - t * t) for t in activations(x)])
            H += arb_mat(SIZE, SIZE, (outers * bends).entries())
        for i, t in enumerate(x):
            H[i, i] += 3 * square(t) - 1
        return H

    def krawczyk(mid: list, rad: list, both: bool) -> list | None:
        offsets = [arb(0, r) for r in rad]
        x = [m + offset for m, offset in zip(mid, offsets, strict=True)]
        if any(not entry.contains(0) for entry in gradient(x, both).entries()):
            return None
        H, g, spread = hessian(x, both), gradient(list(map(arb, mid)), both), arb_mat(SIZE, 1, offsets)
        if any(not entry.contains(0) for entry in (g + H * spread).entries()):
            return None
        try:
            A = H.mid().solve(identity, algorithm="approx")
        except ZeroDivisionError:
            A = identity
        return (arb_mat(SIZE, 1, mid) - A * g + (identity - A * H) * spread).entries()

    def search(both: bool) -> tuple[int, np.ndarray]:
        queue, points, examined = [([-REACH] * SIZE, [REACH] * SIZE)], [], 0
        while queue:
            lo, hi = queue.pop()
            examined += 1
            mid, rad = (
                [(a + b) / 2 for a, b in zip(lo, hi, strict=True)],
                [0.53125 * (b - a) + 1e-12 for a, b in zip(lo, hi, strict=True)],
            )
            if (image := krawczyk(mid, rad, both)) is None:
                continue
            if all(abs(k - m) < r for k, m, r in zip(image, mid, rad, strict=True)):
                while max(float(k.rad()) for k in image) > 1e-12:
                    image = krawczyk([float(k.mid()) for k in image], [float(k.rad()) for k in image], both)
                point = np.array([float(k.mid()) for k in image])
                if not points or abs(np.array(points) - point).max(1).min() > 1e-9:
                    points.append(point)
                continue
            widest = max(b - a for a, b in zip(lo, hi, strict=True))
            lo = [max(a, float(k.lower())) if k.is_finite() else a for a, k in zip(lo, image, strict=True)]
            hi = [min(b, float(k.upper())) if k.is_finite() else b for b, k in zip(hi, image, strict=True)]
            sides = [b - a for a, b in zip(lo, hi, strict=True)]
            if min(sides) >= 0 and max(sides) < widest / 2:
                queue.append((lo, hi))
            elif min(sides) >= 0:
                axis = sides.index(max(sides))
                cut = lambda corner, axis=axis, at=(lo[axis] + hi[axis]) / 2: [*corner[:axis], at, *corner[axis + 1 :]]
                queue += [(lo, cut(hi)), (cut(lo), hi)]
        return examined, np.array(points)

    def call() -> tuple:
        (first, stereotypes), (second, representatives) = search(False), search(True)
        return first + second, stereotypes, representatives

    return measure(call, repeats=1)


def rows() -> Iterator[Row]:
    for count in (1, 100):
        fast, slow = race({"ours": (ours, count), "flint": (flint, count)}, rounds=1).values()
        for mine, theirs in zip(fast.result[1:], slow.result[1:], strict=True):
            assert len(mine) == len(theirs) == 81 and abs(mine[:, None] - theirs).max(-1).min(-1).max() < 1e-10
        yield Row(f"`critical_points`, {count}-row L0", fast, "python-flint", slow)
