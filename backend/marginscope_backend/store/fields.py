"""Keeps `run_fields`, the index that lets runs be filtered and sorted on anything.

| Name | Holds |
|---|---|
| `training.epochs`, `lr`, … | A spec's or a config's value: `number` for numbers, `text` for the rest |
| `measures.NAME` | The last snapshot's measure, as `measure_key` |
"""

import hashlib
import json
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select

from marginscope.report import Measure
from marginscope_backend.store.tables.runs import run_fields, runs

MEASURE_PREFIX = "measures."
# What every run has beside its spec or config. `run_filters` gives each its column.
RUN_FIELDS = (
    "number",
    "name",
    "status",
    "source",
    "epoch",
    "train_error",
    "test_error",
    "fitted",
    "created_at",
)
_INDEXED_CHARACTERS = 200  # PostgreSQL limits the size of an index entry

_NESTED = {list, dict}
_json_text = json.JSONEncoder(ensure_ascii=False).encode
_Forms = Mapping[str, tuple[float | None, str | None]]


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested objects as one object with dotted keys. Lists stay whole."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def fields_of(spec: Mapping[str, Any] | None, config: Mapping[str, Any] | None) -> dict[str, Any]:
    """A run's settings, flat, with lists as JSON text.

    A config shares the spec's names, so that a tracked run's `seed` lines up with a worker run's.
    Only a key that would hide one of the run's own fields gets `config.` in front.
    """
    flat = flatten(spec or {})
    flat.pop("name", None)
    for name, value in flatten(config or {}).items():
        is_taken = name in RUN_FIELDS or name.startswith(MEASURE_PREFIX)
        flat[f"config.{name}" if is_taken else name] = value
    return flat | {name: _json_text(value) for name, value in flat.items() if type(value) in _NESTED}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _json_text(value)


def indexed_form(value: Any) -> tuple[float | None, str | None]:
    """A value's `number` and `text`. A long text ends in a digest, so that only equal ones match."""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max:
        return float(value), None
    text = as_text(value)
    if len(text) > _INDEXED_CHARACTERS:
        text = f"{text[:_INDEXED_CHARACTERS]}…{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    return None, text


def measure_key(measure: Measure) -> float | None:
    """A float that sorts as the measure does: through zero, and beyond float64 on either side."""
    if measure.log10 is None and not measure.value:
        return measure.value
    log10 = measure.log10 if measure.value is None or measure.value == 0 else math.log10(abs(measure.value))
    assert log10 is not None
    size = 1 + log10 if log10 >= 0 else 1 / (1 - log10)
    return -size if (measure.value or 0) < 0 else size


def index_fields(connection: Connection, run_id: str, flat: Mapping[str, Any]) -> None:
    """Replace a run's spec or config values. Nulls are left out."""
    _replace(connection, run_id, _forms_of(flat), of_measures=False)


def index_new_runs(connection: Connection, new: Iterable[tuple[str, int, Mapping[str, Any]]]) -> None:
    """The same in one statement, for runs that have no values yet: each with its id and its number."""
    rows = [row for run_id, number, flat in new for row in _rows(run_id, number, _forms_of(flat))]
    connection.execute(insert(run_fields), rows)


def index_measures(connection: Connection, run_id: str, measures: Mapping[str, Measure]) -> None:
    """Replace a run's measures. Unavailable ones are left out."""
    keys = {MEASURE_PREFIX + name: measure_key(measure) for name, measure in measures.items()}
    forms = {name: (key, None) for name, key in keys.items() if key is not None}
    _replace(connection, run_id, forms, of_measures=True)


def _forms_of(flat: Mapping[str, Any]) -> _Forms:
    return {name: indexed_form(value) for name, value in flat.items() if value is not None}


def _rows(run_id: str, run_number: int, forms: _Forms) -> list[dict[str, Any]]:
    return [
        {"run_id": run_id, "run_number": run_number, "name": name, "number": number, "text": text}
        for name, (number, text) in forms.items()
    ]


def _replace(connection: Connection, run_id: str, forms: _Forms, of_measures: bool) -> None:
    # Unlike LIKE, a comparison heeds case on both databases.
    is_measure = func.substr(run_fields.c.name, 1, len(MEASURE_PREFIX)) == MEASURE_PREFIX
    connection.execute(
        delete(run_fields).where(run_fields.c.run_id == run_id, is_measure if of_measures else ~is_measure)
    )
    if forms:
        run_number = connection.execute(select(runs.c.number).where(runs.c.id == run_id)).scalar_one()
        connection.execute(insert(run_fields), _rows(run_id, run_number, forms))
