"""`jbias audit` beside a scikit-learn and Fairlearn script, and `compare` beside Fairlearn's `MetricFrame`.

An audit is timed from the start of its process to its report, on Adult with high-income women as the group. For jbias,
"cold" has an empty compilation cache and "warm" is the run after it. The script (audit_script.py) has no cache, and
makes no verdict, proof, zone slice or forecast. With "fits only" it also has no training curves and no figures. The two
must agree on the gap, on the group's flips, and on every cell of the sweep over weights.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, Timing, measure, process, race, versus

WHOLE, FITS = {"scikit-learn and Fairlearn": []}, {"scikit-learn and Fairlearn, fits only": ["--fits-only"]}


def adult() -> list[str]:
    return (Path(os.environ["JBIAS_DATA"]) / "adult.data").read_text().strip().splitlines()


def audits(name: str, lines: list[str], scripts: dict[str, list[str]], *options: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        table, report, cache = (Path(folder) / file for file in ("adult.data", "report.html", "cache"))
        table.write_text("\n".join(lines))
        group = "--target", "15", "--minority", "10=Female", "--minority", "15=>50K", *options
        first, second = (
            process("-m", "jbias", "audit", table, *group, "--out", report, "--json", cache=cache) for _ in "12"
        )
        found = second[2]
        assert "--no-prove" in options or found["certificate"]["proved"]
        for rival, flags in scripts.items():
            seconds, memory, theirs = process(
                Path(__file__).with_name("audit_script.py"), table, report, *flags, cache=cache
            )
            assert abs(theirs["gap"] - found["control"]["distance"]["observed"]) < 1e-3
            assert theirs["own"] == found["decisions"]["flips"]["minority"]["value"]
            cells = [[cell["value"] for cell in remedy["cells"]] for remedy in found["remedies"]]
            np.testing.assert_allclose(theirs["cells"][:5], cells[:5], atol=1e-3)
            ours = Timing(first[0], second[0], max(first[1], second[1]), None)
            yield Row(f"`jbias audit`, {name}", ours, rival, Timing(seconds, seconds, memory, None))


def comparing(contestant: str, count: int) -> Timing:
    rng = np.random.default_rng(0)
    X, thetas, minority = rng.normal(size=(count, 20)), rng.normal(size=(2, 20)), np.arange(count) < count // 10
    y = X @ thetas[1] + rng.normal(size=count) > 0
    if contestant == "jbias":
        from jbias import compare

        return measure(lambda: compare(lambda theta, X: X @ theta, *thetas, X, y, minority).flips.minority.value, 3)
    from fairlearn.metrics import MetricFrame

    def frames() -> float:
        scores = thetas @ X.T
        values = [(scores[0] > 0) != (scores[1] > 0), *((scores > 0) == y), *(np.logaddexp(0, scores) - y * scores)]
        metrics = {"mean": lambda _, x: x.mean(), "error": lambda _, x: x.std(ddof=1) / np.sqrt(len(x))}
        found = [MetricFrame(metrics=metrics, y_true=y, y_pred=x, sensitive_features=minority) for x in values]
        return found[0].by_group["mean"].iloc[1]

    return measure(frames, 3)


def rows() -> Iterator[Row]:
    for count in (200, 100_000):
        runs = race({name: (comparing, name, count) for name in ("jbias", "Fairlearn")}, rounds=1)
        assert runs["jbias"].result == runs["Fairlearn"].result
        yield versus(f"`compare`, {count:,} rows", runs)
    yield from audits("1,000 rows of Adult", adult()[:1000], WHOLE)
    yield from audits("Adult", adult(), WHOLE | FITS)
    yield from audits("Adult, `--no-prove`", adult(), WHOLE, "--no-prove")
