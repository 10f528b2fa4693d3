"""Curves of accuracy from any framework: reading them, their first crossing, and whether they have levelled off."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jbias._core.alignment import is_pandas

FEWEST_EPOCHS = 10  # a shorter curve is never called a plateau
FLOOR = 0.1  # nor is a curve below this: a rare class often lies near zero for a long time, and then takes off


class Curve(NamedTuple):
    values: np.ndarray
    half: str | None  # "float16" or "bfloat16", if that is how they came
    epochs: np.ndarray  # the epoch of each value, increasing

    def reaches(self, kappa: float, strict: bool = False) -> np.ndarray:
        """Mark the epochs at or above kappa. A value that is kappa but for its rounding counts as equal to it.

        In float32, 9 / 10 is 0.89999998, and stays so once widened or printed. So a curve whose values are all float32
        numbers, to eight decimals, is given two of float32's last places.
        """
        if self.half:
            kappa, slack = float(jnp.dtype(self.half).type(kappa)), 0.0
        elif np.abs(self.values - self.values.astype(np.float32)).max() <= 5e-9:
            slack = 2 * float(np.spacing(np.float32(np.nextafter(kappa, 0) * (1 - 2**-23))))
        else:
            slack = 4 * math.ulp(kappa)
        return self.values > kappa + slack if strict else self.values >= kappa - slack

    def plateau(self, kappa: float) -> float | None:
        """Return the level at which the curve has settled short of kappa, or None if it may yet get there.

        A line in log(epoch) is fitted to the last half. The curve has settled if that half added under a tenth of its
        level, and if the line, steepened by two standard errors, misses kappa in a run ten times as long.
        """
        is_late = self.epochs > self.epochs[-1] / 2
        if len(self.values) < FEWEST_EPOCHS or is_late.sum() < FEWEST_EPOCHS // 2:
            return None
        late, doublings = self.values[is_late], np.log2(self.epochs[is_late])
        centred, level = doublings - doublings.mean(), float(late.mean())
        slope = centred @ late / (centred @ centred)
        scatter = math.sqrt(np.sum((late - level - slope * centred) ** 2) / (len(late) - 2))
        error = scatter / math.sqrt(centred @ centred)
        best = level + max(slope + 2 * error, 0) * (centred[-1] + math.log2(10)) + 2 * scatter
        return level if level >= FLOOR and slope - 2 * error < level / 10 and best < kappa else None


def split_seeds(curves: Any) -> tuple[list[Any], bool]:
    """Return each seed's curve as it was given, and whether there was an axis of seeds."""
    sequence = isinstance(curves, list | tuple)
    if sequence and curves and np.ndim(_listed(curves[0])) > 0:
        return list(curves), True
    if not sequence and len(getattr(curves, "shape", ())) == 2 and len(curves):
        return [row for _, row in curves.iterrows()] if is_pandas(curves) else list(curves), True
    return [curves], False


def _listed(values: Any) -> Any:
    """PyTorch's tensors on a GPU, with gradients or in bfloat16 cannot become NumPy arrays, but can become lists."""
    if isinstance(values, np.ndarray):
        return values
    if isinstance(values, list | tuple):
        return [value.tolist() if hasattr(value, "tolist") else value for value in values]
    return values.tolist() if hasattr(values, "tolist") else values


def read_curve(curve: Any, name: str) -> Curve:
    """Validate one seed's curve. Its epochs count from 1."""
    try:
        values = np.array(_listed(curve), float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers, one for each epoch: {error}") from error
    if values.ndim != 1:
        raise ValueError(f"{name} must have shape (epochs,) or (seeds, epochs), but has shape {values.shape}.")
    if not (measured := np.flatnonzero(~np.isnan(values))).size:
        raise ValueError(f"{name} is empty. It needs an accuracy for each epoch, from a group with at least one row.")
    values = values[: measured[-1] + 1]  # NaN at the end is padding: the run was shorter
    if len(measured) < len(values):
        raise ValueError(f"{name} is NaN at index {np.isnan(values).argmax()}. It needs an accuracy for each epoch.")
    if (outside := (values < 0) | (values > 1 + 1e-6)).any():
        raise ValueError(f"{name} must lie from 0 to 1, but holds {values[outside][0]:g}. Divide percentages by 100.")
    dtype = str(getattr(curve[0] if isinstance(curve, list | tuple) else curve, "dtype", ""))
    half = next((half for half in ("bfloat16", "float16") if half in dtype), None)
    return Curve(values, half, np.arange(1, len(values) + 1))
