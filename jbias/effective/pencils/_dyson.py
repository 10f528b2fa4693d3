"""`trace`: solve the matrix Dyson equation of a pencil, following it from no randomness to all of it."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from jbias._core.result import Result
from jbias.effective._inputs import EPS
from jbias.effective.pencils._expressions import Expression, check_atoms
from jbias.effective.pencils._pencil import Pencil, Term

_STAGES = 2000


@dataclasses.dataclass(frozen=True, repr=False)
class Trace(Result):
    """The limit of a normalised trace.

    Attributes:
        value: the trace over the dimension. It is complex if a coefficient is, and NaN unless `converged`.
        converged: whether the solution was followed all the way to the given variances, and has six digits.
        error: an estimate of the absolute error that rounding leaves.
        blocks: the number of block rows in the linear pencil.
        unknowns: the solution of the Dyson equation, by the names that `equations` uses.
    """

    value: Any
    converged: bool
    error: float
    blocks: int
    unknowns: dict[str, Any]

    def __str__(self) -> str:
        if not self.converged:
            return "NOT CONVERGED: an inverse is singular or nearly so. Add to its ridge, or give it an imaginary part."
        return f"{self.value:.12g} +- {self.error:.0e} ({self.blocks} blocks, {len(self.unknowns)} unknowns)"


def trace(expression: Expression) -> Trace:
    """Return the limit of trace(expression) / dimension, as all dimensions grow in proportion.

    Every inverse must exist when the Gaussian matrices are zero, and as their variances grow from there.

    >>> from jbias.effective import pencils
    >>> X = pencils.gaussian(pencils.Space("n", 1000), pencils.Space("d", 500))
    >>> round(pencils.trace((X.T @ X + 1.0).inv()).value, 10)  # Marchenko and Pastur: (sqrt(17) - 3) / 2
    0.5615528128
    """
    pencil = Pencil(expression, lambda scalar: scalar.value)
    terms = pencil.terms()
    pairs = [(pencil.output, 0), *dict.fromkeys(term.source for term in terms)]  # the answer, and the unknowns
    blocks = _blocks(pencil, terms, pairs)
    with np.errstate(all="ignore"):
        if state := _follow(blocks, len(pairs)):
            value, *solution = state.Y.tolist()
            error = float(EPS * state.scale[0] * abs(np.linalg.inv(state.jacobian)[0]).sum())
            if error <= max(1e-6 * abs(value), 1e-12):
                unknowns = {f"Y_{i}_{j}": x for (i, j), x in zip(pairs[1:], solution, strict=True)}
                return Trace(value, True, error, len(pencil.rows), unknowns)
    return Trace(math.nan, False, math.nan, len(pencil.rows), {})


class _Block(NamedTuple):
    """The part of the pencil that lives in one space."""

    F: np.ndarray  # (atoms, rows, rows)
    fractions: np.ndarray
    scatter: np.ndarray  # (terms, unknowns): the value of each term of E, from Y
    targets: np.ndarray  # (2, terms): its row and column
    found: list[int]  # the unknowns that are entries of this block's inverse
    reads: np.ndarray  # (2, found): their rows and columns

    def energy(self, Y: np.ndarray) -> np.ndarray:
        E = np.zeros_like(self.F[0])
        np.add.at(E, tuple(self.targets), self.scatter @ Y)
        return E


class _State:
    """The equation Y = mean of (F - strength E(Y))^-1, linearised at a point."""

    def __init__(self, blocks: list[_Block], Y: np.ndarray, strength: float) -> None:
        self.blocks, self.Y, self.inverses = blocks, Y, []
        self.image, self.size, self.slope = np.zeros_like(Y), np.zeros(len(Y)), np.zeros((len(Y), len(Y)), Y.dtype)
        for block in blocks:
            matrix = block.F - block.energy(strength * Y)
            W = np.linalg.inv(matrix)
            W += W @ (np.eye(W.shape[1]) - matrix @ W)  # entries differ widely in size, and the small ones matter
            (left, right), (rows, columns) = block.reads, block.targets
            self.image[block.found] = block.fractions @ W[:, left, right]
            self.size[block.found] = block.fractions @ (abs(W) @ abs(matrix) @ abs(W))[:, left, right]
            products = W[:, left][:, :, rows] * W[:, columns][:, :, right].mT
            self.slope[block.found] = np.tensordot(block.fractions, products, 1) @ block.scatter
            self.inverses.append(W)
        self.scale = np.where(self.size + abs(Y) > 0, self.size + abs(Y), 1)
        self.jacobian = np.eye(len(Y)) - strength * self.slope * self.scale / self.scale[:, None]

    def solve(self, side: np.ndarray) -> np.ndarray:
        return self.scale * np.linalg.solve(self.jacobian, side / self.scale)

    def move(self, change: np.ndarray) -> float:
        """How far this change in strength * Y bends the inverses. It does not depend on the units of any matrix."""
        pairs = zip(self.blocks, self.inverses, strict=True)
        return max(abs((W * block.energy(change).T).sum(2)).max() for block, W in pairs)


def _blocks(pencil: Pencil, terms: list[Term], pairs: list[tuple[int, int]]) -> list[_Block]:
    position = {pair: index for index, pair in enumerate(pairs)}
    dtype = np.result_type(float, *{np.asarray(x).dtype for row in pencil.rows for x in row.values()})
    blocks = []
    for space, members in pencil.blocks().items():
        local = {index: place for place, index in enumerate(members)}
        entries = [(local[i], local[j], x) for i in members for j, x in pencil.rows[i].items()]
        check_atoms(space.fractions, *(x for _, _, x in entries))
        count = max(np.size(x) for _, _, x in entries)
        fractions = np.full(count, 1 / count) if space.fractions is None else space.fractions
        F = np.zeros((len(fractions), len(members), len(members)), dtype)
        for i, j, x in entries:
            F[:, i, j] = x
        if (np.linalg.slogdet(F)[0] == 0).any():
            raise ValueError("An inverse does not exist when the Gaussian matrices are zero. Add a small ridge to it.")
        own = [term for term in terms if term.target[0] in local]
        found = [index for index, pair in enumerate(pairs) if pair[0] in local]
        scatter = np.zeros((len(own), len(pairs)))
        for row, term in zip(scatter, own, strict=True):
            row[position[term.source]] = pencil.weight(term, lambda space: space.size)
        targets, reads = (
            np.array([[local[i], local[j]] for i, j in places], int).reshape(-1, 2).T
            for places in ([term.target for term in own], [pairs[index] for index in found])
        )
        blocks.append(_Block(F, fractions, scatter, targets, found, reads))
    return blocks


def _follow(blocks: list[_Block], unknowns: int) -> _State | None:
    """Raise the variances in stages so short that the solution cannot leave its branch."""
    Y = _State(blocks, np.zeros(unknowns, blocks[0].F.dtype), 0.0).image
    state, strength, stride = _State(blocks, Y, 0.0), 0.0, 1.0
    for _ in range(_STAGES):
        tangent = state.solve(state.slope @ state.Y)
        stride = min(stride, 1 / max(1.5 * state.move(state.Y + strength * tangent), 1))
        target = min(1.0, strength + stride)
        if reached := _correct(blocks, state.Y + (target - strength) * tangent, target):
            state, strength, stride = reached, target, 2 * stride
            if strength == 1:
                return state
        elif (stride := stride / 3) < 1e-13 * strength:
            break
    return None


def _correct(blocks: list[_Block], Y: np.ndarray, strength: float) -> _State | None:
    """Newton's method, given up unless its steps are short and shrink quickly."""
    allowed = 0.2
    for _ in range(12):
        try:
            state = _State(blocks, Y, strength)
            step = state.solve(state.image - Y)
        except np.linalg.LinAlgError:
            return None
        if not (move := state.move(strength * step)) <= allowed:
            return None
        if (abs(state.image - Y) <= (64 * EPS if strength == 1 else 1e-6) * state.scale).all() and move < 1e-4:
            state.Y = Y + step
            return state
        Y, allowed = Y + step, move / 4 + 1e-9
    return None
