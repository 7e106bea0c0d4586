"""A `Report` into the database and out again, unchanged. Worker runs and tracked runs share this path."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from safetensors import numpy as safetensors
from sqlalchemy import Connection, Table, delete, func, insert, literal, select, update

from marginscope.analysis.summary import summarize_margins
from marginscope.catalog import CatalogEntry
from marginscope.catalog.quantities import KEPT_ONCE, entry_name
from marginscope.catalog.series import ERRORS
from marginscope.errors import NotFoundError
from marginscope.report import Report
from marginscope.results import SPLITS, Examples, Layer, Measure
from marginscope_backend.store import tables as t
from marginscope_backend.store.bounds import KEPT, keep_missing
from marginscope_backend.store.database import upsert
from marginscope_backend.store.fields import index_measures
from marginscope_backend.store.snapshot_parts import (
    LAYER_COLUMNS,
    MEASURE_COLUMNS,
    Needed,
    load_examples,
    read_facts,
    read_own_layers,
    summary_of,
)
from marginscope_backend.store.snapshots import LAST, parts_behind, read_histories
from marginscope_backend.store.tables import metadata, runs

# The arrays that stay the same from one snapshot to the next.
EXAMPLE_SET = ("source_index", "labels", "original_labels")
# More would not fit a picker. The rest can still be asked for by name.
_MOST_NAMES = 1000
_RUNS_IN_A_MOMENT = 500

log = logging.getLogger("marginscope")

# By the name of their table, parents first.
RowsByTable = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class PackedReport:
    """With the rows that hold its examples."""

    report: Report
    rows: RowsByTable


def blob_of(arrays: Mapping[str, np.ndarray]) -> bytes:
    return safetensors.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def example_set_of(examples: Examples) -> bytes:
    return blob_of({name: getattr(examples, name) for name in EXAMPLE_SET})


def pack(report: Report) -> PackedReport:
    """The slow part of saving. Do it before the transaction, which on SQLite keeps all other writers out."""
    sets, splits, quantities = {}, [], list[dict[str, Any]]()
    for split in [name for name in dict.fromkeys([*SPLITS, *report.examples]) if name in report.examples]:
        examples = report.examples[split]
        content = example_set_of(examples)
        digest = hashlib.sha256(content).hexdigest()
        sets[digest] = {"digest": digest, "arrays": content}
        splits.append({"split": split, "example_set": digest, "arrays": blob_of({"rivals": examples.rivals})})
        for name, values in examples.quantities.items():
            place = {"split": split, "name": name, "position": len(quantities)}
            quantities.append(place | summary_of(name, values) | {"arrays": blob_of({"values": values})})
    rows = {"example_sets": list(sets.values()), "splits": splits, "per_example": quantities}
    return PackedReport(report, rows)


def pack_all(by_epoch: Mapping[float, Report]) -> dict[float, PackedReport]:
    """Without summarizing what `save_reports` would drop at once."""
    newest = _newest_with_dynamics(by_epoch)
    return {at: pack(without_kept_once(one) if at < newest else one) for at, one in by_epoch.items()}


def without_kept_once(report: Report) -> Report:
    examples = {
        split: replace(own, further={name: v for name, v in own.further.items() if name not in KEPT_ONCE})
        for split, own in report.examples.items()
    }
    return replace(report, examples=examples)


def _newest_with_dynamics(by_epoch: Mapping[float, Report]) -> float:
    return max((at for at, report in by_epoch.items() if report.facts.dynamics), default=0)


def snapshot_rows(epoch: float, packed: PackedReport, known_sets: set[str]) -> RowsByTable:
    """A snapshot's rows, without the run's id. Example sets that are not yet known come too, and then are."""
    report, own = packed.report, dict(packed.rows)
    new_sets = [row for row in own.pop("example_sets") if row["digest"] not in known_sets]
    known_sets.update(row["digest"] for row in new_sets)
    said = ("train_error", "test_error", "notes", "margin_reason", "margin_code")
    parts = {"facts": asdict(report.facts), "own_layers": list(map(vars, report.own_layers))}
    rows = {
        "snapshots": [{name: getattr(report, name) for name in said} | parts],
        "measures": [vars(report[n]) | {"name": n, "position": i} for i, n in enumerate(report.measures)],
        "layers": [vars(layer) | {"position": i} for i, layer in enumerate(report.layers)],
    }
    at_epoch = {table: [row | {"epoch": epoch} for row in part] for table, part in (rows | own).items()}
    return at_epoch | {"example_sets": new_sets}


def insert_rows(connection: Connection, run_id: str, table: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(insert(metadata.tables[table]), [row | {"run_id": run_id} for row in rows])


def save_report(connection: Connection, run_id: str, epoch: float, report: Report | PackedReport) -> None:
    """Store a snapshot. It replaces one at the same epoch, so saving twice is harmless."""
    save_reports(connection, run_id, {epoch: report if isinstance(report, PackedReport) else pack(report)})


def save_reports(connection: Connection, run_id: str, by_epoch: Mapping[float, PackedReport]) -> None:
    """Several snapshots in as many statements as one takes."""
    _lock_run(connection, run_id)
    connection.execute(delete(t.snapshots).filter_by(run_id=run_id).where(t.snapshots.c.epoch.in_(by_epoch)))
    known_sets = set(connection.scalars(select(t.example_sets.c.digest).filter_by(run_id=run_id)))
    new: RowsByTable = defaultdict(list)
    for epoch, packed in by_epoch.items():
        for table, rows in snapshot_rows(epoch, packed, known_sets).items():
            new[table] += rows
    for table, rows in new.items():
        insert_rows(connection, run_id, table, rows)
    if newest := _newest_with_dynamics({epoch: packed.report for epoch, packed in by_epoch.items()}):
        c = t.per_example.c
        connection.execute(
            delete(t.per_example).filter_by(run_id=run_id).where(c.name.in_(KEPT_ONCE), c.epoch < newest)
        )
    custom = {name: entry for packed in by_epoch.values() for name, entry in packed.report.custom.items()}
    save_entries(connection, run_id, custom)
    refresh_run(connection, run_id)


def save_entries(connection: Connection, run_id: str, entries: Mapping[str, CatalogEntry]) -> None:
    """Store the descriptions of users' own measures and quantities."""
    rows = [{"run_id": run_id, "name": name, "entry": asdict(entry)} for name, entry in entries.items()]
    _insert_or_replace(connection, t.custom_measures, "entry", rows)


