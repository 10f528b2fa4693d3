"""The triangle R of a QR factorisation of [X y], a block of rows at a time."""

import contextlib
from collections.abc import Iterator

import numpy as np

_BLOCK_ENTRIES = 2**15  # of the rows that are taken at one time, so that they stay in cache
_WELL_CONDITIONED = 64  # for a matrix of inner products with a unit diagonal: it loses fewer than two digits


def triangle(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Many rows go through matrix products, which are several times faster than reflections, if that is as accurate.

    The Cholesky factor of the columns' inner products loses the square of their condition number. But it whitens them,
    and the factor of the whitened columns puts the lost digits back.
    """
    if X.size > _BLOCK_ENTRIES and len(X) > 4 * X.shape[1]:
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            across = y @ X
            products = np.block([[X.T @ X, across[:, None]], [across, y @ y]])
            first = np.linalg.cholesky(products, upper=True)
            if _keeps_its_digits(products):
                return first
            whiten = np.linalg.inv(first)
            products = np.sum([(white := block @ whiten).T @ white for block in _blocks(X, y)], 0)
            if _keeps_its_digits(products):
                return np.linalg.cholesky(products, upper=True) @ first
    return by_reflections(X, y)


def by_reflections(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    parts = [np.linalg.qr(block, "r") for block in _blocks(X, y)]
    whole = np.asarray(np.linalg.qr(np.concatenate(parts), "r") if len(parts) > 1 else parts[0])
    return np.pad(whole, ((0, X.shape[1] + 1 - len(whole)), (0, 0)))


def _blocks(X: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    height = max(_BLOCK_ENTRIES // X.shape[1], 16 * X.shape[1])
    return (np.column_stack([X[at : at + height], y[at : at + height]]) for at in range(0, len(X), height))


def _keeps_its_digits(products: np.ndarray) -> bool:
    lengths = np.sqrt(np.diag(products))
    if not ((lengths > 1e-100) & (lengths < 1e100)).all():  # squares may have underflowed
        return False
    values = np.linalg.eigvalsh(products / lengths / lengths[:, None])
    return bool(values[-1] < _WELL_CONDITIONED * values[0])
