"""The workers that are alive."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Row, delete, select

from marginscope_backend.store.database import upsert
from marginscope_backend.store.leases import Leases
from marginscope_backend.store.tables.jobs import jobs, workers
from marginscope_backend.store.tables.runs import runs


@dataclass(frozen=True)
class Identity:
    id: str
    host: str
    device: str  # "cpu" or "cuda"
    device_name: str
    threads: int


def heartbeat(connection: Connection, worker: Identity) -> None:
    """Also registers the worker, at its start or after it was given up for dead."""
    joining = upsert(connection, workers).values(**asdict(worker))
    connection.execute(
        joining.on_conflict_do_update(index_elements=["id"], set_={"heartbeat": workers.c.heartbeat + 1})
    )


def remove(connection: Connection, worker_id: str) -> None:
    connection.execute(delete(workers).where(workers.c.id == worker_id))


def expire(connection: Connection, leases: Leases) -> None:
    counters = {worker.id: worker.heartbeat for worker in connection.execute(select(workers))}
    for worker_id in leases.expired(counters):
        # A worker that froze inside its heartbeat holds its row, and must not hold up this pass.
        free = select(workers.c.id).where(workers.c.id == worker_id).with_for_update(skip_locked=True)
        if connection.execute(free).first():
            remove(connection, worker_id)


def alive(connection: Connection) -> list[Row[Any]]:
    """Every worker, with the `run_id` and `run_name` that it works on, or nulls."""
    joined = workers.outerjoin(jobs, jobs.c.worker_id == workers.c.id).outerjoin(
        runs, runs.c.id == jobs.c.run_id
    )
    query = select(workers, jobs.c.run_id, runs.c.name.label("run_name")).select_from(joined)
    # A job that outlived its attempt names its worker until the lease expires: the newest one counts.
    rows = connection.execute(query.order_by(workers.c.started_at, workers.c.id, jobs.c.id))
    return list({row.id: row for row in rows}.values())


def devices_served(connection: Connection, device: str) -> list[str]:
    """The `device` requests that such a worker takes. A GPU worker stands in for absent CPU workers."""
    if device == "cpu":
        return ["any", "cpu"]
    cpu_worker = connection.execute(select(workers.c.id).where(workers.c.device == "cpu").limit(1)).first()
    return ["any", "cuda"] if cpu_worker else ["any", "cuda", "cpu"]
