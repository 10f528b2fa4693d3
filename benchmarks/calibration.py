"""Measure how often the audit says "stands out" on tables with a known truth, and print one Markdown row per scenario.

    python -m benchmarks.calibration [PATTERN] [--tables 200] [--seed 2027]

Each table goes through the audit's own encoding, split and verdict, at its default settings. The exit status is 1 if
the rate of a null scenario is significantly above 5%. Scenarios on public tables need JBIAS_DATA.
"""

import argparse
import inspect
import re
import sys
import zlib

import numpy as np
from scipy.stats import binomtest

import jbias
from benchmarks.calibration_tables import SCENARIOS, Sample, Scenario
from jbias._audit.linear import Linear
from jbias._audit.membership import analyse_membership
from jbias._audit.network import Network
from jbias._audit.score_test import LEVEL
from jbias._audit.study import prepare_study
from jbias._audit.verdict import Verdict, compute_verdict
from jbias._tables.options import ReadOptions
from jbias._tables.reading import read_table

RIDGE = inspect.signature(jbias.audit).parameters["ridge"].default


def evaluate_sample(sample: Sample, model: str, seed: int) -> Verdict:
    """Return `jbias.audit(...).verdict`, without the other parts of the audit."""
    table, group = sample
    study = prepare_study(
        read_table(table, ReadOptions()), "y", group, seed=seed, subject="subject" if "subject" in table else None
    )
    data = study.task, study.X[study.train], study.targets[:, study.train], RIDGE
    minority = study.minority[study.train]
    learner = Network(*data, None, seed, minority) if model == "network" else Linear(*data, minority)
    return compute_verdict(study, learner, analyse_membership(study, learner), seed)


def count_findings(scenario: Scenario, table_count: int, seed: int) -> int:
    """Return how many of `table_count` independent tables stand out."""
    count = 0
    for index in range(table_count):
        rng = np.random.default_rng([seed, zlib.crc32(scenario.name.encode()), index])
        count += evaluate_sample(scenario.generate(rng), scenario.model, int(rng.integers(2**31))).stands_out
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects scenarios by name")
    parser.add_argument("--tables", type=int, default=200, help="the number of tables per scenario")
    parser.add_argument("--seed", type=int, default=2027)
    arguments, has_failed = parser.parse_args(), False
    print("| Scenario | Truth | Stands out | 95% interval |\n|---|---|---|---|", flush=True)
    for scenario in (each for name, each in SCENARIOS.items() if re.search(arguments.pattern, name)):
        count = count_findings(scenario, arguments.tables, arguments.seed)
        low, high = binomtest(count, arguments.tables).proportion_ci()
        has_failed |= scenario.is_null and low > LEVEL
        truth, rate = "null" if scenario.is_null else "effect", count / arguments.tables
        print(f"| {scenario.name} | {truth} | {rate:.1%} | {low:.1%} to {high:.1%} |", flush=True)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
