"""20 clients read from a store of 1,000 runs while 2 workers write to it."""

import itertools
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

from benchmarks import queries
from benchmarks.queries import Query
from benchmarks.stores import Stack, postgres_stack, run_ids
from benchmarks.timing import Result
from tests.support.server import Server

_CLIENTS, _WORKERS, _SECONDS = 20, 2, 12
# Seconds from one request of a client to its next, and whether it keeps answers, as a browser does.
_PACES = {
    "one request in 2 s each": (2.0, True),
    "without a pause or a cache": (0.0, False),
    "without a pause": (0.0, True),
}
# A snapshot at every epoch of a tiny model: workers write as much as they can.
_WRITING = {
    "name": "writing",
    "base": {
        "data": {"dataset": "points", "train_size": 1000, "test_size": 200},
        "model": {"width": 32},
        "training": {"epochs": 39, "batch_size": 100},
    },
    "seeds": list(range(200)),
}


def run() -> list[Result]:
    results = list(_under_load(Stack()))
    with postgres_stack() as stack:
        return [*results, *_under_load(stack)]


def _under_load(stack: Stack) -> Iterator[Result]:
    place = stack.with_runs(1_000)
    stored = run_ids(place)[:1_000]
    with place.serve(workers=_WORKERS, cores=_WORKERS) as server:
        _remove_written(server)  # by a benchmark that was interrupted
        try:
            sweep = server.http.post("/sweeps", json=_WRITING).raise_for_status().json()
            for run_id in sweep["run_ids"][:_WORKERS]:
                server.wait(run_id)
            for pace, habits in _PACES.items():
                name = f"{_CLIENTS} clients, {pace}, while {_WORKERS} workers write, {stack.name}"
                yield from _measure(name, server, stored, sweep["id"], *habits)
        finally:
            _remove_written(server)


def _measure(
    name: str, server: Server, stored: Sequence[str], sweep_id: str, pace: float, keeps: bool
) -> Iterator[Result]:
    clients = [
        httpx.Client(base_url=server.http.base_url, timeout=60, trust_env=False, verify=False)
        for _ in range(_CLIENTS)
    ]
    written, said = _snapshots(server, sweep_id), server.output
    read = partial(_read, stored, sweep_id, pace, keeps, time.perf_counter())
    with ThreadPoolExecutor(_CLIENTS) as pool:
        outcomes = [outcome for own in pool.map(read, range(_CLIENTS), clients) for outcome in own]
    written = _snapshots(server, sweep_id) - written
    counts = server.get(f"/sweeps/{sweep_id}")["counts"]
    assert written and counts.get("queued"), f"The workers did not write throughout: {counts}"
    # A worker that waits for the database, loses its lease or crashes says so.
    errors = [outcome for outcome in outcomes if isinstance(outcome, str)]
    errors += server.output.removeprefix(said).splitlines() + ["A run failed."] * counts.get("failed", 0)
    print(*errors[:10], sep="\n", end="\n" * bool(errors), file=sys.stderr)
    times = [1000 * outcome for outcome in outcomes if isinstance(outcome, float)]
    work = f"{len(outcomes)} requests and {written} snapshots in {_SECONDS} s"
    yield Result(f"{name}: errors", len(errors), work, at_most=0)
    spread = f"Median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms"
    yield Result(f"{name}: p95 in ms", statistics.quantiles(times, n=20)[-1], spread)


def _read(
    stored: Sequence[str],
    sweep_id: str,
    pace: float,
    keeps: bool,
    start: float,
    client: int,
    http: httpx.Client,
) -> list[float | str]:
    """Each request's seconds, or its error. Every client has 20 runs of its own on show."""
    shown = queries.some_of(stored, 20, seed=client)
    mix = [
        queries.histories(shown),
        queries.sorted_page(),
        queries.overlay(shown),
        Query("/runs", {"sweep": sweep_id, "status": ["running", "finished"]}),
        Query("/workers", {}),
    ]
    outcomes: list[float | str] = []
    tags: dict[int, dict[str, str]] = {}
    due = start + pace * client / _CLIENTS
    with http:
        for place, query in itertools.islice(itertools.cycle(enumerate(mix)), client, None):
            time.sleep(max(0, due - time.perf_counter()))
            if (sent := time.perf_counter()) > start + _SECONDS:
                break
            try:
                answer = http.get(query.path, params=query.params, headers=tags.get(place))
                if answer.status_code != 304 and "ETag" in answer.raise_for_status().headers and keeps:
                    tags[place] = {"If-None-Match": answer.headers["ETag"]}
                outcomes.append(time.perf_counter() - sent)
            except httpx.HTTPError as error:
                outcomes.append(f"{query.path}: {error!r}")
            due = sent + pace
    return outcomes


def _snapshots(server: Server, sweep_id: str) -> int:
    started = server.get("/runs", sweep=sweep_id, status=["running", "finished"], limit=1000)["items"]
    lines = server.get("/compare/history", run=[run["id"] for run in started], name="train_error")
    return sum(len(line["x"]) for line in lines["panels"][0]["runs"])


def _remove_written(server: Server) -> None:
    for sweep in server.get("/sweeps")["items"]:
        if sweep["name"] == _WRITING["name"]:
            server.http.delete(f"/sweeps/{sweep['id']}").raise_for_status()
