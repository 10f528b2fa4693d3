"""Thousands of epochs of full-batch gradient descent on a convex loss, for the price of a hundred.

On a quadratic, any number of steps has a closed form. A leap takes that form from a recent Hessian, and adds a
correction for what the quadratic missed, assumed to grow evenly over the leap. This is the discrete counterpart of
the exponential integrator ETD2RK. A leap of one epoch is exactly one step.
"""

from typing import Protocol

import numpy as np
from numpy.linalg import norm

from jbias._audit.learner import Path, recorded_epochs

_TOLERANCE = 0.04  # of the correction, relative to the leap
_NEAR = 1e-3  # the share of the distance to the optimum that is left when training has converged


class Convex(Protocol):
    @property
    def representative(self) -> np.ndarray: ...

    def gradient(self, theta: np.ndarray) -> np.ndarray: ...

    def hessian(self, theta: np.ndarray) -> np.ndarray: ...


def descent_path(loss: Convex, root: np.ndarray, last: int) -> Path:
    """Take steps theta -= root root' gradient from zero, until epoch `last` or convergence. No step may overshoot."""
    wanted, optimum = recorded_epochs(last), loss.representative
    theta, epoch, leap, thetas = np.zeros_like(optimum), 0, 1, []
    gradient, refreshed, error = loss.gradient(theta), 0, np.inf
    while epoch < last:
        if error > _TOLERANCE / 2 and epoch >= 3 * refreshed:  # a Hessian costs about ten gradients
            (rates, basis), refreshed = _modes(loss, root, theta), max(epoch, 1)
        leap, pull = min(leap, last - epoch), gradient @ basis
        first = -_gains(rates, leap)[0] * pull
        ahead = loss.gradient(theta + basis @ first)
        missed = ahead @ basis - pull - rates * first
        error = norm(_gains(rates, max(leap, 2))[1] * missed) / max(float(norm(first)), 1e-300)
        if leap > 1 and error > _TOLERANCE:
            leap //= 2
            continue
        counts = np.append(wanted[(epoch < wanted) & (wanted <= epoch + leap)] - epoch, leap)[:, None]
        constant, growing = _gains(rates, counts)
        *recorded, theta = theta - (constant * pull + growing * missed * counts / leap) @ basis.T
        thetas += recorded
        if recorded and norm(recorded[-1] - optimum) <= _NEAR * norm(optimum):
            return Path(wanted[: len(thetas)], np.array([*thetas[:-1], optimum]), True)
        gradient, epoch = ahead if leap == 1 else loss.gradient(theta), epoch + leap
        leap = min(2 * leap if error < _TOLERANCE / 2 else leap, max(1, epoch // 2))
    return Path(wanted, np.array(thetas), False)


def _modes(loss: Convex, root: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The directions in which steps act independently, and the share of the way that a step goes in each."""
    rates, vectors = np.linalg.eigh(root.T @ loss.hessian(theta) @ root)
    return np.clip(rates, 1e-14, 1 - 1e-16), root @ vectors


def _gains(rates: np.ndarray, count: int | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far `count` steps move each mode under a constant pull of 1, and under a pull of j / count at step j."""
    constant = -np.expm1(count * np.log1p(-rates)) / rates
    return constant, (1 - constant / count) / rates
