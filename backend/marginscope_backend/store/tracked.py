"""Runs that train in a user's own process, and report here.

Every message may come late or twice, and a resumed run's trackers may be heard in any order.
The tracker that started last sets the status. `tracked_history` settles whose numbers count.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, update

from marginscope.client.messages import TrackedEnding, TrackerInfo, TrackerMessage
from marginscope.errors import ConflictError, InputError
from marginscope_backend.store import jobs, logs
from marginscope_backend.store.database import upsert
from marginscope_backend.store.leases import Leases
from marginscope_backend.store.reports import PackedReport
from marginscope_backend.store.runs import add_tags, index_run
from marginscope_backend.store.tables.runs import runs, trackers
from marginscope_backend.store.tracked_history import HistoryWriter

LOST_REASON = "Its process has stopped reporting. The run recovers if it reports again."


@dataclass(frozen=True)
class Outcome:
    deleted: bool = False
    init_digest: str | None = None


def receive(
    connection: Connection, run_id: str, message: TrackerMessage, report: PackedReport | None
) -> Outcome:
    """Apply one message. `report` is that of its snapshot."""
    info, tracker_id = message.tracker, str(message.tracker.id)
    known = connection.execute(select(trackers.c.run_id).where(trackers.c.id == tracker_id)).first()
    if known is None:
        _create_if_new(connection, run_id, info)
    elif known.run_id not in (run_id, None):
        raise InputError("This tracker reports on another run.", ("tracker", "id"))
    # From here on, the messages of one run take turns.
    run = connection.execute(select(runs).where(runs.c.id == run_id).with_for_update(key_share=True)).first()
    if run is not None and run.source != "tracked":
        raise ConflictError(f"The run {run_id} was not made by a tracker. Track under another id.")
    everyone = _trackers_of(connection, run_id)
    is_new = all(tracker.id != tracker_id for tracker in everyone)
    if run is None or (is_new and known is not None):
        return Outcome(deleted=True)
    if is_new:
        joining = insert(trackers).values(id=tracker_id, run_id=run_id, first_epochs={})
        connection.execute(joining.values(started_at=info.started_at, init_digest=info.init_digest))
        everyone = _trackers_of(connection, run_id)
    place = [tracker.id for tracker in everyone].index(tracker_id)
    earlier, own, later = everyone[:place], everyone[place], everyone[place + 1 :]
    if is_new and not later:
        _take_over(connection, run, info, resumed=bool(earlier))

    init_digest, assumed_init = everyone[0].init_digest, message.snapshot and message.snapshot.assumed_init
    history = HistoryWriter(connection, run_id, own, earlier, later)
    if is_new and not earlier:
        history.withdraw_wrong_inits()
    if message.snapshot and report:
        history.add_snapshot(message.snapshot.epoch, report, assumed_init not in (None, init_digest))
    history.add_scalars(message.scalars)
    heard = {
        "heartbeat": own.heartbeat + 1,
        "first_epochs": history.first_epochs,
        "last_epoch": history.last_epoch,
        "assumed_init": assumed_init or own.assumed_init,
        "ending": own.ending or (message.ending and message.ending.status),
    }
    connection.execute(update(trackers).where(trackers.c.id == tracker_id).values(heard))

    if not later and history.last_epoch is not None:
        jobs.update_run(connection, run_id, epoch=history.last_epoch)
    if not own.ending and message.ending:
        _end(connection, run_id, message.ending, leads=not later)
    elif not own.ending and not later and run.status != "running":
        jobs.update_run(connection, run_id, status="running", reason=None, ended_at=None)
    return Outcome(init_digest=init_digest)


def mark_lost(connection: Connection, leases: Leases) -> None:
    """One pass over the tracked runs: those whose heartbeats stand still are lost."""
    beats = select(func.sum(trackers.c.heartbeat)).where(trackers.c.run_id == runs.c.id).scalar_subquery()
    running = select(runs.c.id, beats.label("beats")).where(
        runs.c.status == "running", runs.c.source == "tracked"
    )
    counters = {row.id: row.beats for row in connection.execute(running)}
    for run_id in leases.expired(counters):
        still = running.where(runs.c.id == run_id)
        # Lock, and then look again: a message may have come since the first look.
        locked = connection.execute(still.with_for_update(of=runs, key_share=True, skip_locked=True)).first()
        if locked and connection.execute(still).one().beats == counters[run_id]:
            jobs.update_run(connection, run_id, status="lost", reason=LOST_REASON)
            logs.append(connection, run_id, "Its process stopped reporting.")


def _create_if_new(connection: Connection, run_id: str, info: TrackerInfo) -> None:
    # Looking first spares PostgreSQL a run number for each resume.
    if connection.execute(select(runs.c.id).where(runs.c.id == run_id)).first():
        return
    new = upsert(connection, runs).values(
        id=run_id, name=info.name, source="tracked", status="running", started_at=info.started_at
    )
    if connection.execute(new.on_conflict_do_nothing().returning(runs.c.id)).first():
        add_tags(connection, run_id, info.tags)


def _trackers_of(connection: Connection, run_id: str) -> list[Row[Any]]:
    rows = connection.execute(select(trackers).filter_by(run_id=run_id))
    return sorted(rows, key=lambda tracker: (tracker.started_at, tracker.id))


def _take_over(connection: Connection, run: Row[Any], info: TrackerInfo, resumed: bool) -> None:
    """The name and tags stay, since they may have been edited on the server."""
    described = {
        "config": (run.config or {}) | info.config,
        "environment": info.environment,
        "planned_epochs": run.planned_epochs if info.epochs is None else info.epochs,
    }
    jobs.update_run(connection, run.id, **described)
    index_run(connection, run.id)
    logs.append(connection, run.id, "Tracking resumed." if resumed else "Tracking began.")


def _end(connection: Connection, run_id: str, ending: TrackedEnding, leads: bool) -> None:
    if leads:
        jobs.update_run(connection, run_id, status=ending.status, reason=ending.reason, ended_at=ending.time)
    outcome = f"{'Training' if leads else 'An earlier process'} {ending.status}."
    logs.append(connection, run_id, "\n".join(filter(None, [outcome, ending.traceback or ending.reason])))
