"""Trains a run from its last checkpoint, and writes its snapshots and checkpoints on the way."""

import math
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from importlib.metadata import version
from itertools import chain
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from marginscope.data import Dataset, PreparedData, prepare_run
from marginscope.data.evaluation_sets import with_evaluation_sets
from marginscope.errors import ConflictError
from marginscope.models.installed import package_version
from marginscope.report import Report
from marginscope.specs import ModelSize, RunSpec
from marginscope.specs.installed import ImageLibrarySpec, InstalledModel
from marginscope.specs.shapes import multiplications
from marginscope_backend.store import Connection, checkpoints, datasets, jobs, logs, own_files, reports, runs
from marginscope_backend.store.checkpoints import Checkpoint
from marginscope_backend.store.database import cause_of
from marginscope_backend.store.outages import wait_out_outage
from marginscope_worker.jobs.devices import CPU_NAME
from marginscope_worker.jobs.execution import Job, is_disk_full
from marginscope_worker.training import CorruptCheckpointError, EpochResult, train

_MAX_THREADS = 1024
_SMALL_STEP = 2**22  # multiplications in a batch's forward pass
_FLUSH_SECONDS = 1.0
# Checkpoints are spaced so that they take at most this share of the time.
_CHECKPOINT_SHARE = 0.05

# Finding the libraries takes as long as a small epoch.
_limit_threads = lru_cache(maxsize=1)(threadpool_limits)
_version = cache(version)


@dataclass(frozen=True)
class LoadedRun:
    spec: RunSpec
    data: PreparedData
    data_hash: str
    device: torch.device
    environment: dict[str, Any]
    checkpoints: list[Checkpoint]  # newest first
    continued: bool


def work(job: Job) -> None:
    run, run_id, recorder = load_run(job), job.claim.run_id, Recorder(job)
    results, start = _resume(job, run)

    def rewind(connection: Connection) -> None:
        reports.drop_after(connection, run_id, start)
        checkpoints.keep_only(
            connection, run_id, [saved for saved in run.checkpoints if saved.epoch <= start]
        )
        known = {"data_hash": run.data_hash, "environment": run.environment}
        jobs.update_run(connection, run_id, epoch=max(start, 0), activity=None, **known)
        began = "Started" if start < 0 else f"Resumed after epoch {start}"
        logs.append(connection, run_id, f"{began} on {run.device}, with {torch.get_num_threads()} thread(s).")

    job.tick(max(start, 0))
    job.fenced(rewind)
    if start < 0 and isinstance(run.spec.model, ImageLibrarySpec) and run.spec.model.pretrained:
        job.announce(f"Loading the weights of {run.spec.model.name}")
    recorder.record_all(results)


def load_run(job: Job) -> LoadedRun:
    run = job.fenced(lambda connection: runs.get_run(connection, job.claim.run_id))
    saved = job.fenced(lambda connection: checkpoints.newest_first(connection, run.id))
    spec = RunSpec.model_validate(run.spec)
    device = torch.device("cpu" if spec.device == "cpu" else job.seat.device)
    dataset = _obtain(job, spec.data.dataset, run.data_hash)
    # Sums depend on the thread count, so a resumed run keeps the one that it began with.
    kept = (run.environment or {}).get("threads")  # an imported run can say anything here
    fresh = 1 if _is_small(spec, dataset) else job.seat.threads
    threads = kept if saved and isinstance(kept, int) and 0 < kept <= _MAX_THREADS else fresh
    torch.set_num_threads(threads)
    _limit_threads(threads)
    environment = {
        "device": device.type,
        "device_name": job.seat.device_name if device.type == job.seat.kind else CPU_NAME,
        "threads": threads,
        "python": platform.python_version(),
        **{package: _version(package) for package in ("marginscope", "torch", "numpy", "scipy")},
    }
    if isinstance(spec.model, InstalledModel):
        environment = package_version(spec.model) | environment
    if run.environment and saved:
        environment = _with_change_noted(run.environment, environment)
    data = with_evaluation_sets(prepare_run(dataset, spec), dataset, spec, _other_datasets(job, spec))
    continued = run.continued_from_epoch is not None
    return LoadedRun(spec, data, dataset.content_hash, device, environment, saved, continued)


def _is_small(spec: RunSpec, dataset: Dataset) -> bool:
    """Further threads gain such a run nothing, and it waits for them whenever a core is busy."""
    if isinstance(spec.model, InstalledModel) or spec.certificate or spec.training.optimizer == "kfac":
        return False
    each = multiplications(spec.model, dataset.info.input_shape, dataset.info.classes)
    return each * spec.training.batch_size < _SMALL_STEP


def _obtain(job: Job, name: str, content_hash: str | None) -> Dataset:
    return wait_out_outage(partial(datasets.obtain, job.store, name, content_hash, job.announce), job.tick)


def _other_datasets(job: Job, spec: RunSpec) -> dict[str, Dataset]:
    if not (names := spec.measuring.other_datasets):
        return {}
    hashes = job.fenced(lambda connection: datasets.evaluated_on(connection, job.claim.run_id))
    others = {name: _obtain(job, name, hashes.get(name)) for name in names}
    fetched = {name: dataset.content_hash for name, dataset in others.items()}
    job.fenced(lambda connection: datasets.keep_for_evaluation(connection, {job.claim.run_id: fetched}))
    return others


