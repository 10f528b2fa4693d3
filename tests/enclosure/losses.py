"""Hold the bounds that `Enclosed` gives on a loss against the oracle's derivatives of the function as written."""

import jax
import numpy as np

from jbias._curvature.hessian import dense_hessian
from jbias._enclosure.ball import Ball
from jbias._enclosure.balls import Balls
from jbias._enclosure.derivatives import Enclosed
from jbias._losses.loss import normalise
from jbias._losses.parameters import Parameters
from jbias._losses.structure import Structure
from tests import oracle
from tests.enclosure.harness import LEAST_RADIUS, SUBNORMAL, on_sphere


def _value(structure, data, centre, radius):
    interpreter = Balls()
    (ball,) = interpreter.call(structure.value, *data, Ball(centre, radius))
    return interpreter.decided, ball.mid, ball.radius


class Checked:
    """Each method asserts that what is claimed is true, and returns the size of the bound: infinity for a refusal."""

    def __init__(self, function, size, *args, fresh=False):
        self.loss = normalise("L", function, Parameters(np.zeros(size)), args, np.float64)
        if fresh:  # share no compiled code with other tests
            structure = Structure(self.loss.structure.program, self.loss.structure.dtype)
            self.loss = type(self.loss)(self.loss.name, structure, self.loss.data)
        self.enclosed = Enclosed(self.loss)
        truth = oracle.real_function(function, np.zeros(size), *args)
        self.truth = lambda point, **options: truth(point, *args, **options)
        self.rng = np.random.default_rng(0)

    def _corners(self, centre, radius):
        corner = self.rng.choice([-1.0, 1.0], len(centre))
        return [_moved(centre, radius, side * corner) for side in (1, -1)]

    def _weights(self, size):
        return [np.ones(size), 1e5 * np.eye(size)[self.rng.integers(size)], 2.0 ** self.rng.integers(-60, 9, size)]

    def value(self, centre, radius):
        centre, radius = _arrays(centre, radius)
        kernel = self.loss.structure.kernel(_value, as_written=True)
        covering = np.maximum(radius, LEAST_RADIUS) + 4 * SUBNORMAL
        decided, mid, rad = jax.device_get(kernel(self.enclosed.data, centre, covering))
        if not decided:
            return np.inf
        for point in [centre, *self._corners(centre, radius)]:
            oracle.assert_holds(mid, rad, self.truth(point))
        return _size(rad + 0 * mid)

    def precise_gradient(self, centre):
        centre = np.asarray(centre, float)
        status, gradient = self.enclosed.precise_gradient(centre)
        if not status.smooth:
            return np.inf
        oracle.assert_holds(gradient.mid, gradient.rad, oracle.derivatives(self.truth, centre)[1], "precise gradient")
        return _size(gradient.rad / (1 + abs(gradient.mid)))

    def box(self, centre, radius):
        """Return the sizes of the gradient's radius and of the bound on the Hessian's deviation."""
        centre, radius = _arrays(centre, radius)
        hessian, computed = dense_hessian(self.loss, centre)
        region = self.enclosed.box(centre, radius, computed)
        if not region.status.smooth:
            return np.inf, np.inf
        bounds = [(v, region.times(v)) for v in self._weights(len(centre))]
        for point in self._corners(centre, radius) if radius.any() else [centre]:
            value, gradient, true_hessian = oracle.derivatives(self.truth, point)
            assert value.item().is_finite(), "the loss is called smooth where it is undefined"
            oracle.assert_holds(region.gradient.mid, region.gradient.rad, gradient, "gradient")
            with oracle.precision(oracle.BITS):
                for v, bound in bounds:
                    deviation = abs(true_hessian - oracle.exact(hessian)) @ oracle.exact(v)
                    oracle.assert_holds(0.0, bound, deviation, "Hessian deviation")
        return _size(region.gradient.rad), _size(bounds[0][1])

    def lipschitz(self, centre, radius):
        centre = np.asarray(centre, float)
        region = self.enclosed.lipschitz(centre, radius)
        if not region.status.smooth:
            return np.inf
        bounds = [(v, region.times(v)) for v in self._weights(len(centre))]
        direction = on_sphere(self.rng.normal(size=len(centre)))
        # A diameter, and a short chord at the edge, where the slope is apt to be largest.
        edge, *others = (_moved(centre, radius, direction * scale) for scale in (1, -1, 1 - 2.0**-20))
        at_edge = oracle.derivatives(self.truth, edge)[2]
        for other in others:
            hessian = oracle.derivatives(self.truth, other)[2]
            with oracle.precision(oracle.BITS):
                slopes = abs(hessian - at_edge) / sum((other - edge) * (other - edge)).sqrt()
                for v, bound in bounds:
                    oracle.assert_holds(0.0, bound, slopes @ oracle.exact(v), "Hessian slope")
        return _size(bounds[0][1])

    def everything(self, centre, radius):
        """Return the sizes of all five bounds."""
        gradient, deviation = self.box(centre, radius)
        return {
            "value": self.value(centre, radius),
            "gradient": gradient,
            "deviation": deviation,
            "precise": self.precise_gradient(centre),
            "lipschitz": self.lipschitz(centre, max(np.max(radius), 1e-12)),
        }


def _arrays(centre, radius):
    centre = np.asarray(centre, float)
    return centre, radius + np.zeros_like(centre)


def _moved(centre, radius, direction):
    with oracle.precision(oracle.BITS):
        return oracle.exact(centre) + oracle.exact(radius) * oracle.exact(direction)


def _size(bounds):
    return np.max(bounds) if np.isfinite(bounds).all() else np.inf
