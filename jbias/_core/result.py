"""The base of every result, and numbers printed so that a bound stays a bound."""

import dataclasses
import decimal
import math
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np


class Result:
    """Mixin for frozen dataclasses: `str` is a short summary and `to_dict` gives plain JSON values."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as plain JSON values. JSON has no infinity or NaN, so those become None."""
        return {field.name: _plain(getattr(self, field.name)) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, repr=False)
class Interval(Result):
    """The closed interval [lo, hi]. It prints rounded outward, also with a format such as `.3f`."""

    lo: float
    hi: float

    @property
    def width(self) -> float:
        return self.hi - self.lo

    def __contains__(self, value: float) -> bool:
        exact = value.item() if hasattr(value, "item") else value  # beside a float32, NumPy would round the ends
        return bool(self.lo <= exact <= self.hi)

    def __str__(self) -> str:
        digits = 17
        if 0 < self.width < math.inf:  # two digits past those that the ends share
            digits = min(17, max(6, 3 + int(math.log10(max(abs(self.lo), abs(self.hi)) / self.width))))
        return f"[{format_down(self.lo, digits)}, {format_up(self.hi, digits)}]"

    def __format__(self, spec: str) -> str:
        """Apply a numeric format to both ends. A format with only alignment and width applies to the whole string."""
        if re.fullmatch(r"(.?[<>^])?\d*s?", spec):
            return format(str(self), spec)
        if spec[-1] in "eEfFgG%" and not re.search(r"\.\d", spec):  # Decimal would print every digit
            spec = f"{spec[:-1]}.6{spec[-1]}"
        lo, hi = (
            _format_rounded(self.lo, spec, decimal.ROUND_FLOOR),
            _format_rounded(self.hi, spec, decimal.ROUND_CEILING),
        )
        return f"[{lo}, {hi}]"


def format_up(value: float, digits: int = 3) -> str:
    """Print a number that is no less than `value`."""
    return _format(value, digits, decimal.ROUND_CEILING)


def format_down(value: float, digits: int = 3) -> str:
    """Print a number that is no greater than `value`."""
    return _format(value, digits, decimal.ROUND_FLOOR)


def _format(value: float, digits: int, rounding: str) -> str:
    if not math.isfinite(value):
        return str(value)
    rounded = decimal.Context(prec=digits, rounding=rounding).create_decimal_from_float(float(value))
    return f"{rounded:{'f' if -4 <= rounded.adjusted() < 6 else 'e'}}"


def _format_rounded(value: float, spec: str, rounding: str) -> str:
    if value == 0 or not math.isfinite(value):
        return format(float(value), spec)
    with decimal.localcontext(rounding=rounding):
        return format(decimal.Decimal(float(value)), spec)


def _plain(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _plain(np.asarray(value).tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    leaves = jax.tree.leaves_with_path(value)
    if len(leaves) == 1 and leaves[0][1] is value:
        return repr(value)
    return {jax.tree_util.keystr(path, simple=True, separator="."): _plain(leaf) for path, leaf in leaves}
