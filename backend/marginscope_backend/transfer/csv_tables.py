"""Runs, snapshots and margins as tidy CSV, which spreadsheets, pandas and R read alike.

The dashboard's charts write the same dialect. No transaction is open while a piece waits to be sent.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice, repeat, starmap
from typing import Any

import numpy as np

from marginscope.analysis.normalizers import RAW
from marginscope.catalog import MEASURES
from marginscope.catalog.quantities import quantity_entry
from marginscope.catalog.series import ERRORS
from marginscope.errors import InputError, NotFoundError
from marginscope.results import SPLITS, Measure, Split
from marginscope_backend.store import Store, history, reports, run_queries
from marginscope_backend.store.fields import MEASURE_PREFIX, as_text
from marginscope_backend.store.history import WholeSnapshot, load_histories
from marginscope_backend.store.run_queries import RunSelection
from marginscope_backend.store.snapshots import At, RunHistory, When, batches, parts_behind

# What a spreadsheet would run. It also skips spaces in front, and some take the full-width signs.
# A plain number, such as the class -1, is none.
_FORMULA = re.compile(r"(?![-+][0-9]+(\.[0-9]+)?\Z)(\s*[=+\-@＝＋－＠]|[\t\r\n])")
# Spreadsheets in many locales also split at semicolons, where a formula could then begin.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')

_ROWS_AT_ONCE = 20_000
_RUN_COLUMNS = (
    *("source", "status", "reason", "tags", "notes", "sweep_id", "parent_id", "epoch", "epochs", "fitted"),
    *("first_zero_error_epoch", "train_error", "test_error", "data_hash"),
    *("created_at", "started_at", "ended_at"),
)
_EXAMPLE_COLUMNS = (
    *("run_id", "run_name", "epoch", "split"),
    *("source_index", "label", "class_name", "original_label", "prediction"),
)

# A quantity and what it is divided by. The column without one names the normalizer.
_ValueColumn = tuple[str | None, str]


def cell(value: Any) -> str:
    """A float is written with the digits that read back to the same float."""
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    text = f"'{value}" if _FORMULA.match(value) else value
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def lines(rows: Iterable[Sequence[Any]]) -> str:
    return "".join(",".join(map(cell, row)) + "\r\n" for row in rows)


def header(names: Sequence[str]) -> str:
    """With a byte-order mark, without which Excel does not read UTF-8."""
    return "\ufeff" + lines([names])


def runs_csv(store: Store, run_ids: Sequence[str], at: At = "last") -> Iterator[str]:
    """A row for each run. All are read first, since their fields make the columns."""
    rows: list[dict[str, Any]] = []
    for some in batches(run_ids):
        with store.read() as connection:
            numbers, _ = run_queries.page_of_runs(connection, RunSelection(ids=some), "number", len(some), 0)
            found = run_queries.read_runs(connection, numbers)
        if at != "last":
            histories = load_histories(store, some, at, **parts_behind("all"))
            found = [run | _at_snapshot(histories[run["id"]]) for run in found]
        rows += map(_run_row, found)
    present = dict.fromkeys(["run_id", "run_name", *_RUN_COLUMNS, *(name for row in rows for name in row)])
    columns = sorted(present, key=lambda name: name.startswith(MEASURE_PREFIX))
    yield header(columns)
    for batch in batches(rows):
        yield lines([row.get(name) for name in columns] for row in batch)


def _at_snapshot(history: RunHistory) -> dict[str, Any]:
    """A run that has no such snapshot keeps its row, with no numbers and with the reason."""
    if history.why:
        return dict.fromkeys(["epoch", *ERRORS]) | {"measures": {}, "reason": history.why.text}
    [snapshot] = history.snapshots
    numbers = {name: vars(one) for name, one in snapshot.numbers().items()}
    return {name: getattr(snapshot, name) for name in ("epoch", *ERRORS)} | {"measures": numbers}


def _whole(number: float | None) -> float | None:
    """As an int, if it is one."""
    return int(number) if number is not None and float(number).is_integer() else number


def _run_row(run: dict[str, Any]) -> dict[str, Any]:
    row = {"run_id": run["id"], "run_name": run["name"]} | {name: run[name] for name in _RUN_COLUMNS}
    row |= {name: value.isoformat() for name, value in row.items() if isinstance(value, datetime)}
    row |= {name: _whole(run[name]) for name in ("epoch", "epochs", "first_zero_error_epoch")}
    row["tags"] = as_text(run["tags"]) if run["tags"] else None
    row |= {f"config.{name}" if name in row else name: value for name, value in run["fields"].items()}
    for name, measure in run["measures"].items():
        row[MEASURE_PREFIX + name] = measure["value"]
        if measure["value"] is None and measure["log10"] is not None:
            row[f"{MEASURE_PREFIX}{name}.log10"] = measure["log10"]
    return row


def snapshots_csv(store: Store, run_ids: Sequence[str]) -> Iterator[str]:
    """A row for each number of each epoch, so that every one carries its basis."""
    yield header(["run_id", "run_name", "epoch", "measure", "value", "log10", "basis", "reason", "code"])
    for run_id, name, stored in _histories(store, run_ids, "all", scalars="all", **parts_behind("all")):
        rows = sorted(_numbers_of(stored), key=lambda row: row[0])
        yield lines((run_id, name, _whole(epoch), *row) for epoch, *row in rows)


def _histories(
    store: Store, run_ids: Sequence[str], when: When, **parts: Any
) -> Iterator[tuple[str, str, RunHistory]]:
    """One run at a time, with its id and name."""
    for run_id in run_ids:
        with store.read() as connection:
            found = history.run_rows(connection, [run_id])
        for run in found:
            yield run_id, run.name, load_histories(store, [run_id], when, **parts)[run_id]


def _numbers_of(stored: RunHistory) -> Iterator[tuple[Any, ...]]:
    for snapshot in stored.snapshots:
        errors = {"train_error": snapshot.train_error, "test_error": snapshot.test_error}
        known = {name: Measure.of(error) for name, error in errors.items() if error is not None}
        for name, measure in [*known.items(), *snapshot.numbers().items()]:
            yield snapshot.epoch, name, *vars(measure).values()
    for name, points in stored.scalars.items():
        for epoch, value in points:
            if value is None:
                yield epoch, name, *vars(Measure.unavailable("It was not finite.", "overflow")).values()
            else:
                yield epoch, name, value, Measure.of(value).log10, "logged", None, None


def margins_csv(
    store: Store, run_ids: Sequence[str], split: Split | None, when: When, normalizer: str
) -> Iterator[str]:
    """A row for each example of each chosen snapshot. The options are checked before the first piece."""
    with store.read() as connection:
        splits, names = history.held_by(connection, run_ids)
        by_run = (reports.load_entries(connection, some).values() for some in batches(run_ids))
        own = [entry for some in by_run for entries in some for entry in entries.values()]
        normalizers = [RAW, *MEASURES, *(entry.name for entry in reports.newest_entries(connection) + own)]
    choices = {"split": (split, [*SPLITS, *sorted(splits)]), "normalizer": (normalizer, normalizers)}
    for option, (given, known) in choices.items():
        if given and given not in known:
            message = f"There is no {option} {given!r}. Choose from: {', '.join(dict.fromkeys(known))}."
            raise InputError(message, (option,))
    # Runs may describe one name differently. One that takes the normalizer is enough for its column.
    scaling = {entry.name: entry for entry in own if entry.takes_normalizer}
    columns: dict[str, _ValueColumn] = {}
    for name in names:
        is_taken = name in (*_EXAMPLE_COLUMNS, "normalizer") or name.startswith("normalized_")
        heading = f"per_example.{name}" if is_taken else name
        columns[heading] = (name, RAW)
        if normalizer != RAW and quantity_entry(name, scaling).takes_normalizer:
            columns |= {"normalizer": (None, normalizer), f"normalized_{heading}": (name, normalizer)}
    return _example_pieces(store, run_ids, split, when, columns)


def _example_pieces(
    store: Store, run_ids: Sequence[str], only: Split | None, when: When, columns: dict[str, _ValueColumn]
) -> Iterator[str]:
    yield header([*_EXAMPLE_COLUMNS, *columns])
    for run_id, name, stored in _histories(store, run_ids, when):
        for epoch in (one.epoch for one in stored.snapshots):
            with suppress(NotFoundError):  # deleted or trained again meanwhile
                snapshot = history.load_snapshot(store, run_id, epoch)
                held = snapshot.report.examples if only else snapshot.report.distinct_splits
                for split in (split for split in held if only in (None, split)):
                    lead = ",".join(map(cell, (run_id, name, _whole(epoch), split)))
                    yield from _example_lines(lead, snapshot, split, columns.values())


def _example_lines(lead: str, snapshot: WholeSnapshot, split: Split, columns: Iterable[Any]) -> Iterator[str]:
    report, class_names = snapshot.report, dict(enumerate(map(cell, snapshot.class_names)))

    def cells(values: np.ndarray, write: Callable[[Any], str] = str) -> Iterator[str]:
        for start in range(0, len(values), _ROWS_AT_ONCE):
            yield from ["" if v is None else write(v) for v in values[start : start + _ROWS_AT_ONCE].tolist()]

    def of_quantity(name: str | None, normalizer: str) -> Iterator[str]:
        if name is None:
            return repeat(cell(normalizer))
        try:
            values = report.per_example(name, split, normalizer=normalizer)
        except InputError:
            return repeat("")
        is_whole = normalizer == RAW and quantity_entry(name, report.custom).whole_numbers
        return cells(values, (lambda value: str(_whole(value))) if is_whole else str)

    own = report.examples[split]
    labels, *others = (np.ma.masked_less(c, 0) for c in (own.labels, own.original_labels, own.predictions))
    classes = cells(labels), cells(labels, lambda label: class_names.get(label, "")), *map(cells, others)
    rows = zip(repeat(lead), cells(own.source_index), *classes, *starmap(of_quantity, columns))
    while piece := "".join(",".join(row) + "\r\n" for row in islice(rows, _ROWS_AT_ONCE)):
        yield piece
