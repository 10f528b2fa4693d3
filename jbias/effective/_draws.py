"""Random training sets, and the joint and separate fits to each."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jbias._core.threads import one_blas_thread
from jbias.effective import _fits as fits
from jbias.effective._backend import chunks, kernel
from jbias.effective._inputs import Population, root, spectrum

_BATCH = 2**14  # numbers in one matrix over a batch of draws; a device gets 64 times as many
_SMALL = 800  # below this size, one draw a core is faster than all cores on one draw


class Experiment:
    """One choice of sizes, group weights and noise. The population has d eigenvalues or is dense; m is 0 for none."""

    def __init__(
        self, population: Population, counts: np.ndarray, m: int, weights: np.ndarray, noise: np.ndarray, jit: bool
    ) -> None:
        self.population, self.counts, self.m, self.weights, self.jit = population, counts, m, weights, jit
        self.d, self.n = population.features.shape[-1], counts.sum()
        self.noise = noise / self.n
        dense = population.fractions is None
        factor: Any = root if dense else np.sqrt
        self.roots = [factor(x / self.n) for x in population.features]
        spectra = [spectrum(x)[0] if dense else np.sort(x) for x in population.features]
        self.spectra = np.array([np.pad(x, (self.d - len(x), 0)) for x in spectra])  # ascending
        priors = (population.common, *population.shifts)
        self.common, *self.shifts = (factor(x / self.d) if x.any() else None for x in priors)
        self.priors = [factor(x / self.d) if x.any() else None for x in list(population.common + population.shifts)]

    def batches(self, seed: int, draws: int, ridges: np.ndarray, times: np.ndarray) -> Iterator[tuple[slice, Any]]:
        """Yield ranges of draws, each with an array (joint or separate, bias or variance, draw, point, group)."""
        size = max(min(self.n, self.d), self.d // 4)
        ranges = chunks(draws, max(1, _BATCH * (64 if self.jit else 1) // self.d**2))
        generators = [np.random.default_rng([seed, draw]) for draw in range(draws)]
        workers = 1 if self.jit or size >= _SMALL else min(os.cpu_count() or 1, 16)
        np.empty(2**25 - 2**13, np.uint8)  # once glibc has freed this, it keeps a draw's memory for the next draw
        with one_blas_thread(size), ThreadPoolExecutor(workers) as pool:
            found = pool.map(lambda part: self._run(part, ridges, times), [generators[batch] for batch in ranges])
            yield from zip(ranges, found, strict=True)

    def _run(self, generators: list[np.random.Generator], ridges: np.ndarray, times: np.ndarray) -> np.ndarray:
        groups, weighted, means = [], [], self.population.means
        S = _normal(generators, self.m, self.d, self.d**-0.5).mT if self.m else None
        for j, (factor, a) in enumerate(zip(self.roots, self.weights, strict=True)):
            rows = _normal(generators, self.counts[j], factor.shape[-1], factor)
            design, mean = rows if S is None else rows @ S, None if means is None else means[j : j + 1]
            gram = rows.mT @ rows if S is None and rows.shape[1] == self.d and not self.jit else None  # for both models
            groups.append(fits.Group(rows, design, gram, self.noise[j], self.population.features[j], None, mean))
            if a != 1:
                rows, design, gram = np.sqrt(a) * rows, np.sqrt(a) * design, None
            weighted.append(fits.Group(rows, design, gram, a * self.noise[j], groups[j].features, self.shifts[j], mean))

        joint = self._fit(weighted, self.common, S, ridges, times, self.n, self.weights[:, None] * self.spectra)
        apart = [  # a separate model divides its loss by its own number of rows
            self._fit([groups[j]], self.priors[j], S, ridges * p, times / p, self.counts[j], self.spectra[[j]])
            for j, p in enumerate(self.counts / self.n)
        ]
        return np.stack([joint, np.concatenate(apart, -1)])

    def _fit(self, groups: Any, common: Any, S: Any, ridges: Any, times: Any, count: int, spectra: np.ndarray) -> Any:
        """Invert where that is cheaper than an eigendecomposition, and safe by the edges of Marchenko and Pastur."""
        gamma = self.m / self.d
        edges = (np.sqrt(count) - np.sqrt(min(self.d, self.m or self.d))) * (np.sqrt(gamma) - 1)
        least = spectra.min() * edges**2 / self.n
        most = spectra.max() * max(count, self.d) * max(gamma, 1) / self.n
        needed = spectra[:, -min(count, self.d, self.m or self.d) :]  # the eigenvalues that a ridgeless fit reaches
        if needed[needed > 0].min() < 1e-10 * spectra.max() and (ridges + 1 / (times + 1e-300) < 1e-10 * most).any():
            raise ValueError(
                "The features' eigenvalues, times any group weights, span more than a factor of 1e10, which finite "
                f"fits cannot resolve in float64. Use a ridge above {1e-10 * most * self.n / count:.0e}, or `risks`."
            )
        safe = np.isinf(times) & (ridges + least > 1e-5 * most) & (ridges < 1e4 * most)
        if len(ridges) > 3 or not safe.all():
            return np.asarray(kernel(fits.by_spectrum, self.jit)(groups, common, S, ridges, times))
        return np.stack([kernel(fits.by_inverse, self.jit)(groups, common, S, ridge) for ridge in ridges], 2)


def _normal(generators: list[np.random.Generator], rows: int, columns: int, factor: Any) -> np.ndarray:
    """Draw Z factor', where Z'Z is that of a standard normal matrix but Z has no more rows than columns (Bartlett)."""
    drawn = np.zeros((len(generators), min(rows, columns), columns))
    above = ~np.tri(columns, dtype=bool) if rows > columns else None
    for matrix, random in zip(drawn, generators, strict=True):
        if above is None:
            random.standard_normal(out=matrix)
        else:
            matrix[above] = random.standard_normal(columns * (columns - 1) // 2)
            np.fill_diagonal(matrix, np.sqrt(random.chisquare(rows - np.arange(columns))))
    return drawn @ factor.T if np.ndim(factor) == 2 else np.multiply(drawn, factor, out=drawn)
