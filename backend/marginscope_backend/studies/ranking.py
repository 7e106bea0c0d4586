"""Which measure predicts the excess risk, over a grid in which every axis moves it."""

import itertools
from collections.abc import Mapping

from marginscope_backend.studies.declaration import Claim, Design, Figure, Study, at_each_scale
from marginscope_backend.studies.ranking_rules import NoneIsRobust, RanksBetter, TauSign
from marginscope_backend.studies.setups import RankingSetup, Scale

_BARTLETT = "spectral_complexity/gamma"


def _design(setup: RankingSetup) -> Design:
    grid = itertools.product(setup.label_noises, setup.init_scales, setup.depths, setup.widths)
    conditions = {
        f"{depth}×{width}, initial scale {scale:g}, label noise {noise:g}": {
            "data": {"label_noise": noise},
            "model": {"depth": depth, "width": width, "init_scale": scale},
        }
        for noise, scale, depth, width in grid
    }
    every, least = list(conditions), setup.least_fitted
    figures = [
        Figure("tau", "Kendall’s τ of every measure", "ranking", "ranking-tau", {}, every),
        *(
            Figure(name, title, "ranking", "ranking-scatter", {"row": row, "by": by}, every)
            for name, title, row, by in (
                ("spectral", "Spectral complexity over the margin", _BARTLETT, "model.depth"),
                ("flatness", "Flatness from the origin", "flatness_origin", "data.label_noise"),
            )
        ),
    ]
    claims = [
        Claim(
            "spectral-over-margin",
            "Divided by the margin, the spectral complexity ranks runs better than chance.",
            [TauSign(least, _BARTLETT)],
        ),
        Claim(
            "spectral-worse-than-chance",
            "By itself, the spectral complexity ranks runs worse than chance.",
            [TauSign(least, "spectral_complexity", above=False)],
        ),
        Claim(
            "fisher-rao",
            "The Fisher-Rao norm ranks runs better than chance.",
            [TauSign(least, "fisher_rao")],
        ),
        Claim(
            "flatness",
            "Sharpness and both flatness measures rank runs better than chance.",
            [TauSign(least, name) for name in ("sharpness", "flatness_origin", "flatness_init")],
        ),
        Claim(
            "flatness-beats-spectral",
            "Flatness from the origin ranks runs better than the spectral complexity over the margin.",
            [RanksBetter(least, "flatness_origin", _BARTLETT)],
        ),
        Claim(
            "input-margins",
            "Input margins rank runs better than chance.",
            [TauSign(least, "1/input_margin")],
        ),
        Claim(
            "none-robust",
            "No measure is robust: each is worse than a coin for some change of one hyperparameter.",
            [NoneIsRobust(least)],
        ),
    ]
    return Design(setup.description, setup.base, conditions, figures, claims, setup.seeds)


def declare(setups: Mapping[Scale, RankingSetup]) -> Study:
    return Study(
        "ranking",
        "Which measure predicts generalization",
        "After Jiang et al. 2020 and Dziugaite et al. 2020",
        at_each_scale(_design, setups),
    )
