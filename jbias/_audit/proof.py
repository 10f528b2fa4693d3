"""The convex part of an audit as JAX losses: its certificate, its zones and its forecast."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jbias._audit.estimates import ByGroup, summarise_held_out
from jbias._audit.linear import Linear
from jbias._audit.study import Study
from jbias._core.result import Result
from jbias._dynamics.forecast import forecast
from jbias._dynamics.slices import ZoneSlice, zone_slice
from jbias._losses.groups import group_losses
from jbias._proof.certificate import Certificate
from jbias._proof.certify import certify

_RESOLUTION = 21


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Outlook(Result):
    """A forecast from the linearised flow, made at the usual end of training, for a network's last layer only.

    Attributes:
        epochs: of full-batch gradient descent, until 1% of the distance to the optimum is left.
        accuracy: on held-out rows, at the forecast end.
        mismatch: see `jbias.forecast`. Distrust a forecast where this is not well below 1.
    """

    epochs: int
    accuracy: ByGroup
    mismatch: float

    def __str__(self) -> str:
        return f"about {self.epochs:,} more epochs, for a held-out accuracy of: {self.accuracy}"


class Losses:
    """L1 and L0, from the very arrays and the very formula that `model` is fitted with."""

    def __init__(self, study: Study, model: Linear) -> None:
        self.study, self.model = study, model
        majority_loss, self.L0 = group_losses(self._per_row, (model.X, model.targets.T), study.minority[study.train])
        self.L1 = lambda theta: majority_loss(theta) + model.ridge / 2 * model.penalty.evaluate(theta)

    def _per_row(self, theta: jax.Array, batch: Any) -> jax.Array:
        (X, targets), task = batch, self.model.task
        scores = (X @ theta)[None] if task.outputs == 1 else theta.reshape(task.outputs, -1) @ X.T
        return task.loss(scores, targets.T, jax.nn)

    def certificate(self, stereotype: np.ndarray) -> Certificate:
        return certify(self.L1, self.L0, stereotype)

    def zones(self, stereotype: np.ndarray) -> ZoneSlice | None:
        """The plane through both predictors and zero, round the majority-adverse zone. None if the three are in line.

        If L1 and L had the same constant Hessian H, that zone would be the disc on the predictors in the norm |H v|.
        """
        representative = self.model.representative
        plane, sizes = np.linalg.qr(np.column_stack([representative - stereotype, -stereotype]))
        if abs(np.diag(sizes)).min() <= 1e-7 * np.linalg.norm(stereotype):
            return None
        pulls, gap = self.model.curvature @ plane, abs(sizes[0, 0])
        x, y = 0.8 * gap * np.linalg.norm(pulls[:, 0]) * np.linalg.norm(np.linalg.pinv(pulls), axis=1)
        points, window = (stereotype, representative, 0 * stereotype), ((gap / 2 - x, gap / 2 + x), (-y, y))
        return zone_slice(self.L1, self.L0, *points, resolution=_RESOLUTION, window=window)

    def outlook(self, theta: np.ndarray, X: np.ndarray) -> Outlook | None:
        """`X` holds what the model sees of the held-out rows."""
        ahead = forecast(lambda theta: self.L1(theta) + self.L0(theta), theta)
        if ahead.time is None or ahead.mismatch is None:
            return None
        right = self.study.right(self.model.scores(ahead.theta[None], X)[0])
        accuracy = summarise_held_out(self.study, right)
        return Outlook(math.ceil(ahead.time / self.model.step_size), accuracy, ahead.mismatch)
