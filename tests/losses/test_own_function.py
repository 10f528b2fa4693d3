"""What is proved is the function that the user runs: its discrete outcomes, its constants and its parameters."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import jbias
from jbias._core import compat
from jbias._losses import rewrite, selftest, structure
from jbias._losses.parameters import Parameters
from jbias._proof.entry import enclose

TIED = np.array([0.1, 0.3, 0.3, 0.3, 0.7])
HOURS = np.array([32, 32, 32, 40])
TIMESTAMPS = 1.7e9 + 128 * np.arange(1, 7)  # float32 holds them exactly, but not their quotients by 60
TENTHS = np.float32([0.7, 0.9])


def square(t, *_):
    return jnp.sum(t * t) / 2


def draw_normal():
    with jax.ensure_compile_time_eval():
        return jax.random.normal(jax.random.key(0))


def count_in_chunks(t):
    return -t * jax.lax.map(lambda chunk: jnp.sum(chunk / 40 >= 0.8), jnp.asarray(HOURS).reshape(2, 2)).sum()


def count_in_loop(t):
    def step(total, chunk):
        count = jax.lax.cond(t < 100, lambda: jnp.sum(jnp.floor(10 * chunk)), lambda: jnp.float32(0))
        return total - t * count, None

    return jax.lax.scan(step, 0 * t, TENTHS.reshape(2, 1))[0]


def count_on_carry(t):
    step = lambda carry, _: ((carry[0] - t * (10 * carry[1] >= 7), carry[1] / 2), None)
    return jax.lax.scan(step, (0 * t, TENTHS[0]), length=2)[0][0]


def compare_in_loop_in_branch(t):
    step = lambda total, x: (total + jnp.where(10 * x >= 7, 1, 0) * jnp.where(t > -9, t, 0), None)
    total = jax.lax.cond(t < 100, lambda: jax.lax.scan(step, 0 * t, TENTHS)[0], lambda: 0 * t)
    return -jnp.where(total > -50, total, 0)


# With L1 = t^2 / 2, the gap is the slope of L0.
SLOPES = {
    "tie with a median": (lambda t: -t * jnp.sum(jnp.asarray(TIED) > np.median(TIED)), 1),
    "tie after a division": (lambda t: -t * jnp.sum(jnp.asarray(HOURS) / 40 >= 0.8), 4),
    "tie in a jitted loss": (jax.jit(lambda t: -t * jnp.sum(jnp.asarray(HOURS) / 40 >= 0.8)), 4),
    "tie in chunks": (count_in_chunks, 4),
    "tie beside a cast": (lambda t: -t * jnp.sum(jnp.asarray(TIED).astype("float32") >= 0.1), 5),
    "floor": (lambda t: -t * jnp.sum(jnp.floor(10 * jnp.asarray(TENTHS))), 16),
    "floor in a branch in a loop": (count_in_loop, 16),
    "cast to an integer": (lambda t: -t * jnp.sum((10 * jnp.asarray(TENTHS)).astype(int)), 16),
    "machine epsilon": (lambda t: -t * 1e-7 / (jnp.asarray(1e-8) + jnp.finfo(t.dtype).eps), 1e-7 / (1e-8 + 2.0**-23)),
    "digitize": (lambda t: -t * jnp.digitize(TIED, np.array([0.3, 0.7])).sum(), 5),
    "median": (lambda t: -t * jnp.median(TIED[:2]), 0.2),
    "argsort of near ties": (lambda t: -t * (1 + jnp.argsort(np.array([1 + 1e-12, 1.0]))[0]), 1),
    "top_k of signed zeros": (lambda t: -t * (1 + jax.lax.top_k(np.array([-0.0, 0.0]), 1)[1][0]), 2),
    "remainder of a large number": (lambda t: -t * jnp.sum(jnp.asarray(TIMESTAMPS) % 60), (TIMESTAMPS % 60).sum()),
    "tie on the carry of a loop": (count_on_carry, 1),
    "maximum by segment": (lambda t: -t * jax.ops.segment_max(TIED, np.array([0, 1, 0, 1, 1]), 2).sum(), 1.0),
    "sign of a determinant": (lambda t: -t * (1 + jnp.linalg.slogdet(np.array([[1, 1], [1, 1 + 1e-9]]))[0]), 1),
    "comparisons in a loop in a branch": (compare_in_loop_in_branch, 2),
    "loop over integers": (lambda t: -t * jax.lax.while_loop(lambda n: n < 5, lambda n: 2 * n, 1), 8),
}


@pytest.mark.parametrize("name", SLOPES)
def test_discrete_outcomes_and_constants_are_the_users(name):
    L0, slope = SLOPES[name]
    assert -jax.grad(L0)(jnp.float32(0)) == pytest.approx(slope, rel=1e-6)
    cert = jbias.certify(square, L0, 0.0)
    assert cert.proved and cert.gap.width < 1e-12 * max(1, slope), cert.reason
    assert cert.gap.lo - 1e-14 <= slope <= cert.gap.hi + 1e-14


@pytest.mark.parametrize("name", ["tie after a division", "floor"])
def test_every_proof_and_estimate_has_the_same_meaning(name):
    L0, slope = SLOPES[name]
    (point,) = jbias.critical_points(square, L0, -1.0, 20.0).representatives
    assert abs(point.theta - slope) <= point.radius
    cells = jbias.zone_map(square, L0, -0.5, 19.5, cells=20)  # adverse from 0 to the slope
    assert np.flatnonzero(cells.adverse).tolist() == list(range(1, slope))
    result = jbias.debias_time(square, L0, 0.0)
    assert slope in result.certificate.gap and result.lower_bound <= math.log(100) <= result.upper_bound
    assert jbias.spectrum(lambda t: -t * L0(t) / 2, 1.0).largest[0] == pytest.approx(slope)


def test_the_precision_setting_decides_a_tie():
    L0 = lambda t: -t * jnp.sum(jnp.asarray([1 + 1e-12, 2.0]) > 1)
    assert 1 in jbias.certify(square, L0, 0.0).gap
    with jax.enable_x64():
        assert 2 in jbias.certify(square, L0, 0.0).gap


def test_a_tie_with_a_mean_is_decided_by_the_kernel_of_the_mean():
    random, disagreements = np.random.default_rng(0), 0
    for value in random.uniform(size=30):
        x = jnp.full(7, value)
        L0 = lambda t, x=x: -t * (1 + jnp.sum(x >= x.mean()))
        disagreements += bool((x[0] >= x.mean()) != (x[0] >= x.sum() / 7))
        assert -float(L0(1.0)) in jbias.certify(square, L0, 0.0).gap
    assert disagreements or jax.default_backend() != "cpu"  # XLA multiplies by 1/7 in one, and divides in the other


def test_integers_wrap_in_32_bits():
    codes = np.array([94110, 10001, 60614, 73301])
    cert = jbias.certify(square, lambda w: -jnp.sum(w[jnp.asarray(codes) * 1000003 % 7]), np.zeros(7))
    assert cert.gap.lo <= math.sqrt(10) <= cert.gap.hi


def test_a_random_constant_is_the_users_draw():
    assert abs(float(draw_normal())) in jbias.certify(square, lambda t: -t * draw_normal(), 0.0).gap


def test_numpy_arguments_keep_numpy_arithmetic():
    counts = np.array([200, 100], np.uint8)
    L0 = lambda t, counts: -t * counts.cumsum()[-1]
    assert 300 in jbias.certify(square, L0, 0.0, args=(counts,)).gap
    assert 300 in jbias.certify(square, lambda t: L0(t, counts), 0.0).gap


def test_a_numpy_argument_can_be_indexed_by_a_traced_value():
    assert 0.7 in jbias.certify(square, lambda t, x: -t * x[jnp.argmax(x)], 0.0, args=(TIED,)).gap
    codes = np.array([94110, 10001, 60614, 73301, 5])
    L = lambda t, x, codes: t * t * jnp.sum(x[jnp.argsort(x)] * (codes * 1000003 % 7)) / 2  # only x needs converting
    assert jbias.spectrum(L, 0.0, args=(TIED, codes)).largest[0] == pytest.approx(TIED @ (codes * 1000003 % 7))


def test_a_tie_that_depends_on_theta_is_refused_with_its_line():
    def L0(t):
        return -t * jnp.sum(10 * (TENTHS + 0 * t) >= 7)

    results = [
        jbias.certify(square, L0, 0.0),
        jbias.critical_points(square, L0, -1.0, 3.0),
        jbias.zone_map(square, L0, -1.0, 3.0, cells=4),
    ]
    for result in results:
        assert "rounding decides" in result.reason and "test_own_function.py, line" in result.reason
        assert "in L0: `return -t * jnp.sum(10 * (TENTHS + 0 * t) >= 7)`" in result.reason
    assert results[0].gap is results[0].gap_estimate is None and results[2].undecided.all()
    assert jbias.debias_time(square, L0, 0.0).lower_bound is None


def test_a_tie_in_part_of_a_box_leaves_that_part_undecided():
    L0 = lambda t: -t * jnp.sum(10 * jnp.where(t > 4, TENTHS, 8.0) >= 7)  # the slope is 2 everywhere
    cells = jbias.zone_map(square, L0, -0.5, 9.5, cells=10)
    assert cells.undecided[4:].all() and cells.adverse.nonzero()[0].tolist() == [1]


def test_a_comparison_that_saturates_in_part_of_a_cell_leaves_it_undecided():
    L1 = lambda t: jnp.where(jax.nn.sigmoid(t) < 1, (t - 1) ** 2, (t - 20) ** 2) / 2  # in float32 it switches near 17
    cells = jbias.zone_map(L1, lambda t: -t / 100, 2.0, 22.0, cells=2)
    assert cells.not_adverse.tolist() == [True, False]
    assert not jbias.critical_points(L1, lambda t: -t / 100, -1.0, 22.0, max_boxes=300).complete


def test_margins_do_not_depend_on_other_coordinates_and_allow_for_a_coarse_product():
    def check_ball(loss, centre, radius):
        with jax.enable_x64():
            enclosed = enclose("test", loss, loss, Parameters(np.zeros(2)), (), x64=False)[0]
            return enclosed.lipschitz(np.array(centre), radius).status.smooth

    saturating = lambda t: jnp.where(jax.nn.sigmoid(t[1]) < 1, 0, 100) + t[1] ** 2
    assert check_ball(saturating, [0.0, 1.0], 1.0) and not check_ball(saturating, [1e7, 16.0], 1.0)
    overflowing = lambda t: jnp.where(jax.lax.reduce_precision(t[0], 5, 23) < 1e4, 0, 100) + t @ t
    assert check_ball(overflowing, [1e3, 0.0], 1e2) and not check_ball(overflowing, [6e4, 0.0], 1e4)
    step = lambda precision: lambda t: jnp.where(jnp.dot(t, np.ones(2), precision=precision) < 2.002, 0, 1) + t @ t
    assert check_ball(step("highest"), [1.0, 1.0], 1e-4) and not check_ball(step("BF16_BF16_F32"), [1.0, 1.0], 1e-4)


# Before JAX 0.12, the derivative of erfcx is its exact formula.
APPROXIMATED = [jax.scipy.special.spence, *[jax.grad(jax.scipy.special.erfcx)] * (jax.__version_info__ >= (0, 12))]


@pytest.mark.parametrize("function", APPROXIMATED)
def test_an_approximation_of_an_unsupported_function_is_not_proved(function):
    cert = jbias.certify(lambda t: 5 * (t - 0.8) ** 2 + function(t), lambda t: t / 100, np.float32(0.8))
    assert "no enclosure" in cert.reason and "test_own_function.py, line" in cert.reason


def test_a_runtime_check_of_equinox_gets_a_reason_and_an_estimate():
    cert = jbias.certify(lambda t: eqx.error_if(t, t > 9, "too large") ** 2 / 2, lambda t: -t, 0.0)
    assert "test_own_function.py, line" in cert.reason and cert.gap_estimate == pytest.approx(1)


def test_a_tie_that_the_compiler_decides_is_refused():
    x = np.random.default_rng(0).uniform(1, 2, 50).astype("float32")
    y = x * np.float32(0.1)

    @jax.jit
    def L0(t, x, y):
        return -t * jnp.sum(x * 0.1 - y >= 0)  # a fused multiply-add keeps the rounding error of y

    cert, own_gap = jbias.certify(square, L0, 0.0, args=(x, y)), -float(L0(1.0, x, y))
    assert "rounding decides" in cert.reason if own_gap < 50 else 50 in cert.gap


def test_pivots_and_factors_come_from_one_factorisation():
    solve = lambda: jax.scipy.linalg.lu_solve(
        jax.scipy.linalg.lu_factor(np.array([[0.3, 1], [0.1 + 0.2, 2]])), np.array([1.0, 5.0])
    )
    assert jbias.spectrum(lambda t: t * t * solve()[1] / 2, 0.0).largest[0] == pytest.approx(4)
    assert jbias.certify(square, lambda t: -t * solve()[1], 0.0).gap_estimate == pytest.approx(4)


def test_a_confident_classifier_is_not_refused_for_its_rounding():
    L1 = lambda t: 1e-9 * (t - 20) ** 2 - jax.nn.log_softmax(jnp.stack([t, 0 * t]))[0]  # float32 loses the second term
    assert jbias.certify(L1, lambda t: -1e-9 * t, 20.0).proved


def test_a_loss_that_differs_when_traced_is_refused():
    L0 = lambda t: -t * (1.0 if isinstance(t, jax.core.Tracer) else 1.1)
    for result in (jbias.certify(square, L0, 0.0), jbias.critical_points(square, L0, -1.0, 3.0)):
        assert "differs from its traced program" in result.reason


@pytest.mark.parametrize(
    ("formula", "quantity"),
    [(lambda x: x + 1, "the value"), (lambda x: 2 * x - jax.lax.stop_gradient(x), "of the gradient")],
)
def test_a_wrong_rewrite_is_caught_by_the_users_own_call(formula, quantity, monkeypatch):
    monkeypatch.setitem(rewrite._FORMULAS, "sinh", formula)
    monkeypatch.setattr("jbias._losses.loss.structure_of", structure.Structure)
    cert = jbias.certify(square, lambda t: -jnp.sinh(t) / 4, 0.0)
    assert not cert.proved and cert.gap_estimate is None
    assert quantity in cert.reason and "differs from its traced program" in cert.reason


def test_rounding_in_the_users_dtype_is_no_difference():
    y = 1e6 + np.array([0.1, 0.2, 0.6])
    cert = jbias.certify(lambda t: jnp.sum((t - y[:2]) ** 2), lambda t: (t - y[2]) ** 2, 1e6)
    assert cert.proved and cert.gap.lo == pytest.approx(0.15, abs=1e-8)
    cert = jbias.certify(lambda t: (t - 100) ** 2 + jnp.log1p(jnp.exp(t)), lambda t: -t, 0.0)  # exp overflows
    assert cert.proved and cert.gap.lo == pytest.approx(0.5)


def test_a_loss_is_checked_for_randomness_at_every_call():
    random = np.random.default_rng(0)
    L0 = lambda t, noisy: -t * (random.uniform() if noisy else 1.0)
    for call in (lambda **args: jbias.certify(square, L0, 0.0, **args), lambda **args: jbias.spectrum(L0, 0.0, **args)):
        call(args=(False,))
        with pytest.raises(ValueError, match="not deterministic"):
            call(args=(True,))


def test_a_python_float_in_an_equinox_module_is_not_a_parameter():
    class Model(eqx.Module):
        weight: jax.Array
        offset: float = 1.0

    L1, L0 = lambda m: (m.weight - m.offset) ** 2 / 2 + m.offset**2, lambda m: -m.weight * m.offset
    cert = jbias.certify(L1, L0, Model(jnp.zeros(())))
    assert 1 in cert.gap and cert.representative.weight == pytest.approx(2) and cert.representative.offset == 1.0


def test_nnx_variables_stay_shared_and_only_params_are_trained():
    class Model(nnx.Module):
        def __init__(self):
            self.first = self.second = nnx.Param(jnp.zeros(()))
            self.mean = nnx.BatchStat(jnp.array(2.0))

    L1 = lambda m: (m.first[...] - m.mean[...]) ** 2 / 2 + m.second[...] ** 2 / 2
    cert = jbias.certify(L1, lambda m: -m.first[...], Model())
    point = cert.representative
    assert 0.5 in cert.gap and point.first is point.second and (point.first[...], point.mean[...]) == (1.5, 2)
    assert jbias.spectrum(L1, Model()).largest[0] == pytest.approx(2)


@pytest.mark.parametrize(
    ("hook", "fault"),
    [
        ("_convert_copies", "conversion of NumPy arrays"),
        ("create_cache_key", "traces of inner functions"),
        ("find_top_trace", "boundaries of kernels"),
    ],
)
def test_a_hook_into_jax_that_has_no_effect_is_a_refusal(hook, fault, monkeypatch):
    assert selftest.find_tracing_faults() == ()
    monkeypatch.setattr(compat, hook, lambda *arguments: arguments[0] if arguments else -1)
    monkeypatch.setattr("jbias._proof.entry.find_tracing_faults", selftest.find_tracing_faults.__wrapped__)
    cert = jbias.certify(square, lambda t: -t, 0.0)
    assert not cert.proved and fault in cert.reason
