"""Each epoch's random draws derive from the seed and the epoch, so that resuming needs no random state."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Draw(IntEnum):
    BATCHES = 1
    FISHER_LABELS = 2
    DROPOUT = 3


def generator(seed: int, draw: Draw, epoch: int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(_derive(seed, draw, epoch))


@contextmanager
def seeded_dropout(seed: int, epoch: int, device: torch.device) -> Iterator[None]:
    """Dropout takes no generator: seed the device's global one, and put it back afterwards."""
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        source = torch.cuda.default_generators[index]
    else:
        source = torch.default_generator
    before = source.get_state()
    source.manual_seed(_derive(seed, Draw.DROPOUT, epoch))
    try:
        yield
    finally:
        source.set_state(before)


def _derive(seed: int, draw: Draw, epoch: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(draw, epoch)).generate_state(1, np.uint64)[0])
