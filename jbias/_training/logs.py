"""Suppression of other libraries' log records, where jbias reports the same event itself."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def mute_loggers(*names: str) -> Iterator[None]:
    reject = lambda record: False
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            logger.addFilter(reject)
            stack.callback(logger.removeFilter, reject)
        yield
