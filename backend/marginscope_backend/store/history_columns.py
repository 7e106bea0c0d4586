"""Measures across epochs as columns. An object for each point would cost more than the query does."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from marginscope.results import Basis
from marginscope_backend.store import Store
from marginscope_backend.store.tables.snapshots import measures


class Columns(NamedTuple):
    """The fields of a `Measure`, side by side in the order of x."""

    x: Sequence[float]
    values: Sequence[float | None]
    log10: Sequence[float | None]
    bases: Sequence[Basis]
    reasons: Sequence[str | None]


def load_columns(
    store: Store, run_ids: Collection[str], names: Collection[str]
) -> dict[tuple[str, str], Columns]:
    """By run and name, where the run has that measure at some snapshot. x is the epoch."""
    c = measures.c
    query = select(c.run_id, c.name, c.epoch, c.value, c.log10, c.basis, c.reason)
    query = query.where(c.run_id.in_(run_ids), c.name.in_(names)).order_by(c.run_id, c.epoch)
    with store.read() as connection:
        rows = connection.execute(query).all()
    points: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for row in rows:
        points[row[:2]].append(row)
    return {key: Columns(*list(zip(*own, strict=True))[2:]) for key, own in points.items()}
