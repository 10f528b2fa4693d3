"""The high-dimensional theory of bias amplification: each group's risk under joint and separate linear models."""

from jbias.effective import pencils
from jbias.effective._decisions import CatchUp, Choice, catch_up, tune
from jbias.effective._estimate import Estimate, estimate
from jbias.effective._results import Risks, Simulation
from jbias.effective._risks import risks
from jbias.effective._simulate import simulate

__all__ = [
    "CatchUp",
    "Choice",
    "Estimate",
    "Risks",
    "Simulation",
    "catch_up",
    "estimate",
    "pencils",
    "risks",
    "simulate",
    "tune",
]
