"""One small function for each rule of the interpreters and each rewrite."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from jbias._losses import smooth
from tests.enclosure.harness import Case
from tests.oracle import special as definitions
from tests.oracle.numbers import elementwise

POSITIVE, UNIT = (0.25, 3.0), (-0.9, 0.9)
TWO, THREE, MATRIX = ((6,), (6,)), ((6,), (6,), (6,)), ((3, 4),)
REPEATED = np.array([2, 0, 2, 2, 5, 9])  # the last is out of range


def _rearrangements(x):
    pieces = [x.T, x[::-1], x[:2, ::2], x[:1].squeeze(0), lax.reshape(x, (2, 6), (1, 0)), -x]
    return [*pieces, lax.dynamic_slice(x, (jnp.array(2), 1), (2, 2)), lax.split(x, (1, 3), 1), lax.unstack(x, 1)]


def _copies(x, y, data):
    return [
        jnp.broadcast_to(x, (2, 6)),
        jnp.concatenate([x, data]),
        lax.stack([data, y], 1),
        lax.tile(x, (2,)),
        lax.pad(x, y[0], [(2, -1, 1)]),
        lax.pad(data, y[0], [(1, 1, 0)]),
        x.at[REPEATED].get(mode="clip"),
        x.at[REPEATED].get(mode="fill", fill_value=-3.0),
        lax.dynamic_update_slice(data, y[:2], (3,)),
        lax.select_n(np.arange(6, dtype=np.int32) % 3, x, y, data),
        x + jnp.arange(6.0) + lax.iota(float, 6),
    ]


def _pool(operation, start):
    def pool(x):
        plain = lax.reduce_window(x, start, operation, (2, 2), (1, 2), "SAME")
        return plain, lax.reduce_window(x, start, operation, (2, 2), (1, 1), ((1, 0), (0, 1)), (2, 1), (1, 2))

    return pool


def _convolution(strides=(1, 1), padding="VALID", *dilations, **options):
    return lambda x, w: lax.conv_general_dilated(x, w, strides, padding, *dilations, **options)


def _labels(x, y):
    """Whole numbers made by arithmetic still decide a tie."""
    label = (y > 0).astype(float)
    return [jnp.where(condition, x, -x) for condition in (1 - label == 0, 2 * label - 1 >= 1, label * y == 0)]


def _counts(x, y):
    count = (y > 0).astype(float).sum()
    return jnp.where(count >= 0, x, -x), count == jnp.arange(7.0), (count - 1).astype(int), y.sum()


def _masks(x):
    kept = np.array([True, False, True, True])
    additive = [x + jnp.log(kept * 1.0), x - jnp.where(kept, 0, jnp.ones(4) * jnp.inf), jnp.where(kept, x, -jnp.inf)]
    return [jnp.exp(y) for y in additive], jax.nn.logsumexp(additive[0]), jax.nn.softmax(x, where=kept)


def _ordered_data(x, data):
    ranks = lax.lt_to_p.bind(data, data[::-1]), lax.le_to_p.bind(data, data[::-1]), lax.eq_to_p.bind(data, data[::-1])
    steps = jnp.floor(data), jnp.ceil(data), jnp.round(data), jnp.clip(data, -9, 9).astype(int)
    return x, ranks, steps, lax.sort(data), lax.top_k(data, 2), jnp.max(data), jnp.maximum(data, data[::-1])


def _constant_kinks(x, data):
    """These may tie, as they do not depend on the parameters."""
    y = data * 0.3
    return x, jnp.maximum(y, y), jnp.minimum(y, y[::-1]), abs(y), jnp.max(jnp.stack([y, y]), 0), jnp.min(y)


def _scan(reverse):
    def function(w, xs, data):
        def step(carry, inputs):
            state, count = carry
            return (state * w + inputs[0] * inputs[1] + count, count + 1), jnp.maximum(state, inputs[0])

        return lax.scan(step, (jnp.zeros(2), 0), (xs, data), reverse=reverse)

    return function


def _cond(x):
    inner = lambda y: lax.cond(y[1] > 0, lambda: y * y, lambda: jnp.ones(3))
    return lax.switch(jnp.argmax(x), [inner, abs, lambda y: y - 1], x), lax.cond(x[0] < 0, jnp.sum, jnp.max, x)


def _casts(x):
    whole = jnp.arange(6) * 2**48 + 1
    return x.astype(jnp.float32) * 3, x.astype(jnp.bfloat16), x.astype(bool), x * whole, lax.stop_gradient(x)


def _primitive(name, **options):
    return [Case(name, getattr(lax, name), **options)] if hasattr(lax, name) else []


def _powers(*exponents):
    return lambda x: [x**exponent for exponent in exponents]


def _compute_normal_tails(x):
    return [special.log_ndtr(x), smooth.inverse_mills(x), smooth.mills_excess(x)]


def _define_normal_tails(x):
    return [elementwise(getattr(definitions, name))(x) for name in ("log_ndtr", "inverse_mills", "mills_excess")]


def _compute_library_functions(x, y):
    """All but `ndtr` and `erfcx` take arguments between 0 and 1."""
    singles = special.ndtr(8 * x - 4), special.erfcx(8 * x - 4), special.logit(x), jax.nn.log1mexp(x), special.gamma(x)
    swapped = jax.vmap(special.betaln, (0, None), 1)(4 * x, y)
    return [*singles, swapped, special.xlogy(x, y), special.xlog1py(x, y), special.rel_entr(x, y), special.kl_div(x, y)]


def _define_library_functions(x, y):
    names = "ndtr", "erfcx", "logit", "log1mexp", "gamma", "betaln", "xlogy", "xlog1py", "rel_entr", "kl_div"
    arguments = (8 * x - 4,), (8 * x - 4,), (x,), (x,), (x,), (4 * x[None], y[:, None]), *[(x, y)] * 4
    return [elementwise(getattr(definitions, name))(*xs) for name, xs in zip(names, arguments, strict=True)]


def _solve_triangles(a, b):
    """A batch of two matrices. Neither the Cholesky factor nor a solve may read the other triangle."""
    a = a + 8 * np.eye(3)
    options = [(True, True, False, False), (False, False, False, True), (True, False, True, False)]
    keys = "left_side", "lower", "transpose_a", "unit_diagonal"
    solves = [lax.linalg.triangular_solve(a, b, **dict(zip(keys, values, strict=True))) for values in options]
    return [lax.linalg.cholesky(a, symmetrize_input=False), *solves]


PIVOTED = 8 * np.eye(4)[[2, 0, 3, 1]]  # an odd permutation, which elimination has to pivot


def _solve_systems(a, b):
    a = a + PIVOTED
    return [jnp.linalg.solve(a, b), *jnp.linalg.slogdet(a), jnp.linalg.det(a[:2, :2]), jnp.linalg.det(a[1:, 1:])]


def _define_systems(a, b):
    a = a + PIVOTED
    determinant, *minors = map(definitions.compute_determinant, (a, a[:2, :2], a[1:, 1:]))
    return [definitions.solve(a, b), determinant / abs(determinant), abs(determinant).log(), *minors]


def _define_inverse(a):
    return [definitions.solve(a + PIVOTED, np.eye(4))]


def _raise_data_with_zeros(x, data):
    base = jnp.concatenate([data - data.min(), 0 * data])
    return [base**0.3, base ** x[0], lax.pow(base, data[0])]


IMAGES, KERNELS = (2, 2, 3, 3), (2, 2, 2, 2)
LINEAR = [
    Case("rearrangements", _rearrangements, MATRIX),
    Case("copies", _copies, TWO, data=((6,),)),
    Case("add", lambda x, y: [x + y, x - y, x + 0.1, x - x, jax.grad(lambda z: z @ x + z @ y)(x)], TWO),
    Case("mul", lambda x, y, data: [x * y, x * x, x * data, data * data, 0.1 * x], TWO, data=((6,),)),
    Case("reduce_sum", lambda x: [x.sum(), x.sum(0), x[:0].sum(0)], MATRIX),
    Case("cumsum", lambda x: [lax.cumsum(x, 1), lax.cumsum(x, 0, reverse=True)], MATRIX),
    Case("reduce_window_sum", _pool(lax.add, 0.0), MATRIX),
    Case("scatter-add", lambda x, y: [x.at[REPEATED].add(y), x.at[REPEATED].subtract(y, mode="clip")], TWO),
    Case("batched scatter-add", jax.vmap(lambda x: x.at[jnp.argmax(x) * np.array([1, 0, 1, 1])].add(x)), MATRIX),
    Case("scatter", lambda x, y: [x.at[REPEATED].set(y), x.at[1:3].set(0.5), x.at[REPEATED[:0]].set(y[:0])], TWO),
    Case("dot", lambda x, y: [x @ y, lax.dot_general(x[0], y[0], (((), ()), ((), ())))], ((3, 4), (4, 2))),
    Case("batched dot", lambda x, y: jnp.einsum("ibjk,kbj->bi", x, y), ((2, 2, 2, 3), (3, 2, 2))),
    Case("dot with data", lambda x, data: [data @ x, x @ data.T, data @ data.T], ((4,),), data=MATRIX),
    Case("conv strided", _convolution((2, 1), "SAME"), (IMAGES, KERNELS)),
    Case("conv dilated", _convolution((1, 2), ((1, -1), (0, 2)), (2, 1), (1, 2)), (IMAGES, KERNELS)),
    Case("conv feature groups", _convolution(feature_group_count=2), (IMAGES, (4, 1, 2, 2))),
    Case("conv batch groups", _convolution(batch_group_count=2), (IMAGES, KERNELS)),
    Case("conv NHWC", _convolution(dimension_numbers=("NHWC", "HWIO", "NHWC")), ((1, 3, 3, 3), (2, 1, 3, 2))),
]
PIECEWISE = [
    Case("comparisons", lambda x, y: [x < y, x <= y, x > y, x >= y, x == y, x != y, jnp.isfinite(x)], TWO),
    Case("kinks", lambda x, y: [jnp.maximum(x, y), jnp.minimum(x, y), abs(x), jnp.sign(x), jax.nn.relu(y)], TWO),
    Case("clamp", lax.clamp, THREE),
    Case("extremes", lambda x: [x.max(), x.min(1), x.argmax(0), x.argmin(1)], MATRIX),
    Case("running extremes", lambda x: [lax.cummax(x, 1), lax.cummin(x, 0, reverse=True)], MATRIX),
    Case("max pooling", _pool(lax.max, -np.inf), MATRIX),
    Case("min pooling", _pool(lax.min, np.inf), MATRIX),
    Case("staircases", lambda x: [jnp.floor(x), jnp.ceil(x), jnp.round(x), lax.round(x)], ((3,),)),
    Case("casts", _casts, ((6,),)),
    Case("isnan", lambda x: [jnp.isnan(x), jnp.isnan(x * x), x <= x]),
    Case("sort", lambda x, y: [lax.sort(x, 0), lax.sort((x, y), 1, num_keys=1)], ((2, 3), (2, 3)), extended=False),
    Case("top_k", lambda x: lax.top_k(x, 2), MATRIX, extended=False),
    Case("total order", lambda x, y: [lax.lt_to_p.bind(x, y), lax.le_to_p.bind(x, y), lax.eq_to_p.bind(x, y)], TWO),
    Case("rem", lambda x, y: [lax.rem(3 * x, y), lax.rem(x, 0.3)], ((2,), (2,)), extended=False),
    Case("scaled zeros", lambda x, scale: (jax.nn.relu(x) * scale).max(0), ((2, 3),), data=((),)),
    Case("counts", _counts, ((2,),), data=((6,),)),
    Case("labels", _labels, ((6,),), data=((6,),)),
    Case("ordered data", _ordered_data, ((1,),), data=((6,),)),
    Case("constant kinks", _constant_kinks, ((1,),), data=((6,),), extended=False),
    Case("scan", _scan(False), ((2,), (3, 2)), data=((3, 2),)),
    Case("reverse scan", _scan(True), ((2,), (3, 2)), data=((3, 2),)),
    Case("cond", _cond, ((3,),)),
]
SMOOTH = [
    *(Case(name, getattr(lax, name)) for name in ("exp", "expm1", "tanh", "logistic", "square", "exp2")),
    *(Case(name, getattr(lax, name)) for name in ("sinh", "cosh", "asinh")),
    *(Case(name, getattr(lax, name), benign=POSITIVE) for name in ("log", "sqrt", "rsqrt", "cbrt")),
    *(Case(name, getattr(lax, name), benign=UNIT) for name in ("log1p", "atanh")),
    *(Case(name, getattr(lax, name), extended=False) for name in ("erf", "erfc", "sin", "cos", "atan")),
    *(Case(name, getattr(lax, name), benign=UNIT, extended=False) for name in ("tan", "asin", "acos")),
    *_primitive("log2", benign=POSITIVE),
    *_primitive("one_minus_square"),
    *_primitive("fma", shapes=THREE),
    *_primitive("fmuladd", shapes=THREE),
    Case("acosh", lax.acosh, benign=(1.1, 3.0)),
    Case("div", lambda x, y: [x / y, x / 1.97], TWO, benign=POSITIVE),
    Case("logaddexp", jnp.logaddexp, TWO),
    Case("softplus", lambda x: [jax.nn.softplus(x), jax.nn.log_sigmoid(x)]),
    Case("slope of sigmoid", lax.logistic, ((2,),), gradient=True),
    Case("slope of softplus", jax.nn.log_sigmoid, ((2,),), gradient=True),
    Case("slope of erf", lax.erf, ((2,),), extended=False, gradient=True),
    Case("integer_pow", _powers(0, 1, 3, 4, -1, -2), benign=(-2.0, -0.5)),
    Case("high power", _powers(128, -65), benign=(0.99, 1.01)),
    Case("power", _powers(2.0, 1.5, -2.5), benign=(0.5, 2.0)),
    Case("pow", lax.pow, TWO, benign=(0.25, 2.0)),
    Case("whole pow", lambda x: lax.pow(x, np.array([0, 1, -1, 2, 7, -6, 127, -64])), benign=(-1.01, -0.99)),
    Case("reduce_prod", lambda x: [x.prod(0), x[:0].prod(0)], MATRIX),
    Case("cumprod", lambda x: lax.cumprod(x, reverse=True), ((4,),)),
    Case("cumlogsumexp", lambda x: [lax.cumlogsumexp(x, 1), lax.cumlogsumexp(x, 0, reverse=True)], ((3, 5),)),
    Case("polyval", jnp.polyval, ((4,), (3,))),
    Case("cholesky", lambda a: lax.linalg.cholesky(a + 8 * np.eye(3), symmetrize_input=False), ((3, 3),)),
    Case("inverse", lambda a: jnp.linalg.inv(a + PIVOTED), ((4, 4),), benign=(-1.0, 1.0), definition=_define_inverse),
    Case("logsumexp", lambda x: jax.nn.logsumexp(x, 1), MATRIX),
    Case("softmax", lambda x: jax.nn.softmax(x, 0), MATRIX),
]
PLAIN_ONLY = [
    Case("masks", _masks, ((4,),)),
    Case("joint dot", lambda x, data: [data @ x, -x[::-1] @ data.T, x @ x], ((4,),), data=MATRIX, joint=True),
    Case("joint matrices", lambda x, y: [x.T @ y, x[None] @ y.T, x * y, x.sum()], ((2, 2), (2, 2)), joint=True),
    Case("joint conv", _convolution((1, 1), ((1, 1), (0, 1)), (2, 1)), (IMAGES, KERNELS), joint=True),
]
# In extended precision these add no rule to those above.
SPECIAL = [
    Case("gamma family", lambda x: [lax.lgamma(x), lax.digamma(x), special.polygamma(2, x)], ((2,),), benign=POSITIVE),
    Case("normal tails", _compute_normal_tails, ((4,),), benign=(-6.0, 6.0), definition=_define_normal_tails),
    Case("library", _compute_library_functions, ((2,), (2,)), benign=(0.35, 0.9), definition=_define_library_functions),
    Case("masked xlogy", lambda y, x: special.xlogy(x * np.array([0, 1]), y), ((2,),), data=((2,),), benign=POSITIVE),
    Case("power of data", _raise_data_with_zeros, ((1,),), data=((3,),), benign=POSITIVE),
    Case("triangles", _solve_triangles, ((2, 3, 3), (2, 3, 3))),
    Case("systems", _solve_systems, ((4, 4), (4,)), benign=(-1.0, 1.0), definition=_define_systems),
]
PLAIN_ONLY += SPECIAL
CASES = LINEAR + PIECEWISE + SMOOTH
