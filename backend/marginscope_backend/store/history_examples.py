"""One snapshot of one run, down to its examples."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from marginscope.errors import NotFoundError
from marginscope.report import Report
from marginscope_backend.store import Store
from marginscope_backend.store.history import LAST
from marginscope_backend.store.reports import load_report
from marginscope_backend.store.tables.datasets import datasets
from marginscope_backend.store.tables.runs import runs
from marginscope_backend.store.tables.snapshots import snapshots


class NoSnapshotError(NotFoundError):
    """The run exists, and the snapshot does not."""


@dataclass(frozen=True)
class WholeSnapshot:
    """A run that was measured elsewhere has no spec or data hash."""

    epoch: float
    report: Report
    spec: dict[str, Any] | None
    data_hash: str | None
    class_names: list[str]


def load_snapshot(
    store: Store, run_id: str, epoch: float = LAST, *, or_before: bool = False
) -> WholeSnapshot:
    known = select(
        runs.c.status, runs.c.spec, runs.c.data_hash, runs.c.environment, datasets.c.info
    ).outerjoin(datasets, datasets.c.content_hash == runs.c.data_hash)
    with store.read() as connection:
        run = connection.execute(known.where(runs.c.id == run_id)).first()
        if run is None:
            raise NotFoundError(f"There is no run {run_id}.")
        before, after = _neighbours(connection, run_id, epoch)
        if before is None and after is None:
            raise NoSnapshotError(f"This run has no snapshot. Its status is {run.status}.")
        if before is None or not (or_before or epoch in (before, LAST)):
            nearest = " and ".join(f"{near:.15g}" for near in (before, after) if near is not None)
            raise NoSnapshotError(f"This run has no snapshot at epoch {epoch:.15g}. Nearest: {nearest}.")
        report = load_report(connection, run_id, before)
    return WholeSnapshot(before, report, run.spec, run.data_hash, _class_names(run.info, run.environment))


def _class_names(info: dict[str, Any] | None, environment: dict[str, Any] | None) -> list[str]:
    """Those of the run's data set, or else those that came with its imported logits."""
    names = (info or environment or {}).get("class_names")
    return [str(name) for name in names] if isinstance(names, list) else []


def _neighbours(connection: Connection, run_id: str, epoch: float) -> tuple[float | None, float | None]:
    """The last epoch at or before this one, and the first after it."""
    c = snapshots.c
    before = select(func.max(c.epoch)).where(c.run_id == run_id, c.epoch <= epoch)
    after = select(func.min(c.epoch)).where(c.run_id == run_id, c.epoch > epoch)
    return connection.scalar(before), connection.scalar(after)
