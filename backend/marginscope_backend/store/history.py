"""What queries read of stored runs: their histories, single measures across epochs, or one whole snapshot."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from safetensors.numpy import load
from sqlalchemy import Connection, Row, Select, bindparam, func, select, update

from marginscope.analysis.summary import SUMMARY_VERSION, Summary
from marginscope.catalog import QUANTITIES
from marginscope.catalog.quantities import DYNAMICS
from marginscope.errors import NotFoundError
from marginscope.report import Report
from marginscope.results import MARGIN, Basis, Measure, Split
from marginscope.results.reasons import Code, Reason, UnavailableError
from marginscope_backend.store import Store, reports
from marginscope_backend.store import tables as t
from marginscope_backend.store.database import UNAVAILABLE
from marginscope_backend.store.dynamics import from_snapshots
from marginscope_backend.store.snapshot_parts import MEASURE_COLUMNS, Needed, summary_of
from marginscope_backend.store.snapshots import (
    LAST,
    TRAINED_LOSS,
    At,
    AtLoss,
    RunHistory,
    StoredSnapshot,
    When,
    batches,
    read_histories,
    why_no_result,
)
from marginscope_backend.store.tables import datasets, runs

NO_SUCH_SNAPSHOT: tuple[Code, ...] = ("no_snapshot", "not_reached", "not_measured", "diverged")

_MOST_JOINS = 6  # more would take PostgreSQL long to plan

# Building these for each request would take longer than running them.
_COMPARED = runs.c.id.in_(bindparam("runs", expanding=True))
_VERSIONS = select(*runs.c["id", "number", "revision", "status", "reason"]).where(_COMPARED)
_BROKEN = select(runs.c.id).where(
    _COMPARED,
    (runs.c.status == "diverged")
    | runs.c.derived["median_raw_margin"]["code"].as_string().in_(("collapsed", "overflow", "underflow")),
)


def load_histories(
    store: Store, run_ids: Collection[str], when: When = "all", **parts: Any
) -> dict[str, RunHistory]:
    """A history for each id, known or not. `parts` are those of `read_histories`."""
    with store.read() as connection:
        histories, stale = read_histories(connection, run_ids, when, **parts)
    for snapshot, key in stale:
        if summary := _rebuilt(store, **key):
            snapshot.summaries[key["split"]] = Summary.from_bytes(summary)
    if (name := parts.get("quantity")) in DYNAMICS:
        for run_id, history in histories.items():
            for snapshot in history.snapshots[-1:]:
                _summarize_derived(store, run_id, snapshot, name)
    return histories


def _summarize_derived(store: Store, run_id: str, snapshot: StoredSnapshot, name: str) -> None:
    if ("train", MARGIN) not in snapshot.undefined or ("train", name) in snapshot.undefined:
        return
    with suppress(UnavailableError):
        if derived := from_snapshots(store, run_id, snapshot.epoch, snapshot.facts.outputs):
            columns = summary_of(name, derived[0][name])
            snapshot.undefined["train", name] = columns["undefined"]
            if columns["summary"]:
                snapshot.summaries["train"] = Summary.from_bytes(columns["summary"])


def _with_derived(store: Store, run_id: str, epoch: float, report: Report) -> Report:
    train = report.examples.get("train")
    if train is None or DYNAMICS.keys() <= train.further.keys():
        return report
    try:
        derived = from_snapshots(store, run_id, epoch, report.facts.outputs)
    except UnavailableError as error:
        raise NotFoundError(f"The examples have no history. {error}", code="not_measured") from None
    if derived is None:
        return report
    examples = report.examples | {"train": replace(train, further=derived[0] | train.further)}
    return replace(report, examples=examples, facts=replace(report.facts, dynamics=derived[1]))


def _rebuilt(store: Store, **key: Any) -> bytes | None:
    """A summary that another version wrote, anew from its values. None if those have gone meanwhile."""
    with store.read() as connection:
        arrays = connection.scalar(select(t.per_example.c.arrays).filter_by(**key))
    if arrays is None:
        return None
    columns = summary_of(key["name"], load(arrays)["values"])
    # Keeping it only saves work. The condition spares a snapshot that was replaced since the read,
    # and the summary of a newer installation that shares this database.
    older = update(t.per_example).filter_by(**key).where(t.per_example.c.summary_version < SUMMARY_VERSION)
    with suppress(*UNAVAILABLE), store.write() as connection:
        connection.execute(older.values(columns))
    return columns["summary"]


class Series(NamedTuple):
    """The fields of `Measure` as columns in the order of x. An object a point costs more than its query."""

    x: Sequence[float] = ()
    values: Sequence[float | None] = ()
    log10: Sequence[float | None] = ()
    bases: Sequence[Basis] = ()
    reasons: Sequence[str | None] = ()
    codes: Sequence[Code | None] = ()

    @classmethod
    def of(cls, x: Sequence[float], measures: Iterable[Measure]) -> "Series":
        return cls(x, *zip(*[(m.value, m.log10, m.basis, m.reason, m.code) for m in measures], strict=True))


def load_series(
    store: Store, run_ids: Collection[str], names: Sequence[str], table: str = "measures"
) -> dict[tuple[str, str], Series]:
    """By run and name, where some snapshot has that measure, or every one that bound. x is the epoch."""
    found, width = {}, len(MEASURE_COLUMNS)
    with store.read() as connection:
        for some in batches(names, _MOST_JOINS):
            asked = {"runs": list(run_ids)} | {f"name{i}": name for i, name in enumerate(some)}
            for run_id, rows in groupby(
                connection.execute(_query(table, len(some)), asked).all(), itemgetter(0)
            ):
                _, epochs, *parts = zip(*rows, strict=True)
                for i, name in enumerate(some):
                    series = Series(epochs, *parts[width * i : width * (i + 1)])
                    if all(series.bases):
                        found[run_id, name] = series
                    elif any(series.bases) and table == "measures":
                        # A measure that was taken at some snapshots only has no gaps at the others.
                        found[run_id, name] = Series._make([*compress(own, series.bases)] for own in series)
    return found


@cache
def _query(table: str, count: int) -> Select[Any]:
    """A row for each snapshot, with so many measures side by side: rows cost more than columns."""
    run_id, epoch = t.snapshots.c.run_id, t.snapshots.c.epoch
    query = select(run_id, epoch).where(run_id.in_(bindparam("runs", expanding=True))).order_by(run_id, epoch)
    for i in range(count):
        own = t.metadata.tables[table].alias()
        is_own = (own.c.run_id == run_id) & (own.c.epoch == epoch) & (own.c.name == bindparam(f"name{i}"))
        query = query.add_columns(*(own.c[column.name] for column in MEASURE_COLUMNS))
        query = query.outerjoin_from(t.snapshots, own, is_own)
    return query


@dataclass(frozen=True)
class WholeSnapshot:
    """A run that was measured elsewhere has no spec or data hash."""

    epoch: float
    report: Report
    spec: dict[str, Any] | None
    data_hash: str | None
    class_names: list[str]


def load_snapshot(
    store: Store, run_id: str, at: At, needed: Needed = None, *, or_before: bool = False
) -> WholeSnapshot:
    """Where the run exists and the snapshot does not, the error's code is one of `NO_SUCH_SNAPSHOT`."""
    own = runs.c["status", "last_snapshot_epoch", "spec", "data_hash", "environment"]
    known = select(*own, datasets.c.info, TRAINED_LOSS)
    known = known.outerjoin_from(runs, datasets, datasets.c.content_hash == runs.c.data_hash)
    c = t.snapshots.c
    with store.read() as connection:
        run = connection.execute(known.where(runs.c.id == run_id)).first()
        if run is None:
            raise NotFoundError(f"There is no run {run_id}.")
        if isinstance(at, AtLoss):
            history = read_histories(connection, [run_id], at)[0][run_id]
            if history.why:
                raise NotFoundError(history.why.text, code=history.why.code)
            at = history.snapshots[0].epoch
        epoch = LAST if at == "last" else at
        if why := why_no_result(run, epoch):
            raise NotFoundError(why.text, code=why.code)
        before = connection.scalar(select(func.max(c.epoch)).where(c.run_id == run_id, c.epoch <= epoch))
        if before is None or not (or_before or epoch in (before, LAST)):
            after = connection.scalar(select(func.min(c.epoch)).where(c.run_id == run_id, c.epoch > epoch))
            nearest = " and ".join(f"{near:.15g}" for near in (before, after) if near is not None)
            instead = f" at epoch {epoch:.15g}. Nearest: {nearest}" if nearest else ""
            message = f"This run has no snapshot{instead or f'. Its status is {run.status}'}."
            raise NotFoundError(message, code="no_snapshot")
        report = reports.load_report(connection, run_id, before, needed)
    if needed and needed[0] == "train" and needed[1] in DYNAMICS:
        report = _with_derived(store, run_id, before, report)
    report = replace(report, facts=replace(report.facts, loss=run.loss or report.facts.loss))
    # Those of the run's data set, or else those that came with its imported logits.
    names = (run.info or run.environment or {}).get("class_names")
    class_names = list(map(str, names)) if isinstance(names, list) else []
    return WholeSnapshot(before, report, run.spec, run.data_hash, class_names)


