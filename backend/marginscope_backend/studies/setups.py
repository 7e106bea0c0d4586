"""The sizes of each scale. Studies that draw on one setup share their runs."""

from dataclasses import dataclass
from typing import Any, Literal

Scale = Literal["quick", "paper"]
Partial = dict[str, Any]

SEEDS = [0, 1, 2]


@dataclass(frozen=True)
class BartlettSetup:
    """Every run trains for the same number of epochs: a target loss would make raw margins alike."""

    description: str
    base: Partial
    weight_decays: tuple[float, ...]


@dataclass(frozen=True)
class LiangSetup:
    """`widths` vary at the first of `depths`, and `depths` vary at `width`."""

    description: str
    base: Partial
    epochs: dict[str, int]
    width: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    label_noises: tuple[float, ...]


@dataclass(frozen=True)
class RankingSetup:
    """Every combination of the four axes is trained. Of the runs, `least_fitted` must fit."""

    description: str
    base: Partial
    label_noises: tuple[float, ...]
    init_scales: tuple[float, ...]
    depths: tuple[int, ...]
    widths: tuple[int, ...]
    seeds: tuple[int, ...] = (0, 1, 2, 3)
    least_fitted: int = 48


@dataclass(frozen=True)
class CertificateSetup:
    """`learnt` is the change to `base` that learns the prior."""

    description: str
    base: Partial
    learnt: Partial


@dataclass(frozen=True)
class RegularizerSetup:
    """Strengths go from weak to strong. The strongest of each is there to show where fitting ends, and no
    claim reads it. `both` is a penalty with a weight decay."""

    description: str
    base: Partial
    weight_decays: tuple[float, ...]
    penalties: tuple[float, ...]
    norm_limits: tuple[float, ...]
    both: tuple[float, float]


BARTLETT: dict[Scale, BartlettSetup] = {
    "quick": BartlettSetup(
        "400 training and 400 test images. AlexNet with 16 and 32 channels and 192 and 96 hidden units. "
        "Plain SGD at 0.01, batch 8, 70 epochs.",
        {
            "data": {"train_size": 400, "test_size": 400},
            "model": {"kind": "alexnet", "channels": [16, 32], "hidden": [192, 96]},
            "training": {"learning_rate": 0.01, "batch_size": 8, "epochs": 70},
            "measuring": {"snapshots": 10},
        },
        # Over these 3,500 steps it shrinks weights about as much as 0.0001 does over the paper scale's.
        weight_decays=(0.005,),
    ),
    "paper": BartlettSetup(
        "The full data sets. AlexNet with 64 and 192 channels and 384 and 192 hidden units. "
        "Plain SGD at 0.01, batch 32, 150 epochs.",
        {
            "model": {"kind": "alexnet"},
            "training": {"learning_rate": 0.01, "batch_size": 32, "epochs": 150},
            "measuring": {"snapshots": 40},
        },
        weight_decays=(0.000001, 0.00001, 0.0001),
    ),
}

LIANG: dict[Scale, LiangSetup] = {
    "quick": LiangSetup(
        "500 training and 500 test images of CIFAR-10. ReLU MLPs without biases, named depth×width. "
        "Batch 50, 200 epochs of SGD or 40 of K-FAC.",
        {
            "data": {"dataset": "cifar10", "train_size": 500, "test_size": 500},
            "training": {"batch_size": 50},
            "measuring": {"snapshots": 4},
        },
        epochs={"sgd": 200, "kfac": 40},
        width=128,
        widths=(64, 128, 256),
        depths=(2, 4, 6),
        label_noises=(0, 0.5, 1),
    ),
    "paper": LiangSetup(
        "All of CIFAR-10. ReLU MLPs without biases, named depth×width. Batch 50, 200 epochs.",
        {"data": {"dataset": "cifar10"}, "training": {"batch_size": 50}, "measuring": {"snapshots": 20}},
        epochs={"sgd": 200, "kfac": 200},
        width=500,
        widths=tuple(range(200, 1001, 100)),
        depths=(2, 3, 4, 5, 6, 7),
        label_noises=(0, 0.25, 0.5, 0.75, 1),
    ),
}

