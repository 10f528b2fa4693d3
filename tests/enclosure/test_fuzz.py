"""Random composed programs: value, both gradients and both Hessian bounds. JBIAS_FUZZ sets the number of programs."""

import os

import numpy as np
import pytest

from tests.enclosure.losses import Checked
from tests.enclosure.programs import SHAPE, SIZE, SMOOTH, random_program

LENGTH = 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("JBIAS_FUZZ", "2"))))
def test_random_program(seed):
    names, loss = random_program(seed, LENGTH)
    print("Steps:", names)
    rng = np.random.default_rng(seed)
    checked = Checked(loss, SIZE, *rng.uniform(-1, 1, (2, *SHAPE)))
    centre = rng.uniform(-1, 1, SIZE)

    sizes = checked.everything(centre, 0.0)
    if set(names) <= set(SMOOTH):
        assert max(sizes["value"], sizes["gradient"], sizes["deviation"]) < 1e-6
        assert sizes["precise"] < 1e-7
        assert sizes["lipschitz"] < np.inf

    checked.everything(np.zeros(SIZE), 1e-3)  # everything ties
    for scale in (1, 1, 1, 10, 300, 1e-20, 1e-160):
        checked = Checked(loss, SIZE, *rng.uniform(-1, 1, (2, *SHAPE)))  # new data needs no new compilation
        centre = scale * rng.uniform(-1, 1, SIZE)
        checked.everything(centre, 10.0 ** rng.uniform(-15, -1, SIZE))
        checked.everything(centre, 10.0 ** rng.uniform(-3, 0))
