"""The workers that are alive, what they can build, and the work that waits for them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

from sqlalchemy import Connection, Row, case, delete, exists, insert, select

from marginscope.errors import InputError
from marginscope.specs import ModelSpec
from marginscope.specs.installed import ImageLibrarySpec, installed_name
from marginscope_backend.store.database import put_row
from marginscope_backend.store.job_kinds import SERVER
from marginscope_backend.store.jobs import Leases, queued_by_need
from marginscope_backend.store.tables import jobs, runs, worker_models, workers

_Need = tuple[str, str | None]  # a device, and an installed model
_LIBRARIES = ("timm", "torchvision")
# The states of a GPU worker's check against the CPU.
RUNNING, PASSED, FAILED = "running", "passed", "failed"

_LACKS_BUILDER = (
    jobs.c.worker_id.is_(None)
    & jobs.c.model.is_not(None)
    & ~exists().where(worker_models.c.model == jobs.c.model).correlate(jobs)
)
# The model of a job that waits because no live worker can build it.
UNSERVED_MODEL = case((_LACKS_BUILDER, jobs.c.model)).label("unserved_model")

# Every open dashboard polls these, and building them would take longer than running them.
_ALIVE = (
    select(workers, jobs.c.run_id, runs.c.name.label("run_name"))
    .outerjoin(jobs, jobs.c.worker_id == workers.c.id)
    .outerjoin(runs, runs.c.id == jobs.c.run_id)
    .order_by(workers.c.started_at, workers.c.id, jobs.c.id)
)
_UNBUILT = select(jobs.c.model).where(_LACKS_BUILDER).distinct().order_by(jobs.c.model)
_WITH_LIBRARY = {
    library: select(workers.c.id).where(
        exists().where(
            worker_models.c.worker_id == workers.c.id, worker_models.c.model.startswith(f"{library}:")
        )
    )
    for library in _LIBRARIES
}
_PLUGINS = select(worker_models).where(worker_models.c.model.startswith("plugin:")).order_by("model")


def heartbeat(connection: Connection, worker_id: str, **described: Any) -> None:
    """Also registers the worker as described, at its start or after it was given up for dead."""
    changes = described | {"heartbeat": workers.c.heartbeat + 1}
    put_row(connection, workers, {"id": worker_id, **described}, changes)


def announce(connection: Connection, worker_id: str, models: Sequence[str]) -> None:
    """Note the installed models that a registered worker can build, unless they are there already."""
    if models and not connection.scalar(select(exists().where(worker_models.c.worker_id == worker_id))):
        connection.execute(insert(worker_models), [{"worker_id": worker_id, "model": one} for one in models])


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
    # A job that outlived its attempt names its worker until the lease expires: the newest one counts.
    return list({row.id: row for row in connection.execute(_ALIVE)}.values())


def fit(some: Sequence[Row[Any]]) -> list[Row[Any]]:
    """Those that take jobs, or will within seconds unless their self-check fails."""
    return [worker for worker in some if worker.self_check != FAILED]


def devices_served(connection: Connection, device: str) -> list[str]:
    """The `device` requests that such a worker takes. A GPU worker stands in for absent CPU workers."""
    if device != "cuda":
        return [SERVER] if device == SERVER else ["any", "cpu"]
    cpu_worker = connection.execute(select(workers.c.id).where(workers.c.device == "cpu").limit(1)).first()
    return ["any", "cuda"] if cpu_worker else ["any", "cuda", "cpu"]


def overview(connection: Connection) -> dict[str, Any]:
    """The live workers, how many jobs wait for one, and how many of those none of them can take."""
    live, queued = alive(connection), queued_by_need(connection)
    queued.pop((SERVER, None), None)
    served = set().union(*_needs_met(connection, fit(live), queued).values())
    builds = _builds(connection)
    return {
        "items": [worker._asdict() | {"builds": builds[worker.id]} for worker in live],
        "total": len(live),
        "queued": sum(queued.values()),
        "unserved": sum(count for need, count in queued.items() if need not in served),
        "unserved_models": list(connection.scalars(_UNBUILT)),
    }


def worth_waking(connection: Connection) -> dict[str, int]:
    """How many idle workers of each device would find a job."""
    queued = queued_by_need(connection)
    idle = [worker for worker in (fit(alive(connection)) if queued else ()) if worker.run_id is None]
    counts, wanted = Counter(worker.device for worker in idle), {}
    for device, needs in _needs_met(connection, idle, queued).items():
        # A wake-up may reach a worker that cannot build the model, so for such a job each gets one.
        waiting = counts[device] if any(model for _, model in needs) else sum(queued[need] for need in needs)
        wanted[device] = min(counts[device], waiting)
    return {device: count for device, count in wanted.items() if count}


def _needs_met(
    connection: Connection, some: Sequence[Row[Any]], needs: Collection[_Need]
) -> dict[str, set[_Need]]:
    """Which of the needs these workers meet, by their device."""
    known = set()
    if some and (models := {model for _, model in needs if model}):
        waited_for = select(worker_models).where(worker_models.c.model.in_(models))
        known = set(map(tuple, connection.execute(waited_for)))
    served = {device: devices_served(connection, device) for device in {worker.device for worker in some}}
    met: dict[str, set[_Need]] = {device: set() for device in served}
    for worker in some:
        met[worker.device] |= {
            (device, model)
            for device, model in needs
            if device in served[worker.device] and (model is None or (worker.id, model) in known)
        }
    return met


def _builds(connection: Connection) -> dict[str, list[str]]:
    """Each worker's libraries, and its plugins one by one."""
    builds = defaultdict(list)
    for library, having_it in _WITH_LIBRARY.items():
        for worker_id in connection.scalars(having_it):
            builds[worker_id].append(library)
    for worker_id, plugin in connection.execute(_PLUGINS):
        builds[worker_id].append(plugin)
    return builds


def installed_models(connection: Connection) -> dict[str, list[str]]:
    """The names that some live worker can build, by kind."""
    return {kind: _names_of(connection, kind) for kind in (*_LIBRARIES, "plugin")}


def _names_of(connection: Connection, kind: str) -> list[str]:
    of_kind = select(worker_models.c.model).where(worker_models.c.model.startswith(f"{kind}:")).distinct()
    return sorted(model.partition(":")[2] for model in connection.scalars(of_kind))


def check_name_is_known(connection: Connection, model: ModelSpec) -> None:
    """Where workers have a library, a name that none of them finds in it is a slip. Other runs can wait."""
    if not isinstance(model, ImageLibrarySpec):
        return
    if connection.scalar(select(exists().where(worker_models.c.model == installed_name(dict(model))))):
        return
    if known := _names_of(connection, model.kind):
        close = get_close_matches(model.name, known)
        hint = f" The nearest names are {', '.join(close)}." if close else ""
        raise InputError(f"No worker's {model.kind} has a model named {model.name}.{hint}", ("model", "name"))


def why_it_waits(model: str) -> str:
    kind, _, name = model.partition(":")
    remedy = "Install that plugin" if kind == "plugin" else f"Run pip install 'marginscope[{kind}]'"
    return f"No live worker can build the {kind} model {name}. {remedy} where a worker runs, and restart it."
