"""The scores that compare runs which differ in exactly one hyperparameter."""

from dataclasses import dataclass

import numpy as np

from marginscope.analysis.density import Floats
from marginscope.analysis.ranking.kendall import tau_b
from marginscope.analysis.ranking.pairs import Labels, Signs, count, groups_of

LEAST_SAMPLE_SIZE = 12


@dataclass(frozen=True)
class Contrast:
    """The pairs of runs that differ in one hyperparameter alone. A cell fixes all the others."""

    first: Labels
    second: Labels
    cells: Labels


def contrasts(levels: Labels) -> list[Contrast]:
    """One for each column of a table of runs by hyperparameters."""
    found = []
    for column, own in enumerate(levels.T):
        cells = groups_of(np.delete(levels, column, axis=1))
        first, second = np.nonzero((cells[:, None] == cells) & (own[:, None] < own))
        found.append(Contrast(first, second, cells[first]))
    return found


class Granulated:
    """Jiang et al. 2020: the mean τ over one hyperparameter's cells.

    Two seeds of one configuration make no pair, and a cell whose excess risks are all equal has nothing
    to predict.
    """

    def __init__(self, contrast: Contrast, risk_signs: Signs) -> None:
        self._pairs = contrast.first * len(risk_signs) + contrast.second
        self._cell = contrast.cells
        self._risk_signs = risk_signs.take(self._pairs)
        self._untied_risks = self._by_cell(np.abs(self._risk_signs))
        self.cells = int(np.count_nonzero(self._untied_risks))

    def score(self, measure_signs: Signs) -> float:
        own = measure_signs.take(self._pairs)
        taus = tau_b(self._by_cell(own * self._risk_signs), self._by_cell(np.abs(own)), self._untied_risks)
        return float(taus[self._untied_risks > 0].mean())

    def _by_cell(self, values: Signs) -> Floats:
        return np.bincount(self._cell, values).astype(np.float64)


def pair_weights(risk_differences: Floats, n_test: Floats, other_n_test: Floats) -> Floats:
    """max(0, χ − ½), where χ bounds the chance that both test errors are right to half their difference.

    Hoeffding's inequality gives one factor for each run, so test sets may differ in size.
    """
    first, second = (
        np.maximum(0, 1 - 2 * np.exp(-n * risk_differences**2 / 2)) for n in (n_test, other_n_test)
    )
    return np.maximum(0, first * second - 0.5)


class SignError:
    """Dziugaite et al. 2020: the weighted share of wrongly ordered pairs in each environment.

    An environment is two configurations that differ in one hyperparameter, with all their seeds.
    """

    def __init__(self, pairs: list[Contrast], configurations: Labels, risks: Floats, n_test: Floats) -> None:
        none = np.empty(0, dtype=np.int64)
        first = np.concatenate([none, *(contrast.first for contrast in pairs)])
        second = np.concatenate([none, *(contrast.second for contrast in pairs)])
        ends = configurations[first] * count(configurations) + configurations[second]
        environment = np.unique(ends, return_inverse=True)[1]
        weights = pair_weights(risks[first] - risks[second], n_test[first], n_test[second])
        sums, squares = (np.bincount(environment, weights**power) for power in (1, 2))
        sizes = sums**2 / np.where(squares > 0, squares, 1)
        # Twelve equal weights must count as twelve, however their sums round.
        self._kept = sizes >= LEAST_SAMPLE_SIZE - 1e-9
        used = self._kept[environment]
        self._pairs = (first * len(risks) + second)[used]
        self._environment, self._weights, self._sums = environment[used], weights[used], sums
        self.environments = int(self._kept.sum())
        self.largest_sample_size = float(sizes.max(initial=0))

    def score(self, agreement: Signs) -> tuple[float, float]:
        """The mean and the maximum over environments."""
        losses = self._weights * (1 - agreement.take(self._pairs)) / 2
        errors = np.bincount(self._environment, losses, len(self._sums))[self._kept] / self._sums[self._kept]
        return float(errors.mean()), float(errors.max())