def why_not_found(error: NotFoundError) -> Reason:
    """A refusal of `load_snapshot`, as a chart gives it."""
    return Reason(str(error), next((code for code in NO_SUCH_SNAPSHOT if code == error.code), "no_run"))


def broken_runs(store: Store, run_ids: Collection[str]) -> set[str]:
    """Those that diverged, or whose last outputs collapsed or are no numbers. `breakOf` has the same rule."""
    with store.read() as connection:
        return set(connection.scalars(_BROKEN, {"runs": list(run_ids)}))


def held_by(connection: Connection, run_ids: Sequence[str]) -> tuple[set[Split], list[str]]:
    """The splits and the per-example quantities that any of these runs has.

    A quantity that was asked for counts also where it was unavailable.
    """
    c, m = t.per_example.c, t.measures.c
    kept = select(c.position, c.name, c.split).distinct()
    failed = select(m.name).where(m.name.in_(QUANTITIES), m.basis == "unavailable").distinct()
    rows, asked = list[Any](), set[str]()
    for some in batches(run_ids):
        rows += map(tuple, connection.execute(kept.where(c.run_id.in_(some))))
        asked.update(connection.scalars(failed.where(m.run_id.in_(some))))
    names = dict.fromkeys([MARGIN, *(name for _, name, _ in sorted(rows)), *sorted(asked)])
    return {split for *_, split in rows}, list(names)


def run_rows(connection: Connection, run_ids: Collection[str]) -> Sequence[Row[Any, Any]]:
    """The runs that exist, oldest first, with their names."""
    return connection.execute(
        select(runs.c.id, runs.c.name).where(runs.c.id.in_(run_ids)).order_by(runs.c.number)
    ).all()


def versions_of(store: Store, run_ids: Collection[str]) -> dict[str, tuple[Any, ...]]:
    """These change whenever a chart of the runs could. No number is ever given to a second run."""
    with store.read() as connection:
        found = connection.execute(_VERSIONS, {"runs": list(run_ids)}).all()
    return {row[0]: row[1:] for row in sorted(map(tuple, found))}