_RIVALS = {
    "snapshots": 2,
    "measures": ["default", "sharpness", "flatness_origin", "flatness_init", "input_margin"],
}

RANKING: dict[Scale, RankingSetup] = {
    "quick": RankingSetup(
        "500 training and 10,000 test images of MNIST. ReLU MLPs without biases. Every combination of label "
        "noise 0, 0.1 and 0.2, initial scale 1 and 3, depth 1 and 3, and width 48 and 128, with 4 seeds. "
        "Adam at 0.002, batch 50, until the training loss is 0.01 or for 300 epochs.",
        {
            "data": {"dataset": "mnist", "train_size": 500},
            "training": {
                "optimizer": "adam",
                "learning_rate": 0.002,
                "batch_size": 50,
                "epochs": 300,
                "target_loss": 0.01,
            },
            "measuring": _RIVALS,
        },
        label_noises=(0, 0.1, 0.2),
        init_scales=(1, 3),
        depths=(1, 3),
        widths=(48, 128),
    ),
    "paper": RankingSetup(
        "All of CIFAR-10. ReLU MLPs without biases. Every combination of label noise 0, 0.1 and 0.2, initial "
        "scale 1 and 3, depth 2 and 4, and width 512 and 2,048, with 4 seeds. Adam at 0.0002, batch 200, "
        "until the training loss is 0.01 or for 500 epochs.",
        {
            "data": {"dataset": "cifar10"},
            "training": {
                "optimizer": "adam",
                "learning_rate": 0.0002,
                "batch_size": 200,
                "epochs": 500,
                "target_loss": 0.01,
            },
            "measuring": _RIVALS,
        },
        label_noises=(0, 0.1, 0.2),
        init_scales=(1, 3),
        depths=(2, 4),
        widths=(512, 2048),
    ),
}

CERTIFICATE: dict[Scale, CertificateSetup] = {
    "quick": CertificateSetup(
        "All of MNIST. The certificate’s default networks and optimizer, for 5 epochs and one Monte Carlo "
        "pass. The learnt prior takes half of the training set.",
        {"data": {"dataset": "mnist"}, "training": {"epochs": 5}, "certificate": {"passes": 1}},
        learnt={"certificate": {"prior_fraction": 0.5}},
    ),
    "paper": CertificateSetup(
        "All of MNIST, with the certificate’s defaults. The learnt prior takes half of the training set.",
        {"data": {"dataset": "mnist"}, "certificate": {}},
        learnt={"certificate": {"prior_fraction": 0.5}},
    ),
}

_ANNEALED_ADAM = {"optimizer": "adam", "schedule": "cosine", "batch_size": 100, "epochs": 100}

REGULARIZERS: dict[Scale, RegularizerSetup] = {
    "quick": RegularizerSetup(
        "1,000 training and 10,000 test images of MNIST. A ReLU MLP of 2×64 units without biases. "
        "Adam at 0.01 with a cosine schedule, batch 100, 100 epochs.",
        {
            "data": {"dataset": "mnist", "train_size": 1000},
            "model": {"width": 64},
            "training": {**_ANNEALED_ADAM, "learning_rate": 0.01},
            "measuring": {"snapshots": 2},
        },
        weight_decays=(0.001, 0.01, 0.03, 0.1),
        penalties=(0.03, 0.1, 0.3, 0.6),
        norm_limits=(4, 2, 1.5, 1.2),
        both=(0.2, 0.003),
    ),
    "paper": RegularizerSetup(
        "All of MNIST. A ReLU MLP of 2×256 units without biases. "
        "Adam at 0.003 with a cosine schedule, batch 100, 100 epochs.",
        {
            "data": {"dataset": "mnist"},
            "training": {**_ANNEALED_ADAM, "learning_rate": 0.003},
            "measuring": {"snapshots": 20},
        },
        weight_decays=(0.00001, 0.0001, 0.001, 0.01),
        penalties=(0.003, 0.01, 0.03, 0.1),
        norm_limits=(8, 5, 3, 2),
        both=(0.02, 0.0001),
    ),
}
