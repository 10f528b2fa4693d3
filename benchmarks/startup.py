"""Whole processes: importing jbias, and asking for help. "Cold" is the first of six runs."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.timing import Row, Timing, measure

CASES = {
    "`import jbias`": ["-c", "import jbias"],
    "`from jbias import certify, spectrum, zones`": ["-c", "from jbias import certify, spectrum, zones"],
    "`jbias --help`": ["-m", "jbias", "--help"],
}


def process(arguments: list[str]) -> Timing:
    timing = measure(lambda: subprocess.check_output([sys.executable, *arguments]), repeats=5)
    return timing._replace(memory=float("nan"))


def rows() -> Iterator[Row]:
    baseline = process(["-c", "import jax"])
    for case, arguments in CASES.items():
        yield Row(case, process(arguments), "`import jax`", baseline)
