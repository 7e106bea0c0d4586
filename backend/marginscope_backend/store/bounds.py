"""Each snapshot's bounds at the usual γ and δ, computed once. Queries compute any that are missing."""

from sqlalchemy import Connection, exists, insert, select

from marginscope.catalog import BOUNDS
from marginscope.results import Measure
from marginscope_backend.store import tables as t
from marginscope_backend.store.snapshots import batches, parts_behind, read_histories

# With what a chart of bounds draws beside them.
KEPT = (*BOUNDS, "test_error", "gamma")

_ByEpoch = dict[float, dict[str, Measure]]


def keep_missing(connection: Connection, run_id: str, at_hand: _ByEpoch) -> None:
    """The numbers that are `at_hand` are not computed again."""
    own, kept = t.snapshots.c, t.bounds.c
    has_them = exists().where(kept.run_id == own.run_id, kept.epoch == own.epoch)
    missing = connection.scalars(select(own.epoch).where(own.run_id == run_id, ~has_them)).all()
    _keep(connection, run_id, {epoch: at_hand[epoch] for epoch in missing if epoch in at_hand})
    for epochs in batches([epoch for epoch in missing if epoch not in at_hand]):
        histories, stale = read_histories(connection, [run_id], only=set(epochs), **parts_behind(KEPT))
        if not stale:
            _keep(connection, run_id, {one.epoch: one.derived(KEPT) for one in histories[run_id].snapshots})


def _keep(connection: Connection, run_id: str, by_epoch: _ByEpoch) -> None:
    rows = [
        vars(numbers[name]) | {"run_id": run_id, "epoch": epoch, "name": name}
        for epoch, numbers in by_epoch.items()
        for name in KEPT
    ]
    if rows:
        connection.execute(insert(t.bounds), rows)
