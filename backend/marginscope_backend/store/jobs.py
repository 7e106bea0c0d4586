"""The queue, and the protocol that lets each job take effect once: claim, fence, lease.

A claim raises the job's attempt number, and every later write is fenced on it. Ending, cancelling or
deleting a job removes its row, so the same fence stops those writers too.
To avoid deadlocks, a transaction that needs both locks the job's row before the run's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Select, delete, func, insert, select, update

from marginscope.errors import ConflictError
from marginscope_backend.store import logs
from marginscope_backend.store.database import upsert
from marginscope_backend.store.leases import Leases
from marginscope_backend.store.tables.base import now
from marginscope_backend.store.tables.jobs import jobs
from marginscope_backend.store.tables.runs import runs

Kind = Literal["train", "measure"]

MAX_CRASHES = 3


class ClaimLostError(Exception):
    """The job was cancelled, deleted or given to another worker. Nothing was written."""


@dataclass(frozen=True)
class Claim:
    job_id: int
    attempt: int
    run_id: str
    kind: Kind
    options: dict[str, Any]


_CLAIM_COLUMNS = (jobs.c.id, jobs.c.attempt, jobs.c.run_id, jobs.c.kind, jobs.c.options)


def enqueue(
    connection: Connection,
    run_id: str,
    device: str,
    kind: Kind = "train",
    options: dict[str, Any] | None = None,
) -> None:
    """Queue training from the last checkpoint, if any, or with `{"measures": [...]}` further measures.

    A measuring job leaves the run's status alone, and shows in its `activity`.
    """
    job = upsert(connection, jobs).values(run_id=run_id, kind=kind, device=device, options=options or {})
    if connection.execute(job.on_conflict_do_nothing().returning(jobs.c.id)).first() is None:
        raise ConflictError("This run already has work queued or under way. Wait for it, or cancel it.")
    _show_queued(connection, run_id, kind)


def enqueue_new(connection: Connection, devices: Mapping[str, str]) -> None:
    """Queue the training of runs that this transaction made as `queued`: in order, each on its device."""
    rows = [{"run_id": run, "kind": "train", "device": on, "options": {}} for run, on in devices.items()]
    connection.execute(insert(jobs), rows)


def cancel(connection: Connection, run_ids: Sequence[str] | Select[Any]) -> list[str]:
    """End these runs' jobs at once, and return the runs that had one. Call it before deleting a run."""
    ended = connection.execute(delete(jobs).where(jobs.c.run_id.in_(run_ids)).returning(*_CLAIM_COLUMNS))
    claims = [Claim(*row) for row in ended]
    for kind in {job.kind for job in claims}:
        _show_ended(connection, [job.run_id for job in claims if job.kind == kind], kind, "cancelled", None)
    return [job.run_id for job in claims]


def claim(connection: Connection, worker_id: str, devices: Sequence[str]) -> Claim | None:
    """Take the oldest queued job that asks for one of these devices."""
    queued = jobs.alias("queued")
    oldest = (
        select(queued.c.id)
        .where(queued.c.worker_id.is_(None), queued.c.device.in_(devices))
        .order_by(queued.c.id)
        .limit(1)
        .with_for_update(skip_locked=True)
    )
    taking = update(jobs).where(jobs.c.id == oldest.scalar_subquery())
    taking = taking.values(worker_id=worker_id, attempt=jobs.c.attempt + 1)
    row = connection.execute(taking.returning(*_CLAIM_COLUMNS)).first()
    if row is None:
        return None
    taken = Claim(*row)
    if taken.kind == "train":
        started_at = func.coalesce(runs.c.started_at, now().replace(tzinfo=None))
        update_run(connection, taken.run_id, status="running", activity="Starting", started_at=started_at)
    else:
        update_run(connection, taken.run_id, activity="Computing further measures")
    return taken


def fence(connection: Connection, held: Claim) -> None:
    """Begin a transaction with this, and it commits only if the claim still stands."""
    if connection.execute(select(jobs.c.id).where(_stands(held)).with_for_update()).first() is None:
        raise ClaimLostError


def heartbeat(connection: Connection, held: Claim) -> None:
    """Renew the lease. It fences the transaction too."""
    if not connection.execute(
        update(jobs).where(_stands(held)).values(heartbeat=jobs.c.heartbeat + 1)
    ).rowcount:
        raise ClaimLostError