def save_scalars(
    connection: Connection, run_id: str, by_epoch: Mapping[float, Mapping[str, float | None]]
) -> None:
    """Store logged values, replacing those of the same name and epoch."""
    rows = [
        {"run_id": run_id, "name": name, "epoch": epoch, "value": v if math.isfinite(v or 0) else None}
        for epoch, values in by_epoch.items()
        for name, v in values.items()
    ]
    if rows:
        _insert_or_replace(connection, t.scalars, "value", rows)
        connection.execute(update(runs).where(runs.c.id == run_id).values(revision=runs.c.revision + 1))


def _insert_or_replace(connection: Connection, table: Table, column: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        saving = upsert(connection, table)
        new = {column: saving.excluded[column]}
        connection.execute(saving.on_conflict_do_update(index_elements=table.primary_key, set_=new), rows)


def load_report(connection: Connection, run_id: str, epoch: float, needed: Needed = None) -> Report:
    at = {"run_id": run_id, "epoch": epoch}
    snapshot = connection.execute(select(t.snapshots).filter_by(**at)).first()
    if snapshot is None:
        raise NotFoundError(f"This run has no snapshot at epoch {epoch:g}.")
    measures = _load_measures(connection, run_id, epoch)
    examples = load_examples(connection, run_id, epoch, needed)
    # A quantity that training supplies has values, and no measure.
    used = {*measures, *(entry_name(name) for own in examples.values() for name in own.further)}
    entries = load_entries(connection, [run_id]).get(run_id, {})
    layers = connection.execute(select(*LAYER_COLUMNS).filter_by(**at).order_by(t.layers.c.position))
    return Report(
        measures=measures,
        layers=tuple(Layer(*row) for row in layers),
        own_layers=read_own_layers(snapshot.own_layers),
        facts=read_facts(snapshot.facts),
        examples=examples,
        notes=tuple(snapshot.notes),
        margin_reason=snapshot.margin_reason,
        margin_code=snapshot.margin_code,
        custom={name: entry for name, entry in entries.items() if name in used},
    )


def load_entries(connection: Connection, run_ids: Collection[str]) -> dict[str, dict[str, CatalogEntry]]:
    """By run and name, with the newest run last. Two runs may describe one name differently."""
    c = t.custom_measures.c
    query = select(t.custom_measures).join(runs).where(c.run_id.in_(run_ids)).order_by(runs.c.number, c.name)
    found: dict[str, dict[str, CatalogEntry]] = {}
    for run_id, name, entry in connection.execute(query):
        found.setdefault(run_id, {})[name] = CatalogEntry(**entry | {"name": name})
    return found


def newest_entries(connection: Connection) -> list[CatalogEntry]:
    """Those of all runs, each as the newest run that has it describes it."""
    newest = select(t.custom_measures.c.entry).join(runs).order_by(runs.c.number.desc()).limit(1)
    return [
        CatalogEntry(**connection.execute(newest.where(t.custom_measures.c.name == name)).scalar_one())
        for name in names_in(connection, "custom_measures")
    ]


def names_in(connection: Connection, table: str) -> list[str]:
    """Those of all runs. It takes one index lookup for each, where DISTINCT would read every row."""
    column, names = metadata.tables[table].c.name, list[str]()
    first = query = select(func.min(column))
    while len(names) < _MOST_NAMES and (name := connection.scalar(query)) is not None:
        names.append(name)
        query = first.where(column > name)
    return sorted(names)


def _load_measures(connection: Connection, run_id: str, epoch: float) -> dict[str, Measure]:
    query = select(t.measures.c.name, *MEASURE_COLUMNS).filter_by(run_id=run_id, epoch=epoch)
    return {name: Measure(*own) for name, *own in connection.execute(query.order_by(t.measures.c.position))}


def drop_after(connection: Connection, run_id: str, epoch: float) -> None:
    """Forget the snapshots and logged values that are newer than this epoch."""
    _lock_run(connection, run_id)
    for table in (t.snapshots, t.scalars):
        connection.execute(delete(table).where(table.c.run_id == run_id, table.c.epoch > epoch))
    refresh_run(connection, run_id)


def copy_history(connection: Connection, source_id: str, target_id: str, through_epoch: float) -> None:
    """Give a run another's snapshots and logged values, up to an epoch."""
    history = (t.snapshots, t.measures, t.bounds, t.layers, t.splits, t.per_example, t.scalars)
    for table in (t.example_sets, t.custom_measures, *history):
        columns = [literal(target_id) if column.name == "run_id" else column for column in table.c]
        rows = select(*columns).where(table.c.run_id == source_id)
        if table in history:
            rows = rows.where(table.c.epoch <= through_epoch)
        connection.execute(insert(table).from_select(list(table.c), rows))
    refresh_run(connection, target_id)


def refresh_run(connection: Connection, run_id: str) -> None:
    """Bring what a run's row and its fields say of its snapshots up to date."""
    last = select(func.max(t.snapshots.c.epoch)).filter_by(run_id=run_id)
    first_fit = select(func.min(t.snapshots.c.epoch)).filter_by(run_id=run_id, train_error=0)
    derived: dict[str, Any] = {"revision": runs.c.revision + 1, "last_snapshot_epoch": last.scalar_subquery()}
    spec = connection.execute(select(runs.c.spec).where(runs.c.id == run_id)).scalar()
    # Snapshots of a subset can show no error too early. The worker, which sees the whole set, then says when.
    if not (spec and spec.get("measuring", {}).get("max_examples")):
        derived["first_zero_error_epoch"] = first_fit.scalar_subquery()
    connection.execute(update(runs).where(runs.c.id == run_id).values(derived))
    keep_missing(connection, run_id, _index_last_snapshot(connection, run_id))


def derive_missing(connection: Connection) -> None:
    """For the runs whose derived numbers a migration has left empty."""
    lacking = select(runs.c.id).where(runs.c.derived.is_(None), runs.c.last_snapshot_epoch.is_not(None))
    if len(ids := connection.scalars(lacking).all()) > _RUNS_IN_A_MOMENT:
        log.warning(
            "Deriving the margin summaries and bounds of %d stored runs. This happens once.", len(ids)
        )
    for run_id in ids:
        _index_last_snapshot(connection, run_id)


def _index_last_snapshot(connection: Connection, run_id: str) -> dict[float, dict[str, Measure]]:
    """Returns its numbers, by its epoch. A diverged run is left with no errors and no numbers."""
    histories, stale = read_histories(connection, [run_id], LAST, **parts_behind("all"))
    for snapshot, key in stale:
        values = safetensors.load(
            connection.execute(select(t.per_example.c.arrays).filter_by(**key)).scalar_one()
        )
        snapshot.summaries[key["split"]] = summarize_margins(values["values"])
    last = histories[run_id].snapshots
    derived, measures = (last[0].derived(), last[0].measures) if last else ({}, {})
    plain = {name: vars(one) for name, one in derived.items()}
    errors = {name: getattr(last[0], name) if last else None for name in ERRORS}
    connection.execute(update(runs).filter_by(id=run_id).values(derived=plain, **errors))
    index_measures(connection, run_id, derived | measures)
    return {one.epoch: derived | one.derived(name for name in KEPT if name not in derived) for one in last}


def _lock_run(connection: Connection, run_id: str) -> None:
    """Writers of one run's history take turns."""
    locking = select(runs.c.id).where(runs.c.id == run_id).with_for_update(key_share=True)
    if not connection.execute(locking).first():
        raise NotFoundError(f"There is no run {run_id}.")
