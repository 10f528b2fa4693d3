import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jbias


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from(["majority", "minority"]))
def test_every_point_of_a_decided_cell_agrees(seed, group):
    random = np.random.default_rng(seed)
    A, B = random.normal(size=(2, 3, 2))
    L1, L0 = lambda x: jnp.sum(jnp.cos(A @ x)), lambda x: jnp.sum(jnp.tanh(B @ x))
    result = jbias.zone_map(L1, L0, [-2, -1], [2, 3], cells=(90, 100), group=group)
    points = random.uniform([-2, -1], [2, 3], (50_000, 2))
    g1, g0 = -np.sin(points @ A.T) @ A, np.cosh(points @ B.T) ** -2 @ B
    adverse = ((g1 + g0) * (g1 if group == "majority" else g0)).sum(1) <= 0
    cell = tuple(np.searchsorted(edges, x) - 1 for edges, x in zip(result.edges, points.T, strict=True))
    assert adverse[result.adverse[cell]].all() and not adverse[result.not_adverse[cell]].any()
    assert (result.adverse.astype(int) + result.not_adverse + result.undecided == 1).all()
    assert result.undecided.mean() < 0.3 and result.adverse[cell].sum() >= 0.3 * adverse.sum() - 500


def test_t6_both_pieces_of_the_zone():
    result = jbias.zone_map(lambda x: x**2 - x**3 / 6, lambda x: -3 * x / 8 - x**2 / 2, -1, 5, cells=1001)
    lo, hi = result.edges[0][:-1], result.edges[0][1:]
    assert (result.adverse == ((lo > 0) & (hi < 0.5)) | ((lo > 1.5) & (hi < 4))).all() and result.undecided.sum() == 4


def test_a_zone_far_smaller_than_a_cell_is_not_missed():
    result = jbias.zone_map(lambda x: x**2 / 2, lambda x: -1e-9 * x, -1, 2, cells=100)
    assert np.flatnonzero(~result.not_adverse).tolist() == [33]


def test_kinks_and_undefined_cells_are_undecided():
    result = jbias.zone_map(lambda x: x + jnp.log(x + 0.5) + jax.nn.relu(x - 0.55), lambda x: x, -1, 1, cells=20)
    assert result.undecided[[0, 1, 2, 3, 4, 5, 15]].all() and result.not_adverse[[10, 19]].all()
    result = jbias.zone_map(jax.lax.bessel_i1e, lambda x: x, 1, 2, cells=5)
    assert result.undecided.all() and "bessel_i1e" in str(result)


@pytest.mark.parametrize("options", [{"cells": 0}, {"cells": 2.5}, {"cells": (3, 3, 3)}, {"cells": 3000}, {"group": 1}])
def test_a_wrong_call(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        jbias.zone_map(jnp.sum, jnp.sum, [0, 0], [1, 1], **options)