def finish(connection: Connection, held: Claim, status: str, reason: str | None = None) -> None:
    if not connection.execute(delete(jobs).where(_stands(held))).rowcount:
        raise ClaimLostError
    _show_ended(connection, [held.run_id], held.kind, status, reason)


def release(connection: Connection, held: Claim) -> None:
    """Give a job back in good order, for the next worker."""
    fence(connection, held)
    _requeue(connection, held, "The worker was stopped. The run goes on from its last checkpoint.")


def crash(connection: Connection, held: Claim, cause: str) -> None:
    """Queue the job again, unless it keeps crashing without getting further."""
    counting = update(jobs).where(_stands(held)).values(crashes=jobs.c.crashes + 1)
    crashes = connection.execute(counting.returning(jobs.c.crashes)).scalar()
    if crashes is None:
        raise ClaimLostError
    if crashes >= MAX_CRASHES:
        finish(
            connection, held, "failed", f"It crashed {crashes} times without progress. The last time: {cause}"
        )
    else:
        _requeue(connection, held, f"{cause} The run goes on from its last checkpoint.")


def forgive_crashes(connection: Connection, held: Claim) -> None:
    """A run that gets further is not the cause of its crashes, however often its machine goes away."""
    connection.execute(update(jobs).where(_stands(held)).values(crashes=0))


def expire_leases(connection: Connection, leases: Leases) -> None:
    """One pass over the running jobs: those whose heartbeat stands still have crashed."""
    running = select(jobs.c.id, jobs.c.attempt, jobs.c.heartbeat).where(jobs.c.worker_id.is_not(None))
    counters = {(job_id, attempt): beat for job_id, attempt, beat in connection.execute(running)}
    for job_id, attempt in leases.expired(counters):
        still = (
            (jobs.c.id == job_id)
            & (jobs.c.attempt == attempt)
            & (jobs.c.heartbeat == counters[job_id, attempt])
        )
        _crash_where(connection, still & jobs.c.worker_id.is_not(None), "Its worker stopped answering.")


def abandon(connection: Connection, worker_id: str) -> None:
    """A worker is known to be dead, so its job need not wait for the lease to expire."""
    _crash_where(connection, jobs.c.worker_id == worker_id, "Its worker died.")


def queued_by_device(connection: Connection) -> dict[str, int]:
    counts = select(jobs.c.device, func.count()).where(jobs.c.worker_id.is_(None)).group_by(jobs.c.device)
    return dict(connection.execute(counts).all())


def update_run(connection: Connection, run_id: str, **values: Any) -> None:
    connection.execute(update(runs).where(runs.c.id == run_id).values(**values))


def _stands(held: Claim) -> ColumnElement[bool]:
    return (jobs.c.id == held.job_id) & (jobs.c.attempt == held.attempt) & jobs.c.worker_id.is_not(None)


def _crash_where(connection: Connection, condition: ColumnElement[bool], cause: str) -> None:
    for row in connection.execute(
        select(*_CLAIM_COLUMNS).where(condition).with_for_update(skip_locked=True)
    ).all():
        crash(connection, Claim(*row), cause)


def _requeue(connection: Connection, held: Claim, message: str) -> None:
    connection.execute(update(jobs).where(jobs.c.id == held.job_id).values(worker_id=None))
    _show_queued(connection, held.run_id, held.kind)
    logs.append(connection, held.run_id, message)


def _show_queued(connection: Connection, run_id: str, kind: Kind) -> None:
    if kind == "train":
        update_run(connection, run_id, status="queued", activity=None, reason=None, ended_at=None)
    else:
        update_run(connection, run_id, activity="Waiting to compute further measures")


def _show_ended(
    connection: Connection, run_ids: Sequence[str], kind: Kind, status: str, reason: str | None
) -> None:
    reason = reason and logs.storable(reason)
    ended = {"status": status, "reason": reason, "ended_at": now()} if kind == "train" else {}
    connection.execute(update(runs).where(runs.c.id.in_(run_ids)), ended | {"activity": None})
    outcome = f"{'Training' if kind == 'train' else 'Measuring'} {status}."
    logs.append_to_all(connection, run_ids, f"{outcome} {reason}" if reason else outcome)
