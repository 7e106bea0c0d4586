from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response

from marginscope.specs import RunSpec
from marginscope_backend.api.caching import headers_unless_held
from marginscope_backend.api.deps import IdempotencyKey, PagingDep, SelectionDep, StoreDep
from marginscope_backend.schemas.runs import (
    ContinuationRequest,
    MeasurementRequest,
    Phrase,
    Run,
    RunChanges,
    RunFields,
    RunLog,
    RunPage,
)
from marginscope_backend.store import Connection, cloning, logs, run_extending, run_filters, run_queries, runs
from marginscope_backend.store.idempotency import Once
from marginscope_backend.store.memo import Memo

router = APIRouter(prefix="/runs", tags=["runs"])

_EXAMPLE = Body(examples=[{"data": {"dataset": "digits"}, "training": {"epochs": 20}}])
_SORT = Query(description="A field, with `-` in front for descending. Runs without it come last.")

# Runs as JSON. Most runs of a page that is polled stay as they were.
_written = Memo[bytes](most_bytes=2**24)


@router.post("", status_code=201)
def submit_run(
    spec: Annotated[RunSpec, _EXAMPLE], store: StoreDep, idempotency_key: IdempotencyKey = None
) -> Run:
    """Check a spec, and queue it."""
    once = Once(idempotency_key, "run_id", spec.model_dump(mode="json"))
    with store.write() as connection:
        run_id = once.make(connection, lambda: runs.submit_run(connection, store.settings, spec))
        return _run(connection, run_id)


@router.get("", response_model=RunPage)
def list_runs(
    store: StoreDep,
    request: Request,
    paging: PagingDep,
    selection: SelectionDep,
    sort: Annotated[Phrase, _SORT] = "-number",
) -> Response:
    """A page of runs, newest first unless sorted otherwise."""
    with store.read() as connection:
        numbers, total = run_queries.page_of_runs(connection, selection, sort or "-number", *paging)
        marks = run_queries.fingerprints(connection, numbers)
        headers = headers_unless_held(request, (marks, total))
        texts = {number: text for number in numbers if (text := _written.get(number, marks[number]))}
        changed = run_queries.read_runs(connection, [number for number in numbers if number not in texts])
    for run in map(Run.model_validate, changed):
        texts[run.number] = text = run.model_dump_json().encode()
        _written.put(run.number, marks[run.number], text, len(text))
    page = b'{"items":[%b],"total":%d}' % (b",".join(texts[number] for number in numbers), total)
    return Response(page, headers=headers, media_type="application/json")


@router.get("/fields")
def list_fields(store: StoreDep) -> RunFields:
    """What the stored runs can be filtered and sorted by."""
    with store.read() as connection:
        return RunFields(**run_filters.list_fields(connection))


@router.get("/{run_id}")
def get_run(run_id: str, store: StoreDep) -> Run:
    """One run, with its status, its spec and its last snapshot's numbers."""
    with store.read() as connection:
        return _run(connection, run_id)


@router.get("/{run_id}/settings")
def get_settings(run_id: str, store: StoreDep) -> dict[str, Any]:
    """The shortest spec that gives this run: without defaults, and without what follows from the rest."""
    with store.read() as connection:
        return cloning.chosen_settings(connection, run_id)


@router.patch("/{run_id}")
def change_run(run_id: str, changes: RunChanges, store: StoreDep) -> Run:
    """Change a run's name, tags or notes."""
    with store.write() as connection:
        runs.describe_run(connection, run_id, changes.name, changes.tags, changes.notes)
        runs.change_tags(connection, run_id, changes.add_tags, changes.remove_tags)
        return _run(connection, run_id)


@router.delete("/{run_id}", status_code=204)
def delete_run(run_id: str, store: StoreDep) -> None:
    """Delete a run at any stage, with its snapshots and checkpoints."""
    with store.write() as connection:
        runs.delete_runs(connection, [runs.run_that_allows(connection, run_id, "delete").id])
    runs.remove_artifacts(store, [run_id])


@router.post("/{run_id}/cancel")
def cancel_run(run_id: str, store: StoreDep) -> Run:
    """Stop a run, or its further measures. Its history stays."""
    with store.write() as connection:
        runs.cancel_run(connection, run_id)
        return _run(connection, run_id)


@router.post("/{run_id}/retry")
def retry_run(run_id: str, store: StoreDep) -> Run:
    """Queue a failed or cancelled run again, from its last checkpoint."""
    with store.write() as connection:
        runs.retry_run(connection, run_id)
        return _run(connection, run_id)


@router.post("/{run_id}/continue", status_code=201)
def continue_run(
    run_id: str, asked: ContinuationRequest, store: StoreDep, idempotency_key: IdempotencyKey = None
) -> Run:
    """Train a finished run further, as a new run with a copy of its history."""
    return get_run(
        run_extending.continue_once(store, run_id, asked.epochs, asked.name, idempotency_key), store
    )


@router.post("/{run_id}/measurements", status_code=202)
def measure_run(run_id: str, asked: MeasurementRequest, store: StoreDep) -> Run:
    """Queue further measures of a finished run. They join its last snapshot."""
    with store.write() as connection:
        run_extending.request_measures(connection, run_id, asked.measures)
        return _run(connection, run_id)


@router.get("/{run_id}/log")
def get_log(run_id: str, store: StoreDep) -> RunLog:
    """What happened to a run, with any traceback. Times are in UTC."""
    with store.read() as connection:
        lines = logs.read(connection, runs.get_run(connection, run_id).id)
    return RunLog(text="".join(f"{time:%Y-%m-%d %H:%M:%S}  {text.rstrip()}\n" for time, text in lines))


@router.get("/{run_id}/scalars")
def get_scalars(
    run_id: str,
    store: StoreDep,
    name: Annotated[list[Phrase] | None, Query(max_length=100, description="By default, all.")] = None,
) -> dict[str, list[tuple[float, float | None]]]:
    """Logged values such as the training loss, by name: pairs of epoch and value, null if not finite."""
    with store.read() as connection:
        return run_queries.read_scalars(connection, run_id, name or ())


def _run(connection: Connection, run_id: str) -> Run:
    return Run.model_validate(run_queries.read_run(connection, run_id))
