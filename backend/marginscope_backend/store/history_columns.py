"""Measures across epochs as columns. An object for each point would cost more than the query does."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import compress, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, select

from marginscope.results import Basis
from marginscope_backend.store import Store
from marginscope_backend.store.tables.snapshots import measures, snapshots

_PARTS = ("value", "log10", "basis", "reason")
_MOST_JOINS = 6  # more would take PostgreSQL long to plan


class Columns(NamedTuple):
    """The fields of a `Measure`, side by side in the order of x."""

    x: Sequence[float]
    values: Sequence[float | None]
    log10: Sequence[float | None]
    bases: Sequence[Basis]
    reasons: Sequence[str | None]


def load_columns(
    store: Store, run_ids: Collection[str], names: Sequence[str]
) -> dict[tuple[str, str], Columns]:
    """By run and name, where the run has that measure at some snapshot. x is the epoch."""
    found = {}
    with store.read() as connection:
        for start in range(0, len(names), _MOST_JOINS):
            some = names[start : start + _MOST_JOINS]
            asked = {"runs": list(run_ids)} | {f"name{i}": name for i, name in enumerate(some)}
            for run_id, rows in groupby(connection.execute(_query(len(some)), asked).all(), itemgetter(0)):
                _, epochs, *parts = zip(*rows, strict=True)
                for i, name in enumerate(some):
                    columns = Columns(epochs, *parts[len(_PARTS) * i : len(_PARTS) * (i + 1)])
                    if any(columns.bases):
                        found[run_id, name] = columns if all(columns.bases) else _where_taken(columns)
    return found


@cache
def _query(count: int) -> Select[Any]:
    """A row for each snapshot, with so many measures side by side: rows cost more than columns."""
    run_id, epoch = snapshots.c.run_id, snapshots.c.epoch
    query = select(run_id, epoch).where(run_id.in_(bindparam("runs", expanding=True))).order_by(run_id, epoch)
    for i in range(count):
        own = measures.alias()
        is_own = (own.c.run_id == run_id) & (own.c.epoch == epoch) & (own.c.name == bindparam(f"name{i}"))
        query = query.add_columns(*(own.c[part] for part in _PARTS)).outerjoin_from(snapshots, own, is_own)
    return query


def _where_taken(columns: Columns) -> Columns:
    """A measure that was taken at some snapshots only has no gaps at the others."""
    taken: list[Any] = [list(compress(column, columns.bases)) for column in columns]
    return Columns(*taken)
