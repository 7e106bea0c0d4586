"""Reads the snapshots of many runs at once, in a few indexed queries that leave margins alone."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Literal

import numpy as np
from sqlalchemy import ColumnElement, Connection, Table, Text, and_, cast, func, or_, select

from marginscope.analysis.summary import SUMMARY_VERSION, Summary
from marginscope.report import Facts, Layer, Measure
from marginscope_backend.store import Store
from marginscope_backend.store.history_summaries import SummaryName, rebuild_summary
from marginscope_backend.store.reports import read_facts
from marginscope_backend.store.tables import snapshots as tables
from marginscope_backend.store.tables.runs import runs

LAST = math.inf
NO_SUCH_RUN = "This run does not exist. It may have been deleted."

# Every snapshot, or each run's last one at or before an epoch.
When = Literal["all"] | float


@dataclass
class StoredSnapshot:
    """`measures`, `layers` and `summaries` hold only what was asked for."""

    epoch: float
    train_error: float | None
    test_error: float | None
    margin_reason: str | None
    facts_json: str
    measures: dict[str, Measure] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    summaries: dict[SummaryName, Summary] = field(default_factory=dict)

    @cached_property
    def facts(self) -> Facts:
        return read_facts(json.loads(self.facts_json))


@dataclass
class History:
    """One run, in epoch order. `reason` says why it has no snapshots."""

    snapshots: list[StoredSnapshot] = field(default_factory=list)
    scalars: dict[str, list[tuple[float, float | None]]] = field(default_factory=dict)
    reason: str | None = None


def load_histories(
    store: Store,
    run_ids: Collection[str],
    when: When = "all",
    *,
    measures: Collection[str] | Literal["all"] = (),
    scalars: Collection[str] = (),
    layers: bool = False,
    splits: Collection[SummaryName] = (),
    most: int | None = None,
) -> dict[str, History]:
    """A history for each id, known or not. Beyond `most` snapshots, a run's are thinned evenly."""
    histories = {run_id: History() for run_id in run_ids}
    with store.read() as connection:
        _read_snapshots(connection, histories, when)
        _explain_empty(connection, histories, when)
        if scalars:
            _read_scalars(connection, histories, scalars)
        thinned = [_thin(history, most) for history in histories.values() if most]
        parts = _Parts(connection, histories, complete=when == "all" and not any(thinned))
        if parts.snapshots and measures:
            parts.read_measures(measures)
        if parts.snapshots and layers:
            parts.read_layers()
        stale = parts.read_summaries(splits) if parts.snapshots and splits else []
    for run_id, epoch, split in stale:
        if summary := rebuild_summary(store, run_id, epoch, split):
            parts.snapshots[run_id, epoch].summaries[split] = summary
    return histories


def load_notes(store: Store, run_id: str) -> dict[float, list[str]]:
    """What each snapshot's report says of how it was measured, by epoch."""
    c = tables.snapshots.c
    with store.read() as connection:
        return dict(connection.execute(select(c.epoch, c.notes).where(c.run_id == run_id)).all())


def _read_snapshots(connection: Connection, histories: dict[str, History], when: When) -> None:
    c = tables.snapshots.c
    query = select(c.run_id, c.epoch, c.train_error, c.test_error, c.margin_reason, cast(c.facts, Text))
    if when == "all":
        query = query.where(c.run_id.in_(histories)).order_by(c.run_id, c.epoch)
    else:
        latest = select(c.run_id, func.max(c.epoch).label("epoch")).where(c.run_id.in_(histories))
        chosen = (latest if when == LAST else latest.where(c.epoch <= when)).group_by(c.run_id).subquery()
        query = query.join(chosen, and_(c.run_id == chosen.c.run_id, c.epoch == chosen.c.epoch))
    for run_id, epoch, train_error, test_error, reason, facts in connection.execute(query).all():
        histories[run_id].snapshots.append(StoredSnapshot(epoch, train_error, test_error, reason, facts))


