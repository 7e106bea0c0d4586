"""Which measure orders runs as their excess risk does."""

from marginscope.analysis.ranking.records import FITTED_TRAIN_ERROR, Candidate, Ranking, RankingRow
from marginscope.analysis.ranking.scoring import MOST_RUNS, check_run_count, score_runs

__all__ = [
    "FITTED_TRAIN_ERROR",
    "MOST_RUNS",
    "Candidate",
    "Ranking",
    "RankingRow",
    "check_run_count",
    "score_runs",
]
