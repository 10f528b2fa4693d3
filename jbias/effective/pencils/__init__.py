"""A calculator for free probability: limiting traces of rational expressions in Gaussian and diagonal matrices."""

from jbias.effective.pencils._dyson import Trace, trace
from jbias.effective.pencils._expressions import Expression, Scalar, Space, diagonal, gaussian, identity, scalar
from jbias.effective.pencils._symbolic import Equations, equations

__all__ = [
    "Equations",
    "Expression",
    "Scalar",
    "Space",
    "Trace",
    "diagonal",
    "equations",
    "gaussian",
    "identity",
    "scalar",
    "trace",
]
