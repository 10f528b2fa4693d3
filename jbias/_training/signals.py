"""Signals as exceptions, so that a run can save before it exits, and their deferral while it writes."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_TERMINATING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_REQUEUE = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]  # submitit's


class SignalGuard(contextlib.ExitStack):
    """While it is entered, a signal that would terminate the process raises `SystemExit(128 + number)`.

    Handlers that the program has installed are still called, and ignored signals stay ignored.
    """

    def __enter__(self) -> "SignalGuard":
        self._handlers: dict[int, Any] = {}
        self._pending: list[int] = []
        self.is_deferring = False
        if threading.current_thread() is threading.main_thread():  # no other thread may install handlers
            for number in (*_TERMINATING, *_REQUEUE):
                handler = signal.getsignal(number)
                if callable(handler) or (handler == signal.SIG_DFL and number in _TERMINATING):
                    self._handlers[number] = handler
                    self.callback(signal.signal, number, handler)
                    signal.signal(number, self._handle_signal)
        return self

    @contextlib.contextmanager
    def defer_signals(self) -> Iterator[None]:
        self.is_deferring = True
        try:
            yield
        finally:
            self.is_deferring = False
        self._deliver_signals(None)

    def _handle_signal(self, number: int, frame: Any) -> None:
        self._pending.append(number)
        if not self.is_deferring:
            self._deliver_signals(frame)

    def _deliver_signals(self, frame: Any) -> None:
        # Python discards an exception raised inside a finaliser or a garbage collection callback, of which JAX has one.
        # So a terminating signal stays pending, and is raised again after the next write.
        while self._pending:
            number = self._pending[0]
            if (handler := self._handlers[number]) == signal.SIG_DFL:
                raise SystemExit(128 + number)
            if handler is signal.default_int_handler:
                raise KeyboardInterrupt
            handler(self._pending.pop(0), frame)
