"""Extreme eigenvalues of a symmetric operator: a restarted band Lanczos method that checks its own answer.

Ritz values only ever fall short of the ends, and a small residual does not show that nothing was missed: one Krylov
space holds a single copy of a repeated eigenvalue. So a search alternates with a probe.

The search keeps orthonormal rows: V, which have been multiplied, and a frontier F, with H V = V T + F B. When its Ritz
pairs look good, they are within the tolerance if H on their complement stays below a ceiling m (see `ritz.py`).

The probe runs Lanczos on that complement from a new Gaussian vector. While its orthonormal polynomials p_j are positive
at m, at most 1 / sum p_j(m)^2 of that vector's weight lies above m. Once this is less than a random vector puts on any
one direction, except with probability `RISK`, the answer stands. If a p_j turns negative, sum p_j(m) q_j is a direction
above m, and it joins the frontier.

It is all one loop with one product in it, so that a network is compiled once.
"""

import functools
import math
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jbias._core.checks import is_traced
from jbias._curvature.ritz import Ritz, challenge, dot, noise, rotation

RISK = 1e-3  # of a probe passing although an eigenvalue was missed
# What the next turn does with `State.vector`. A join adds it to the frontier, and a launch starts a probe from it.
SEARCH, PROBE, JOIN, LAUNCH, DONE, STOPPED = range(6)


class Goal(NamedTuple):
    rtol: float = 1e-3
    power: int = 1  # of the operator
    hopeless: float = -math.inf  # give up once the least Ritz value is below this share of the largest
    seed: int = 0


class Probe(NamedTuple):
    """All but `aside` have one entry for each end."""

    aside: Array  # the projector on the Ritz vectors, in the basis
    ceilings: Array
    p: Array  # p_j(m)
    lag: Array  # beta_(j-1) p_(j-1)(m)
    squares: Array  # sum p_j(m)^2
    directions: Array  # sum p_j(m) q_j


class State(NamedTuple):
    phase: Array
    turns: Array
    products: Array
    unit: Array  # the operator is divided by this, so that squares neither overflow nor vanish
    basis: Array
    projected: Array  # the operator in the basis, as far as it is known
    used: Array  # rows that have been multiplied
    rows: Array  # those and the frontier
    vector: Array
    previous: Array  # the vector of the turn before, if it is in the same recurrence
    probe: Probe


class Ends(NamedTuple):
    """k entries for each end, the outermost first. With a power, `values` and `scale` are roots."""

    values: Array
    residuals: Array
    vectors: Array | None
    converged: Array
    products: Any
    scale: Array


def extremes(operator: Any, k: int, signs: tuple[int, ...], goal: Goal, budget: Any, vectors: bool, bar: Any) -> Ends:
    """Find k eigenvalues at each end: the upper for the sign 1, the lower for -1.

    `operator` is a callable pytree with a `size` and a `dtype`. It is applied at most `budget` times.
    """
    state = _start(operator.size, operator.dtype, capacity(operator.size, k * len(signs)), len(signs))
    if is_traced((operator, budget, state)):
        return _read(_advance(state, operator, goal, budget, k, signs), goal, k, signs, vectors)
    done, stride = 0, 4
    while done < budget:  # Python has a turn about once a second, to show progress and to let Ctrl-C through
        start = time.perf_counter()
        state = _advance(state, operator, goal, min(done + stride, int(budget)), k, signs)
        bar.update(made := int(state.products) - done)
        done, stride = done + made, max(2, math.ceil(stride / (time.perf_counter() - start)))
        if int(state.phase) >= DONE:
            break
    return _read(state, goal, k, signs, vectors)


