"""Arrays of Arb numbers, and the test of whether a ball holds them."""

import numpy as np
from flint import arb, ctx

BITS = 2400  # the sum of the largest float and the smallest is exact
precision = ctx.workprec

_NEGLIGIBLE = arb(2) ** -1300  # far below the smallest float; covers the error of a difference quotient


def elementwise(function):
    return lambda *arrays: np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def exact(values):
    """Return floats as an object array of Arb numbers."""
    values = np.asarray(values)
    return values if values.dtype == object else elementwise(arb)(values.astype(np.float64))


def to_floats(values):
    return elementwise(lambda x: float(x) if x.is_finite() else np.nan)(values).astype(float)


def holds(mid, rad, truth):
    """Say for each entry whether |truth - mid| <= rad. Only a ball that is not finite holds an undefined value."""

    def one(mid, rad, truth):
        if not (mid.is_finite() and rad.is_finite()):
            return True
        if not truth.is_finite():
            return False
        assert truth.rad() <= abs(rad) * 2.0**-40 + _NEGLIGIBLE, "the oracle needs more precision"
        return not abs(truth - mid) > rad + _NEGLIGIBLE

    with precision(2 * BITS):
        return elementwise(one)(exact(mid), exact(rad), truth).astype(bool)


class Missed(AssertionError):
    """An enclosure does not hold the true value."""


def assert_holds(mid, rad, truth, what="value"):
    mid, rad, truth = np.broadcast_arrays(exact(mid), exact(rad), truth)
    for index in map(tuple, np.argwhere(~holds(mid, rad, truth))):
        with precision(2 * BITS):
            numbers = truth[index], abs(truth[index] - mid[index]), mid[index], rad[index]
        true, distance, centre, radius = (x.str(20, radius=False) for x in numbers)
        raise Missed(f"{what}{list(map(int, index))} is {true}, which is {distance} from {centre} +- {radius}")
