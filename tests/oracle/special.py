"""Special functions and linear algebra by their definitions, on Arb numbers and object arrays of them."""

import math

import numpy as np
from flint import arb, arb_mat

from tests.oracle.numbers import exact, precision

_NAN = arb(math.nan)


def polygamma(x, order=0):
    if not x > 0:
        return _NAN
    if not order:
        return x.digamma()
    with precision(192):  # Hurwitz's zeta function is slow at thousands of bits
        if x > 2**100:  # the integral test puts zeta(s, x) between x^(1 - s) / (s - 1) and that plus x^-s
            return (-1) ** (order + 1) * math.factorial(order - 1) * x**-order * (1 + arb(0, order / x))
        return (-1) ** (order + 1) * math.factorial(order) * arb(order + 1).zeta(+x)


def ndtr(x):
    return (-x / arb(2).sqrt()).erfc() / 2


def mills_excess(x):
    """The lower tail is a ratio of Tricomi's functions, in which nothing cancels."""
    if x < -100:
        return (x * x / 2).hypgeom_u(1, 0.5) / (x * x / 2).hypgeom_u(0.5, 0.5) / arb(2).sqrt()
    return x + inverse_mills(x)


def inverse_mills(x):
    if x < -100:
        return mills_excess(x) - x
    return (-x * x / 2).exp() / (2 * arb.pi()).sqrt() / ndtr(x)


def log_ndtr(x):
    if x < -100:
        return -x * x / 2 - ((2 * arb.pi()).sqrt() * inverse_mills(x)).log()
    return (-ndtr(-x)).log1p() if x > 0 else ndtr(x).log()


def erfcx(x):
    return (2 / arb.pi()).sqrt() / inverse_mills(-arb(2).sqrt() * x)


def logit(x):
    return (x / (1 - x)).log()


def log1mexp(x):
    return (-(-x).expm1()).log()


def gamma(x):
    return x.gamma()


def betaln(a, b):
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def xlogy(x, y):
    return x if x.is_zero() else x * y.log()


def xlog1py(x, y):
    return x if x.is_zero() else x * y.log1p()


def rel_entr(p, q):
    return xlogy(p, p / q) if p >= 0 and q > 0 else arb(math.inf)


def kl_div(p, q):
    return rel_entr(p, q) - p + q


def remainder(x, y):
    if y.is_zero():
        return _NAN
    quotient = (x / y).mid()
    return x - y * (quotient.floor() if quotient >= 0 else quotient.ceil())


def compute_determinant(a):
    return arb_mat(a.tolist()).det()


def solve(a, b):
    solution = arb_mat(a.tolist()).solve(arb_mat(exact(b).reshape(len(a), -1).tolist()), nonstop=True)
    return np.array(solution.tolist(), object).reshape(np.shape(b))


def cholesky(a):
    """Only the lower triangle is read."""
    if a.ndim > 2:
        return np.stack(list(map(cholesky, a)))
    factor = exact(np.zeros(a.shape))
    for row, column in zip(*np.tril_indices(len(a)), strict=True):
        rest = a[row, column] - sum(factor[row, :column] * factor[column, :column])
        factor[row, column] = rest.sqrt() if row == column else rest / factor[column, column]
    return factor


def solve_triangular(a, b, left_side, lower, transpose_a, conjugate_a, unit_diagonal):
    if a.ndim > 2:
        options = left_side, lower, transpose_a, conjugate_a, unit_diagonal
        return np.stack([solve_triangular(*pair, *options) for pair in zip(a, b, strict=True)])
    inside = np.tri(len(a), dtype=bool)
    triangle = np.where(inside if lower else inside.T, a, arb(0))
    triangle = np.where(np.eye(len(a), dtype=bool) & unit_diagonal, arb(1), triangle)
    triangle = triangle.T if transpose_a else triangle
    return solve(triangle, b) if left_side else solve(triangle.T, b.T).T
