"""Pages of runs: searched, filtered and sorted."""

import hashlib
import marshal
import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from sqlalchemy import JSON, ColumnElement, Connection, Select, Text, bindparam, cast, exists, func, select

from marginscope.errors import InputError
from marginscope.results import Measure
from marginscope_backend.store.fields import fields_of
from marginscope_backend.store.run_actions import WORK_COLUMNS, allowed
from marginscope_backend.store.run_filters import (
    RUN_COLUMNS,
    check_known,
    condition_of,
    fitted,
    missed_target,
)
from marginscope_backend.store.runs import get_run
from marginscope_backend.store.tables import UtcTime, jobs, measures, run_fields, run_tags, runs, scalars
from marginscope_backend.store.workers import UNSERVED_MODEL, why_it_waits

# A shorter word would match ids by chance.
_SHORT_ID = 8
_NUMBER = re.compile(r"([0-9]+(?:\.[0-9]+)?(?:e-[0-9]{1,3})?)")
_MAX_WORDS = 200  # SQLite refuses a query of 1,000 conditions

# Building these for each request would take as long as running them.
_SORTED_FIELD = run_fields.alias("sorted")
_CHOSEN = runs.c.number.in_(bindparam("numbers", expanding=True))
_RUNS = (
    select(
        *(c for c in runs.c if c is not runs.c.search_text),
        fitted.label("fitted"),
        missed_target.label("missed_target"),
        jobs.c.payload,
        UNSERVED_MODEL,
        *WORK_COLUMNS,
    )
    .outerjoin_from(runs, jobs)
    .where(_CHOSEN)
)
_UNPARSED = _RUNS.with_only_columns(
    *(cast(c, Text) if isinstance(c.type, JSON | UtcTime) else c for c in _RUNS.selected_columns)
)
_TAGS = (
    select(runs.c.number, run_tags.c.tag).join_from(runs, run_tags).where(_CHOSEN).order_by(run_tags.c.tag)
)
_LAST_MEASURES = (
    select(runs.c.number, *measures.c["name", "value", "log10", "basis", "reason", "code"])
    .join(measures, (measures.c.run_id == runs.c.id) & (measures.c.epoch == runs.c.last_snapshot_epoch))
    .where(_CHOSEN, runs.c.status != "diverged")
    .order_by(runs.c.number, measures.c.position)
)


@dataclass(frozen=True)
class RunSelection:
    """Runs with all of the words, filters and tags, and with any of the statuses and ids."""

    search: str = ""
    filters: Sequence[str] = ()
    statuses: Sequence[str] = ()
    sweep_id: str | None = None
    tags: Sequence[str] = ()
    ids: Sequence[str] = ()


def page_of_runs(
    connection: Connection, selection: RunSelection, sort: str, limit: int, offset: int
) -> tuple[list[int], int]:
    """The numbers of a page's runs, and how many runs match in all."""
    matching = select(runs.c.number).where(*_conditions(connection, selection))
    if sort.removeprefix("-") == "name":
        ordered = _by_name(connection, matching, descending=sort != "name")
        return ordered[offset : offset + limit], len(ordered)
    stretches = _in_order(connection, matching, sort)
    total = _count(connection, matching)
    numbers: list[int] = []
    wanted = min(limit, total - offset)
    for stretch in stretches:
        if len(numbers) >= wanted:
            break
        found = connection.scalars(stretch.limit(wanted - len(numbers)).offset(offset)).all()
        offset = 0 if found or not offset else offset - _count(connection, stretch)
        numbers += found
    return numbers, total


def matching_ids(connection: Connection, selection: RunSelection) -> list[str]:
    """All runs that match, oldest first."""
    query = select(runs.c.id).where(*_conditions(connection, selection)).order_by(runs.c.number)
    return list(connection.scalars(query))


def read_run(connection: Connection, run_id: str) -> dict[str, Any]:
    return read_runs(connection, [get_run(connection, run_id).number])[0]


def read_scalars(
    connection: Connection, run_id: str, names: Sequence[str]
) -> dict[str, list[tuple[float, float | None]]]:
    query = select(scalars.c.name, scalars.c.epoch, scalars.c.value).order_by(scalars.c.epoch)
    query = query.where(scalars.c.run_id == get_run(connection, run_id).id)
    series: dict[str, list[tuple[float, float | None]]] = {}
    for name, epoch, value in connection.execute(query.where(scalars.c.name.in_(names)) if names else query):
        series.setdefault(name, []).append((epoch, value))
    return dict(sorted(series.items()))


