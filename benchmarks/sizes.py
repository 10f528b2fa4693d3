"""`certify` at other sizes, and the two ratios of curvature, each beside a script that is compiled beforehand."""

from collections.abc import Iterator

from benchmarks import contestants, problems
from benchmarks.timing import Row, race

CERTIFY = contestants.certify, contestants.script
DELTA = contestants.delta_ratio, contestants.delta_script
GENERALISED = contestants.generalised_ratio, contestants.generalised_script
ROWS = {
    "`certify`, 200 x 5": (CERTIFY, problems.gaussian, 200, 5),
    "`certify`, 20,000 x 100": (CERTIFY, problems.gaussian, 20_000, 100),
    "`certify`, 200,000 x 100": (CERTIFY, problems.gaussian, 200_000, 100),
    "`certify`, 5,000 x 1,000": (CERTIFY, problems.gaussian, 5_000, 1_000),
    "`delta_ratio`, Adult": (DELTA, problems.adult),
    "`delta_ratio`, tanh network": (DELTA, problems.tanh_network, 10),
    "`generalised_ratio`, softmax regression": (GENERALISED, problems.softmax_digits),
}


def rows() -> Iterator[Row]:
    for name, (pair, *problem) in ROWS.items():
        ours, script = race({"ours": (pair[0], *problem), "script": (pair[1], *problem)}, rounds=1).values()
        assert abs(ours.result - script.result) < 1e-8 * (1 + script.result)
        yield Row(name, ours, "unproved Newton script" if pair is CERTIFY else "`jax.hessian` and LAPACK", script)
