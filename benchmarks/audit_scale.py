"""`jbias audit` on ten copies of Adult, by the method of the `audit` benchmark."""

from collections.abc import Iterator

from benchmarks.audit import FITS, adult, audits
from benchmarks.timing import Row


def rows() -> Iterator[Row]:
    yield from audits("ten times Adult", 10 * adult(), FITS)
