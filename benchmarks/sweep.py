"""A sweep of 32 small runs from submission to finish, against the same work in one warm process."""

import os
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from benchmarks.stores import Place
from benchmarks.timing import Result, side_by_side
from marginscope.data import Dataset, builtin, prepare_run
from marginscope.report import Report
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


def run() -> list[Result]:
    results = [_compare()]
    # On one core, workers side by side cannot make up for what the server costs.
    if hasattr(os, "sched_setaffinity") and cpu_count() > 1:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        results.append(_compare())
    return results


def _compare() -> Result:
    cores, specs = cpu_count(), SWEEP.expand()
    seats = share(None, [], cores)
    with tempfile.TemporaryDirectory() as home:
        digits = builtin.fetch("digits", Path(home), lambda _: None, None)
        choices = {str(threads): partial(_alone, specs[:1], digits, threads) for threads in {1, cores}}
        trials = side_by_side(choices, 2)
        threads = int(min(trials, key=trials.__getitem__))
        # Half before and half after, so that a drift in speed hits both alike. No server idles meanwhile.
        before, first_reports = _alone(specs[: len(specs) // 2], digits, threads)
        with Place(Path(home)).serve(workers=len(seats), cores=cores) as server:
            _warm_up(server, len(seats))
            served, runs = _served(server, SWEEP)
        after, last_reports = _alone(specs[len(specs) // 2 :], digits, threads)
    if threads == seats[0].threads:
        stored = [run["measures"]["spectral_complexity"]["value"] for run in runs]
        assert stored == [report["spectral_complexity"].value for report in first_reports + last_reports]
    detail = (
        f"{served:.1f} s with {len(seats)} worker(s), "
        f"{before + after:.1f} s in one process with {threads} thread(s)"
    )
    return Result(
        f"A sweep of {len(specs)} runs on {cores} core(s)", served / (before + after), detail, at_most=1.2
    )


def _alone(specs: Sequence[RunSpec], digits: Dataset, threads: int) -> tuple[float, list[Report | None]]:
    """The seconds taken, and each run's last report. Nothing is summarized, stored or checkpointed."""
    torch.set_num_threads(threads)
    threadpool_limits(threads)
    start, reports = time.perf_counter(), []
    for spec in specs:
        *_, last = train(spec, prepare_run(digits, spec), device=torch.device("cpu"))
        reports.append(last.report)
    return time.perf_counter() - start, reports


def _warm_up(server: Server, workers: int) -> None:
    """Every worker has loaded torch and trained a run, as the one process has."""
    while server.get("/workers")["total"] < workers:
        time.sleep(0.2)
    _served(server, SweepSpec(base=_BASE, seeds=list(range(workers))))


def _served(server: Server, sweep: SweepSpec) -> tuple[float, list[dict[str, Any]]]:
    start = time.time()
    sweep_id = server.http.post("/sweeps", json=sweep.model_dump()).raise_for_status().json()["id"]
    while server.get(f"/sweeps/{sweep_id}")["counts"].keys() & ACTIVE:
        time.sleep(_POLL_SECONDS)
    runs = server.get("/runs", sweep=sweep_id, sort="number")["items"]
    assert [run["status"] for run in runs] == ["finished"] * sweep.size, server.output
    return max(datetime.fromisoformat(run["ended_at"]).timestamp() for run in runs) - start, runs
