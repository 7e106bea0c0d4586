"""What depends on the epoch alone: the learning rate, and whether a snapshot is due."""

import math

from marginscope.specs import TrainingSpec


def learning_rate(spec: TrainingSpec, step: int, steps_per_epoch: int) -> float:
    """The rate of a step, counted from 0. It ignores `epochs`, so a continued run keeps its schedule."""
    rate = spec.learning_rate
    if spec.warmup_epochs:
        rate *= min(1.0, (step + 1) / (spec.warmup_epochs * steps_per_epoch))
    if spec.decay_epochs is None or spec.decay_factor is None:
        return rate
    period = spec.decay_epochs * steps_per_epoch
    if spec.schedule == "step":
        return rate * spec.decay_factor ** (step // period)
    remaining = (1 + math.cos(math.pi * min(1.0, step / period))) / 2
    return rate * (spec.decay_factor + (1 - spec.decay_factor) * remaining)


def snapshot_epochs(epochs: int, count: int) -> list[int]:
    """`count` epochs from 0 to `epochs`, or all of them: consecutive at first, then in geometric steps."""
    chosen = [0]
    for left in range(min(count - 1, epochs), 0, -1):
        last = chosen[-1]
        geometric = round((last + 1) * ((epochs + 1) / (last + 1)) ** (1 / left)) - 1
        chosen.append(min(max(geometric, last + 1), epochs - left + 1))
    return chosen
