"""The experiments of Bartlett, Foster and Telgarsky 2017."""

from collections.abc import Mapping, Sequence

from marginscope_backend.studies.declaration import Claim, Design, Figure, Study, at_each_scale
from marginscope_backend.studies.quantities import (
    FIRST_ZERO_ERROR,
    TWO_THIRDS,
    Quantity,
    correlation,
    final,
    growth,
    measured,
    median_margin,
    per_margin,
)
from marginscope_backend.studies.rules import ALIKE, Alike, Exceeds, SameOrder, Term, Within
from marginscope_backend.studies.setups import BartlettSetup, Partial, Scale

MNIST, RANDOM_MNIST = "MNIST", "MNIST, random labels"
CIFAR, RANDOM_CIFAR, GAUSSIAN = "CIFAR-10", "CIFAR-10, random labels", "CIFAR-10, Gaussian inputs"
CIFAR_100 = "CIFAR-100"
LABELS = (CIFAR, RANDOM_CIFAR)

_FLIPS = ("noise_flips_low_margin", "noise_flips_high_margin")
_DATA: dict[str, Partial] = {
    MNIST: {"data": {"dataset": "mnist"}},
    RANDOM_MNIST: {"data": {"dataset": "mnist", "label_noise": 1}},
    # Probed in every study, so that all of them share these runs.
    CIFAR: {"data": {"dataset": "cifar10"}, "measuring": {"measures": ["default", *_FLIPS]}},
    RANDOM_CIFAR: {"data": {"dataset": "cifar10", "label_noise": 1}},
    GAUSSIAN: {"data": {"dataset": "cifar10", "inputs": "gaussian"}},
    CIFAR_100: {"data": {"dataset": "cifar100"}},
}

_BY_LABELS, _BY_DECAY = {"color": "data.label_noise"}, {"color": "training.weight_decay"}

_EXCESS_RISK = measured("excess_risk", "excess risk")
_LIPSCHITZ = measured("lipschitz", "Lipschitz constant")
_WEIGHT_NORM = measured("weight_norm", "weight norm")
_NORMALIZED = median_margin("spectral_complexity", "median normalized margin")
_MARGIN = final(_NORMALIZED)


def _only(conditions: Sequence[str]) -> dict[str, Partial]:
    return {condition: _DATA[condition] for condition in conditions}


def _above(quantity: Quantity, larger: str, smaller: str, factor: float = 1) -> Exceeds:
    return Exceeds(Term(quantity, larger), Term(quantity, smaller), factor)


def _each_within(quantity: Quantity, conditions: Sequence[str], **limits: float) -> list[Within]:
    return [Within(Term(quantity, condition), **limits) for condition in conditions]


def _margins(name: str, title: str, normalizers: str, conditions: Sequence[str], **params: str) -> Figure:
    return Figure(name, title, "margins", "margins", {"normalizer": normalizers, **params}, conditions)


def _history(name: str, title: str, conditions: Sequence[str], **params: str) -> Figure:
    return Figure(name, title, "norms", "norms", params, conditions)


def _lipschitz(setup: BartlettSetup) -> Design:
    figures = [
        _history(
            "growth",
            "Excess risk and Lipschitz constant",
            LABELS,
            measures="excess_risk,lipschitz",
            **_BY_LABELS,
        ),
        _history(
            "per-margin",
            "Lipschitz constant over margin",
            LABELS,
            measures="lipschitz",
            per_margin="true",
            **_BY_LABELS,
        ),
    ]
    claims = [
        Claim(
            "random-labels",
            "Random labels give a larger excess risk and a larger Lipschitz constant.",
            [_above(final(reading), RANDOM_CIFAR, CIFAR) for reading in (_EXCESS_RISK, _LIPSCHITZ)],
        ),
        Claim(
            "correlated",
            "The Lipschitz constant is tightly correlated with the excess risk across epochs.",
            _each_within(correlation(_LIPSCHITZ, _EXCESS_RISK), LABELS, above=0.8),
        ),
        Claim(
            "keeps-growing",
            "The Lipschitz constant keeps growing while the excess risk levels off.",
            [
                *_each_within(growth(_LIPSCHITZ, FIRST_ZERO_ERROR), LABELS, above=1),
                *_each_within(growth(_EXCESS_RISK, FIRST_ZERO_ERROR), LABELS, above=1 / ALIKE, below=ALIKE),
            ],
        ),
        Claim(
            "decays",
            "Divided by the margin, the Lipschitz constant decays.",
            _each_within(growth(per_margin(_LIPSCHITZ), FIRST_ZERO_ERROR), LABELS, below=1),
        ),
        Claim(
            "weight-norm",
            "The ℓ2 norm of the weights is not tightly correlated with the excess risk.",
            _each_within(correlation(_WEIGHT_NORM, _EXCESS_RISK), LABELS, below=0.8),
        ),
    ]
    return Design(setup.description, setup.base, _only(LABELS), figures, claims)


def _normalizing(setup: BartlettSetup) -> Design:
    figures = [
        _margins("margins", "Raw and normalized margins", "none,spectral_complexity", LABELS, **_BY_LABELS)
    ]
    claims = [
        Claim(
            "raw-alike",
            "Raw margins look alike with true and with random labels.",
            [Alike(final(median_margin()), LABELS)],
        ),
        Claim(
            "normalized-smaller",
            "Normalized margins are smaller with random labels.",
            [_above(_MARGIN, CIFAR, RANDOM_CIFAR)],
        ),
        Claim(
            "normalized-separate",
            "Normalized margins separate: they no longer look alike.",
            [_above(_MARGIN, CIFAR, RANDOM_CIFAR, ALIKE)],
        ),
    ]
    return Design(setup.description, setup.base, _only(LABELS), figures, claims)


