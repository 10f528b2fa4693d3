"""Random losses as users write them, as source code, so that a failure can be read and run again.

The data is full of ties: tenths, and thresholds that arithmetic on tenths reaches only in some precisions. Every
discrete result has its own weight in the loss, so that a wrong one changes the value by far more than rounding does.
"""

import dataclasses
import random

import jax
import jax.numpy as jnp
import numpy as np

ROW_COUNT = 6

# {f} is float data, {i} integer data, {b} a mask, {v} a value that depends on theta, {c} a threshold, {n} an integer.
FLOAT_DATA = [
    *("{f} * {n}", "{f} / {n}", "{f} + {c}", "{f} - {f}", "{f} * {f}", "{f} * 10 - {n}", "1 - {f}", "{f} ** 2"),
    *("jnp.asarray({f})", "jnp.asarray({f}).astype('float32')", "jnp.asarray({f}, w.dtype)", "jnp.asarray({f}) * 10"),
    *("jnp.asarray({i}) / {n}", "{i} / 10", "jnp.asarray({i}).astype(float) * 0.1", "{b} * {c}"),
    *("jnp.floor(10 * jnp.asarray({f}))", "jnp.ceil({f} * 10)", "jnp.round({f} * 5)", "jnp.round({f}, 1)"),
    *("jnp.sign(jnp.asarray({f}) - {c})", "jnp.trunc(jnp.asarray({f}) / 0.1)", "jnp.asarray({f}) // 0.1"),
    *(
        "jnp.asarray({f}) % 0.3",
        "jnp.sort({f})",
        "jnp.cumsum({f})",
        "jnp.where({b}, {f}, {c})",
        "jnp.clip({f}, 0, {c})",
    ),
    *("{f} - jnp.mean({f})", "{f} - jnp.median({f})", "{f} - jnp.max({f})", "jnp.sqrt(jnp.abs({f}))"),
    *("jnp.take({f}, {i} % 6)", "jnp.asarray({f})[jnp.argsort({f})]", "jnp.tile(jax.lax.top_k({f}, 3)[0], 2)"),
    *("jax.lax.sort_key_val(jnp.asarray({f}), jnp.asarray({f}))[1]", "jnp.interp({f}, GRID, GRID**2)"),
    *("{f} + 1e6 * jnp.finfo(w.dtype).resolution", "jnp.array([0.1, 0.2, 0.3, 0.7, 0.8, 0.9])", "{f} + draw_normal()"),
    *("jax.nn.one_hot({i} % 3, 3) @ GRID[1:]", "jnp.zeros(6).at[{i} % 6].add({f})", "jnp.linspace(0, 1, 6)"),
    *("jnp.full(6, 0.3).at[{i} % 7].max({f})", "jnp.cumprod({f})", "jnp.nan_to_num(jnp.asarray({f}) / 3)"),
]
INTEGER_DATA = [
    *("jnp.asarray({i}) * 1000003 % 7", "{i} * {n} % 11", "jnp.asarray({i}) * 70001 * 70001 % 5", "{i} // {n} % 9"),
    *("jnp.cumsum({i}) % 13", "{i}.cumsum() % 13", "(jnp.asarray({i}) << 20) % 7", "jnp.cumsum({b})"),
    *(
        "jnp.argsort({f})",
        "jnp.argsort({f}, descending=True)",
        "jnp.digitize({f}, GRID)",
        "jnp.searchsorted(GRID, {f})",
    ),
    *("(jnp.asarray({f}) * 10).astype(int)", "jnp.tile(jax.lax.top_k({f}, 2)[1], 3)", "jnp.where({b}, {i}, 2)"),
    *(
        "jnp.argmax(jnp.stack([{f}, {f}]), 0)",
        "jnp.bincount({i} % 6, length=6)",
        "jnp.histogram({f}, 6)[0].astype(int)",
    ),
]
MASKS = [
    *("jnp.asarray({f}) >= {c}", "jnp.greater({f}, {c})", "jnp.equal({f}, {c})", "{f} <= {c}", "jnp.less({f}, {f})"),
    *("jnp.asarray({f}) > jnp.median({f})", "jnp.asarray({f}) >= jnp.mean({f})", "jnp.isclose({f}, {c})"),
    *("jnp.asarray({f}) < jnp.quantile({f}, 0.4)", "jnp.asarray({i}) / 40 >= 0.8", "jnp.asarray({i}) / 10 <= {c}"),
    *("jnp.cumsum({f}) <= 1", "jnp.asarray({f}).astype(bool)", "jnp.isin({f}, GRID)", "{b} & ~{b}", "{i} % 2 == 0"),
]
VALUES = [
    *("{v} * {f}", "{v} + {f}", "jnp.tanh({v} - {f})", "jax.nn.softplus({v} * {f})", "jnp.where({b}, {v}, {f})"),
    *("{v} * {b}", "{v}[{i} % 6]", "jnp.take({v}, {i}, mode='clip')", "{v} * ({i} % 5)", "jax.nn.log_softmax({v})"),
    *("jnp.maximum({v}, {c})", "jnp.where({v} > {c}, {v}, 1 - {v})", "jnp.sort({v})", "{v}[jnp.argsort({v})] + {f}"),
    *("jnp.floor(3 * {v}) + {v}", "{v}.astype('float32')", "jnp.zeros(6).at[{i} % 6].add({v})", "jax.nn.elu({v})"),
    *("{v}.at[{i} % 6].get() * {c}", "jnp.where(0 * {v} + {f} >= {c}, {v}, 2.0)", "jnp.interp({f}, GRID, {v}[:4])"),
]
TEMPLATES = {"f": FLOAT_DATA, "i": INTEGER_DATA, "b": MASKS, "v": VALUES}

