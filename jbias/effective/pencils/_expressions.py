"""Rational expressions in random and deterministic matrices, built with Python's operators."""

import dataclasses
import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from jbias.effective import _inputs as inputs


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """The rows or the columns of some matrices. Two spaces are the same only if they are the same object.

    Attributes:
        name: the symbol for its dimension.
        size: its dimension. Only products with variances matter, so it can be a rate such as d / n.
        fractions: the share of its directions that each entry of a `diagonal` has. By default they are equal.
    """

    name: str
    size: float
    fractions: Any = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        if inputs.numbers("size", self.size, sign="positive").ndim:
            raise ValueError(f"size must be one number, but is {self.size!r}.")
        if self.fractions is not None:
            object.__setattr__(self, "fractions", inputs.shares("fractions", np.ravel(self.fractions)))


@dataclasses.dataclass(frozen=True, eq=False)
class Scalar:
    """A named number or a diagonal's entries, or the result of `operation` on other scalars and plain numbers."""

    value: Any
    name: str | None = None
    operation: Callable[..., Any] | None = None
    operands: tuple[Any, ...] = ()
    __array_ufunc__ = None  # so that NumPy's numbers leave the operators to us

    def __add__(self, other: Any) -> Any:
        return _combine(operator.add, self, other)

    def __mul__(self, other: Any) -> Any:
        return _combine(operator.mul, self, other)

    def __pow__(self, exponent: float) -> Any:
        return _combine(operator.pow, self, exponent)

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return _combine(operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _combine(operator.truediv, other, self)

    __radd__, __rmul__ = __add__, __mul__


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A matrix from the space `columns` to the space `rows`.

    Combine them with `@`, `+`, `-`, `.T`, `.inv()` and `**`, and with numbers by `*`, `/`, `+` and `-`. A number that
    is added stands for that multiple of the identity.
    """

    rows: Space
    columns: Space
    kind: str  # "diagonal", "gaussian", "transposed", "sum", "product" or "inverse"
    parts: tuple[Any, ...]  # the entries of a diagonal, the variance of a Gaussian, or the operands
    __array_ufunc__ = None

    @property
    def T(self) -> "Expression":
        if self.kind == "diagonal":
            return self
        if self.kind == "transposed":
            return self.parts[0]
        if self.kind == "gaussian":
            return Expression(self.columns, self.rows, "transposed", (self,))
        return Expression(self.columns, self.rows, self.kind, tuple(part.T for part in reversed(self.parts)))

    def inv(self) -> "Expression":
        """The inverse. It must exist when every Gaussian matrix is zero, as it does after adding a ridge."""
        self._check_square("inverted")
        return self**-1 if self.kind == "diagonal" else Expression(self.rows, self.rows, "inverse", (self,))

    def __matmul__(self, other: "Expression") -> "Expression":
        if not isinstance(other, Expression):
            raise TypeError(f"@ needs two expressions, but one is {other!r:.60}. Use diagonal(), or * for a number.")
        if self.columns is not other.rows:
            raise ValueError(f"Cannot multiply {self} by {other}: the inner spaces must be the same object.")
        return self._with(other, "product", operator.mul)

    def __add__(self, other: Any) -> "Expression":
        if not isinstance(other, Expression):
            self._check_square("added to a number")
            other = _multiple(self.rows, other)
        if self.rows is not other.rows or self.columns is not other.columns:
            raise ValueError(f"Cannot add {self} and {other}: their spaces must be the same objects.")
        return self._with(other, "sum", operator.add)

    def __mul__(self, factor: Any) -> "Expression":
        if isinstance(factor, Expression):
            raise TypeError("* multiplies by a number. Use @ between matrices.")
        return _multiple(self.rows, factor) @ self

    def __pow__(self, exponent: float) -> "Expression":
        """Any real power of a diagonal matrix, and whole powers of others."""
        self._check_square("raised to a power")
        if self.kind == "diagonal":
            return Expression(self.rows, self.rows, "diagonal", (self.parts[0] ** exponent,))
        if not isinstance(exponent, numbers.Integral):
            raise ValueError(f"Only a diagonal matrix has the power {exponent!r}. Others need an integer.")
        base, power = self if exponent >= 0 else self.inv(), identity(self.rows)
        for _ in range(abs(exponent)):
            power = base @ power
        return power

    def __neg__(self) -> "Expression":
        return self * -1

    def __sub__(self, other: Any) -> "Expression":
        return self + -other

    def __rsub__(self, other: Any) -> "Expression":
        return -self + other

    def __truediv__(self, divisor: Any) -> "Expression":
        return _multiple(self.rows, divisor).inv() @ self

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"<{self.rows.name} x {self.columns.name} {self.kind}>"

    def _with(self, other: "Expression", kind: str, operation: Callable[..., Any]) -> "Expression":
        if self.kind == other.kind == "diagonal":
            return Expression(self.rows, self.rows, "diagonal", (operation(self.parts[0], other.parts[0]),))
        parts = [part for x in (self, other) for part in (x.parts if x.kind == kind else [x])]
        return Expression(self.rows, other.columns, kind, tuple(parts))

    def _check_square(self, action: str) -> None:
        if self.rows is not self.columns:
            raise ValueError(f"{self} cannot be {action}: its rows and columns must be the same space.")


def gaussian(rows: Space, columns: Space, variance: Any = None) -> Expression:
    """A new matrix with independent N(0, variance) entries. By default the variance is 1 / rows.size."""
    _check_spaces(rows, columns)
    value = variance.value if isinstance(variance, Scalar) else variance
    if variance is not None and inputs.numbers("variance", value, sign="positive").ndim:
        raise ValueError("variance must be one number. For a covariance, multiply by the square root of a diagonal().")
    given = None if variance is None else _combine(operator.mul, 1, variance)
    return Expression(rows, columns, "gaussian", (given,))


def diagonal(name: str, space: Space, values: Any) -> Expression:
    """A deterministic matrix with these eigenvalues, in the `fractions` of its space. All such matrices commute."""
    _check_name(name)
    _check_spaces(space)
    array = np.atleast_1d(_value(name, values))
    if array.ndim != 1 or not array.size or (space.fractions is not None and array.shape != space.fractions.shape):
        raise ValueError(f"{name} needs a list of eigenvalues, one for each fraction of {space.name}: {array.shape}.")
    return Expression(space, space, "diagonal", (Scalar(array, name),))


def identity(space: Space) -> Expression:
    """The identity matrix on a space."""
    _check_spaces(space)
    return _multiple(space, 1)


def scalar(name: str, value: complex) -> Scalar:
    """A real or complex number that keeps its name in the equations."""
    _check_name(name)
    if (array := _value(name, value)).ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}. For a matrix, use diagonal().")
    return Scalar(array, name)


def check_atoms(*values: Any) -> None:
    if len({x.size for x in values if np.ndim(x)}) > 1:
        raise ValueError("The diagonal matrices on one space must have the same number of eigenvalues.")


def _value(name: str, value: Any) -> np.ndarray:
    if np.iscomplexobj(value):
        return inputs.numbers(name, np.real(value)) + 1j * inputs.numbers(name, np.imag(value))
    return inputs.numbers(name, value)


def _multiple(space: Space, number: Any) -> Expression:
    if not isinstance(number, Scalar | numbers.Number):
        raise TypeError(f"Expected a number or an expression, but got {number!r:.60}. For an array, use diagonal().")
    return Expression(space, space, "diagonal", (_combine(operator.mul, 1, number),))


def _combine(operation: Callable[..., Any], *operands: Any) -> Any:
    if not all(isinstance(x, Scalar | numbers.Number) for x in operands):
        return NotImplemented
    values = [x.value if isinstance(x, Scalar) else _value("A coefficient", x) for x in operands]
    check_atoms(*values)
    with np.errstate(all="ignore"):
        value = np.asarray(operation(*values))
    if not np.isfinite(value).all():
        raise ValueError("This divides by zero, or takes a root of a negative number. Check the eigenvalues.")
    return Scalar(value, None, operation, operands)


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(f"The first argument must be a name, such as 'Sigma', but is {name!r:.60}.")


def _check_spaces(*spaces: Space) -> None:
    for space in spaces:
        if not isinstance(space, Space):
            raise TypeError(f"Expected a Space, such as Space('d', 100), but got {space!r:.60}.")
