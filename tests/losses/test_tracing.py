"""The program that is proved is the user's function, with the user's data, as they are now."""

import functools
import gc
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

import jbias


def pull(x):
    return -x / 100


def test_fresh_closures_of_one_shape_compile_once(compilations):
    def problem(seed):
        random = np.random.default_rng(seed)
        X, y, ridge = random.normal(size=(7, 3)), random.normal(size=7), random.uniform(0.5, 1)
        inner = jax.jit(lambda w: jnp.take(X @ w - y, np.arange(1, 7), mode="fill"))
        exact = np.linalg.solve(X.T @ X + ridge * np.eye(3), X.T @ y)
        return lambda w: (inner(w) ** 2).sum() + ridge * w @ w, lambda w: (X[0] @ w - float(y[0])) ** 2, exact

    for seed in range(20):
        L1, L0, exact = problem(seed)
        cert = jbias.certify(L1, L0, np.zeros(3))
        assert cert.proved and np.allclose(cert.representative, exact, rtol=0, atol=1e-12)
        if seed == 0:
            first = len(compilations)
    assert len(compilations) == first > 0


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_changed_data_is_seen(wrap):
    target, box = np.array([1.0]), {"scale": 1.0}
    L1 = wrap(lambda x: jnp.sum((x - target * box["scale"]) ** 2))
    assert jbias.certify(L1, pull, 0.0).stereotype == pytest.approx(1)
    target[0], box["scale"] = 2.0, 3.0
    assert jbias.certify(L1, pull, 0.0).stereotype == pytest.approx(6)


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize("use", ["closure", "asarray", "inner jit", "args", "full", "folded"])
def test_a_float32_jit_does_not_round_the_data(use, shape):
    data = np.full(shape, 0.1)
    live = jax.jit(lambda x: jnp.sum((x - data) ** 2))
    live(jnp.zeros(()))
    L1 = {
        "closure": lambda x: jnp.sum((x - data) ** 2),
        "asarray": lambda x: jnp.sum((x - jnp.asarray(data, x.dtype)) ** 2),
        "inner jit": lambda x: 2 * live(x),
        "full": lambda x: jnp.sum((x - jnp.full(2, data)) ** 2),
        "folded": lambda x: jnp.sum((x - jax.ensure_compile_time_eval()(lambda: jnp.asarray(data) * 1)()) ** 2),
        "args": lambda x, c: jnp.sum((x - c) ** 2),
    }[use]
    for _ in range(2):
        cert = jbias.certify(L1, lambda x, *_: pull(x), 0.0, args=(data,) if use == "args" else ())
        assert abs(cert.stereotype - 0.1) <= cert.stereotype_radius < 1e-14
        assert live(jnp.zeros(1)).dtype == jnp.float32


def test_the_users_compiled_code_survives(compilations):
    wide, narrow = np.array([0.1]), np.array([2.0], np.float32)
    inner = jax.jit(lambda x: jnp.sum(narrow * (x - wide) ** 2))
    other, zero = jax.jit(lambda x: x * 3), jnp.zeros(())
    other(zero)
    assert jbias.certify(lambda x: 2 * inner(x), pull, 0.0).proved
    count = len(compilations)
    other(zero)
    assert len(compilations) == count
    assert inner(zero).dtype == jnp.float32  # our float64 trace has left nothing behind


def test_changed_data_is_seen_inside_inner_functions():
    box = {}
    step = lambda total, _: (total + box["c"], None)
    inner, kept = jax.jit(lambda x: x - box["c"]), jax.checkpoint(lambda x: x - box["c"])
    L1 = lambda x: kept(inner(x) - jax.lax.scan(step, 0.0, length=2)[0]) ** 2
    for box["c"] in (1.0, 7.0, np.array(0.5), np.array(0.25)):
        cert = jbias.certify(L1, pull, 0.0)
        assert cert.proved and cert.stereotype == pytest.approx(4 * box["c"])


def test_changed_data_is_seen_inside_a_callable_that_jax_compiles():
    box = {}
    shift = lambda x: x - box["c"]
    add = jnp.frompyfunc(lambda a, b: a + b - box["c"], 2, 1)
    L1 = lambda x: (jnp.piecewise(x, [x > -9], [shift]) + add(x, 0.0)) ** 2
    for box["c"] in (1.0, 7.0):
        assert jbias.certify(L1, pull, 0.0).stereotype == pytest.approx(box["c"])


def test_a_jitted_method_and_a_small_loop():
    class Model:
        @functools.partial(jax.jit, static_argnums=0)
        def loss(self, x):
            return jax.lax.fori_loop(0, 3, lambda i, total: total + (x - i) ** 2, 0.0)

    cert = jbias.certify(Model().loss, pull, 0.0)
    assert cert.proved and cert.stereotype == pytest.approx(1)


def test_indices_that_break_a_promise_are_read_as_the_values_read_them():
    indices = np.array([0, 2])
    clamped = lambda x: x @ x + jnp.sum((x[indices] - 1) ** 2)
    dropped = lambda x: x @ x + jnp.sum((jnp.zeros(2).at[indices].add(x, mode="promise_in_bounds") - 1) ** 2)
    for L1, point in ((clamped, [0.5, 0.5]), (dropped, [0.5, 0])):
        cert = jbias.certify(L1, lambda x: pull(x[0]), np.zeros(2))
        assert cert.proved and np.allclose(cert.stereotype, point)


