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
