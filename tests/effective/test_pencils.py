import json

import numpy as np
import pytest
import sympy
from pytest import approx

from jbias.effective import risks
from jbias.effective.pencils import Space, diagonal, equations, gaussian, identity, scalar, trace
from tests.effective.settings import DIATOMIC

n, d = Space("n", 600), Space("d", 300)
Z, Sigma = gaussian(n, d), diagonal("Sigma", d, [0.5, 2.0])


def two_groups(phi, psi, ridge, s):
    """Group s's bias and variance, straight from the definition of the fit."""
    p, covariances, Theta, Delta, noise = DIATOMIC
    features = Space("d", phi)
    Sigmas = [diagonal(f"Sigma{j}", features, covariances[j]) for j in (0, 1)]
    X = [gaussian(Space(f"n{j}", p[j]), features, 1.0) @ Sigmas[j] ** 0.5 for j in (0, 1)]
    C = [x.T @ x for x in X]
    S = identity(features) if psi is None else gaussian(features, Space("m", psi))
    G = S @ (S.T @ sum(C) @ S + ridge).inv() @ S.T
    common, shift = G @ sum(C) - 1, G @ C[1] - s
    bias = (
        common @ diagonal("Theta", features, Theta) @ common.T + shift @ diagonal("Delta", features, Delta[1]) @ shift.T
    )
    return Sigmas[s] @ bias, phi * Sigmas[s] @ G @ (noise[0] * C[0] + noise[1] * C[1]) @ G


@pytest.mark.parametrize("phi", [1e-6, 0.5, 1.0, 2.0, 1e3])
def test_marchenko_pastur_on_and_off_the_real_axis(phi):
    X = gaussian(Space("n", 1), Space("d", phi))
    for z in (1e-8, 1e-3, 1.0, 1e9, -1 + 1e-6j, -0.05 + 1e-9j, -1e4):
        root, b = np.prod([np.sqrt(z + (1 + sign * phi**0.5) ** 2 + 0j) for sign in (1, -1)]), 1 - phi + z
        expected = 2 / (root + b) if abs(root + b) > abs(root - b) else (root - b) / (2 * phi * z)
        assert trace((X.T @ X + z).inv()).value == approx(expected, rel=1e-9)


def test_moments_are_catalan_and_narayana_numbers():
    square = gaussian(d, d)
    assert [trace(((square + square.T) / 2**0.5) ** k).value for k in range(7)] == approx([1, 0, 1, 0, 2, 0, 5])
    assert trace((Z.T @ Z) ** 3).value == approx(1 + 3 * 0.5 + 0.5**2) and trace(square @ square).value == 0


@pytest.mark.parametrize("setting", [(2.0, 0.9, 0.1), (0.4, 2.0, 1e-8), (2.0, 3.0, 1e-3), (1.0, None, 1e-3)], ids=str)
@pytest.mark.parametrize("s", [0, 1])
def test_the_two_group_risks_without_their_equations(setting, s):
    r = risks(*DIATOMIC, *setting).joint
    assert [trace(x).value for x in two_groups(*setting, s)] == approx([r.bias[s], r.variance[s]], rel=1e-9)


def test_nested_inverses_against_real_matrices():
    def expression(Z, Sigma, root, inv, one):
        R = inv(root @ Z.T @ Z @ root + 0.3 * one)
        return Sigma @ inv(2 * one + R @ Sigma @ R / 4) @ (one - Z.T @ Z) - inv(Sigma) @ R

    values = np.repeat([0.5, 2.0], 150)
    sample = np.random.default_rng(0).normal(size=(600, 300)) / np.sqrt(600)
    expected = expression(sample, np.diag(values), np.diag(values**0.5), np.linalg.inv, np.eye(300)).trace() / 300
    assert trace(expression(Z, Sigma, Sigma**0.5, lambda x: x**-1, identity(d))).value == approx(expected, rel=0.01)


def test_no_number_where_there_is_none_or_rounding_would_swamp_it():
    for expression in ((Z.T @ Z - 1).inv(), two_groups(2.0, 3.0, 1e-9, 1)[1]):
        found = trace(expression)
        assert not found.converged and np.isnan(found.value) and "NOT CONVERGED" in str(found)


@pytest.mark.parametrize("which", ["anisotropic", "nested", "variance"])
def test_the_solution_satisfies_the_printed_equations(which):
    ridge = scalar("lambda", 0.1)
    R = (Sigma**0.5 @ Z.T @ Z @ Sigma**0.5 + ridge).inv()
    values = {"n": 600, "d": 300, "lambda": 0.1, "Sigma": np.array([0.5, 2.0])}
    expression = {"anisotropic": ridge**2 * R @ Sigma @ R, "nested": (R + Sigma / ridge).inv()}.get(which)
    if expression is None:
        expression = two_groups(2.0, 0.9, ridge, 1)[1]
        values |= {
            "d": 2,
            "m": 0.9,
            "n0": 0.75,
            "n1": 0.25,
            "Sigma0": np.array([2, 0.3]),
            "Sigma1": np.array([0.4, 1.5]),
        }
    found, printed = trace(expression), equations(expression)
    values |= found.unknowns
    sides = [printed.trace, *(x.lhs - x.rhs for x in printed.system)]
    evaluate = sympy.lambdify([sympy.Symbol(x) for x in values], sides, [{"tr": np.mean}, "numpy"], docstring_limit=0)
    assert evaluate(*values.values()) == approx([found.value] + [0] * len(printed.system), abs=1e-10)


def test_the_pencil_holds_the_expression_and_prints():
    printed = equations((Z.T @ diagonal("w", n, [1, 3]) @ Z + scalar("lambda", 0.1)).inv())
    z, transposed, ridge, weight = sympy.symbols(["Z_1", "Z_1^T", "lambda", "w"])
    assert sympy.simplify(printed.pencil.inv()[printed.output, 0] - 1 / (transposed * weight * z + ridge)) == 0
    assert r"\lambda" in printed.latex() and r"\operatorname{tr}" in printed.latex()
    assert list(json.loads(json.dumps(printed.to_dict()))["system"]) == [str(x.lhs) for x in printed.system]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Z @ Z, "inner spaces"),
        (lambda: Z + Z.T, "Cannot add"),
        (lambda: Z + 1, "cannot be added to a number"),
        (lambda: Z.inv(), "cannot be inverted"),
        (lambda: Z.T * Z, "Use @"),
        (lambda: Z @ np.eye(2), "Use diagonal"),
        (lambda: np.ones(2) * Z, "use diagonal"),
        (lambda: Z * np.nan, "must be finite"),
        (lambda: (Z.T @ Z) ** 0.5, "need an integer"),
        (lambda: (Sigma - 1) ** 0.5, "root of a negative"),
        (lambda: trace(Z), "has no trace"),
        (lambda: trace(np.eye(2)), "Expected an expression"),
        (lambda: trace((Z.T @ Z).inv()), "Add a small ridge"),
        (lambda: trace(Sigma @ Z.T @ Z @ diagonal("T", d, [1, 2, 3])), "same number of eigenvalues"),
        (lambda: diagonal("T", Space("m", 1, [0.5, 0.5]), [1, 2, 3]), "one for each fraction"),
        (lambda: diagonal("T", d, np.eye(2)), "list of eigenvalues"),
        (lambda: equations(Sigma + diagonal("Sigma", d, [1, 1])), "is taken"),
        (lambda: gaussian(600, 300), "Expected a Space"),
        (lambda: gaussian(n, d, -1), "variance must be positive"),
        (lambda: Space("n", 0), "size must be positive"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