def test_an_exponent_that_is_data():
    cert = jbias.certify(
        lambda x, p: (x - 1) ** p[0] + (x + 9) ** p[1], lambda x, _: pull(x), 0.0, args=(np.array([2, 1.5]),)
    )
    assert cert.proved and 2 * (cert.stereotype - 1) + 1.5 * (cert.stereotype + 9) ** 0.5 == pytest.approx(0, abs=1e-14)


@functools.cache
def own_primitive(name):
    """The identity, with a derivative of -1."""
    primitive = Primitive(name)
    primitive.def_impl(lambda x: x)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, lambda _, x: [x])
    ad.primitive_jvps[primitive] = lambda x, tangent: (x[0], -tangent[0])
    return primitive


MATRIX = jnp.array([[2.0, 1.0], [1.0, 3.0]], jnp.float32)


@pytest.mark.parametrize(
    ("term", "word"),
    [
        (lambda x: x[0] * jax.random.randint(jax.random.key(0), (), 0, 100), "draws random numbers"),
        (lambda x: x[0] * jax.lax.rng_uniform(0, 100, ()), "draws random numbers"),
        (lambda x: x @ jnp.array([1.0, 4.0]).at[1].apply(jnp.sqrt), "no enclosure for .at[].apply"),
        (lambda x: jax.lax.reduce(x, 1.0, jax.lax.add, (0,)), "no enclosure for reduce"),  # its JVP drops the 1
        (lambda x: own_primitive("reverse").bind(x).sum(), "custom primitive reverse"),
        (lambda x: own_primitive("softplus").bind(x).sum(), "custom primitive softplus"),
        (lambda x: own_primitive("neg").bind(x).sum(), "custom primitive neg"),
        (lambda x: x.at[1].apply(jnp.sin).sum(), "scatter_apply"),
        (lambda x: jax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, x[0]), "while_loop"),
        (lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), x.dtype), x[0]), "callback"),
        (lambda x: jax.scipy.special.i0(x).sum(), "no enclosure for i0"),
        (lambda x: x.at[0].max(-3.0).sum(), "no enclosure for .at[].max"),
        (lambda x: (jnp.linalg.eigvalsh(MATRIX) @ x).sum(), "compute it outside"),
        (lambda x: x[0] * jax.random.bernoulli(jax.random.key(0)), "draws random numbers"),
        (lambda x: x[0] * (jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), x.dtype), 1.0) > 0), "callback"),
        (lambda x: 9 * jax.nn.relu(x).sum() - x.sum(), "kink"),
    ],
)
def test_what_cannot_be_proved_gets_a_reason(term, word):
    cert = jbias.certify(lambda x: x @ x + term(x), jnp.sum, np.ones(2))
    assert not cert.proved and word in cert.reason
    assert f"test_tracing.py, line {term.__code__.co_firstlineno}, in <lambda>" in cert.reason


def test_no_proof_rests_on_the_derivative_rule_of_an_unknown_operation():
    larger = lambda a, b: jnp.where(a > b, a, b)
    L1 = lambda x: x * x + jax.lax.reduce(jnp.stack([x - 5, x - 6]), 0.0, larger, (0,))  # x * x near 0
    assert "no enclosure for reduce" in jbias.zone_map(L1, pull, -2.0, 2.0).reason
    assert not jbias.critical_points(L1, pull, -2.0, 2.0).complete
    assert jbias.debias_time(L1, pull, 0.3).lower_bound is None


def test_a_choice_out_of_range_is_read_as_the_values_read_it():
    L1 = lambda x: x * x + jax.lax.select_n(np.int32([1, 2, -1]), x * np.ones(3), 3 * x * np.ones(3)).sum()
    assert L1(1.0) == 8
    assert jbias.certify(L1, pull, 0.0).stereotype == pytest.approx(-3.5)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arrays_with_their_own_arithmetic_keep_it():
    args = np.ma.masked_equal([1.0, 3.0, -999.0], -999.0), np.matrix([[1.0, 2], [3, 4]])
    cert = jbias.certify(lambda x, y, A: (x - y.mean() - (A * A).sum()) ** 2, lambda x, *_: pull(x), 0.0, args=args)
    assert cert.proved and cert.stereotype == pytest.approx(2 + 54)


def test_a_buffer_is_read_when_it_is_used():
    def L1(x):
        weights, total = np.zeros(2), 0
        for group in np.eye(2):
            weights[:] = group
            total += jnp.sum(weights * (x - np.array([1.0, 5.0])) ** 2)
        return total

    assert jbias.certify(L1, pull, 0.0).stereotype == pytest.approx(3)


def test_traces_that_jax_keeps_share_one_copy_of_the_data():
    data = np.linspace(0, 1, 500_000)
    L1 = jax.jit(lambda x: jnp.mean((x - data[1:]) ** 2))
    jbias.delta_ratio(lambda x: 2 * L1(x), pull, 0.0)
    tracemalloc.start()
    for _ in range(10):
        jbias.delta_ratio(lambda x: 2 * L1(x), pull, 0.0)
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < data.nbytes


