"""The real function that a JAX program denotes, in Arb's arithmetic. Nothing here imports jbias."""

from tests.oracle.calculus import derivatives
from tests.oracle.evaluator import real_function
from tests.oracle.numbers import BITS, assert_holds, exact, holds, precision, to_floats

__all__ = ["BITS", "assert_holds", "derivatives", "exact", "holds", "precision", "real_function", "to_floats"]
