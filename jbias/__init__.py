"""Prove how far gradient training neglects a minority, for any JAX loss L = L1 + L0."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jbias import datasets as datasets
    from jbias import effective as effective
    from jbias import models as models
    from jbias import plot as plot
    from jbias._audit.audit import audit as audit
    from jbias._audit.compare import compare as compare
    from jbias._core.result import Interval as Interval
    from jbias._curvature.delta import delta_ratio as delta_ratio
    from jbias._curvature.density import spectral_density as spectral_density
    from jbias._curvature.generalised import generalised_ratio as generalised_ratio
    from jbias._curvature.spectrum import spectrum as spectrum
    from jbias._dynamics.debias import debias_time as debias_time
    from jbias._dynamics.descent import gradient_descent as gradient_descent
    from jbias._dynamics.flow import flow as flow
    from jbias._dynamics.forecast import forecast as forecast
    from jbias._dynamics.least_squares import LeastSquares as LeastSquares
    from jbias._dynamics.report import path_report as path_report
    from jbias._dynamics.slices import zone_slice as zone_slice
    from jbias._dynamics.unlucky import unlucky_curve as unlucky_curve
    from jbias._dynamics.zone_map import zone_map as zone_map
    from jbias._dynamics.zones import zones as zones
    from jbias._losses.groups import group_losses as group_losses
    from jbias._losses.models import model_losses as model_losses
    from jbias._losses.models import model_output as model_output
    from jbias._proof.census import critical_points as critical_points
    from jbias._proof.certificate import Certificate as Certificate
    from jbias._proof.certificate import Neighbourhood as Neighbourhood
    from jbias._proof.certificate import Verdict as Verdict
    from jbias._proof.certify import certify as certify
    from jbias._sweeps.result import Sweep as Sweep
    from jbias._sweeps.sweep import sweep as sweep
    from jbias._training.loop import train as train
    from jbias._training.overcost import overcost as overcost
    from jbias._training.run import Run as Run
    from jbias._training.stereotype import stereotype_gap as stereotype_gap
    from jbias._training.storage.loading import load_run as load_run

__version__ = "0.1.0"

# Each name is loaded on first use, so that `jbias --help` does not wait for JAX, nor `certify` for matplotlib.
_HOMES = {
    "Certificate": "_proof.certificate",
    "Interval": "_core.result",
    "LeastSquares": "_dynamics.least_squares",
    "Neighbourhood": "_proof.certificate",
    "Verdict": "_proof.certificate",
    "train": "_training.loop",
    "load_run": "_training.storage.loading",
    "sweep": "_sweeps.sweep",
    "overcost": "_training.overcost",
    "stereotype_gap": "_training.stereotype",
    "compare": "_audit.compare",
    "audit": "_audit.audit",
    "spectrum": "_curvature.spectrum",
    "spectral_density": "_curvature.density",
    "generalised_ratio": "_curvature.generalised",
    "model_losses": "_losses.models",
    "model_output": "_losses.models",
    "Run": "_training.run",
    "Sweep": "_sweeps.result",
    "certify": "_proof.certify",
    "critical_points": "_proof.census",
    "debias_time": "_dynamics.debias",
    "delta_ratio": "_curvature.delta",
    "flow": "_dynamics.flow",
    "forecast": "_dynamics.forecast",
    "gradient_descent": "_dynamics.descent",
    "group_losses": "_losses.groups",
    "path_report": "_dynamics.report",
    "unlucky_curve": "_dynamics.unlucky",
    "zone_map": "_dynamics.zone_map",
    "zone_slice": "_dynamics.slices",
    "zones": "_dynamics.zones",
}
__all__ = [*_HOMES, "datasets", "effective", "models", "plot"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"jbias.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jbias.{name}")
    raise AttributeError(f"module 'jbias' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
