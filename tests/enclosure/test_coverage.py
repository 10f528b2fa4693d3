"""A rule that is added to the source without a case fails here."""

import ast
import functools
import inspect

from jax import lax

from jbias._enclosure import balls, elementary, extended, interpreter, matrices
from jbias._losses import options, rewrite
from tests.enclosure.cases import CASES, SPECIAL
from tests.enclosure.formulas import FORMULAS
from tests.enclosure.harness import kernel

ONLY_IN_NEWER_JAX = {"log2", "one_minus_square", "fma", "fmuladd", "polynomial"}


def names_in(program):
    for eqn in program.eqns:
        yield eqn.name
        if eqn.name in ("scan", "cond"):
            for inner in eqn.params.get("branches") or [eqn.params["body"]]:
                yield from names_in(inner)


@functools.cache
def exercised():
    """The operations in the cases as they are traced, and as they are rewritten."""
    kernels = [kernel(case, balls.Balls) for case in CASES + SPECIAL]
    programs, rewritten = [k.structure.program for k in kernels], [k.derived.program for k in kernels]
    return [{name for program in group for name in names_in(program)} for group in (programs, rewritten)]


def names_tested_by(module):
    """The strings that a module matches or compares an operation's name with."""
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        is_test = isinstance(node, ast.Compare) and ast.unparse(node.left) in ("name", "eqn.name")
        if is_test or isinstance(node, ast.MatchValue):
            yield from (x.value for x in ast.walk(node) if isinstance(x, ast.Constant) and isinstance(x.value, str))


def test_every_rewrite_has_a_case():
    rules = {*rewrite._FORMULAS, *rewrite._SCATTERS, *names_tested_by(rewrite)}
    assert {"clamp", "cummin", "tan"} <= rules
    absent = {name for name in ONLY_IN_NEWER_JAX if not hasattr(lax, name)}
    assert rules - absent - exercised()[0] <= {"bitcast_convert_type"}  # passed on as it is, and then refused


def test_every_interpreter_rule_has_a_case():
    rules = {*interpreter.MOVES, *interpreter.SUMS, *interpreter.PRODUCTS, *extended._FUNCTIONS}
    rules |= {*balls._COMPARISONS, *balls._EXACT_ON_DATA, *(f"jbias_{name}" for name in elementary.FUNCTIONS)}
    rules |= {f"jbias_{name}" for name in matrices.MATRIX_FUNCTIONS}
    rules |= {name for module in (interpreter, balls, extended) for name in names_tested_by(module)}
    assert {"argmax", "iota", "scan"} <= rules
    assert rules - exercised()[1] == set()


def test_every_primitive_with_a_rule_lists_its_options():
    internal = {"scan", "cond", "logaddexp", "softplus", "power", "masked_xlog", rewrite.LIBRARY_FUNCTION}
    names = {name for name in set.union(*exercised()) - internal if not name.startswith("jbias_")}
    integer_only = {"and", "or", "not", "xor", "reduce_and", "reduce_or", "shift_left", "shift_right_arithmetic"}
    assert names - options.KNOWN_OPTIONS.keys() <= integer_only


def test_every_elementary_function_has_a_definition():
    assert elementary.FUNCTIONS.keys() - FORMULAS.keys() == {"power", "logaddexp"}
