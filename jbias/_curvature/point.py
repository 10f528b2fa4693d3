"""A loss at a point, as every call on curvature begins."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jbias._core.checks import is_traced
from jbias._core.sharding import beside
from jbias._curvature.operator import Hessian, check_symmetry, hessian_at
from jbias._losses.loss import Loss, normalise
from jbias._losses.parameters import Parameters


@dataclasses.dataclass(frozen=True)
class Point:
    loss: Loss
    parameters: Parameters
    vector: jax.Array  # theta, in at least float32

    @classmethod
    def of(cls, name: str, L: Callable[..., Any], theta: Any, args: Any, gauss_newton: bool) -> "Point":
        parameters = Parameters(theta)
        working = jnp.promote_types(jnp.result_type(*parameters.dtypes), jnp.float32)
        loss = normalise(name, L, parameters, args, working, gauss_newton)
        return cls(loss, parameters, beside(parameters.to_jax(working), loss.data))

    @property
    def size(self) -> int:
        return self.parameters.size

    @property
    def dtype(self) -> Any:
        """Of results."""
        return jnp.result_type(*self.parameters.dtypes)

    @property
    def traced(self) -> bool:
        return is_traced((self.vector, self.loss.data))

    @functools.cached_property
    def operator(self) -> Hessian:
        operator = hessian_at(self.loss, self.vector)
        check_symmetry(self.loss, operator)
        return operator

    def require_concrete(self, caller: str) -> None:
        if self.traced:
            raise TypeError(f"{caller} was called under jit, vmap or grad. Call it outside them: it compiles its own.")
