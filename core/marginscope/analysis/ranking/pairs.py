"""Ranks, groups and pairs of runs: all that the scores read of them."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Labels = NDArray[np.integer[Any]]
Signs = NDArray[np.int8]


def labels_of(values: Iterable[Hashable]) -> Labels:
    """Equal values get one number, counted from 0 in their order of appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(value, len(seen)) for value in values], dtype=np.int64)


def groups_of(columns: Labels) -> Labels:
    """Labels for the rows of a table."""
    return labels_of(row.tobytes() for row in columns)


def count(labels: Labels) -> int:
    return int(labels.max(initial=-1)) + 1


def signs(ranks: Labels) -> Signs:
    """The sign of ranks[i] − ranks[j]."""
    small = ranks.astype(np.int16)
    return (small[:, None] > small).view(np.int8) - (small[:, None] < small).view(np.int8)


def membership(labels: Labels) -> csr_array:
    """Groups by members. float32 counts exactly up to 2²⁴, which is more than there are pairs."""
    size = len(labels)
    return csr_array((np.ones(size, np.float32), (labels, np.arange(size))), shape=(count(labels), size))


def block_sums(by_pair: NDArray[Any], members: csr_array) -> NDArray[np.float32]:
    """A table over pairs of runs, summed for each pair of groups. The groups must be from `labels_of`."""
    table = by_pair.astype(np.float32)
    return table if members.shape[0] == len(table) else (members @ (members @ table).T).T
