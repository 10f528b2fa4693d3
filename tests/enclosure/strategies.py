"""Inputs that stress floating point. Hypothesis picks a regime and a few entries; a seeded generator fills the rest."""

import math

import numpy as np
from hypothesis import strategies as st

LARGEST = np.finfo(float).max
EDGES = [0.0, 5e-324, 2.0**-1023, 2.0**-1022, 2.0**-1000, 2.0**-480, 2.0**-53, 0.5, 1.0, 1.25, 600.0, 708.0, 709.5]
EDGES += [math.pi / 2, 2.0**20, 2.0**26, 2.0**53, 2.0**511, 2.0**1022, LARGEST]

# (least, greatest) binary exponents
SCALES = [(-3, 3), (-60, 0), (0, 10), (-40, 40), (-545, -470), (500, 515), (-1074, -990), (1010, 1024), (-1074, 1024)]


def scaled(rng, size, exponents, signs=(-1, 1)):
    return rng.choice(signs, size) * np.ldexp(rng.uniform(0.5, 1, size), rng.integers(*exponents, size, endpoint=True))


def regimes(rng, size, benign):
    """Return one array of each kind."""
    ordinary = rng.uniform(*benign, size)
    return [
        ordinary,
        *(scaled(rng, size, exponents) for exponents in SCALES),
        rng.integers(-4, 5, size) / 2,  # ties, whole numbers and halves
        ordinary[0] * (1 + 2.0**-50 * rng.integers(-8, 9, size)) * rng.choice([-1, 1], size),  # cancellation
        rng.choice(EDGES, size) * rng.choice([-1, 1, 1 - 2.0**-53], size),
    ]


REGIMES = len(SCALES) + 4


def widths(rng, centre):
    """Return radii of each kind."""
    relative = lambda *exponents: abs(centre) * scaled(rng, centre.size, exponents, [1])
    absolute = scaled(rng, centre.size, (-30, 2), [1])
    return [0 * centre, relative(-80, -50), relative(-45, -15), relative(-10, 0), absolute]


WIDTHS = 5


@st.composite
def inputs(draw, case):
    """Draw the arguments of `Kernel.check`."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    array = lambda size: regimes(rng, size, case.benign)[draw(st.integers(0, REGIMES - 1))]
    centre = np.concatenate([array(math.prod(shape)) for shape in case.shapes])
    for value in draw(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=2)):
        centre[rng.integers(centre.size)] = value
    radius = widths(rng, centre)[draw(st.integers(0, WIDTHS - 1))]
    tail = centre * rng.uniform(-1, 1, centre.size) * draw(st.sampled_from([0, 2.0**-53, 2.0**-25]))
    return centre, radius, [array(math.prod(shape)).reshape(shape) for shape in case.data], tail