def test_rows_shuffled_in_place_are_an_error():
    rows, random = np.arange(50.0), np.random.default_rng(0)
    with pytest.raises(ValueError, match="not deterministic"):
        jbias.certify(lambda x: random.shuffle(rows) or jnp.sum((x - rows[:5]) ** 2), pull, 0.0)


def test_indices_that_a_32_bit_jit_has_used():
    labels = np.array([1])
    L1 = lambda x: x @ x + x[labels].sum()
    live = jax.jit(L1)
    live(jnp.ones(2))
    assert jbias.certify(L1, jnp.sum, np.zeros(2)).stereotype == pytest.approx([0, -0.5])
    assert live(jnp.ones(3)) == 4


def test_an_applied_function_of_integers_is_the_users():
    assert (
        17 in jbias.certify(lambda x: x**2 / 2, lambda x: -x * jnp.array([1, 4]).at[1].apply(jnp.square).sum(), 0.0).gap
    )


def test_an_applied_function_is_part_of_the_estimate():
    cert = jbias.certify(lambda x: x**2 / 2, lambda x: -x * jnp.array([1.0, 4.0]).at[1].apply(jnp.sqrt).sum(), 0.0)
    assert cert.gap_estimate == pytest.approx(3)


@pytest.mark.parametrize("test", [lambda y: y == -jnp.inf, lambda y: ~jnp.isnan(y)])
def test_a_maximum_that_is_infinite_decides_nothing(test):
    def L0(x):
        masked = x * jnp.array([1.0, 4.0]) - jnp.inf
        shift = jnp.where(jnp.isfinite(top := masked.max()), top, 0.0)
        return -x * jnp.where(test(masked - shift + shift), 3.0, 1.0)[0]

    assert L0(1.0) == -3
    cert = jbias.certify(lambda x: x**2 / 2, L0, 0.0)
    assert not cert.proved or 3.0 in cert.gap


def test_a_nan_that_only_our_formula_makes_decides_nothing():
    L0 = lambda x: -x * jnp.where(jnp.isfinite(jnp.cbrt(jnp.zeros(()))), 3.0, 1.0)
    cert = jbias.certify(lambda x: x**2 / 2, L0, 0.0)
    assert not cert.proved or 3.0 in cert.gap


@pytest.mark.parametrize("read", [lambda ref: ref[...], jax.freeze, lambda ref: jax.ref.swap(ref, ..., 1)])
def test_a_mutable_reference_is_an_error(read):
    def L1(x):
        reference = jax.new_ref(jnp.array(0))
        reference[...] = 3
        return (x - read(reference)) ** 2

    with pytest.raises(ValueError, match="mutable"):
        jbias.certify(L1, pull, 0.0)


def test_custom_derivatives_are_ignored():
    @jax.custom_jvp
    def logaddexp(a, b):  # a trusted name, a different function, and a wrong rule
        return (a - b) ** 2

    logaddexp.defjvp(lambda primals, tangents: (logaddexp(*primals), primals[0] * tangents[0]))

    @jax.custom_vjp
    def reversed_gradient(x):
        return x

    reversed_gradient.defvjp(lambda x: (x, None), lambda _, g: (-g,))
    cert = jbias.certify(lambda x: logaddexp(x, 3.0), lambda x: -2 * reversed_gradient(x), 0.0)
    assert cert.stereotype == pytest.approx(3) and 1 in cert.gap
    assert "jax.grad of L1 is not the derivative of its values" in cert.caution and cert.caution in str(cert)


def test_stop_gradient_is_the_identity():
    cert = jbias.certify(lambda x: x * jax.lax.stop_gradient(x) - 2 * x, pull, 0.0)
    assert cert.proved and cert.stereotype == pytest.approx(1)


def test_float32_work_is_done_in_float64():
    c = jnp.float32(0.3)

    def L1(x):
        carry = jax.lax.scan(lambda total, _: (total + x, None), jnp.float32(0), length=2)[0]  # rejects float64
        return (carry - jnp.exp(c)) ** 2

    for theta in (jnp.float32(0), 0.0):
        cert = jbias.certify(L1, pull, theta)
        assert cert.proved and abs(cert.stereotype - np.exp(float(c)) / 2) < 1e-15
        assert "lower precision" in cert.assumptions[-1]


def test_other_leaves_are_carried_along():
    theta = {"w": np.ones(2, np.float32), "b": 1.0, "step": 7, "name": "net", "key": jax.random.key(0), "none": None}
    cert = jbias.certify(lambda p: p["w"] @ p["w"] + (p["b"] - p["step"]) ** 2, lambda p: pull(p["b"]), theta)
    point = cert.stereotype
    assert (point["step"], point["name"], point["none"]) == (7, "net", None) and point["b"] == pytest.approx(7)
    assert type(point["w"]) is np.ndarray and point["w"].dtype == np.float64 and not point["w"].flags.writeable
    assert cert.to_dict()["stereotype"]["step"] == 7
