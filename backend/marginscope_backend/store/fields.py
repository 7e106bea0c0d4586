"""Keeps `run_fields`, the index that lets runs be filtered and sorted on anything.

| Name | Holds |
|---|---|
| `training.epochs`, `config.lr`, … | A spec's or a config's value: `number` for numbers, `text` for the rest |
| `measures.NAME` | The last snapshot's measure, as `measure_key` |
"""

import json
import math
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, delete, insert

from marginscope.report import Measure
from marginscope_backend.store.tables.runs import run_fields

MEASURE_PREFIX = "measures."
_INDEXED_CHARACTERS = 200  # PostgreSQL limits the size of an index entry


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested objects as one object with dotted keys. Lists stay whole."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def indexed_form(value: Any) -> tuple[float | None, str | None]:
    """A value's `number` and `text`."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value), None
    return None, (value if isinstance(value, str) else json.dumps(value))[:_INDEXED_CHARACTERS]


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
    forms = {name: indexed_form(value) for name, value in flat.items() if value is not None}
    _replace(connection, run_id, forms, of_measures=False)


def index_measures(connection: Connection, run_id: str, measures: Mapping[str, Measure]) -> None:
    """Replace a run's measures. Unavailable ones are left out."""
    keys = {MEASURE_PREFIX + name: measure_key(measure) for name, measure in measures.items()}
    forms = {name: (key, None) for name, key in keys.items() if key is not None}
    _replace(connection, run_id, forms, of_measures=True)


def _replace(
    connection: Connection,
    run_id: str,
    forms: Mapping[str, tuple[float | None, str | None]],
    of_measures: bool,
) -> None:
    is_measure = run_fields.c.name.startswith(MEASURE_PREFIX)
    connection.execute(
        delete(run_fields).where(run_fields.c.run_id == run_id, is_measure if of_measures else ~is_measure)
    )
    rows = [
        {"run_id": run_id, "name": name, "number": form[0], "text": form[1]} for name, form in forms.items()
    ]
    if rows:
        connection.execute(insert(run_fields), rows)
