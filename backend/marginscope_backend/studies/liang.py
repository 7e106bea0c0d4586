"""The experiments of Liang, Poggio, Rakhlin and Stokes 2019."""

from collections.abc import Mapping

from marginscope_backend.studies.declaration import Claim, Design, Figure, Study, at_each_scale
from marginscope_backend.studies.quantities import final, measured, median_margin
from marginscope_backend.studies.rules import Alike, Exceeds, Monotone, Ratio, Term
from marginscope_backend.studies.setups import LiangSetup, Partial, Scale

OPTIMIZERS = {"sgd": "SGD", "kfac": "K-FAC"}

_PER_LAYER = final(measured("fisher_rao_per_layer", "Fisher-Rao norm per layer"))
_MODEL = final(measured("fisher_rao", "model Fisher-Rao norm"))
# With each one's published ratio of true to random labels, under K-FAC.
_TABLE_1 = {
    "model": (_MODEL, 0.76),
    "empirical": (final(measured("fisher_rao_empirical", "empirical Fisher-Rao norm")), 0.63),
    "spectral": (final(measured("comparison_spectral", "spectral norm")), 0.66),
}


class _Conditions:
    """Names the conditions that it is asked for, and keeps them."""

    def __init__(self, setup: LiangSetup) -> None:
        self.setup = setup
        self.changes: dict[str, Partial] = {}

    def __call__(self, optimizer: str, *, width: int = 0, depth: int = 0, noise: float = 0) -> str:
        width, depth = width or self.setup.width, depth or self.setup.depths[0]
        labels = "" if not noise else ", random labels" if noise == 1 else f", label noise {noise:g}"
        name = f"{OPTIMIZERS[optimizer]} {depth}×{width}{labels}"
        self.changes[name] = {
            "data": {"label_noise": noise},
            "model": {"width": width, "depth": depth},
            "training": {"optimizer": optimizer, "epochs": self.setup.epochs[optimizer]},
        }
        return name

    def design(self, figures: list[Figure], claims: list[Claim]) -> Design:
        return Design(self.setup.description, self.setup.base, self.changes, figures, claims)


def _final_values(name: str, title: str, conditions: list[str], **params: str) -> Figure:
    return Figure(name, title, "norms", "final-values", params, conditions)


def _size(setup: LiangSetup) -> Design:
    condition = _Conditions(setup)
    series = {
        "width": {one: [condition(one, width=width) for width in setup.widths] for one in OPTIMIZERS},
        "depth": {one: [condition(one, depth=depth) for depth in setup.depths] for one in OPTIMIZERS},
    }
    figures = [
        _final_values(
            axis,
            f"Norms against {axis}",
            [name for names in by_optimizer.values() for name in names],
            measures="fisher_rao_per_layer,comparison_spectral,comparison_path,comparison_group",
            against=f"model.{axis}",
            color="training.optimizer",
        )
        for axis, by_optimizer in series.items()
    ]
    claims = [
        Claim(
            f"{axis}-{optimizer}",
            f"Under {OPTIMIZERS[optimizer]}, the Fisher-Rao norm per layer stays flat as {axis} grows.",
            [Alike(_PER_LAYER, names)],
        )
        for axis, by_optimizer in series.items()
        for optimizer, names in by_optimizer.items()
    ]
    return condition.design(figures, claims)


def _label_noise(setup: LiangSetup) -> Design:
    condition = _Conditions(setup)
    figures = [
        _final_values(
            optimizer,
            f"Measures against label noise, under {title}",
            [
                condition(optimizer, width=w, noise=noise)
                for w in setup.widths
                for noise in setup.label_noises
            ],
            measures="fisher_rao,fisher_rao_empirical,comparison_spectral,comparison_path",
            against="data.label_noise",
            color="model.width",
        )
        for optimizer, title in OPTIMIZERS.items()
    ]
    claims = [
        Claim(
            f"{name}-{optimizer}",
            f"Under {title}, random labels raise the {quantity.label} at every width.",
            [
                Exceeds(
                    Term(quantity, condition(optimizer, width=width, noise=1)),
                    Term(quantity, condition(optimizer, width=width, noise=0)),
                )
                for width in setup.widths
            ],
        )
        for optimizer, title in OPTIMIZERS.items()
        for name, (quantity, _) in _TABLE_1.items()
    ]
    claims += [
        Claim(
            f"{name}-ratio",
            f"Under K-FAC, the {quantity.label} with true labels is {ratio:g} of that with random labels.",
            [Ratio(Term(quantity, condition("kfac")), Term(quantity, condition("kfac", noise=1)), ratio)],
        )
        for name, (quantity, ratio) in _TABLE_1.items()
    ]
    widths = Claim(
        "widths-apart",
        "Under K-FAC, the Fisher-Rao norm tells the widths apart.",
        [
            Monotone(_MODEL, [condition("kfac", width=w, noise=noise) for w in setup.widths])
            for noise in (0, 1)
        ],
    )
    return condition.design(figures, [*claims, widths])


def _margins(setup: LiangSetup) -> Design:
    condition = _Conditions(setup)
    labels = {optimizer: [condition(optimizer, noise=noise) for noise in (0, 1)] for optimizer in OPTIMIZERS}
    normalizers = {
        "comparison_spectral": "spectral norm",
        "fisher_rao_empirical": "empirical Fisher-Rao norm",
    }
    params = {"normalizer": ",".join(["none", *normalizers]), "color": "data.label_noise"}
    figures = [
        Figure(optimizer, f"Margins from {OPTIMIZERS[optimizer]}", "margins", "margins", params, names)
        for optimizer, names in labels.items()
    ]
    claims = []
    for name, (normalizer, label) in zip(("spectral", "fisher-rao"), normalizers.items(), strict=True):
        margin = final(median_margin(normalizer, f"median margin over the {label}"))
        claims += [
            Claim(
                f"{name}-{optimizer}",
                f"Under {OPTIMIZERS[optimizer]}, margins over the {label} are smaller with random labels.",
                [Exceeds(Term(margin, true), Term(margin, random))],
            )
            for optimizer, (true, random) in labels.items()
        ]
    return condition.design(figures, claims)


def declare(setups: Mapping[Scale, LiangSetup]) -> list[Study]:
    studies = [
        ("size", "Norms against width and depth", "Figs. 1 and 3", _size),
        ("label-noise", "Measures against label noise", "Figs. 2 and 4, Table 1", _label_noise),
        ("margins", "Margins from K-FAC and SGD", "Fig. 5", _margins),
    ]
    return [
        Study(f"liang-{name}", title, f"Liang et al. 2019, {place}", at_each_scale(design, setups))
        for name, title, place, design in studies
    ]
