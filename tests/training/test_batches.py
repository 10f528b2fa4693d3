import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import jbias
from jbias._training import engine
from jbias._training.batches import as_rows, cut
from jbias.datasets import Dataset

MEAN, STD = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.4])


def images(rows):
    X = np.random.default_rng(0).integers(256, size=(rows, 6, 7, 3), dtype=np.uint8)
    return Dataset("images", X, np.arange(rows) % 2, np.arange(rows) < 3, mean=MEAN, std=STD, augment=True)


def test_images_are_padded_with_black_cropped_flipped_and_then_normalised():
    data = images(40)
    rows = as_rows(data)
    plan = rows.plan(seed=0, epoch=1)
    x, y = jax.jit(cut)(rows.arrays, plan)
    padded = np.pad(data.X, ((0, 0), (4, 4), (4, 4), (0, 0)))
    crops = [padded[row, top : top + 6, left : left + 7][:, :: 1 - 2 * flip] for row, top, left, flip in plan]
    np.testing.assert_allclose(x, (np.array(crops) / 255 - MEAN) / STD, atol=1e-6)
    assert (y == data.y[plan[:, 0]]).all()


def test_each_epoch_and_seed_draws_every_row_once_with_fresh_uniform_augmentation():
    rows = as_rows(images(9000))
    plan = rows.plan(0, 1)
    assert sorted(plan[:, 0]) == list(range(9000)) and (plan == rows.plan(0, 1)).all()
    for column, choices in ((1, 9), (2, 9), (3, 2)):
        np.testing.assert_allclose(np.bincount(plan[:, column]), [9000 / choices] * choices, rtol=0.15)
    assert all((plan != other).any(axis=0).all() for other in (rows.plan(0, 2), rows.plan(1, 1), rows.plan(1, 0)))


class Convolution(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Conv(2, (6, 7), padding="VALID", kernel_init=nn.initializers.zeros)(x)[:, 0, 0]


def test_convolution_gradients_stay_out_of_loops_and_clean_measures_see_no_augmentation():
    data = images(24)
    run = jbias.train(Convolution(), data, optax.sgd(0.01), epochs=2, batch_size=8)
    assert list(engine._ENGINES.values())[-1]._calls == [(8, 1)] * 3
    logits = Convolution().apply(run.variables, data.inputs())
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, data.y)
    assert run.history["loss"][-1] == pytest.approx(float(losses.mean()), rel=1e-5)
