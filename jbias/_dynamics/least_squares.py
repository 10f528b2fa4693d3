"""Linear regression, where everything has a closed form."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.linalg import norm

from jbias._core.result import Result
from jbias._dynamics import statements
from jbias._dynamics.arrays import checked, read_only
from jbias._dynamics.comparison import Comparison, WeightPath
from jbias._dynamics.quadratics import Pair, Quadratic
from jbias._dynamics.quadric import Quadric, adverse_zone
from jbias._dynamics.regression import Group, checked_weights, groups_of_hessians, groups_of_rows


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class LeastSquares(Result):
    """L(theta) = |X theta - y|^2 / (2 n) + (ridge / 2) |theta|^2, split into a majority and a minority.

    Each of the paper's statements is a method that returns the paper's bound, a sharper one and the exact value. All
    are float64 evaluations of closed forms, and none is a proof: for that, pass `L1` and `L0` to `jbias.certify`.
    The rows are factored once, in O(n d^2) operations.

    In the formulas, A, B and S = A + B are the Hessians of L1, L0 and L, with minimisers x1, x0 and x*; a is the least
    eigenvalue of A, b the largest of B, and D = x0 - x1.

    Args:
        X: (n, d) features. No intercept is added: give X a column of ones.
        y: (n,) targets.
        minority: n Booleans, or a dict of such masks, one for each of several minorities that do not overlap.
            pandas inputs are aligned by index.
        ridge: the weight of the penalty, which goes to L1.
        weights: a factor on the minority's loss, or a dict with a factor for some of the minorities. L0 is the
            weighted sum, everywhere.

    Attributes:
        stereotype: x1.
        representative: x*.
        minority_optimum: x0. If B is singular, L0 has many minimisers, and this is the one nearest x1.
        gap: |x* - x1|.
        delta_ratio: the paper's Delta, b / a.
        relative_curvatures: the m with B v = m A v, largest first. No linear change of the parameters alters them.
        minority_rank: the rank of B.
        weights: the factor on each minority.
        pulls: minus the gradient of each minority's weighted loss at x1. Their sum is S (x* - x1).
        balancing_weights: for each minority, the majority's rows over its own: the weights at which every group's
            mean loss counts alike. None without rows.

    >>> import jbias
    >>> p = jbias.LeastSquares([[1.0]] * 10, [0.0] * 9 + [10.0], [False] * 9 + [True])
    >>> gap = p.theorem2()
    >>> round(gap.exact, 6), round(gap.sharp, 6), round(gap.paper, 6)
    (1.0, 1.0, 2.444444)
    """

    stereotype: np.ndarray
    representative: np.ndarray
    minority_optimum: np.ndarray
    gap: float
    delta_ratio: float
    relative_curvatures: np.ndarray
    minority_rank: int
    weights: dict[Any, float]
    pulls: dict[Any, np.ndarray]
    balancing_weights: dict[Any, float] | None

    if TYPE_CHECKING:  # not fields, so `to_dict` leaves them out
        _pair: Pair
        _majority: Group
        _minorities: dict[Any, Group]
        _weights: tuple[float, ...]

    def __init__(self, X: Any, y: Any, minority: Any, ridge: float = 0.0, *, weights: Any = 1.0) -> None:
        self._solve(*groups_of_rows(X, y, minority, ridge), weights)

    @classmethod
    def from_hessians(
        cls, A: Any, B: Any, minority_optimum: Any, stereotype: Any = None, *, weights: Any = 1.0
    ) -> "LeastSquares":
        """Take L1 = (x - x1)' A (x - x1) / 2 and L0 = (x - x0)' B (x - x0) / 2, with x1 = 0 unless it is given.

        For several minorities, `B` and `minority_optimum` are dicts with the same keys.
        """
        return object.__new__(cls)._solve(*groups_of_hessians(A, B, minority_optimum, stereotype), weights)

    def reweighted(self, weights: Any) -> "LeastSquares":
        """Return the same problem with these `weights` in place of the present ones. No row is read again."""
        return object.__new__(type(self))._solve(self._majority, self._minorities, weights)

    def _solve(self, majority: Group, minorities: dict[Any, Group], weights: Any) -> "LeastSquares":
        weights = checked_weights(weights, list(minorities))
        terms = {name: (weights[name], group.quadratic) for name, group in minorities.items()}
        pair = Pair(majority.quadratic, Quadratic.sum(terms.values()))
        rows = {name: majority.rows / group.rows for name, group in minorities.items() if majority.rows and group.rows}
        vars(self).update(
            stereotype=pair.stereotype,
            representative=pair.stereotype + pair.shift,
            minority_optimum=pair.stereotype + pair.separation,
            gap=pair.gap,
            delta_ratio=pair.delta_ratio,
            relative_curvatures=pair.roots**2,
            minority_rank=pair.rank,
            weights=weights,
            pulls={name: -weight * term.gradient(pair.stereotype) for name, (weight, term) in terms.items()},
            balancing_weights=rows or None,
            _pair=pair,
            _majority=majority,
            _minorities=minorities,
            _weights=tuple(weights.values()),
        )
        read_only(self)
        return self

    def L1(self, theta: Any) -> jax.Array:
        """The majority's loss, with the ridge, as a JAX function."""
        return self._majority.loss(theta)

    def L0(self, theta: Any) -> jax.Array:
        """The minority's loss, or the weighted sum of the minorities'."""
        first, *others = (w * loss(theta) for w, loss in zip(self._weights, self.group_losses.values(), strict=True))
        return sum(others, first)

    def L(self, theta: Any) -> jax.Array:
        """L1 + L0."""
        return self.L1(theta) + self.L0(theta)

    @property
    def group_losses(self) -> dict[Any, Callable[[Any], jax.Array]]:
        """Each minority's own loss, without its weight."""
        return {name: group.loss for name, group in self._minorities.items()}

    def hessian(self, loss: str = "L") -> np.ndarray:
        """Return the Hessian of "L", "L1" or "L0"."""
        return self._bowl(loss)[0].hessian.copy()

    def theorem2(self) -> Comparison:
        """Bound the gap.

        Paper: 2 Delta (1 + |D|). Sharp: |D| Delta / (1 + Delta) if Delta <= 1, and otherwise |D| sqrt(Delta) / 2,
        which holds for a singular B too. Exact: |S^-1 B D|.
        """
        return statements.theorem2(self._pair)

    def invariant_gap(self) -> Comparison:
        """Bound the gap in the norm sqrt(v' A v), which does not depend on the units of the features.

        In that norm it lies between the least and the largest m / (1 + m) times |D|, over `relative_curvatures` m.
        """
        return statements.invariant_gap(self._pair)

    def curve(self, start: Any, ts: Any, loss: str = "L", *, step: float | None = None) -> np.ndarray:
        """Return the gradient flow of "L", "L1" or "L0" from `start`, at the times `ts` (Lemma 3).

        For L it is x* + exp(-t S)(start - x*). With `step`, return the iterates of gradient descent instead, and `ts`
        counts its steps. The result has the axes of `ts`, then one for theta.
        """
        quadratic, optimum = self._bowl(loss)
        start, ts = self._point(start), checked("ts", ts, (...,), least=0)
        if step is not None and (ts != np.floor(ts)).any():
            raise ValueError("with step, ts counts steps, so it must hold whole numbers.")
        return statements.curve(quadratic.eigen, optimum, start, ts, None if step is None else _positive("step", step))

    def unlucky_start(self, time: float) -> np.ndarray:
        """Return the start whose flow is at the stereotype after `time`: x* - exp(time S)(x* - x1)."""
        time, (rates, vectors) = float(checked("time", time, (), least=0)), self._pair.total.eigen
        if time * (rates[0] - rates[-1]) > 25 or time * rates[0] > 300:
            longest = 1 / max((rates[0] - rates[-1]) / 25, rates[0] / 300)
            raise ValueError(
                f"time must be below {longest:.3g}, but is {time:g}. Further back the start is so far away that, "
                "once rounded to float64, its flow would miss the stereotype."
            )
        return self.stereotype - vectors @ (np.expm1(time * rates) * (self._pair.shift @ vectors))

    def proposition1(self, start: Any, ts: Any = None) -> Comparison:
        """Bound the distance between the flows of L and of L1 from `start`, at the times `ts` or over all time.

        Paper: gap + t b exp(-t a) (|x1| + |start|). Sharp: (1 - exp(-t |S|)) gap + t b exp(-t a) |start - x1|.
        Over all time, Delta / e stands for t b exp(-t a), and the exact value comes from a search in t.
        """
        ts = None if ts is None else checked("ts", ts, (...,), least=0)
        return statements.proposition1(self._pair, self._point(start), ts)

    def proposition2(self, start: Any) -> Comparison:
        """Bound the time that the flow from `start` takes to come within one gap of x*.

        From an `unlucky_start` that is the paper's time to reach x1, which other starts never do. With v = start - x*
        and l = log(|v| / gap), or 0 if that is negative: paper l / |S|; sharp l v'v / v'Sv; at most l / lmin(S).
        """
        return statements.proposition2(self._pair, self._point(start))

    def proposition3(self, eps: float = 0.01) -> Comparison:
        """Bound the debiasing time: that of the flow from x1 to within `eps` gaps of x*.

        With u = x* - x1 and l = log(1 / eps): paper l / |S|; sharp l u'u / u'Su; at most l / lmin(S).
        """
        return statements.proposition3(self._pair, _positive("eps", eps, below=1))

    def descent_steps(self, step: float, eps: float = 0.01) -> Comparison:
        """Bound the number of steps of gradient descent from x1 to within `eps` gaps of x*.

        Sharp: log(eps) / log(1 - step u'Su / u'u), rounded up. The paper treats the flow only, and its time divided
        by `step` is not a lower bound.
        """
        return statements.descent_steps(self._pair, _positive("step", step), _positive("eps", eps, below=1))

    def proposition6(self) -> Comparison:
        """Bound the radius of the largest ball in the minority-adverse zone.

        Paper: |x* - x0| / (33 cond(S) cond(B)). Sharp: |x* - x0| / (sqrt(2) (cond(S) + cond(B))), round `.center`.
        Exact: the zone's shortest semi-axis, or infinity if it is unbounded.
        """
        return statements.proposition6(self._pair)

    def proposition7(self, eps: float = 0.01) -> Comparison:
        """Bound the first time at which `minority_excess` is at most `eps`.

        The hypothesis, that the flow stays in the majority-adverse zone, is checked by a search in t. The paper says
        only that the time grows without limit as eps falls, so `.paper` is None. Sharp: log(1 / (2 eps)) / (2 |S|).
        """
        return statements.proposition7(self._pair, _positive("eps", eps, below=1))

    def minority_excess(self, ts: Any) -> np.ndarray:
        """Return (L0(x(t)) - L0(x*)) / (L0(x1) - L0(x*)) on the flow from x1. It is NaN if x1 and x* coincide."""
        return statements.minority_excess(self._pair, checked("ts", ts, (...,), least=0))

    def adverse_zone(self, group: str = "majority") -> Quadric:
        """Return the "majority" or the "minority" adverse zone exactly: an ellipsoid, or an unbounded quadric."""
        return adverse_zone(self._pair, group)

    def weight_path(self, ws: Any) -> WeightPath:
        """Return the minimiser of L1 + w L0, x1 + w (A + w B)^-1 B D, for each w in `ws`, with its gap and losses."""
        pair, ws = self._pair, checked("ws", ws, (...,), least=0)
        shifts = pair.shifts(ws)
        thetas, (paper, sharp) = self.stereotype + shifts, statements.gap_bounds(pair, ws)
        return WeightPath(
            weights=ws,
            thetas=thetas,
            gap=norm(shifts, axis=-1),
            sharp=sharp,
            paper=paper,
            majority_norm_gap=norm(shifts @ pair.majority.factor.T, axis=-1),
            majority_loss=pair.majority(thetas),
            minority_loss=pair.minority(thetas),
            group_losses={name: group.quadratic(thetas) for name, group in self._minorities.items()},
        )

    def _bowl(self, loss: str) -> tuple[Quadratic, np.ndarray]:
        bowls = {
            "L": (self._pair.total, self.representative),
            "L1": (self._pair.majority, self.stereotype),
            "L0": (self._pair.minority, self.minority_optimum),
        }
        if loss not in bowls:
            raise ValueError(f"loss must be 'L', 'L1' or 'L0', but is {loss!r}.")
        return bowls[loss]

    def _point(self, start: Any) -> np.ndarray:
        return checked("start", start, self.stereotype.shape)

    def __str__(self) -> str:
        size = len(self.stereotype)
        lines = [f"least squares in dimension {size}", f"  gap    {self.gap:.6g}", f"  Delta  {self.delta_ratio:.6g}"]
        if any(weight != 1 for weight in self._weights) or len(self._weights) > 1:
            lines.append("  weights  " + ", ".join(f"{name}: {weight:g}" for name, weight in self.weights.items()))
        if self.minority_rank < size:
            lines.append(f"  the minority's covariance is singular, of rank {self.minority_rank}")
        return "\n".join(lines)


def _positive(name: str, value: Any, below: float = np.inf) -> float:
    number = float(checked(name, value, ()))
    if not 0 < number < below:
        limit = f" and below {below:g}" if below < np.inf else ""
        raise ValueError(f"{name} must be above 0{limit}, but is {number:g}.")
    return number
