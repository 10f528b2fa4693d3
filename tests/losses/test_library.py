"""JAX's library functions are recognised by their bodies, and no rewrite drops an option or the sign of a zero."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, special

from jbias._enclosure.balls import Balls
from jbias._enclosure.interpreter import Unsupported
from jbias._losses.library import LIBRARY_FUNCTION
from jbias._losses.loss import normalise
from jbias._losses.options import find_unknown_option
from jbias._losses.parameters import Parameters
from jbias._losses.replay import convert_constant, run_faithfully
from jbias._losses.rewrite import evaluate
from jbias._losses.tracing import JaxprReader, trace
from tests.enclosure.harness import Case, Kernel

MATRIX = np.random.default_rng(0).uniform(0.1, 0.9, (3, 3)) + np.eye(3) / 16
POSITIVE = MATRIX + 3 * np.eye(3)

CALLS = {
    "ndtr": special.ndtr,
    "log_ndtr": jax.vmap(special.log_ndtr, 1),
    "erfcx": special.erfcx,
    "logit": special.logit,
    "betaln": lambda x: jax.vmap(special.betaln, (1, None))(x, x[0]) + special.betaln(x, 0.5),
    "xlogy": lambda x: special.xlogy(x, MATRIX),
    "xlog1py": lambda x: special.xlog1py(x[0], x),
    "solve": lambda x: jax.vmap(jnp.linalg.solve, (None, 1))(x + POSITIVE, x) + jnp.linalg.inv(x + POSITIVE),
    "solve with a positive definite upper triangle": lambda x: linalg.solve(x + POSITIVE, x[0], assume_a="pos"),
    "slogdet": lambda x: jax.vmap(jnp.linalg.slogdet)(jnp.stack([x, x.T + POSITIVE]))[1],
    "det": jnp.linalg.det,
}


class LiteralReader(JaxprReader):
    def simplify(self, name, eqn, inputs):
        return None


def list_recognized(program):
    return {eqn.params["function"] for eqn in program.eqns if eqn.name == LIBRARY_FUNCTION}


@pytest.mark.parametrize("x64", [False, True])
def test_library_functions_are_recognized_and_keep_their_values(x64):
    compute_all = lambda x: jnp.concatenate([function(x).ravel() for function in CALLS.values()])
    with jax.enable_x64(x64):
        x = jnp.asarray(MATRIX)
        program, constants = trace(lambda _, x: compute_all(x), [], x)
        assert list_recognized(program) == CALLS.keys()
        if not x64:
            constants = [np.asarray(value, var.dtype) for value, var in zip(constants, program.inputs, strict=False)]
            actual = jax.jit(lambda x: evaluate(program, [*constants, x], x.dtype)[0])(x)
            np.testing.assert_allclose(actual, jax.jit(compute_all)(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["ndtr", "log_ndtr", "betaln", "xlogy"])
def test_a_copy_is_recognized_unless_a_constant_differs(name):
    arity = 2 if name in ("betaln", "xlogy") else 1
    jaxpr, reader = jax.make_jaxpr(getattr(special, name))(*np.ones((arity, 2), np.float32)), LiteralReader()
    inputs = [reader.new(var.aval, varies=True) for var in jaxpr.invars]
    program, constants = reader.build_program(inputs, reader.inline(jaxpr, inputs))
    constants = list(map(convert_constant, constants, (var.dtype for var in program.inputs)))
    floats = [index for index, value in enumerate(constants) if value.dtype == np.float32 and np.isfinite(value)]

    def is_recognized(changed_index):
        changed = [value + np.float32(2**-10) if i == changed_index else value for i, value in enumerate(constants)]
        copy = lambda *xs: run_faithfully(program, [*changed, *xs])[0]
        copy.__name__ = name
        return name in list_recognized(trace(lambda _, x: jax.jit(copy)(*x), [], np.ones((arity, 2), np.float32))[0])

    assert is_recognized(None)
    assert not any(map(is_recognized, [floats[0], floats[len(floats) // 2], floats[-1]]))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_system_of_mixed_dtypes_is_recognized(dtype):
    with jax.enable_x64():
        program, _ = trace(lambda a, x: jnp.linalg.solve(a, x), POSITIVE.astype(dtype), MATRIX)
    assert list_recognized(program) == {"solve"}


def test_another_body_is_not_recognized_by_its_name():
    def solve(a, b):
        return jnp.linalg.solve(a.T, b)

    program, _ = trace(lambda _, x: jax.jit(solve)(x, x[0]), [], MATRIX)
    assert [eqn.name for eqn in program.eqns].count("transpose") == 1


def test_a_dtype_option_that_is_a_scalar_type_is_widened():
    def compute_loss(x):
        product = lax.dot(x, x, precision="BF16_BF16_F32", preferred_element_type=jnp.float32)
        return lax.mul(x, x, out_dtype=jnp.float32).sum() + product + lax.exp(x, accuracy=lax.AccuracyMode.DEFAULT)[0]

    x = np.array([0.1, 0.7])
    with jax.enable_x64():
        loss = normalise("L", compute_loss, Parameters(x), (), np.float64)
        assert loss.structure.loss(loss.data, x) == pytest.approx(2 * x @ x + np.exp(x[0]), rel=1e-15)


@pytest.mark.filterwarnings("ignore:Input type is incompatible")
def test_an_unknown_option_is_refused():
    eqn = jax.make_jaxpr(lax.exp)(1.0).eqns[0]
    changed = types.SimpleNamespace(invars=eqn.invars, outvars=eqn.outvars, params=eqn.params | {"base": 2})
    assert (find_unknown_option("exp", eqn), find_unknown_option("exp", changed)) == (None, "base")
    case = Case("integer product", lambda x: lax.dot(x, x, preferred_element_type=jnp.int64), ((2,),))
    with jax.enable_x64(), pytest.raises(Unsupported, match="with the option preferred_element_type"):
        Kernel(case, Balls).check([0.5, 1.5])


def enclose_indices(function, expected):
    """Return whether the indices were decided. If so, they must be `expected`."""
    case = Case("indices", function, ((1,),), data=((2,),), definition=lambda *_: [expected])
    with jax.enable_x64():
        return Kernel(case, Balls).check([-1.0], 0.1, [[-0.0, 0.0]]).decided


def test_top_k_ranks_signed_zeros_as_jax_does():
    assert enclose_indices(lambda x, zeros: lax.top_k(jnp.concatenate([x, zeros]), 2)[1], [2, 1])
    assert enclose_indices(lambda x, zeros: lax.top_k(jnp.concatenate([zeros, jax.nn.relu(x)]), 2)[1], [1, 2])
    # The rewrite of `abs` does not keep the sign of a zero. The values do not depend on it.
    assert not enclose_indices(lambda x, zeros: lax.top_k(-abs(jnp.concatenate([x, zeros])), 1)[1], [1])
    assert enclose_indices(lambda x, zeros: lax.top_k(-abs(jnp.concatenate([x, zeros])), 1)[0], [0])


def test_only_a_stable_sort_orders_ties():
    assert enclose_indices(lambda x, zeros: jnp.argsort(jnp.concatenate([x, -zeros])), [0, 1, 2])
    assert not enclose_indices(lambda x, zeros: jnp.argsort(jnp.concatenate([x, zeros]), stable=False), [0, 1, 2])
