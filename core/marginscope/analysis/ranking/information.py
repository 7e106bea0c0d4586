"""Conditional mutual information (Jiang et al. 2020).

Over ordered pairs of different runs, V_μ and V_g are the signs of the differences in the measure and in
the excess risk, and U_S is both runs' values of the hyperparameters S. A value of U_S is a stratum.
The score is the least I(V_μ; V_g | U_S) / H(V_g | U_S) over the sets S of at most two hyperparameters.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.sparse import vstack
from scipy.special import xlogy

from marginscope.analysis.density import Floats
from marginscope.analysis.ranking.pairs import Labels, Signs, block_sums, count, groups_of, membership

MOST_HYPERPARAMETERS = 16
# Of the table that maps all sets' groups and the configurations to strata.
_MOST_ENTRIES = 4_000_000


class TooManyStrata(Exception):
    """The hyperparameters are too many, or have too many values."""


class Information:
    def __init__(self, levels: Labels, configurations: Labels, risk_signs: Signs) -> None:
        if levels.shape[1] > MOST_HYPERPARAMETERS:
            raise TooManyStrata
        self._members = membership(configurations)
        one_run_each = np.unique(configurations, return_index=True)[1]
        # Where each group is one run, a stratum is one pair and holds no uncertainty.
        groupings = [g for g in _groupings(levels[one_run_each]) if count(g) < len(configurations)]
        if sum(map(count, groupings)) * len(one_run_each) > _MOST_ENTRIES:
            raise TooManyStrata
        # By columns, so that a product reads each row of its other factor once.
        self._groups = vstack([membership(labels) for labels in groupings], format="csc")
        strata, mirrors, start = [], [], 0
        for labels in groupings:
            numbers = start + np.arange(count(labels) ** 2).reshape(count(labels), -1)
            strata.append(numbers[:, labels].ravel())
            mirrors.append(numbers.T.ravel())
            start += numbers.size
        self._stratum, self._mirror = np.concatenate(strata), np.concatenate(mirrors)
        self._set = np.repeat(np.arange(len(groupings)), list(map(len, mirrors)))
        different = ~np.eye(len(risk_signs), dtype=bool)
        self._risk_is = [(risk_signs == sign) & different for sign in (-1, 0, 1)]
        self._risk_counts = np.array([self._by_stratum(where) for where in self._risk_is])
        self._entropy = self._by_set(_entropy(self._risk_counts))

    def score(self, measure_signs: Signs) -> float:
        """A set that leaves the excess risk's order in no doubt has no ratio, and is passed over."""
        rises = measure_signs > 0
        rising = np.array([self._by_stratum(rises & where) for where in self._risk_is])
        # Swapping a pair's runs flips both signs and mirrors its stratum, which keeps the entropy.
        level = self._risk_counts - rising - rising[::-1, self._mirror]
        remaining = self._by_set(2 * _entropy(rising) + _entropy(level))
        doubtful = self._entropy > 0
        return float(np.clip(1 - remaining[doubtful] / self._entropy[doubtful], 0, 1).min())

    def _by_stratum(self, where: np.ndarray) -> Floats:
        by_group = self._groups @ block_sums(where, self._members)
        return np.bincount(self._stratum, by_group.ravel()).astype(np.float64)

    def _by_set(self, values: Floats) -> Floats:
        return np.bincount(self._set, values).astype(np.float64)


def _groupings(levels: Labels) -> Iterator[Labels]:
    """How each set of at most two hyperparameters groups the configurations, without repeats."""
    sets = (chosen for size in range(3) for chosen in combinations(range(levels.shape[1]), size))
    found = (groups_of(levels[:, list(chosen)]) for chosen in sets)
    yield from {labels.tobytes(): labels for labels in found}.values()


def _entropy(counts: Floats) -> Floats:
    """Of each column, times its total."""
    totals = counts.sum(axis=0)
    return xlogy(totals, totals) - xlogy(counts, counts).sum(axis=0)