def _conditions(connection: Connection, selection: RunSelection) -> list[ColumnElement[bool]]:
    conditions = [condition_of(connection, text) for text in selection.filters]
    words = selection.search.casefold().split()
    if len(words) > _MAX_WORDS:
        raise InputError(f"A search should have at most {_MAX_WORDS} words.", ("search",))
    for word in words:
        in_text = runs.c.search_text.contains(word, autoescape=True)
        is_id = runs.c.id.startswith(word, autoescape=True)
        conditions.append(in_text | is_id if len(word) >= _SHORT_ID else in_text)
    conditions += [runs.c.id.in_(select(run_tags.c.run_id).filter_by(tag=tag)) for tag in selection.tags]
    if selection.statuses:
        conditions.append(runs.c.status.in_(selection.statuses))
    if selection.sweep_id:
        conditions.append(runs.c.sweep_id == selection.sweep_id)
    if selection.ids:
        conditions.append(runs.c.id.in_(selection.ids))
    return conditions


def _by_name(connection: Connection, matching: Select[Any], descending: bool) -> list[int]:
    """Numbers in a name count as numbers, so seed=2 comes before seed=10. Neither database sorts that way."""

    def key(run: Any) -> tuple[list[Any], int]:
        parts = _NUMBER.split(run.name)
        return [Decimal(part) if at % 2 else part for at, part in enumerate(parts)], run.number

    named = connection.execute(matching.add_columns(runs.c.name))
    return [run.number for run in sorted(named, key=key, reverse=descending)]


def _in_order(connection: Connection, matching: Select[Any], sort: str) -> list[Select[Any]]:
    """The order as stretches: numbers, then texts, then runs without the field, in either direction.

    Each stretch follows an index, and none depends on where a database puts NULL.
    """
    name = sort.removeprefix("-")
    check_known(connection, name, ("sort",))

    def by(query: Select[Any], *keys: ColumnElement[Any]) -> Select[Any]:
        return query.order_by(*(key.desc() if sort.startswith("-") else key for key in keys))

    if name in ("number", "created_at"):
        return [by(matching, runs.c.number)]
    if name in RUN_COLUMNS:
        column = RUN_COLUMNS[name].expression
        present, absent = matching.where(column.is_not(None)), matching.where(column.is_(None))
        return [by(present, column, runs.c.number), by(absent, runs.c.number)]
    field = _SORTED_FIELD
    # SQLite is quickest by the number, by which PostgreSQL may walk the field's index for each matching run.
    is_sqlite = connection.dialect.name == "sqlite"
    is_its_own = field.c.run_number == runs.c.number if is_sqlite else field.c.run_id == runs.c.id
    present = matching.join(field, is_its_own).where(field.c.name == name)
    present = by(present, field.c.number, field.c.text, field.c.run_number)
    absent = matching.where(~exists().where(field.c.run_id == runs.c.id, field.c.name == name))
    return [
        present.where(field.c.number.is_not(None)),
        present.where(field.c.number.is_(None)),
        by(absent, runs.c.number),
    ]


def _count(connection: Connection, query: Select[Any]) -> int:
    return connection.execute(select(func.count()).select_from(query.order_by(None).subquery())).scalar_one()


def fingerprints(connection: Connection, numbers: Sequence[int]) -> dict[int, bytes]:
    """Digests of all that `read_runs` reads, in order. A run's revision stands for its measures."""
    chosen = {"numbers": numbers}
    rows = {row.number: list(row) for row in connection.execute(_UNPARSED, chosen).all()}
    for number, tag in connection.execute(_TAGS, chosen).all():
        rows[number].append(tag)
    # Several times faster than repr. Up to version 2, equal values give equal bytes.
    return {number: hashlib.sha256(marshal.dumps(rows[number], 2)).digest() for number in numbers}


def read_runs(connection: Connection, numbers: Sequence[int]) -> list[dict[str, Any]]:
    """Whole runs, in the order given."""
    if not numbers:
        return []
    chosen = {"numbers": numbers}
    found = {row.number: _described(row) for row in connection.execute(_RUNS, chosen).all()}
    for number, tag in connection.execute(_TAGS, chosen).all():
        found[number]["tags"].append(tag)
    for number, name, *measure in connection.execute(_LAST_MEASURES, chosen).all():
        found[number]["measures"][name] = vars(Measure(*measure))
    for run in found.values():
        # A user's measure that is older than a derived number's name keeps it.
        run["measures"] = run["measures"] | (run.pop("derived") or {}) | run["measures"]
    return [found[number] for number in numbers]


def _described(row: Any) -> dict[str, Any]:
    run = row._asdict()
    spec, planned_epochs, payload = run["spec"], run.pop("planned_epochs"), run.pop("payload")
    if model := run.pop("unserved_model"):
        run["activity"] = why_it_waits(model)
    return run | {
        "actions": allowed(row),
        "config": run["config"] or {},
        "environment": run["environment"] or {},
        "fields": fields_of(spec, run["config"]),
        "epochs": spec["training"]["epochs"] if spec else planned_epochs,
        "pending_measures": (payload or {}).get("measures", []),
        "tags": [],
        "measures": {},
    }
