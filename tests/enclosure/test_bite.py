"""Drop one error term at a time: a check that passes with the term must fail without it."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jbias._enclosure import ball, derivatives, elementary, extended, majorant, matrices, series, special_series
from jbias._enclosure.ball import Ball
from jbias._enclosure.balls import Balls
from jbias._enclosure.extended import Extended, ExtendedBalls
from tests.enclosure.harness import Case, Kernel
from tests.enclosure.losses import Checked
from tests.oracle import special
from tests.oracle.numbers import Missed

VALUES = np.random.default_rng(0).uniform(0.5, 2, 64)
ABSORBED = np.r_[1.0, np.full(63, 0.99 * ball.U)]


def rule(function, arithmetic=Balls, centre=VALUES, joint=False, **options):
    return lambda: Kernel(Case("mutant", function, ((64,),), joint=joint), arithmetic).check(centre, **options)


def check_matrix_rule(function, definition, radius):
    """At the identity every first-order term is attained, so that only the remainder covers the rest."""
    case = Case("mutant", function, ((2, 2),), definition=lambda a: [definition(a)])
    return lambda: Kernel(case, Balls).check(np.eye(2).ravel(), radius)


def drop_remainder(name):
    return attribute(matrices, name, lambda _: lambda x, *_: 0 * x)


def bound(loss, method, *arguments):
    return lambda: getattr(Checked(loss, 2, fresh=True), method)(*arguments)


def replace(module, name, change):
    """Replace a module's attribute with `change(attribute)`, wherever in the enclosure layer it was imported."""

    def patch(monkeypatch):
        original = getattr(module, name)
        for other in [x for path, x in sys.modules.items() if path.startswith("jbias._enclosure")]:
            if getattr(other, name, None) is original:
                monkeypatch.setattr(other, name, change(original))

    return patch


def attribute(owner, name, change):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, change(getattr(owner, name)))


def _scatter(x):
    return jnp.zeros(1).at[np.zeros(64, int)].add(x)


def _check_exact_digamma(points):
    """The argument is data, since the radius of a parameter would hide the error."""
    Kernel(Case("mutant", lambda _, x: lax.digamma(x), ((1,),), data=((64,),)), Balls).check([0.0], data=[points])


def _no_tail(original):
    return lambda *arguments: Extended(original(*arguments).head)


def _tail_without_radius(original):
    return lambda *arguments: (lambda x: Extended(x.head, Ball(x.tail.mid)))(original(*arguments))


def _exact_run(original):
    return lambda self, rounded: original(self, 0 * rounded)


def _no_coefficient_error(original):
    return lambda size, error=None: original(size, None if error is None else 0 * error)


NO_ROUNDING = replace(ball, "rounding", lambda _: lambda magnitude, terms=1: 0 * magnitude)
ONE_ROUNDING = replace(ball, "rounding", lambda original: lambda magnitude, terms=1: original(magnitude))
NO_FLOOR = replace(ball, "TINY", lambda _: 0.0)
CUBIC = lambda theta: (theta**3).sum() * theta[0]

MUTANTS = {
    "an addition's rounding": (NO_ROUNDING, rule(lambda x: x + 0.1)),
    "a product's rounding": (NO_ROUNDING, rule(lambda x: x * x)),
    "a sum's rounding": (NO_ROUNDING, rule(jnp.sum)),
    "the length of a sum": (ONE_ROUNDING, rule(_scatter, centre=ABSORBED)),
    "a dot product's rounding": (NO_ROUNDING, rule(lambda x: x @ x)),
    "a power's rounding": (NO_ROUNDING, rule(lambda x: x**7)),
    "a radius's own rounding": (
        replace(ball, "upward", lambda _: lambda radius, terms=1: radius),
        rule(lambda x: x * VALUES, centre=np.zeros(64), radius=VALUES),
    ),
    "the underflow floor": (NO_FLOOR, rule(lambda x: x * x, centre=1e-160 * VALUES)),
    "the accuracy of functions": (replace(series, "ACCURACY", lambda _: 0.0), rule(lax.erfc)),
    "the absolute error of lgamma": (
        attribute(special_series, "LGAMMA_OFFSET", lambda _: 0.0),
        rule(lax.lgamma, centre=2 + 1e-9 * VALUES),
    ),
    "the absolute error of digamma": (
        attribute(special_series, "DIGAMMA_OFFSET", lambda _: 0.0),
        lambda: _check_exact_digamma(1.4616321449683623 + 1e-9 * VALUES),
    ),
    "the minimum of lgamma": (
        attribute(elementary, "_LGAMMA_MINIMIZER", lambda _: (0.0, 0.0)),
        rule(lax.lgamma, centre=np.full(64, 1.46), radius=0.1),
    ),
    "the remainder of the inverse": (
        drop_remainder("_bound_inverse_remainder"),
        check_matrix_rule(jnp.linalg.inv, lambda a: special.solve(a, np.eye(2)), 0.1),
    ),
    "the remainder of the Cholesky factor": (
        drop_remainder("_bound_cholesky_remainder"),
        check_matrix_rule(lambda a: lax.linalg.cholesky(a, symmetrize_input=False), special.cholesky, 0.1),
    ),
    "the remainder of the log-determinant": (
        drop_remainder("_bound_logarithm_remainder"),
        check_matrix_rule(
            lambda a: jnp.linalg.slogdet(a)[1], lambda a: special.compute_determinant(a).log(), [0.1, 0, 0, 0.1]
        ),
    ),
    "the reach of an ellipsoid": (
        replace(ball, "_by_norms", lambda original: lambda *arguments: 0.999 * original(*arguments)),
        rule(lambda x: x @ np.ones(64), joint=True, radius=1.0),
    ),
    "the tail of an extended addition": (
        attribute(Extended, "__add__", _no_tail),
        rule(lambda x: x + 0.1, ExtendedBalls),
    ),
    "the tail of an extended sum": (replace(extended, "_total", _no_tail), rule(jnp.sum, ExtendedBalls)),
    "the radius of an extended product": (
        replace(extended, "_product", _tail_without_radius),
        rule(lambda x: x @ x, ExtendedBalls),
    ),
    "the rounding of the float Hessian": (
        attribute(majorant.Majorants, "__init__", _exact_run),
        bound(
            lambda theta: jnp.sum((VALUES.reshape(32, 2) @ theta) * (VALUES.reshape(2, 32).T @ theta)), "box", [1, 1], 0
        ),
    ),
    "the coefficients' deviation": (
        attribute(derivatives, "Majorant", _no_coefficient_error),
        bound(CUBIC, "box", [1, 2], 1e-6),
    ),
    "the coefficients' slopes": (
        attribute(derivatives, "Majorant", _no_coefficient_error),
        bound(CUBIC, "lipschitz", [1, 2], 1e-6),
    ),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_a_dropped_term_is_noticed(name, monkeypatch):
    drop, check = MUTANTS[name]
    check()
    drop(monkeypatch)
    with pytest.raises(Missed):
        check()
