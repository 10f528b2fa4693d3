"""Differential fuzzing of the front end: a normalised program against the user's eager call. No proof is compiled.

For a longer run: `python -m tests.losses.test_fuzz FIRST_SEED COUNT`.
"""

import collections
import sys

import jax
import numpy as np

from jbias._losses import loss_reader, own_trace
from jbias._losses.loss import normalise
from jbias._losses.outcome_check import OutcomeCheck, find_unstable_outcome
from jbias._losses.parameters import Parameters
from tests.losses.user_programs import generate_program


def check_program(seed):
    """Return "equal", "refused" (a tie that a proof refuses) or "different"."""
    program = generate_program(seed)
    with jax.enable_x64(program.x64):
        function, theta, args = program.build()
        expected = float(function(theta, *args))
    with jax.enable_x64():
        loss = normalise("L", function, Parameters(theta), args, np.float64, x64=program.x64, values_only=True)
        point = np.asarray(theta, float)
        value = float(loss.structure.loss(loss.data, jax.device_put(point)))
        if abs(value - expected) <= 1e-4 * (1 + abs(expected)):
            return "equal"
        return "refused" if find_unstable_outcome(loss) or OutcomeCheck(loss).find_mismatch(point) else "different"


def test_normalised_programs_equal_the_users_call():
    verdicts = {seed: check_program(seed) for seed in range(200)}
    assert [generate_program(seed).source for seed, verdict in verdicts.items() if verdict == "different"] == []
    assert list(verdicts.values()).count("equal") >= 190


def test_the_fuzzer_finds_a_front_end_that_does_not_use_the_users_outcomes(monkeypatch):
    monkeypatch.setattr(loss_reader, "list_outcomes", lambda eqn, varies: {})
    assert any(check_program(seed) == "different" for seed in range(40))


def test_the_fuzzer_finds_a_front_end_that_always_traces_in_float64(monkeypatch):
    trace = own_trace.trace_own_call
    monkeypatch.setattr("jbias._losses.loss.trace_own_call", lambda *arguments: trace(*arguments[:-1], True))
    assert any(check_program(seed) == "different" for seed in range(40))


if __name__ == "__main__":
    first_seed, count = map(int, sys.argv[1:])
    totals = collections.Counter()
    for seed in range(first_seed, first_seed + count):
        try:
            verdict = check_program(seed)
        except Exception as error:
            verdict = f"raised {type(error).__name__}"
        totals[verdict] += 1
        if verdict not in ("equal", "refused"):
            print(f"seed {seed}: {verdict}\n{generate_program(seed).source}", flush=True)
        if totals.total() % 500 == 0 or totals.total() == count:
            print(dict(totals), flush=True)
    sys.exit(bool(totals.keys() - {"equal", "refused"}))
