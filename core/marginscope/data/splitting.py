"""A seeded, stratified test split for data that comes without one."""

import numpy as np

from marginscope.data.dataset import LabelledInputs
from marginscope.data.streams import Draw, stream


def stratified_split(data: LabelledInputs, n_test: int, seed: int) -> tuple[LabelledInputs, LabelledInputs]:
    """Hold out `n_test` examples, each class in proportion, and keep the file's order in both parts.

    Every class keeps a training example, so the test part is smaller where that takes it.
    """
    counts = np.bincount(data.y)
    exact = counts * n_test / len(data.y)
    room = np.maximum(counts - 1, 0)
    held = np.minimum(np.floor(exact).astype(np.int64), room)
    for _ in range(min(n_test, room.sum()) - held.sum()):
        held[np.argmax(np.where(held < room, exact - held, -np.inf))] += 1

    order = stream(seed, Draw.SPLIT).permutation(len(data.y))
    by_class = order[np.argsort(data.y[order], kind="stable")]
    rank_in_class = np.arange(len(data.y)) - np.repeat(np.cumsum(counts) - counts, counts)
    in_test = np.zeros(len(data.y), bool)
    in_test[by_class] = rank_in_class < np.repeat(held, counts)
    return (
        LabelledInputs(data.x[~in_test], data.y[~in_test]),
        LabelledInputs(data.x[in_test], data.y[in_test]),
    )