def capacity(size: int, wanted: int) -> int:
    """The rows of the basis: more where they are cheap, since restarts slow a hard search."""
    return max(2 * wanted + 11, min(64, 2**22 // size))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _start(size: int, dtype: Any, rows: int, ends: int) -> State:
    zeros, zero = functools.partial(jnp.zeros, dtype=dtype), jnp.zeros((), jnp.int32)
    probe = Probe(zeros((rows, rows)), zeros(ends), zeros(ends), zeros(ends), zeros(ends), zeros((ends, size)))
    matrices = zeros((rows, size)), zeros((rows, rows))
    return State(zero + JOIN, zero, zero, zeros(()), *matrices, zero, zero, zeros(size), zeros(size), probe)


@functools.partial(jax.jit, static_argnums=(4, 5), donate_argnums=0)
def _advance(state: State, operator: Any, goal: Goal, until: Any, k: int, signs: tuple[int, ...]) -> State:
    def turn(state: State) -> State:
        state, image = _multiply(state, operator, goal)
        state, vector, alpha, beta = _extend(state, image)
        state = lax.while_loop(lambda s: (s.rows == len(s.basis)) & (s.phase < DONE), restart, state)
        probing = (state.phase == PROBE) | (state.phase == LAUNCH)
        phase, upcoming, probe = lax.cond(
            probing, lambda: _probe(state, vector, alpha, beta, signs), lambda: _decide(state, goal, k, signs)
        )
        phase = jnp.where(state.phase == STOPPED, STOPPED, phase).astype(jnp.int32)
        previous = jnp.where((phase == state.phase) & (phase <= PROBE), state.vector, 0)
        return state._replace(phase=phase, turns=state.turns + 1, vector=upcoming, previous=previous, probe=probe)

    def restart(state: State) -> State:
        change, kept = rotation(Ritz.of(state.projected, state.used), k, signs)
        return state._replace(
            phase=jnp.where(kept < state.used, state.phase, STOPPED),  # the frontier has filled the basis
            basis=dot(change, state.basis),
            projected=dot(dot(change, state.projected), change.T),
            used=kept,
            rows=state.rows - state.used + kept,
            vector=jnp.zeros_like(state.vector),  # no longer a row, so it must not become `previous`
        )

    return lax.while_loop(lambda state: (state.phase < DONE) & (state.products < until), turn, state)


def _multiply(state: State, operator: Any, goal: Goal) -> tuple[State, Array]:
    """Apply the operator, except in a join or a launch. There, a zero vector asks for a random one."""

    def once(_: Any, carried: tuple[Array, Array]) -> tuple[Array, Array]:
        image, unit = operator(carried[0]), carried[1]
        unit = lax.cond(unit > 0, lambda: unit, lambda: abs(image).max())
        return image / jnp.where(unit > 0, unit, 1), unit

    key = jax.random.fold_in(jax.random.key(goal.seed), state.turns)
    draw = lambda: jax.random.normal(key, state.vector.shape, state.vector.dtype)
    count = jnp.where(state.phase <= PROBE, goal.power, 0).astype(jnp.int32)
    vector = lax.cond((count == 0) & ~state.vector.any(), draw, lambda: state.vector)
    image, unit = lax.fori_loop(0, count, once, (vector, state.unit))
    return state._replace(products=state.products + count, unit=unit), image


def _extend(state: State, image: Array) -> tuple[State, Array, Array, Array]:
    """Orthogonalise `image`, and in a search or a join add it to the basis. Return it with its alpha and beta."""
    places, searching = jnp.arange(len(state.basis)), state.phase == SEARCH
    growing = searching | (state.phase == JOIN)
    projector = jnp.where(growing, jnp.diag(places < state.rows), state.probe.aside)

    def project(carried: Any) -> Any:
        rest, column, _, before, passes = carried
        parts = dot(projector, dot(state.basis, rest))
        rest = rest - dot(parts, state.basis)
        return rest, column + parts, before, jnp.linalg.norm(rest), passes + 1

    # The two large components go first. One pass over the basis is then enough, unless it too cancels.
    rest, alpha, lag = three_terms(image, jnp.where(state.phase <= PROBE, state.vector, 0), state.previous)
    column, length = alpha * (places == state.used) + lag * (places == state.used - 1), jnp.linalg.norm(rest)
    again = lambda carried: (carried[4] == 0) | ((carried[3] < 0.7 * carried[2]) & (carried[4] < 3))
    rest, column, _, beta, _ = lax.while_loop(again, project, (rest, column, length, length, 0))

    vector = rest / jnp.where(beta > 0, beta, 1)
    whole = jnp.where(searching, jnp.maximum(abs(state.projected).max(), abs(column).max()), length)
    new = growing & (beta > noise(whole) / 8)  # less is rounding: the Krylov space has run out
    column = jnp.where(new & (places == state.rows), beta, column)
    line = searching & (places == state.used)
    state = state._replace(
        phase=jnp.where(jnp.isfinite(alpha + beta), state.phase, STOPPED),
        unit=jnp.where(jnp.isfinite(alpha + beta), state.unit, jnp.nan),
        basis=state.basis.at[state.rows].set(vector),
        projected=jnp.where(line, column[:, None], jnp.where(line[:, None], column, state.projected)),
        used=state.used + searching,
        rows=state.rows + new,
    )
    return state, vector, alpha, beta


def three_terms(image: Array, vector: Array, previous: Array) -> tuple[Array, Array, Array]:
    """Take two orthonormal vectors out of `image`. Return the rest, and the two components."""
    total = jnp.zeros(2, image.dtype)
    for _ in range(2):  # where nearly all of the image cancels, the first rest is mostly rounding along them
        parts = jnp.stack([dot(vector, image), dot(previous, image)])
        image, total = image - parts[0] * vector - parts[1] * previous, total + parts
    return image, total[0], total[1]


def _decide(state: State, goal: Goal, k: int, signs: tuple[int, ...]) -> tuple[Array, Array, Probe]:
    ritz = Ritz.of(state.projected, state.used)
    ready, aside, ceilings = challenge(ritz, k, signs, goal.rtol)
    phase = jnp.where(ready & (state.phase == SEARCH), LAUNCH, jnp.where(state.used < state.rows, SEARCH, JOIN))
    phase = jnp.where((state.used > 0) & (ritz.values[0] <= goal.hopeless * ritz.scale), STOPPED, phase)
    vector = jnp.where(phase == SEARCH, state.basis[state.used], 0)
    return phase, vector, state.probe._replace(aside=aside, ceilings=ceilings.astype(vector.dtype))


def _probe(
    state: State, vector: Array, alpha: Array, beta: Array, signs: tuple[int, ...]
) -> tuple[Array, Array, Probe]:
    probe, launch, sign = state.probe, state.phase == LAUNCH, jnp.array(signs, vector.dtype)
    enough = 2 * len(vector) / (math.pi * RISK**2)
    passed = ~launch & (probe.squares >= enough)
    p = jnp.where(launch, 1, ((probe.ceilings - sign * alpha) * probe.p - probe.lag) / jnp.maximum(beta, 1e-30))
    failed = ~passed & ~(p > 0)
    p = jnp.where(passed | failed, 0, jnp.minimum(p, enough))
    turned = jnp.where(state.turns % 2 == 0, 1, sign)  # the Lanczos vectors of -H alternate in sign
    probe = probe._replace(
        p=p,
        lag=jnp.where(launch, 0, beta * probe.p),
        squares=jnp.where(launch, 0, probe.squares) + p**2,
        directions=jnp.where(launch, 0, probe.directions) + (turned * p)[:, None] * vector,
    )
    phase = jnp.where(failed.any(), JOIN, jnp.where((probe.squares >= enough).all(), DONE, PROBE))
    return phase, jnp.where(failed.any(), probe.directions[failed.argmax()], vector), probe


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _read(state: State, goal: Goal, k: int, signs: tuple[int, ...], vectors: bool) -> Ends:
    ritz = Ritz.of(state.projected, state.used)
    order = ritz.order(signs)[:, :k]
    restored = lambda x: state.unit * jnp.where(goal.power == 1, x, jnp.sqrt(abs(x)))
    known = lambda x: jnp.where(order < state.used, restored(x[order]), jnp.nan)
    residuals = jnp.maximum(ritz.residuals, noise(ritz.scale) / 16)  # the recurrence cannot see its own rounding
    rows = dot(ritz.vectors.T[order], state.basis) if vectors else None
    return Ends(known(ritz.values), known(residuals), rows, state.phase == DONE, state.products, restored(ritz.scale))
