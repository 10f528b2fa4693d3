import numpy as np
import pytest
from scipy.special import expit, softmax

from jbias._audit.learner import Change, ColumnPermutation, recorded_epochs
from jbias._audit.linear import Linear
from jbias._audit.network import Network
from jbias._audit.task import Task
from tests.audit.tables import fit_reference

RIDGE, ROWS = 1e-2, 2500  # more rows than one block
TASKS = [Task("binary"), Task("multiclass", 3), Task("numeric")]
each_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.kind)


def problem(task, rows=ROWS):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(rows, 4)) @ rng.normal(size=(4, 4)), np.arange(rows) < 30, np.ones(rows)])
    value = X @ [1, -1, 0.5, 0, 3, 1] + rng.normal(size=rows)
    y = {"binary": 1 * (value > 0), "multiclass": np.digitize(value, [-1, 1]), "numeric": value}[task.kind]
    return X, y, Linear(task, X, task.targets(y), RIDGE)


def oracle(task, X, y, change):
    weight = np.ones(len(y))
    weight[change.rows] = change.weight
    return fit_reference(X, y, weight, RIDGE, task.kind == "numeric")


@each_task
def test_fits_agree_with_scikit_learn(task):
    X, y, model = problem(task)
    changes = [
        Change(np.arange(0, ROWS, 25), 0.0),
        Change(np.arange(30), 500.0),
        Change(np.flatnonzero(X[:, 0] > 0), 0.0),
    ]
    for change, together in zip(changes, model.fit_many(changes), strict=True):
        np.testing.assert_allclose(model.fit(change), expected := oracle(task, X, y, change), atol=1e-7)
        np.testing.assert_allclose(together, expected, atol=1e-5)


@each_task
def test_the_hessian_is_the_derivative_of_the_gradient(task):
    model = problem(task)[2]
    theta, steps = model.representative / 2, 1e-5 * np.eye(model.size)
    differences = [(model.gradient(theta + step) - model.gradient(theta - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(model.hessian(theta), differences, atol=1e-6)


@each_task
def test_leaps_follow_gradient_descent_step_by_step(task):
    X, y, model = problem(task, 300)
    link = {"binary": expit, "multiclass": lambda scores: softmax(scores, 0), "numeric": np.positive}[task.kind]

    def descend(step, epochs):
        thetas = [np.zeros((task.outputs, 6))]
        for _ in range(epochs):
            theta = thetas[-1]
            thetas.append(
                theta - ((link(theta @ X.T) - task.targets(y)) @ X / len(X) + RIDGE * theta * [1, 1, 1, 1, 1, 0]) @ step
            )
        return np.reshape(thetas, (epochs + 1, -1))

    path = model.path()
    truth = descend(model.step_size * np.eye(6), path.epochs[-1])[path.epochs]
    assert path.converged and path.epochs[-1] > 200
    assert (np.linalg.norm(path.thetas - truth, axis=1) < 3e-3 * np.linalg.norm(truth, axis=1)).all()
    np.testing.assert_allclose(model.whitened(12), descend(np.linalg.inv(model.bound), 12)[-1], atol=3e-3)


def test_ten_times_a_recorded_epoch_is_recorded():
    epochs = recorded_epochs(10**6)
    assert set(10 * epochs[epochs <= 10**5]) <= set(epochs) and (epochs[10:] <= 1.1 * epochs[9:-1] + 1e-9).all()


def test_separable_rows_and_a_stereotype_that_sees_one_class():
    X = np.column_stack([np.linspace(-3, 3, 200), np.ones(200)])
    task, y = Task("binary"), 1 * (X[:, 0] > 2)
    change, mean = Change(np.flatnonzero(y), 0.0), X[y == 0].mean(0)
    for minority in (y == 1, None):  # None: a random group that happens to contain a whole class
        theta = Linear(task, X, task.targets(y), RIDGE, minority).fit_many([change])[0]
        penalty_gradient = RIDGE * (theta * [1, 0] + mean * (mean @ theta))
        np.testing.assert_allclose(expit(X[y == 0] @ theta) @ X[y == 0] / 200 + penalty_gradient, 0, atol=1e-7)


@each_task
def test_fits_with_permuted_columns_agree_with_scikit_learn(task):
    (X, y, model), rng = problem(task), np.random.default_rng(1)
    orders = [rng.permutation(ROWS) for _ in range(3)]
    changes = [Change(np.arange(0, ROWS, 7), 0.0, ColumnPermutation(np.array([0, 4]), order)) for order in orders]
    for order, change, theta in zip(orders, changes, model.fit_many(changes), strict=True):
        permuted = np.column_stack([X[order, 0], X[:, 1:4], X[order, 4], X[:, 5]])
        np.testing.assert_allclose(theta, oracle(task, permuted, y, change), atol=1e-5)


def test_a_network_with_permuted_columns_equals_one_on_the_permuted_table():
    X, _, model = problem(Task("binary"), 300)
    order, network = np.random.default_rng(1).permutation(300), Network(model.task, X, model.targets, RIDGE, 5, 0)
    change = Change(np.arange(20), 0.0, ColumnPermutation(np.array([1]), order))
    expected = network.replace_data(change.permutation.apply(X), None).fit(Change(np.arange(20), 0.0))
    np.testing.assert_allclose(network.fit(change), expected, atol=1e-5)
    assert abs(network.fit(Change(np.arange(20), 0.0)) - expected).max() > 1e-3


def test_a_sparse_table_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.eye(60)[rng.integers(60, size=9000)], np.ones(9000)])
    task, y = Task("multiclass", 3), rng.integers(3, size=9000)
    model = Linear(task, X, task.targets(y), RIDGE)
    assert model._sparse_X is not None
    direction = rng.normal(size=model.size)
    difference = (model.gradient(model.representative + 1e-5 * direction) - model.gradient(model.representative)) / 1e-5
    np.testing.assert_allclose(model.curvature @ direction, difference, atol=1e-5)
    np.testing.assert_allclose(model.representative, fit_reference(X, y, np.ones(9000), RIDGE), atol=1e-7)


def test_a_network_learns_what_a_line_cannot_and_ignores_rows_of_no_weight():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(300, 2)) @ [[1, 0.5], [0, 1]] + [0.5, 0], np.ones(300)])
    task, y, out = Task("numeric"), 1000 * abs(X[:, 0]), Change(np.arange(100), 0.0)
    network = Network(task, X, y[None], 1e-5, 150, 0)
    for theta in (network.fit(out), network.whitened(150)):
        assert np.std(network.scores(theta[None], X)[0, 0] - y) < 0.3 * y.std()
    shuffled = np.append(rng.permutation(y[:100]), y[100:])
    np.testing.assert_allclose(Network(task, X, shuffled[None], 1e-5, 150, 0).fit(out), network.fit(out), atol=1e-5)
    head, seen = network.head(X)
    whole = network.representative
    np.testing.assert_allclose(head.scores(network.last_layer(whole)[None], seen), network.scores(whole[None], X))
