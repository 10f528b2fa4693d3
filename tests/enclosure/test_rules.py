"""Every rule, in both arithmetics: the enclosure holds the truth, and on ordinary input it is not refused or loose."""

import math

import numpy as np
import pytest
from hypothesis import given, settings

from jbias._enclosure.balls import Balls
from jbias._enclosure.extended import ExtendedBalls
from tests import oracle
from tests.enclosure import strategies
from tests.enclosure.cases import CASES, PLAIN_ONLY
from tests.enclosure.harness import kernel

PAIRS = [(case, arithmetic) for case in CASES for arithmetic in (Balls, ExtendedBalls)]
PAIRS += [(case, Balls) for case in PLAIN_ONLY]
each_rule = pytest.mark.parametrize(("case", "arithmetic"), PAIRS, ids=[f"{c.name}-{a.__name__}" for c, a in PAIRS])


@each_rule
def test_ordinary_input_is_enclosed_tightly(case, arithmetic):
    rng = np.random.default_rng(0)
    centre, data = rng.uniform(*case.benign, case.size), [rng.uniform(*case.benign, shape) for shape in case.data]
    precise = arithmetic is ExtendedBalls and case.extended
    for radius, width in ((0.0, 2.0**-58 if precise else 2.0**-37), (1e-7, 1e-7 * 2**9)):
        result = kernel(case, arithmetic).check(centre, radius, data)
        assert result.accepted.all()
        assert (result.rad <= width * (1 + abs(oracle.to_floats(result.mid)))).all()


@each_rule
def test_enclosure_holds_the_truth(case, arithmetic):
    compiled, rng = kernel(case, arithmetic), np.random.default_rng(1)

    # Each regime once for certain, then mixtures.
    data = [strategies.regimes(rng, math.prod(shape), case.benign) for shape in case.data]
    accepted = 0
    for i, centre in enumerate(strategies.regimes(rng, case.size, case.benign)):
        arrays = [array[i].reshape(shape) for array, shape in zip(data, case.data, strict=True)]
        for radius in (0.0, strategies.widths(rng, centre)[1 + i % (strategies.WIDTHS - 1)]):
            accepted += compiled.check(centre, radius, arrays).accepted.any()
    assert accepted >= 8

    @settings(max_examples=12)
    @given(strategies.inputs(case))
    def mixtures(arguments):
        compiled.check(*arguments)

    mixtures()