def _with_change_noted(first: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """A run that moves to another device or version keeps both on record."""
    changed = {key: value for key, value in current.items() if first.get(key) != value}
    earlier = first.get("resumed_with", [])
    return first | {"resumed_with": [*earlier, changed]} if changed and changed not in earlier else first


def _resume(job: Job, run: LoadedRun) -> tuple[Iterator[EpochResult], int]:
    """Training from the newest checkpoint that can be read, with its epoch. Or from the start, with -1."""
    settings = job.store.settings
    limit = ModelSize(settings.max_parameters, settings.max_layers)
    start = partial(
        train,
        run.spec,
        run.data,
        device=run.device,
        tick=job.tick,
        cuda_graphs=settings.cuda_graphs,
        limit=limit,
    )
    for checkpoint in run.checkpoints:
        try:
            results = start(resume=job.store.artifacts.get(checkpoint.key))
            return chain([next(results)], results), checkpoint.epoch
        except (CorruptCheckpointError, FileNotFoundError) as error:
            cause = "Its file is missing." if isinstance(error, FileNotFoundError) else error
            job.log(f"The checkpoint of epoch {checkpoint.epoch} cannot be used. {cause}")
    if run.continued:
        raise ConflictError(
            "No checkpoint of this continued run can be read. Continue the original run again."
        )
    return start(), -1


class Recorder:
    """An epoch's snapshot, its checkpoint's pointer and the run's end commit together.

    Quick epochs share a transaction, which would otherwise cost as much as they do.
    """

    def __init__(self, job: Job) -> None:
        self._job, self._run_id = job, job.claim.run_id
        self._scalars: dict[float, dict[str, float]] = {}
        self._reports: dict[float, Report] = {}
        self._recorded, self._checkpoint_cost = -math.inf, 0.0
        self._flushed = self._checkpointed = time.monotonic()

    def record_all(self, results: Iterator[EpochResult]) -> None:
        try:
            for result in results:
                self.record(result)
        except Exception:
            with suppress(Exception):  # writing the epochs that were held back may be what failed
                if self._scalars:
                    self._write(replace(result, ending=None), None)
            raise

    def record(self, result: EpochResult) -> None:
        self._scalars[result.epoch] = result.scalars
        if result.report:
            self._reports[result.epoch] = result.report
        now = time.monotonic()
        next_expected, self._recorded = now + (now - self._recorded), now
        checkpoint_is_due = self._checkpoint_is_due(result)
        checkpoint = self._try_checkpoint(result) if checkpoint_is_due else None
        if checkpoint_is_due or result.ending or next_expected - self._flushed > _FLUSH_SECONDS:
            self._write(result, checkpoint)
        if checkpoint and not result.ending:
            with suppress(Exception):  # the supervisor tidies again at the end
                checkpoints.tidy(self._job.store, self._job.claim)

    def _write(self, result: EpochResult, checkpoint: Checkpoint | None) -> None:
        run_id, claim, packed = self._run_id, self._job.claim, reports.pack_all(self._reports)

        def commit(connection: Connection) -> None:
            if packed:
                reports.save_reports(connection, run_id, packed)
            reports.save_scalars(connection, run_id, self._scalars)
            progress = {"epoch": result.epoch, "first_zero_error_epoch": result.first_zero_error_epoch}
            jobs.update_run(connection, run_id, **progress)
            if checkpoint:
                checkpoints.point_to(connection, run_id, checkpoint)
                # The one before stays as a fall-back until the run ends.
                kept = checkpoints.newest_first(connection, run_id)[: 1 if result.ending else 2]
                checkpoints.keep_only(connection, run_id, kept)
                jobs.forgive_crashes(connection, claim)
            if result.ending:
                jobs.finish(connection, claim, result.ending.status, result.ending.reason)
                if result.ending.status == "diverged":
                    reports.refresh_run(connection, run_id)  # its last snapshot is no result

        self._job.fenced(commit)
        self._scalars, self._reports, self._flushed = {}, {}, time.monotonic()

    def _checkpoint_is_due(self, result: EpochResult) -> bool:
        if result.ending:
            return result.ending.status == "finished"
        interval = self._job.store.settings.checkpoint_seconds
        spacing = interval and max(interval, self._checkpoint_cost / _CHECKPOINT_SHARE)
        return result.epoch > 0 and time.monotonic() - self._checkpointed >= spacing

    def _try_checkpoint(self, result: EpochResult) -> Checkpoint | None:
        job, began, content = self._job, time.monotonic(), result.checkpoint()
        key = checkpoints.key_for(self._run_id, result.epoch, job.claim)
        job.fenced(lambda connection: own_files.note(job.store, connection, key, self._run_id))
        try:
            job.store.artifacts.put(key, content)
        except Exception as error:  # object stores raise errors of their own kinds
            if result.ending or is_disk_full(error):
                raise
            job.log(f"The checkpoint of epoch {result.epoch} was not saved: {cause_of(error)}")
            return None
        finally:
            self._checkpointed = time.monotonic()
            self._checkpoint_cost = self._checkpointed - began
        return Checkpoint(result.epoch, key)
