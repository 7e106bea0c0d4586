"""Kendall's τ-b with a percentile bootstrap.

With s and t the signs of two quantities' differences over all pairs, τ = Σst / √(Σs²·Σt²). A resample
holds unit u w_u times, so its Σst is wᵀKw, where K sums st over each pair of units. One matrix product
then serves all resamples.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from marginscope.analysis.density import Floats
from marginscope.analysis.ranking.pairs import Labels, Signs, block_sums, count, membership

RESAMPLES = 1000
LEVEL = 0.95
# With fewer, a percentile interval is much too narrow.
FEWEST_UNITS = 8


def tau_b(agreement: Floats, untied: Floats, other_untied: Floats) -> Floats:
    """0 where either quantity is constant, since it then orders nothing."""
    return np.clip(agreement / np.sqrt(np.maximum(untied * other_untied, 1)), -1, 1)


class Kendall:
    """Seeds of one configuration are not independent, so a resample draws whole configurations."""

    def __init__(self, risk_ranks: Labels, configurations: Labels, seed: int) -> None:
        clustered = FEWEST_UNITS <= count(configurations) < len(configurations)
        self.resampled: Literal["configurations", "runs"] = "configurations" if clustered else "runs"
        self._units = membership(configurations if clustered else np.arange(len(configurations)))
        units = self._units.shape[0]
        drawn = np.random.default_rng([seed, 1]).integers(units, size=(RESAMPLES, units))
        # Column 0 is the sample itself.
        times = [np.ones(units), *(np.bincount(resample, minlength=units) for resample in drawn)]
        self._times: NDArray[np.float32] = np.ascontiguousarray(np.array(times, dtype=np.float32).T)
        self._all_pairs = (self._units.sum(axis=1) @ self._times).astype(np.float64) ** 2
        self._untied_risks = self._untied(risk_ranks)

    def score(self, ranks: Labels, agreement: Signs) -> tuple[float, float, float]:
        """τ and the ends of its interval. `agreement` is st for each pair of runs."""
        weighted = block_sums(agreement, self._units) @ self._times
        total = (weighted * self._times).sum(axis=0, dtype=np.float64)
        taus = tau_b(total, self._untied(ranks), self._untied_risks)
        low, high = np.quantile(taus[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return float(taus[0]), float(low), float(high)

    def _untied(self, ranks: Labels) -> Floats:
        tied_runs = (membership(ranks) @ self._units.T) @ self._times
        return self._all_pairs - np.square(tied_runs).sum(axis=0, dtype=np.float64)
