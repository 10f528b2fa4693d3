import numpy as np
from sklearn.datasets import load_digits

from jbias import datasets


def test_odd_against_even_keeps_the_first_fours():
    images, labels = load_digits(return_X_y=True)
    data, kept = datasets.digits(), np.delete(np.arange(1797), np.flatnonzero(labels == 4)[50:])
    assert (images[kept] / 16 == data.X).all() and (data.y == labels[kept] % 2).all() and data.test is None


def test_ten_classes_with_a_balanced_control():
    rare, balanced = datasets.load("digits"), datasets.load("digits", 1)
    assert np.bincount(rare.y).tolist() == [*[130] * 8, 10, 130] and np.bincount(balanced.y).tolist() == [130] * 10
    assert len({row.tobytes() for row in (*balanced.X, *rare.test.X)}) == 1797 and rare.classes == 10
