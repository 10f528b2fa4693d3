"""Time the named benchmarks, or all of them, and print one Markdown table, worst ratio first."""

import argparse
import contextlib
import importlib
import math
import os
import platform
import sys
import traceback
from pathlib import Path

from benchmarks.catalogue import REQUIRED_FILES
from benchmarks.peers import find_absent_peer
from benchmarks.timing import Row, describe_device, isolated, table

HEADER = ("", "alternative", "warm ratio", "cold ratio", "warm, s", "cold, s", "peak GB", "its peak GB", "growth")
# A case, and the same at ten times the size.
TENFOLD = {
    "`certify`, 20,000 x 100": "`certify`, 200,000 x 100",
    "`model_losses` and `spectrum`, 10,000 rows in chunks": "`model_losses` and `spectrum`, 100,000 rows in chunks",
    "`flow`, logistic, 100 at once": "`flow`, logistic, 1,000 at once",
    "`gradient_descent`, 1,000 steps, logistic 5,000 x 60": "`gradient_descent`, 1,000 steps, logistic 50,000 x 60",
    "`zone_slice`, 32 x 32, logistic 5,000 x 60": "`zone_slice`, 101 x 101, logistic 5,000 x 60",
    "`zone_map`, 300 x 300 cells": "`zone_map`, 950 x 950 cells",
    "`LeastSquares`, 100,000 x 20, gaussian": "`LeastSquares`, 1,000,000 x 20, gaussian",
    "`jbias audit`, Adult": "`jbias audit`, ten times Adult",
}


def cells(row: Row, rows: list[Row]) -> list[str | float]:
    ours, theirs = row.ours, row.theirs
    ratios = theirs.warm / ours.warm, theirs.cold / ours.cold
    memory = ("" if math.isnan(run.memory) else f"{run.memory:.2f}" for run in (ours, theirs))
    growth = next((ours.warm / other.ours.warm for other in rows if TENFOLD.get(other.case) == row.case), "")
    return [row.case, row.rival, *ratios, ours.warm, ours.cold, *memory, growth]


def print_table(rows: list[Row]) -> None:
    table(HEADER, (cells(row, rows) for row in sorted(rows, key=lambda row: row.theirs.warm / row.ours.warm)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(REQUIRED_FILES))
    parser.add_argument("--output", type=Path, help="also write the table to this file, after every row")
    options, rows, failed = parser.parse_args(), [], []
    host = f"Host: {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}."
    print(title := f"{isolated(describe_device)} {host}\n", flush=True)
    for name in options.names or REQUIRED_FILES:
        try:
            for row in importlib.import_module(f"benchmarks.{name}").rows():
                rows.append(row)
                print(f"{row.case}: {row.ours.warm:.3g} s, {row.rival} {row.theirs.warm:.3g} s", file=sys.stderr)
                if options.output:
                    with options.output.open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
                        print(title)
                        print_table(rows)
        except Exception as error:  # one benchmark's failure must not lose the other rows
            if peer := find_absent_peer(str(error)):
                print(f"Skipped the remaining rows of {name}: {peer} is not installed.\n", flush=True)
            else:
                traceback.print_exc()
                failed.append(name)
    print_table(rows)
    if failed:
        print(f"\nThese did not finish: {', '.join(failed)}.")
    sys.exit(bool(failed))
