"""Show that the discrete outcomes of a normalised loss are those of the user's own call, or find one that is not."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbias._losses.loss import Loss, read_outcomes
from jbias._losses.replay import Replay, are_equal
from jbias._losses.rewrite import evaluate
from jbias._losses.structure import Structure, structure_of
from jbias._losses.tracing import Site


def find_unstable_outcome(loss: Loss) -> Site:
    """Return the site of an outcome of data alone that depends on how XLA compiles the user's call, if there is one."""
    if loss.origin is None or not (replay := loss.origin.replay).depends_on_compiler:
        return None
    with jax.enable_x64(loss.origin.trace.call.x64):
        variants = replay.run_variants()
    return next((site for site, *pair in zip(replay.sites, *variants, strict=True) if not are_equal(*pair)), None)


class OutcomeCheck:
    """The outcomes of one loss that depend on theta. If it has any, `structure` and `data` compute them."""

    def __init__(self, loss: Loss) -> None:
        self.sites: list[Site] = []
        if (origin := loss.origin) is None:
            return
        programs = [loss.structure.program]
        for program in programs:
            programs += program.inner
        used = {var for part in programs for var in (*part.outputs, *(x for eqn in part.eqns for x in eqn.inputs))}
        outcomes = origin.reader.varying_outcomes
        if live_sites := [site for site, variables in outcomes.items() if not used.isdisjoint(variables)]:
            program, self.data, self.sites = read_outcomes(origin, live_sites)
            self.structure, self.call = structure_of(program, np.dtype(np.float64)), origin.trace.call
            with jax.enable_x64(self.call.x64):
                self.replay = Replay(origin.trace.jaxpr, self.sites, depends_on_theta=True)

    def find_mismatch(self, point: np.ndarray) -> Site:
        """Return the site of an outcome that the user's call decides otherwise than real arithmetic, if there is one.

        The real outcomes are computed in float64. That is exact wherever an enclosure has decided them, since the
        enclosure allows for the rounding of float64.
        """
        if not self.sites:
            return None
        real_outcomes = self.structure.kernel(compute_outcomes, as_written=True)(self.data, point)
        with jax.enable_x64(self.call.x64):
            variants = self.replay.run_variants(self.call.split_vector(point))
        rows = zip(self.sites, real_outcomes, *variants, strict=True)
        return next((site for site, real, *own in rows if not all(are_equal(real, x) for x in own)), None)


def compute_outcomes(structure: Structure, data: Sequence[Any], theta: jax.Array) -> list[jax.Array]:
    return evaluate(structure.program, [*data, theta], structure.dtype)
