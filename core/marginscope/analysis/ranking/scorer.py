"""All scores for one set of runs, with the work that the measures share done once."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from marginscope.analysis.density import Floats
from marginscope.analysis.ranking.information import Information, TooManyStrata
from marginscope.analysis.ranking.interventions import LEAST_SAMPLE_SIZE, Granulated, SignError, contrasts
from marginscope.analysis.ranking.kendall import Kendall
from marginscope.analysis.ranking.pairs import Labels, groups_of, signs
from marginscope.analysis.ranking.records import RankingRow, Score

_NO_HYPERPARAMETER = "No hyperparameter differs among the runs."
_NO_PAIR = "No two runs differ in exactly one hyperparameter. Run a grid, or choose the hyperparameters."


class Scorer:
    """`levels` is runs by `names`. The risks must not all be equal, and an unknown `n_test` is 0."""

    def __init__(
        self, risks: Floats, n_test: Floats, names: Sequence[str], levels: Labels, seed: int
    ) -> None:
        risk_ranks = np.unique(risks, return_inverse=True)[1]
        configurations, pairs = groups_of(levels), contrasts(levels)
        self._risk_signs = signs(risk_ranks)
        self._kendall = Kendall(risk_ranks, configurations, seed)
        granulated = (Granulated(contrast, self._risk_signs) for contrast in pairs)
        self._granulated = {name: own for name, own in zip(names, granulated, strict=True) if own.cells}
        self._sign_error = SignError(pairs, configurations, risks, n_test)
        self._information: Information | None = None
        self._reasons: dict[Score, str] = {}
        try:
            self._information = Information(levels, configurations, self._risk_signs)
        except TooManyStrata:
            self._reasons["mutual_information"] = (
                "The hyperparameters are too many, or have too many values, to condition on. Choose fewer."
            )
        unpaired = None
        if not any(len(contrast.first) for contrast in pairs):
            unpaired = _NO_PAIR if configurations.any() else _NO_HYPERPARAMETER
        if not self._granulated:
            self._reasons["granulated_tau"] = unpaired or "No single hyperparameter changes the excess risk."
        if not self._sign_error.environments:
            self._reasons["sign_error"] = unpaired or self._why_no_environment(n_test)

    def score(self, row: RankingRow, ranks: Labels) -> RankingRow:
        measure_signs = signs(ranks)
        agreement = measure_signs * self._risk_signs
        tau, low, high = self._kendall.score(ranks, agreement)
        by = {name: own.score(measure_signs) for name, own in self._granulated.items()}
        mean, worst = self._sign_error.score(agreement) if self._sign_error.environments else (None, None)
        return replace(
            row,
            tau=tau,
            tau_low=low,
            tau_high=high,
            resampled=self._kendall.resampled,
            granulated_tau=math.fsum(by.values()) / len(by) if by else None,
            granulated_by=by,
            cells={name: own.cells for name, own in self._granulated.items()},
            mutual_information=self._information.score(measure_signs) if self._information else None,
            sign_error_mean=mean,
            sign_error_max=worst,
            environments=self._sign_error.environments,
            reasons=dict(self._reasons),
        )

    def _why_no_environment(self, n_test: Floats) -> str:
        if not n_test.any():
            return "The sign-error needs each run's n_test."
        largest = math.floor(10 * self._sign_error.largest_sample_size + 1e-6) / 10
        # Where the weight max(0, χ − ½) leaves zero.
        least_difference = math.sqrt(2 * math.log(2 / (1 - math.sqrt(0.5))) / n_test.max())
        return (
            f"No environment has effective sample size {LEAST_SAMPLE_SIZE} (the largest has {largest:g}). "
            "That takes about 4 seeds of two configurations that differ in one hyperparameter and, with "
            f"{n_test.max():,.0f} test examples, in excess risk by more than {least_difference:.1%}."
        )
