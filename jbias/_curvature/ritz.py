"""The small matrices of a Lanczos search: its Ritz pairs, what a probe must show, and what a restart keeps.

Take Ritz pairs (t_l, with residual r_l) that include the k largest, and let C be H on their orthogonal complement. The
i-th largest eigenvalue is at least t_i. By the Schur complement it is at most any s > t_i for which
C <= s - sum r_l^2 / (s - t_l), summed over t_l < s. With s = t_i + tolerance for each i <= k, that leaves one ceiling
that C must not exceed. The lower end is the same with -H.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

dot = functools.partial(jnp.matmul, precision="highest")


def noise(scale: Any) -> Any:
    """An error that is always accepted: a few roundings of the largest eigenvalue."""
    return 16 * jnp.finfo(scale.dtype).eps * scale


class Ritz(NamedTuple):
    """The first `used` pairs are real, in ascending order. The rest pad the arrays to a fixed size."""

    values: Array
    vectors: Array  # columns, in the basis
    residuals: Array
    used: Array

    @classmethod
    def of(cls, projected: Array, used: Array) -> "Ritz":
        real = jnp.arange(len(projected)) < used
        inner = jnp.where(real & real[:, None], projected, 0)
        values, vectors = jnp.linalg.eigh(inner + jnp.diag(jnp.where(real, 0, 2 * jnp.linalg.norm(inner) + 1)))
        vectors = jnp.where(real & real[:, None], vectors, 0)
        residuals = jnp.linalg.norm(dot(projected - inner, vectors), axis=0)
        return cls(jnp.where(real, values, 0), vectors, residuals, used)

    @property
    def scale(self) -> Array:
        return abs(self.values).max()

    def order(self, signs: tuple[int, ...]) -> Array:
        """For each end, the places of the pairs from the outermost inward. This map is its own inverse."""
        places = jnp.arange(len(self.values))
        return jnp.where((jnp.array(signs)[:, None] > 0) & (places < self.used), self.used - 1 - places, places)


def challenge(ritz: Ritz, k: int, signs: tuple[int, ...], rtol: Any) -> tuple[Array, Array, Array]:
    """Return whether a probe is likely to pass, the projector on the pairs to set aside, and each end's ceiling."""
    order, depth = ritz.order(signs), jnp.arange(len(ritz.values))
    t, r, real = jnp.array(signs)[:, None] * ritz.values[order], ritz.residuals[order], depth < ritz.used
    s = t[:, :k] + rtol / (1 + rtol) * abs(t[:, :k]) + noise(jnp.maximum(ritz.scale, 1e-6))
    distance = s[:, :, None] - t[:, None, :]
    costs = jnp.where(real & (distance > 0), r[:, None, :] ** 2 / distance, 0)  # (end, i, l)

    # Set aside the outermost pairs up to some depth. The top of C is guessed, which affects only the time taken.
    following = jnp.minimum(depth + 1, ritz.used - 1)
    blurred = jnp.where(2 * r >= t - t[:, following], t, -jnp.inf)
    guess = jnp.maximum((t + r)[:, following], jnp.where(depth <= depth[:, None], blurred[:, None], -jnp.inf).max(-1))
    guess = jnp.minimum(guess, t[:, k - 1, None])
    room = (s[:, :, None] - costs.cumsum(-1)).min(1) - guess
    share = room / (s[:, -1:] - guess)
    cut = jnp.where(real & (depth >= k - 1) & (share >= 0.5), room, -jnp.inf).argmax(-1, keepdims=True)
    room, share, guess = (jnp.take_along_axis(x, cut, 1) for x in (room, share, guess))

    aside = real & ((depth <= cut) | (8 * len(depth) * costs.max(1) <= room))  # with the pairs that cost nothing
    aside = jnp.take_along_axis(aside, order, 1).any(0)
    ceilings = (s - jnp.where(aside[order][:, None, :], costs, 0).sum(-1)).min(1)
    ready = (ritz.used >= k) & (cut[:, 0] >= k - 1) & (share[:, 0] >= 0.5) & (ceilings - guess[:, 0] >= room[:, 0] / 2)
    return ready.all(), dot(ritz.vectors * aside, ritz.vectors.T), ceilings


def rotation(ritz: Ritz, k: int, signs: tuple[int, ...]) -> tuple[Array, Array]:
    """For a full basis, return the map to a shorter one (the best pairs, then the frontier), and the pairs kept."""
    size, wanted = len(ritz.values), k * len(signs)
    places, depth = jnp.arange(size), ritz.order(signs).min(0)
    # An outlier at the other end would only be found again, so it is kept once it has converged.
    settled = ritz.residuals <= 1e-4 * abs(ritz.values)
    rank = jnp.where(settled, jnp.minimum(depth, k + ritz.order((1, -1)).min(0)), depth)
    best = jnp.argsort(jnp.where(places < ritz.used, rank, 2 * size))
    kept = (ritz.used + wanted) // 2
    frontier = places == (places - kept + ritz.used)[:, None]
    return jnp.where(places[:, None] < kept, ritz.vectors.T[best], frontier), kept
