"""Keep idle BLAS threads from spinning on the cores that XLA is about to use."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

_LIMIT_LOCK = threading.Lock()


@contextlib.contextmanager
def one_blas_thread(size: int) -> Iterator[None]:
    """Limit BLAS to one thread, unless the matrices have so many rows that more threads are faster.

    The limit is process-wide, so only the first of overlapping calls sets it. A second call would record the limit as
    the original thread count, and restore that.
    """
    with contextlib.ExitStack() as stack:
        if size < 800 and _LIMIT_LOCK.acquire(blocking=False):
            stack.callback(_LIMIT_LOCK.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield


@functools.cache
def _controller() -> Any:
    return threadpoolctl.ThreadpoolController()
