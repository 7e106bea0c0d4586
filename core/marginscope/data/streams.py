"""Independent random streams, so that one choice in a spec never moves the draws of another."""

from enum import IntEnum

import numpy as np

from marginscope.data.dataset import SplitName


class Draw(IntEnum):
    """Renumbering these would change the data of every stored run."""

    SUBSET = 1
    NOISY_EXAMPLES = 2
    NOISY_LABELS = 3
    PIXEL_ORDER = 4
    SHUFFLED_EXAMPLE = 5
    GAUSSIAN_EXAMPLE = 6
    SPLIT = 7
    PRIOR_EXAMPLES = 8


def stream(seed: int, draw: Draw, split: SplitName = "train", example: int = 0) -> np.random.RandomState:
    # NumPy promises the same numbers in every version for RandomState, but not for Generator.
    key = (int(draw), int(split == "test"), int(example))
    return np.random.RandomState(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=key)))
