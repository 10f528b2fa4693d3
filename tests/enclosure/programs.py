"""Random losses of four parameters, composed of steps that each map two 3 x 2 arrays to another."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZE, SHAPE = 4, (3, 2)
_ROWS = np.array([2, 0, 2])


def _recurrence(a, b):
    def step(state, row):
        state = state * row[0] + row[1]
        return state, state

    return lax.scan(step, jnp.ones(2), (a, b), reverse=True)[1]


def _convolution(a, b):
    return lax.conv_general_dilated(a[None, None], b[None, None, :2], (1, 1), "SAME", rhs_dilation=(2, 1))[0, 0]


def _shifted_by_hand(a, b):
    top = a.max(0)
    return b * (jnp.log(jnp.exp(a - top).sum(0)) + top)


# Defined and smooth everywhere.
SMOOTH = {
    "add": lambda a, b: a + 0.1 * b,
    "mul": lambda a, b: a * b - 0.3,
    "div": lambda a, b: a / (1 + b * b),
    "cube": lambda a, b: a**3 / 7 - b,
    "root": lambda a, b: (a * a + 0.5) ** 1.5 * 0.2,
    "rsqrt": lambda a, b: b * lax.rsqrt(a * a + 1),
    "pow": lambda a, b: (1 + a * a) ** (0.1 * b),
    "exp": lambda a, b: jnp.exp(-a * a),
    "expm1": lambda a, b: jnp.expm1(0.3 * a),
    "log": lambda a, b: jnp.log(2 + a * a),
    "log1p": lambda a, b: jnp.log1p(a * a),
    "tanh": lambda a, b: jnp.tanh(a),
    "sigmoid": lambda a, b: jax.nn.sigmoid(a),
    "softplus": lambda a, b: jax.nn.softplus(a),
    "logaddexp": jnp.logaddexp,
    "tied logaddexp": lambda a, b: jnp.logaddexp(a, a[::-1]),
    "erf": lambda a, b: lax.erf(a),
    "erfc": lambda a, b: a * lax.erfc(b),
    "sin": lambda a, b: jnp.sin(a),
    "cos": lambda a, b: jnp.cos(3 * a) * b,
    "atan": lambda a, b: jnp.arctan(a),
    "asinh": lambda a, b: jnp.arcsinh(a),
    "cosh": lambda a, b: jnp.cosh(0.2 * a),
    "matmul": lambda a, b: a @ (b.T @ a) / 6,
    "conv": _convolution,
    "centre": lambda a, b: a - b.mean(0),
    "cumsum": lambda a, b: jnp.cumsum(a, 0),
    "cumprod": lambda a, b: jnp.cumprod(a, 1),
    "prod": lambda a, b: a.prod(0) * b / 4,
    "mean pooling": lambda a, b: lax.reduce_window(a, 0.0, lax.add, (2, 2), (1, 1), "SAME") / 4,
    "shuffle": lambda a, b: jnp.concatenate([a.T.reshape(SHAPE)[1:], b[::-1][:1]]),
    "pad": lambda a, b: jnp.pad(a[1:], ((0, 1), (0, 0)), constant_values=b[0, 0]),
    "gather": lambda a, b: a[_ROWS],
    "scatter-add": lambda a, b: a.at[_ROWS].add(b),
    "scatter": lambda a, b: a.at[_ROWS].set(b),
    "update": lambda a, b: lax.dynamic_update_slice(a, b[:1], (1, 0)),
    "scan": _recurrence,
    "stop_gradient": lambda a, b: a * lax.stop_gradient(b),
    "float32": lambda a, b: (a.astype(jnp.float32) * np.float32(0.1)).astype(float) + b,
    "softmax": lambda a, b: jax.nn.softmax(a, 1),
    "log_softmax": lambda a, b: jax.nn.log_softmax(a, 0),
    "tied logsumexp": lambda a, b: jax.nn.logsumexp(jnp.stack([a, b, a]), 0),
    "shifted by hand": _shifted_by_hand,
}
# A box may hold a kink or leave the domain.
PARTIAL = {
    "relu": lambda a, b: jax.nn.relu(a) + 0.1 * b,
    "abs": lambda a, b: abs(a) * b,
    "max": lambda a, b: jnp.maximum(a, b * b),
    "clip": lambda a, b: jnp.clip(a, -0.5, 0.7) * b,
    "where": lambda a, b: jnp.where(a > 0.1, a * b, -b),
    "floor": lambda a, b: jnp.floor(a) * b,
    "max pooling": lambda a, b: lax.reduce_window(a, -np.inf, lax.max, (2, 1), (1, 1), "SAME"),
    "cond": lambda a, b: lax.cond(a.sum() > 0, lambda: a * b, lambda: a - b),
    "kept shift": lambda a, b: jnp.exp(a - a.max(1, keepdims=True)),
    "bare log": lambda a, b: jnp.log(a + 3),
    "bare sqrt": lambda a, b: jnp.sqrt(a + 3),
    "bare div": lambda a, b: b / a,
}
STEPS = SMOOTH | PARTIAL


def random_program(seed, length):
    """Return the steps' names and `loss(theta, x, y)`. Successive seeds go through all the steps in turn."""
    rng, names = np.random.default_rng(seed), list(STEPS)
    turn, place = divmod(seed * length, len(names))
    order = np.concatenate([np.random.default_rng(turn + i).permutation(names) for i in (0, 1)])
    plan = [(str(name), rng.integers(3 + i)) for i, name in enumerate(order[place : place + length])]

    def loss(theta, x, y):
        values = [y, theta[:2] * y + theta[2:], x @ theta.reshape(2, 2)]
        for name, other in plan:
            values.append(STEPS[name](values[-1], values[other]))
        return jnp.sum((values[-1] - y) ** 2) / 6

    return [name for name, _ in plan], loss
