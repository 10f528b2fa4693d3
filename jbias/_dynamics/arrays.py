"""Arrays on their way into and out of a host call."""

from typing import Any

import numpy as np

from jbias._core.checks import is_traced


def checked(name: str, value: Any, shape: tuple[Any, ...], least: float = -np.inf, copy: bool = True) -> np.ndarray:
    """Return a finite float64 array. In `shape`, a letter stands for any length and a leading ... for any axes."""
    if is_traced(value):
        raise TypeError(f"{name} is traced, but this is computed on the host. Call it outside jit, vmap and grad.")
    try:
        if np.asarray(value).dtype.kind in "cUSMm":
            raise TypeError
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else value
        array = np.array(array, float, copy=copy or None)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must hold real numbers only. Encode text, and drop missing values.") from None
    wanted = ("n",) * (array.ndim - len(shape) + 1) + shape[1:] if shape[:1] == (...,) else shape
    if len(wanted) != array.ndim or any(a != b for a, b in zip(wanted, array.shape, strict=True) if isinstance(a, int)):
        described = str(shape).replace("Ellipsis", "...").replace("'", "")
        raise ValueError(f"{name} must have shape {described}, but has shape {array.shape}.")
    valid = np.isfinite(array) if least == -np.inf else np.isfinite(array) & (array >= least)
    if not valid.all():
        place = f" at index {np.argwhere(~valid)[0].tolist()}" if array.ndim else ""
        limit = f" and at least {least:g}" if least > -np.inf else ""
        raise ValueError(f"{name} must be finite{limit}, but holds {array[~valid][0]}{place}.")
    return array


def frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def read_only(result: Any, *but: str) -> None:
    """Lock the arrays in a result's fields, but for those named."""
    for field in (field for name, field in vars(result).items() if name not in but):
        values = field.values() if isinstance(field, dict) else field if isinstance(field, tuple) else [field]
        for value in values:
            if isinstance(value, np.ndarray):
                frozen(value)
