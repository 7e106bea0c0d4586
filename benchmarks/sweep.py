"""A sweep of 32 small runs from submission to finish, against the same work in one warm process."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from benchmarks.stores import Place
from benchmarks.timing import Result, side_by_side
from marginscope.data import Dataset, builtin, prepare_run
from marginscope.specs import RunSpec, SweepSpec
from marginscope_worker.jobs.devices import share
from marginscope_worker.training import train
from tests.support.server import ACTIVE, Server

# The demo's network for 10 epochs, each of which ends in a default snapshot.
_BASE = {
    "data": {"dataset": "digits"},
    "model": {"width": 256, "depth": 2},
    "training": {"epochs": 10},
    "device": "cpu",
}
SWEEP = SweepSpec(
    base=_BASE,
    grid={"data.label_noise": [0, 0.25, 0.5, 1], "training.learning_rate": [0.01, 0.05]},
    seeds=[0, 1, 2, 3],
)
_POLL_SECONDS = 1.0


class _Timed(NamedTuple):
    seconds: float
    # Each run's last spectral complexity, which shows that both did the same work.
    complexities: list[float]


def run() -> list[Result]:
    specs, half = SWEEP.expand(), SWEEP.size // 2
    with tempfile.TemporaryDirectory() as folder:
        digits = builtin.fetch("digits", Path(folder), lambda _: None, None)
    # On one core, workers side by side cannot make up for what the server costs.
    core_counts = sorted(
        {cpu_count(), 1} if hasattr(os, "sched_setaffinity") else {cpu_count()}, reverse=True
    )
    trials = side_by_side({str(cores): partial(_alone, specs[:1], digits, cores) for cores in core_counts}, 2)
    threads = {
        cores: min((n for n in core_counts if n <= cores), key=lambda n: trials[str(n)])
        for cores in core_counts
    }
    # Half before and half after, so that a drift in speed hits both alike. No server idles meanwhile.
    before = {count: _alone(specs[:half], digits, count) for count in set(threads.values())}
    served = {cores: _on_a_server(cores) for cores in core_counts}
    after = {count: _alone(specs[half:], digits, count) for count in before}
    results = []
    for cores, count in threads.items():
        (seconds, complexities), seats = served[cores], share(None, [], cores)
        alone = before[count].seconds + after[count].seconds
        if count == 1:  # sums depend on the thread count, and workers give such small runs one
            assert complexities == before[count].complexities + after[count].complexities
        detail = f"{seconds:.1f} s with {len(seats)} worker(s), {alone:.1f} s alone with {count} thread(s)"
        results.append(
            Result(f"A sweep of {len(specs)} runs on {cores} core(s)", seconds / alone, detail, at_most=1.2)
        )
    return results


def _alone(specs: Sequence[RunSpec], digits: Dataset, threads: int) -> _Timed:
    """Nothing is summarized, stored or checkpointed."""
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    start, complexities = time.perf_counter(), []
    for spec in specs:
        *_, last = train(spec, prepare_run(digits, spec), device=torch.device("cpu"))
        complexities.append(last.report["spectral_complexity"].value)
    return _Timed(time.perf_counter() - start, complexities)


def _on_a_server(cores: int) -> _Timed:
    """With the default workers, each of which has loaded torch and trained a run, as the one process has."""
    workers = len(share(None, [], cores))
    with (
        tempfile.TemporaryDirectory() as home,
        _confined(cores),
        Place(Path(home)).serve(workers, cores) as server,
    ):
        submit_and_wait(server, SweepSpec(base=_BASE, seeds=list(range(2 * workers))))
        return submit_and_wait(server, SWEEP)


@contextmanager
def _confined(cores: int) -> Iterator[None]:
    """This process, and all that it starts."""
    with ExitStack() as cleanup:
        if cores < cpu_count():
            cleanup.callback(os.sched_setaffinity, 0, allowed := os.sched_getaffinity(0))
            os.sched_setaffinity(0, sorted(allowed)[:cores])
        yield


def submit_and_wait(server: Server, sweep: SweepSpec) -> _Timed:
    start = time.time()
    sweep_id = server.http.post("/sweeps", json=sweep.model_dump()).raise_for_status().json()["id"]
    while server.get(f"/sweeps/{sweep_id}")["counts"].keys() & ACTIVE:
        time.sleep(_POLL_SECONDS)
    runs = server.get("/runs", sweep=sweep_id, sort="number")["items"]
    assert [run["status"] for run in runs] == ["finished"] * sweep.size, server.output
    end = max(datetime.fromisoformat(run["ended_at"]).timestamp() for run in runs)
    return _Timed(end - start, [run["measures"]["spectral_complexity"]["value"] for run in runs])
