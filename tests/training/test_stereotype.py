import dataclasses

import flax.linen as nn
import numpy as np
import pytest

import jbias
from jbias._training.stereotype_descent import Descent, advance

LINEAR = nn.Dense(1, use_bias=False)
RANDOM = np.random.default_rng(0)
MINORITY = np.arange(60) % 10 == 3
X = (RANDOM.normal(size=(60, 3)) * [1, 0.5, 0.3] + MINORITY[:, None] * [0, 1, 0]).astype(np.float32)
DATA = jbias.datasets.from_arrays(X, (X[:, 0] > 0) ^ MINORITY, MINORITY)


def squares(outputs, y):
    return (outputs[:, 0] - y) ** 2 / 2


def kernel(variables):
    return variables["params"]["kernel"][:, 0]


@pytest.mark.parametrize(("step_size", "ridge", "eps"), [(0.5, 0.0, 0.01), (0.1, 0.05, 0.1)])
def test_least_squares_agrees_with_its_closed_form(step_size, ridge, eps):
    def solve(rows):
        hessian = X[rows].T.astype(float) @ X[rows] / 60 + ridge * np.eye(3)
        return hessian, np.linalg.solve(hessian, X[rows].T.astype(float) @ DATA.y[rows] / 60)

    (_, stereotype), (hessian, representative) = solve(~MINORITY), solve(slice(None))
    difference, (rates, axes) = stereotype - representative, np.linalg.eigh(hessian)
    left = (1 - step_size * rates) ** np.arange(5000)[:, None] * (difference @ axes) @ axes.T
    gap = np.linalg.norm(difference)

    result = jbias.stereotype_gap(LINEAR, DATA, step_size, ridge=ridge, eps=eps, loss=squares)
    assert result.stopped and result.debias_time == np.argmax(np.linalg.norm(left, axis=1) <= eps * gap)
    expected = (gap, np.abs(difference).max(), gap / np.linalg.norm(representative))
    assert (result.gap, result.max_gap, result.relative_gap) == pytest.approx(expected, rel=eps / 100)
    assert kernel(result.stereotype) == pytest.approx(stereotype, abs=1e-5)
    assert result.distances == pytest.approx(
        np.linalg.norm(left - difference, axis=1)[: len(result.distances)], abs=1e-5
    )
    assert result.minority_accuracy[1] == np.mean((X @ representative > 0) == DATA.y, where=MINORITY)


def test_tiny_steps_do_not_end_the_descent_early():
    """L1 = 9 x^2 / 2 and L0 = (x - 10)^2 / 2, so the gap is 1 and (1 - 10 s)^k of it remains."""
    rare = np.arange(10) == 0
    data, start = (
        jbias.datasets.from_arrays(np.ones((10, 1)), rare, rare),
        {"params": {"kernel": np.zeros((1, 1), "f")}},
    )
    run = lambda **options: jbias.stereotype_gap(
        LINEAR, data, 1e-4, loss=lambda out, y: 10 * squares(out, 10 * y), variables=start, max_steps=20_000, **options
    )
    left = 0.999 ** np.arange(20_000)
    result = run()
    assert result.gap == pytest.approx(1, abs=1e-4) and result.debias_time == np.argmax(left <= 0.01) == 4603

    authors, growth = run(protocol="authors"), (1 - left[2:]) / (1 - left[1:-1])
    assert authors.debias_time == pytest.approx(np.argmax(growth <= 1.001) + 11, abs=1)
    assert authors.gap == pytest.approx(0.5, abs=0.01) and "Not converged" in str(authors)  # it stops half way


