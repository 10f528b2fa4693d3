"""The linear pencil of an expression: a block matrix, linear in the Gaussians, whose inverse holds it as a block."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jbias.effective.pencils._expressions import Expression, Scalar, Space, check_atoms

Form = dict[int, Any]  # a sum of the pencil's vectors, each times a diagonal matrix


class Link(NamedTuple):
    """Row `row` of the pencil has minus a Gaussian matrix, or its transpose, in column `column`."""

    row: int
    column: int
    matrix: Expression
    transposed: bool


class Term(NamedTuple):
    """A term of the self-energy: entry `target` gains the variance of `matrix`, times a dimension, times Y[source]."""

    target: tuple[int, int]
    source: tuple[int, int]
    matrix: Expression


class Pencil:
    """Apply the expression to vector 0, and give a new vector and a row to each product with a Gaussian or an inverse.

    Deterministic factors are carried along as coefficients, so they cost no block. `coefficient` turns a `Scalar` into
    a number or a symbol. The expression is block (`output`, 0) of the inverse.
    """

    def __init__(self, expression: Expression, coefficient: Callable[[Scalar], Any]) -> None:
        if not isinstance(expression, Expression):
            raise TypeError(f"Expected an expression in gaussian() and diagonal() matrices, not {expression!r:.60}.")
        if expression.rows is not expression.columns:
            raise ValueError(f"{expression} has no trace: its rows and columns must be the same space.")
        self._coefficient = coefficient
        self.spaces: list[Space] = [expression.columns]
        self.rows: list[Form] = [{0: 1}]
        self.links: list[Link] = []
        self._known: dict[tuple[Expression, bool, int], int] = {}
        self.output = self._vector(self._apply(expression, {0: 1}), expression.rows)

    def blocks(self) -> dict[Space, list[int]]:
        """The indices that live in each space."""
        return {space: [i for i, x in enumerate(self.spaces) if x is space] for space in dict.fromkeys(self.spaces)}

    def terms(self) -> list[Term]:
        """Pair each Gaussian with each of its transposes, and leave out the traces that vanish by the pattern alone."""
        terms = [
            Term((first.row, second.column), (first.column, second.row), first.matrix)
            for first in self.links
            for second in self.links
            if first.matrix is second.matrix and first.transposed != second.transposed
        ]
        reach = np.eye(len(self.rows))
        for i, row in enumerate(self.rows):
            reach[i, list(row)] = 1
        while True:
            before, reach = reach, np.minimum(reach @ reach, 1)
            for term in terms:
                reach[term.target] = max(reach[term.target], reach[term.source])
            if (reach == before).all():
                return [term for term in terms if reach[term.source]]

    def weight(self, term: Term, size: Callable[[Space], Any]) -> Any:
        """The variance times the dimension that multiply Y in a term."""
        given = term.matrix.parts[0]
        variance = 1 / size(term.matrix.rows) if given is None else self._coefficient(given)
        return variance * size(self.spaces[term.source[0]])

    def _apply(self, expression: Expression, form: Form) -> Form:
        kind, parts = expression.kind, expression.parts
        if kind == "diagonal":
            factor = self._coefficient(parts[0])
            return {index: _product(factor, value) for index, value in form.items()}
        if kind == "product":
            for part in reversed(parts):
                form = self._apply(part, form)
            return form
        if kind == "sum":
            return _sum(*(self._apply(part, form) for part in parts))
        if kind == "inverse":
            index = self._new(expression.rows)
            self.rows[index] = _sum(self._apply(parts[0], {index: 1}), _negative(form))
            return {index: 1}
        matrix = parts[0] if kind == "transposed" else expression
        key = matrix, kind == "transposed", self._vector(form, expression.columns)
        if key not in self._known:
            self._known[key] = self._new(expression.rows)
            self.links.append(Link(self._known[key], key[2], *key[:2]))
        return {self._known[key]: 1}

    def _vector(self, form: Form, space: Space) -> int:
        """The index of a vector that equals `form`."""
        (first, value), *others = form.items()
        if not others and np.ndim(value) == 0 and value == 1:
            return first
        index = self._new(space)
        self.rows[index] |= _negative(form)
        return index

    def _new(self, space: Space) -> int:
        self.spaces.append(space)
        self.rows.append({len(self.rows): 1})
        return len(self.rows) - 1


def _product(x: Any, y: Any) -> Any:
    check_atoms(x, y)
    return x * y


def _sum(*forms: Form) -> Form:
    total: Form = {}
    for form in forms:
        for index, value in form.items():
            check_atoms(total.get(index, 0), value)
            total[index] = total.get(index, 0) + value
    return total


def _negative(form: Form) -> Form:
    return {index: -value for index, value in form.items()}