# Each compiles anew in the user's own call, so few programs have one.
WRAPPERS = {
    "compute_rows(w, *data)": 40,
    "jax.checkpoint(compute_rows)(w, *data)": 2,
    "jax.vmap(lambda w: compute_rows(w, *data))(jnp.stack([w, w / 2])).sum(0)": 2,
    "jax.jit(compute_rows)(w, *data)": 1,
    "jax.jit(lambda w: compute_rows(w, *data))(w)": 1,
    "jax.lax.map(lambda rows: compute_rows(w, *rows), [jnp.stack([x, x[::-1]]) for x in data]).sum(0)": 1,
    "jax.lax.cond(w[0] > 0, lambda: 1.0 * compute_rows(w, *data), lambda: -1.0 * compute_rows(w, *data))": 1,
}
GRID = np.array([0.0, 0.3, 0.6, 0.8])
WEIGHTS = np.array([1.0, 1.37, 1.93, 2.71, 3.89, 5.41])


def draw_normal():
    with jax.ensure_compile_time_eval():
        return jax.random.normal(jax.random.key(0))


@dataclasses.dataclass(frozen=True)
class UserProgram:
    """Call its methods under `jax.enable_x64(x64)`."""

    seed: int
    source: str
    x64: bool
    uses_args: bool

    def build(self):
        """Return the loss, theta and `args`."""
        rng = np.random.default_rng(self.seed)
        tenths = lambda: rng.integers(0, 11, ROW_COUNT) / 10 + rng.choice([0, 0, 0, 1e-12], ROW_COUNT)
        integers = rng.choice([3, 7, 32, 32, 40, 100, 200, 94110], ROW_COUNT)
        arrays = [
            tenths().astype(rng.choice(["float32", "float64"])),
            tenths(),
            integers.astype(rng.choice(["int64", "int64", "int32", "uint8"])),
            rng.random(ROW_COUNT) < 0.5,
        ]
        data = tuple(jnp.asarray(x) if rng.random() < 0.4 else x for x in arrays)
        namespace = {"jax": jax, "jnp": jnp, "draw_normal": draw_normal}
        namespace |= {"GRID": GRID.copy(), "WEIGHTS": WEIGHTS.copy()}  # JAX cannot use one array in both precisions
        exec(compile(self.source, f"<program {self.seed}>", "exec"), namespace)
        theta = jnp.asarray(rng.uniform(-1, 1, ROW_COUNT).astype(rng.choice(["float32", "float64", "float64"])))
        loss = namespace["compute_loss"]
        return (loss, theta, data) if self.uses_args else (lambda w: loss(w, *data), theta, ())


def generate_program(seed):
    rng = random.Random(seed)
    names = {"f": ["f0", "f1"], "i": ["i0"], "b": ["b0"], "v": ["w"]}

    def fill(template):
        pieces = template.split("{")
        for piece in pieces[1:]:
            kind = piece[0]
            constants = {"c": ["0.1", "0.3", "0.5", "0.7", "0.8", "GRID[2]"], "n": ["3", "7", "10"]}
            choices = constants.get(kind) or [*names[kind], *[names[kind][-1]] * 3]  # the newest makes chains
            pieces[0] += rng.choice(choices) + piece[2:]
        return pieces[0]

    lines = []
    for kind in [*rng.choices("fffibb", k=rng.randint(2, 4)), *"v" * rng.randint(1, 2)]:
        expression = fill(rng.choice(TEMPLATES[kind]))
        names[kind].append(f"{kind}{len(names[kind])}")
        lines.append(f"    {names[kind][-1]} = {expression}")
    result = (
        f"{names['v'][-1]} + w * {names['f'][-1]} + 0.61 * w * {names['b'][-1]} + 0.29 * w * ({names['i'][-1]} % 7)"
    )
    (wrapper,) = rng.choices(list(WRAPPERS), list(WRAPPERS.values()))
    source = "\n".join(
        [
            "def compute_rows(w, f0, f1, i0, b0):",
            *lines,
            f"    return {result}",
            "def compute_loss(w, *data):",
            f"    return jnp.sum(WEIGHTS * {wrapper})",
        ]
    )
    return UserProgram(seed, source, x64=rng.random() < 0.4, uses_args=rng.random() < 0.5)