def _datasets(setup: BartlettSetup) -> Design:
    figures = [
        _margins(
            "with-mnist", "MNIST beside CIFAR-10", "spectral_complexity", [MNIST, RANDOM_MNIST, *LABELS]
        ),
        _margins("harder", "The harder tasks", "spectral_complexity", [c for c in _DATA if c != MNIST]),
    ]
    claims = [
        Claim("mnist-easier", "MNIST is easier than CIFAR-10.", [_above(_MARGIN, MNIST, CIFAR)]),
        Claim(
            "random-harder",
            "Random labels make MNIST and CIFAR-10 harder.",
            [_above(_MARGIN, MNIST, RANDOM_MNIST), _above(_MARGIN, CIFAR, RANDOM_CIFAR)],
        ),
        Claim(
            "random-mnist-harder",
            "MNIST with random labels is harder than CIFAR-10.",
            [_above(_MARGIN, CIFAR, RANDOM_MNIST)],
        ),
        Claim(
            "random-alike",
            "With random labels, MNIST is about as hard as CIFAR-10.",
            [Alike(_MARGIN, (RANDOM_MNIST, RANDOM_CIFAR))],
        ),
        Claim("cifar100-harder", "CIFAR-100 is harder than CIFAR-10.", [_above(_MARGIN, CIFAR, CIFAR_100)]),
        Claim(
            "cifar100-alike",
            "CIFAR-100 is about as hard as CIFAR-10 with random labels.",
            [Alike(_MARGIN, (CIFAR_100, RANDOM_CIFAR))],
        ),
        Claim(
            "gaussian-harder",
            "Gaussian inputs are harder than random labels.",
            [_above(_MARGIN, RANDOM_CIFAR, GAUSSIAN)],
        ),
    ]
    return Design(setup.description, setup.base, _DATA, figures, claims)


def _convergence(setup: BartlettSetup) -> Design:
    decayed = {
        f"{CIFAR}, weight decay {decay:g}": {
            "data": {"dataset": "cifar10"},
            "training": {"weight_decay": decay},
        }
        for decay in setup.weight_decays
    }
    conditions = _only([CIFAR]) | decayed
    by_epoch = {"show": "epochs", "normalizer": "none,spectral_complexity"}
    figures = [
        Figure(
            "by-epoch",
            "Margins across epochs, for one seed",
            "margins",
            "margins-by-epoch",
            by_epoch,
            [CIFAR],
        ),
        _history(
            "norms",
            "Norms across epochs",
            [*conditions],
            measures="weight_norm,spectral_complexity",
            **_BY_DECAY,
        ),
        _margins(
            "weight-decay", "Margins under weight decay", "spectral_complexity", [*conditions], **_BY_DECAY
        ),
    ]
    claims = [
        Claim(
            "converge",
            "Normalized margins converge while the norms keep growing.",
            [
                # Tighter than `ALIKE`, as a third of training gives them little time to move.
                *_each_within(growth(_NORMALIZED, TWO_THIRDS), [CIFAR], above=0.95, below=1.05),
                *_each_within(growth(_WEIGHT_NORM, TWO_THIRDS), [CIFAR], above=1),
                *_each_within(growth(_LIPSCHITZ, TWO_THIRDS), [CIFAR], above=1),
            ],
        ),
        Claim(
            "weight-decay",
            "Weight decay barely moves the normalized margins or the test error.",
            [Alike(one, [*conditions]) for one in (_MARGIN, final(measured("test_error", "test error")))],
        ),
    ]
    return Design(setup.description, setup.base, conditions, figures, claims)


def _variants(setup: BartlettSetup) -> Design:
    norms = {"spectral_complexity_l1": "ℓ1", "spectral_complexity": "(2,1)", "spectral_complexity_l2": "ℓ2"}
    margins = [final(median_margin(name, f"median {norm}-normalized margin")) for name, norm in norms.items()]
    low, high = (
        Term(final(measured(name, f"share of flips at {end} margins")), CIFAR)
        for name, end in zip(_FLIPS, ("low", "high"), strict=True)
    )
    flips = {"measures": ",".join(_FLIPS), "against": "seed", "group": "false", "y": "linear"}
    figures = [
        _margins("variants", "Margins under each variant", ",".join(norms), [*_DATA]),
        Figure("flips", "Predictions that noise flips", "norms", "final-values", flips, [CIFAR]),
    ]
    claims = [
        Claim(
            "same-order", "The ℓ1, (2,1) and ℓ2 variants order runs alike.", [SameOrder(margins, [*_DATA])]
        ),
        Claim(
            "flips",
            "Noise flips low-margin inputs far more often than high-margin ones: 5.86% against 0.04%.",
            [Exceeds(low, high, 10)],
        ),
    ]
    return Design(setup.description, setup.base, _DATA, figures, claims)


def declare(setups: Mapping[Scale, BartlettSetup]) -> list[Study]:
    studies = [
        ("lipschitz", "Lipschitz constant and excess risk", "Fig. 1", _lipschitz),
        ("margins", "Raw and normalized margins", "Fig. 2", _normalizing),
        ("datasets", "Data sets by difficulty", "Fig. 3", _datasets),
        ("convergence", "Convergence and weight decay", "Fig. 4", _convergence),
        ("variants", "Norm variants and input noise", "§3.4 and §4", _variants),
    ]
    return [
        Study(f"bartlett-{name}", title, f"Bartlett et al. 2017, {place}", at_each_scale(design, setups))
        for name, title, place, design in studies
    ]