def test_new_settings_reuse_the_compiled_steps_and_a_new_loss_does_not(compilations):
    gap = jbias.stereotype_gap(LINEAR, DATA, 0.5, loss=squares).gap
    compilations.clear()
    assert jbias.stereotype_gap(LINEAR, DATA, 0.4, ridge=0.1, loss=squares, seed=1).gap < 0.9 * gap and not compilations
    for scale in (2, 3):
        scaled = jbias.stereotype_gap(LINEAR, DATA, 0.5, loss=lambda out, y, scale=scale: squares(out, scale * y))
        assert scaled.gap == pytest.approx(scale * gap, rel=1e-3)


def descend(change, start, steps):
    def step(state, origin):
        return advance(state, origin, np.float32(change(np.asarray(state.theta))))

    descent = Descent(step, np.float32(start))
    while descent.steps < steps:
        descent.move()
        if descent.at_snapshot and descent.has_settled(1e-4 * descent.distances[-1], 0):
            break
    return descent


@pytest.mark.parametrize(
    "change",
    [
        lambda theta: np.exp(-theta),  # grows like a logarithm
        lambda theta: (1 - theta) * [0.5, 2e-5],  # a slow direction behind a fast one
        lambda theta: (0.7 - theta) * 2,  # to and fro
    ],
)
def test_a_path_that_has_not_arrived_has_not_settled(change):
    assert descend(change, [0, 0], 200).steps == 200
    assert descend(lambda theta: (1 - theta) / 2, [0, 0], 200).steps < 30


def test_steps_below_the_rounding_of_the_parameters_add_up():
    assert descend(lambda theta: np.full(1, 2e-8), [1], 15).distances[-1] == pytest.approx(3e-7, abs=7e-8)


def test_a_loss_without_a_minimiser_gives_no_number():
    data = jbias.datasets.from_arrays(np.abs(X), MINORITY, MINORITY)
    result = jbias.stereotype_gap(LINEAR, data, 1.0, max_steps=300)
    assert not result.stopped and (result.gap, result.debias_time) == (None, None) and "add a ridge" in str(result)


def test_a_step_too_small_to_move_gives_no_number():
    assert "still moving" in jbias.stereotype_gap(LINEAR, DATA, 1e-9, loss=squares, max_steps=100).reason


def test_a_minority_like_the_majority_has_no_gap():
    twice = jbias.datasets.from_arrays(np.tile(X[:30], (2, 1)), np.tile(DATA.y[:30], 2), np.arange(60) < 30)
    assert jbias.stereotype_gap(LINEAR, twice, 1.0, loss=squares).gap < 1e-5


def test_a_step_too_large_gives_no_number():
    result = jbias.stereotype_gap(LINEAR, DATA, 50.0, loss=squares)
    assert result.gap is None and "diverged" in result.reason and result.to_dict()["drift"] is None


def test_the_authors_protocol_uses_the_batchs_statistics_and_the_majoritys_mean():
    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            return nn.Dense(1)(nn.BatchNorm(not train, use_bias=False, use_scale=False)(x))

    result = jbias.stereotype_gap(Normalised(), DATA, 0.3, protocol="authors", loss=squares)
    weights, rows = result.stereotype["params"]["Dense_0"], X[~MINORITY]
    design = np.column_stack([(rows - rows.mean(0)) / rows.std(0), np.ones(54)])
    gradient = design.T @ (design @ np.append(weights["kernel"], weights["bias"]) - DATA.y[~MINORITY]) / 54
    assert 0.004 < np.linalg.norm(gradient) < 0.01 and result.stopped


@pytest.mark.parametrize(
    "wrong", [{"step_size": 0}, {"ridge": -1}, {"eps": 1}, {"max_steps": 0.5}, {"protocol": "paper"}, {"seed": -1}]
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        jbias.stereotype_gap(LINEAR, DATA, **wrong)


@pytest.mark.parametrize(("everyone", "message"), [(True, "in the majority"), (False, "in the minority")])
def test_both_groups_need_rows(everyone, message):
    with pytest.raises(ValueError, match=message):
        jbias.stereotype_gap(LINEAR, dataclasses.replace(DATA, minority=np.full(60, everyone)))
