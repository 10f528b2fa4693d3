"""Host arrays that a CPU device adopts without copying them again."""

import math
import weakref
from typing import Any

import numpy as np

_SNAPSHOTS: weakref.WeakValueDictionary[Any, np.ndarray] = weakref.WeakValueDictionary()


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def aligned_copy(value: Any, dtype: Any) -> np.ndarray:
    copy = aligned_empty(np.shape(value), dtype)
    copy[...] = np.asarray(value)  # NumPy widens subnormal numbers, where XLA would flush them
    return copy


def same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    content = lambda x: np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    return (a.shape, a.dtype) == (b.shape, b.dtype) and np.array_equal(content(a), content(b))


def snapshot(value: np.ndarray, dtype: Any) -> np.ndarray:
    """Return a new array with the values that `value` holds now. It must not be written to.

    It shares its memory with an equal one that is still alive, since JAX keeps the traces of inner functions for good.
    """
    new, place = aligned_copy(value, dtype), (value.ctypes.data, value.shape, value.strides, dtype)
    if (kept := _SNAPSHOTS.get(place)) is None or not same_bytes(kept, new):
        kept = _SNAPSHOTS[place] = new
    return np.lib.stride_tricks.as_strided(kept)  # unlike a plain view, this keeps `kept` itself alive
