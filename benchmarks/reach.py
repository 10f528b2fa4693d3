"""The largest networks that `certify` proves: one cold call each, on 2,000 rows of Adult from a random start."""

import jbias
from benchmarks import problems
from benchmarks.timing import isolated, measure, table

HIDDEN = ((8, 13), (28,), (37,))


def run(hidden: tuple[int, ...]) -> list[object]:
    L1, L0, start = problems.tanh_network(*hidden)
    timing = measure(lambda: jbias.certify(L1, L0, start), repeats=0)
    name, size = "-".join(map(str, (108, *hidden, 1))), sum(w.size + b.size for w, b in start)
    return [name, size, timing.result.gap or timing.result.reason, timing.cold, timing.memory]


if __name__ == "__main__":
    rows = (isolated(run, job) for job in HIDDEN)
    table(["tanh network", "parameters", "proved gap", "cold, s", "peak GB"], rows)
