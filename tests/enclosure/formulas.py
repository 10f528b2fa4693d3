"""The functions of `series` and `elementary`, by their definitions."""

from flint import arb

from tests.oracle import special


def _decay(x):
    return (-abs(x)).exp()


FORMULAS = {
    **{name: getattr(arb, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "erfc")},
    **{name: getattr(arb, name) for name in ("sin", "cos", "atan")},
    **{name: getattr(special, name) for name in ("log_ndtr", "inverse_mills", "mills_excess")},
    "lgamma": arb.lgamma,
    "polygamma": special.polygamma,
    "sigmoid": lambda x: 1 / (1 + _decay(x)) if x > 0 else _decay(x) / (1 + _decay(x)),
    "bell": lambda x: _decay(x) / (1 + _decay(x)) ** 2,
    "gauss": lambda x: 2 * (-x * x).exp() / arb.pi().sqrt(),
    "softplus_excess": lambda x: _decay(x).log1p(),
    "softplus": lambda x: (x + abs(x)) / 2 + _decay(x).log1p(),
}
