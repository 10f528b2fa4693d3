"""`equations`: the matrix Dyson equation of a pencil, reduced to scalar equations in SymPy."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jbias._core.result import Result
from jbias.effective.pencils._expressions import Expression, Scalar, Space
from jbias.effective.pencils._pencil import Form, Pencil

_TIDY = 40  # operations, above which factoring an expression takes long and does not shorten it


@dataclasses.dataclass(frozen=True, repr=False)
class Equations(Result):
    """The limiting trace of an expression, and the fixed point that it depends on. All entries are SymPy objects.

    `tr(...)` is the mean over the eigenvalues of the diagonal matrices inside it.

    Attributes:
        trace: the normalised trace, in terms of the unknowns.
        system: one equation `Y_i_j = ...` for each unknown that the trace depends on.
        pencil: the linear pencil, with its Gaussian matrices as Z_1, Z_2, ... and their transposes as Z_1^T, ...
        output: the expression is the block (`output`, 0) of the pencil's inverse.
    """

    trace: Any
    system: tuple[Any, ...]
    pencil: Any
    output: int

    def latex(self) -> str:
        """Return the equations as an `aligned` environment."""
        import sympy

        tr = sympy.Function(r"\overline{\operatorname{tr}}")
        show = lambda x: sympy.latex(x.replace(sympy.Function("tr"), tr))
        lines = [rf"\text{{trace}} &= {show(self.trace)}", *(f"{show(x.lhs)} &= {show(x.rhs)}" for x in self.system)]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def to_dict(self) -> dict[str, Any]:
        system = {str(x.lhs): str(x.rhs) for x in self.system}
        pencil = [[str(entry) for entry in row] for row in self.pencil.tolist()]
        return {"trace": str(self.trace), "system": system, "pencil": pencil, "output": self.output}

    def __str__(self) -> str:
        return "\n".join([f"trace = {self.trace}", *(f"{x.lhs} = {x.rhs}" for x in self.system)])


def equations(expression: Expression) -> Equations:
    """Return the fixed-point equations for the limit of trace(expression) / dimension.

    They can have several solutions. The right one is that of `trace`, which is continuous as the variances go to zero.

    >>> from jbias.effective import pencils
    >>> X = pencils.gaussian(pencils.Space("n", 1000), pencils.Space("d", 500))
    >>> pencils.equations((X.T @ X + pencils.scalar("lambda", 1.0)).inv())
    trace = 1/(Y_2_2 + lambda)
    Y_1_3 = -1/(Y_2_2 + lambda)
    Y_2_2 = -n/(Y_1_3*d - n)
    """
    import sympy

    symbols = _Symbols()
    pencil = Pencil(expression, symbols.of)
    rows = [{j: sympy.sympify(x) for j, x in row.items()} for row in pencil.rows]
    matrix = sympy.Matrix([[row.get(j, 0) for j in range(len(rows))] for row in rows])
    letters: dict[Expression, str] = {}
    for link in pencil.links:
        letter = letters.setdefault(link.matrix, f"Z_{len(letters) + 1}")
        matrix[link.row, link.column] -= sympy.Symbol(letter + "^T" * link.transposed)

    places = {}
    for term in pencil.terms():
        unknown = sympy.Symbol("Y_{}_{}".format(*term.source))
        places[unknown], (i, j) = term.source, term.target
        rows[i][j] = rows[i].get(j, 0) - pencil.weight(term, symbols.size) * unknown
    blocks = pencil.blocks()
    column = functools.cache(lambda j: _solve({index: rows[index] for index in blocks[pencil.spaces[j]]}, j))
    entry = lambda i, j: sympy.sympify(column(j)[i])

    def mean(value: Any) -> Any:
        outside, inside = value.as_independent(*symbols.matrices, as_Add=False)
        return value if inside == 1 else outside * sympy.Function("tr")(inside)

    sides = {unknown: entry(*places[unknown]) for unknown in sorted(places, key=places.__getitem__)}
    twins = _twins(sides)
    waiting = [trace := _tidy(entry(pencil.output, 0).xreplace(twins))]
    system: dict[Any, Any] = {}
    while waiting:
        for unknown in (waiting.pop().free_symbols & sides.keys()) - system.keys():
            system[unknown] = _tidy(sides[unknown].xreplace(twins))
            waiting.append(system[unknown])
    ordered = tuple(sympy.Eq(x, mean(system[x]), evaluate=False) for x in sides if x in system)
    return Equations(mean(trace), ordered, matrix, pencil.output)


def _twins(sides: dict[Any, Any]) -> dict[Any, Any]:
    """Map each unknown to the first that obeys the same equation. Start with all equal, and split until that holds."""
    twins = dict.fromkeys(sides, next(iter(sides), None))
    while True:
        firsts: dict[Any, Any] = {}
        split = {x: firsts.setdefault((twins[x], side.xreplace(twins)), x) for x, side in sides.items()}
        if split == twins:
            return twins
        twins = split


class _Symbols:
    """One symbol a name. Two things with one name would silently be taken for equal."""

    def __init__(self) -> None:
        self.meanings: dict[str, tuple[Any, ...]] = {}
        self.matrices: set[Any] = set()

    def of(self, scalar: Any) -> Any:
        import sympy

        if not isinstance(scalar, Scalar):
            return sympy.Rational(repr(float(scalar.real))) + sympy.I * sympy.Rational(repr(float(scalar.imag)))
        if scalar.operation is not None:
            return scalar.operation(*map(self.of, scalar.operands))
        symbol = self._named(str(scalar.name), scalar.value)
        if scalar.value.ndim:
            self.matrices.add(symbol)
        return symbol

    def size(self, space: Space) -> Any:
        return self._named(space.name, np.array(space.size))

    def _named(self, name: str, value: np.ndarray) -> Any:
        import sympy

        meaning = (value.shape, *value.flat)
        if self.meanings.setdefault(name, meaning) != meaning or name.startswith(("Y_", "Z_")):
            raise ValueError(f"The name {name!r} is taken: two things have it, or it starts with Y_ or Z_. Rename it.")
        return sympy.Symbol(name)


def _solve(rows: dict[int, Form], unit: int) -> dict[int, Any]:
    """Return column `unit` of the inverse, by sparse elimination that takes the short rows with a plain pivot first."""
    rows, steps = {i: {j: x for j, x in row.items() if x != 0} for i, row in rows.items()}, []
    sides = {i: int(i == unit) for i in rows}
    while rows:
        cost = lambda i, j: (i != j, rows[i][j] != 1, len(rows[i]), i, j)
        i, j = min(((i, j) for i, row in rows.items() for j in row), key=lambda place: cost(*place), default=(-1, -1))
        if i < 0:
            raise ValueError("An inverse in this expression does not exist. Add a ridge to it.")
        row = rows.pop(i)
        pivot = row.pop(j)
        row, side = {k: x / pivot for k, x in row.items()}, sides[i] / pivot
        steps.append((j, row, side))
        for other, entries in rows.items():
            if (factor := entries.pop(j, 0)) != 0:
                sides[other] -= factor * side
                entries |= {k: entries.get(k, 0) - factor * x for k, x in row.items()}
                rows[other] = {k: x for k, x in entries.items() if x != 0}
    solution: dict[int, Any] = {}
    for j, row, side in reversed(steps):
        solution[j] = side - sum(x * solution[k] for k, x in row.items())
    return solution


def _tidy(value: Any) -> Any:
    import sympy

    value = sympy.factor_terms(value)
    return min(sympy.factor(value), value, key=sympy.count_ops) if sympy.count_ops(value) < _TIDY else value