def _explain_empty(connection: Connection, histories: dict[str, History], when: When) -> None:
    empty = [run_id for run_id, history in histories.items() if not history.snapshots]
    if not empty:
        return
    query = select(runs.c.id, runs.c.status, runs.c.last_snapshot_epoch).where(runs.c.id.in_(empty))
    known = {run.id: run for run in connection.execute(query)}
    for run_id in empty:
        if (run := known.get(run_id)) is None:
            reason = NO_SUCH_RUN
        elif run.last_snapshot_epoch is not None and when not in ("all", LAST):
            reason = f"This run has no snapshot at or before epoch {when:g}."
        elif run.status in ("queued", "running"):
            reason = f"This run has no snapshot yet: it is {run.status}."
        else:
            reason = f"This run has no snapshot. Its status is {run.status}."
        histories[run_id].reason = reason


def _read_scalars(connection: Connection, histories: dict[str, History], names: Collection[str]) -> None:
    c = tables.scalars.c
    query = select(c.run_id, c.name, c.epoch, c.value).where(c.run_id.in_(histories), c.name.in_(names))
    for run_id, name, epoch, value in connection.execute(query.order_by(c.run_id, c.name, c.epoch)).all():
        histories[run_id].scalars.setdefault(name, []).append((epoch, value))


def _thin(history: History, most: int) -> bool:
    if len(history.snapshots) <= most:
        return False
    kept = np.linspace(0, len(history.snapshots) - 1, most).round().astype(int)
    history.snapshots = [history.snapshots[index] for index in kept]
    return True


class _Parts:
    """Fills in the chosen snapshots. If `complete`, those are all that their runs have."""

    def __init__(self, connection: Connection, histories: dict[str, History], complete: bool) -> None:
        self.connection = connection
        self.snapshots = {(run, s.epoch): s for run, history in histories.items() for s in history.snapshots}
        # Runs of one sweep share their epochs, which keeps the condition short.
        self.runs_by_epochs: dict[tuple[float, ...] | None, list[str]] = defaultdict(list)
        for run_id, history in histories.items():
            if history.snapshots:
                epochs = None if complete else tuple(snapshot.epoch for snapshot in history.snapshots)
                self.runs_by_epochs[epochs].append(run_id)

    def read_measures(self, names: Collection[str] | Literal["all"]) -> None:
        c = tables.measures.c
        query = select(c.run_id, c.epoch, c.name, c.value, c.log10, c.basis, c.reason)
        query = query.where(self._chosen(tables.measures))
        query = query.order_by(c.position) if names == "all" else query.where(c.name.in_(names))
        for run_id, epoch, name, *measure in self.connection.execute(query).all():
            self.snapshots[run_id, epoch].measures[name] = Measure(*measure)

    def read_layers(self) -> None:
        c = tables.layers.c
        query = select(c.run_id, c.epoch, *(c[column.name] for column in fields(Layer)))
        query = query.where(self._chosen(tables.layers)).order_by(c.run_id, c.epoch, c.position)
        for run_id, epoch, *layer in self.connection.execute(query).all():
            self.snapshots[run_id, epoch].layers.append(Layer(*layer))

    def read_summaries(self, splits: Collection[SummaryName]) -> Sequence[tuple[str, float, SummaryName]]:
        """Gives back those of another version, which it leaves out."""
        c, stale = tables.summaries.c, []
        query = select(c.run_id, c.epoch, c.split, c.version, c.content)
        query = query.where(self._chosen(tables.summaries), c.split.in_(splits))
        for run_id, epoch, split, version, content in self.connection.execute(query).all():
            if version == SUMMARY_VERSION:
                self.snapshots[run_id, epoch].summaries[split] = Summary.from_bytes(content)
            else:
                stale.append((run_id, epoch, split))
        return stale

    def _chosen(self, table: Table) -> ColumnElement[bool]:
        return or_(
            *(
                and_(table.c.run_id.in_(run_ids), *([table.c.epoch.in_(epochs)] if epochs else []))
                for epochs, run_ids in self.runs_by_epochs.items()
            )
        )
