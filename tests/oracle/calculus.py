"""Derivatives from values alone.

Dual numbers would differentiate each `max` and `abs` as it is written, and so go wrong at the exact ties of a smooth
log-sum-exp. Central differences do not. With a step of 2^-1200 at 4,096 bits they are good to about 2^-1600.
"""

import itertools

import numpy as np
from flint import arb

from tests.oracle.numbers import exact, precision

_STEP = arb(2) ** -1200


def derivatives(function, point):
    """Return the value, gradient and Hessian of a scalar function of a vector of Arb numbers."""
    with precision(4096):
        point = exact(point)
        steps = exact(np.eye(len(point))) * _STEP
        at = lambda shift: function(point + shift, bits=4096).item()
        value = at(0)
        ahead, behind = (np.array([at(sign * step) for step in steps]) for sign in (1, -1))
        bends = ahead + behind - 2 * value
        hessian = np.diag(bends)
        for i, j in itertools.combinations(range(len(point)), 2):
            both = at(steps[i] + steps[j]) + at(-steps[i] - steps[j]) - 2 * value
            hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
        return np.array(value), (ahead - behind) / (2 * _STEP), hessian / _STEP**2
