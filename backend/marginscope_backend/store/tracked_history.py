"""Joins the histories of a run's trackers into one.

A process that resumes from a checkpoint trains some epochs again, and what its predecessor reported for
them belongs to weights that no longer exist. So in each series, a later tracker replaces the earlier ones
from its own first epoch on. Only what a tracker brought to a finish is never cut off.

Epoch 0 cuts nothing off: many scripts report it at every start, with or without a checkpoint loaded.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, delete, select

from marginscope.catalog import MEASURES, SERIES
from marginscope.report import Measure
from marginscope_backend.store import logs, reports
from marginscope_backend.store.reports import PackedReport
from marginscope_backend.store.tables.snapshots import scalars, snapshots

UNKNOWN_INIT = (
    "The run was resumed from other weights than it began with. Pass its initial weights to track() as init."
)
_SNAPSHOTS = ""  # no scalar has this name


class HistoryWriter:
    """Writes for one tracker. The caller stores `first_epochs` and `last_epoch` afterwards."""

    def __init__(
        self,
        connection: Connection,
        run_id: str,
        own: Row[Any],
        earlier: Sequence[Row[Any]],
        later: Sequence[Row[Any]],
    ) -> None:
        self._connection, self._run_id, self._earlier, self._later = connection, run_id, earlier, later
        self._init_digest = own.init_digest
        self.first_epochs: dict[str, float] = dict(own.first_epochs)
        self.last_epoch: float | None = own.last_epoch

    def add_snapshot(self, epoch: float, report: PackedReport, has_wrong_init: bool) -> None:
        if epoch == 0 and self._keeps_start(_SNAPSHOTS) and (has_wrong_init or not _is_at_init(report)):
            note = "Epoch 0 stays as it was first reported, since a resumed process may hold a checkpoint."
            logs.append(self._connection, self._run_id, note)
            return
        if dropped := self._make_room(_SNAPSHOTS, [epoch]):
            note = f"Resumed at epoch {epoch:g}, which replaces {dropped} earlier snapshots from there on."
            logs.append(self._connection, self._run_id, note)
        if epoch < self._taken_over_at(_SNAPSHOTS):
            checked = _without_init(report) if has_wrong_init else report
            reports.save_report(self._connection, self._run_id, epoch, checked)

    def add_scalars(self, series: Mapping[str, Sequence[tuple[float, float | None]]]) -> None:
        by_epoch: dict[float, dict[str, float | None]] = {}
        for given, points in series.items():
            # A user's own test_error must neither hide the measured one nor pass for it.
            name = f"logged_{given}" if given in MEASURES or given in SERIES else given
            if any(epoch == 0 for epoch, _ in points) and self._keeps_start(name):
                points = [point for point in points if point[0] > 0]
            if points:
                self._make_room(name, [epoch for epoch, _ in points])
            end = self._taken_over_at(name)
            for epoch, value in points:
                if epoch < end:
                    by_epoch.setdefault(epoch, {})[name] = value
        reports.save_scalars(self._connection, self._run_id, by_epoch)

    def withdraw_wrong_inits(self) -> None:
        """Trackers that were heard before the run's first may have taken a checkpoint for its start."""
        for place, tracker in enumerate(self._later):
            if tracker.assumed_init not in (None, self._init_digest):
                its_own = select(snapshots.c.epoch).where(
                    snapshots.c.run_id == self._run_id,
                    snapshots.c.epoch >= tracker.first_epochs.get(_SNAPSHOTS, math.inf),
                    snapshots.c.epoch < self._taken_over_at(_SNAPSHOTS, skipping=place + 1),
                )
                for epoch in self._connection.scalars(its_own).all():
                    stored = reports.pack(reports.load_report(self._connection, self._run_id, epoch))
                    reports.save_report(self._connection, self._run_id, epoch, _without_init(stored))

    def _keeps_start(self, series: str) -> bool:
        """Whether this is a resuming tracker, and the series has its epoch 0 already."""
        table = snapshots if series == _SNAPSHOTS else scalars
        start = select(table.c.epoch).filter_by(run_id=self._run_id, epoch=0)
        if table is scalars:
            start = start.filter_by(name=series)
        return bool(self._earlier) and self._connection.execute(start).first() is not None

    def _taken_over_at(self, series: str, skipping: int = 0) -> float:
        starts = (tracker.first_epochs.get(series, math.inf) for tracker in self._later[skipping:])
        return min(starts, default=math.inf)

    def _make_room(self, series: str, epochs: Sequence[float]) -> int:
        """Drop what earlier trackers have from these epochs on, and say how much that was."""
        self.last_epoch = max(self.last_epoch or 0, *epochs)
        first = min((epoch for epoch in epochs if epoch > 0), default=math.inf)
        owned_from = self.first_epochs.get(series, math.inf)
        if first >= owned_from:
            return 0
        self.first_epochs[series] = first
        finished = [
            t.last_epoch for t in self._earlier if t.ending == "finished" and t.last_epoch is not None
        ]
        table = snapshots if series == _SNAPSHOTS else scalars
        stale = delete(table).where(
            table.c.run_id == self._run_id,
            table.c.epoch >= first,
            table.c.epoch > max(finished, default=-1),
            table.c.epoch < min(owned_from, self._taken_over_at(series)),
        )
        return self._connection.execute(
            stale if table is snapshots else stale.filter_by(name=series)
        ).rowcount


def _is_at_init(packed: PackedReport) -> bool:
    distance = packed.report.measures.get("distance_from_init")
    return distance is not None and distance.value == 0


def _without_init(packed: PackedReport) -> PackedReport:
    """A user's own measure may rest on the initial weights too: the server cannot tell."""
    report = packed.report
    measures = {
        name: Measure.unavailable(UNKNOWN_INIT)
        if name.endswith("_init") or name in report.custom
        else measure
        for name, measure in report.measures.items()
    }
    layers = tuple(replace(layer, norm_2_1_init=None) for layer in report.layers)
    return replace(packed, report=replace(report, measures=measures, layers=layers))
