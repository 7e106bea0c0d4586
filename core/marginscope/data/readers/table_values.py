"""A table's columns as labels and as numeric inputs."""

import re
from collections import Counter

import numpy as np

from marginscope.data.files.table import Column, Table, listing
from marginscope.data.readers.reading import LARGEST_INPUT, Reading
from marginscope.errors import InputError

MAX_CATEGORIES = 100

Source = tuple[Table, Column]  # one column comes from two tables where train and test are separate files

_TRUTH = {"true": 1.0, "false": 0.0}
_QUANTITY = re.compile(r"[<>~≈]? ?-?[\d.,]*\d ?[^\W\d_][^\d]*|[\d/.: T+-]{8,}Z?")
_REMEDY = "Mend the cell, or list the column in categorical_columns or drop_columns."


def read_labels(sources: list[Source], verbatim: bool, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label, and whether it has one."""
    if sources[0][1].is_numeric and not verbatim:
        numbers = []
        for table, column in sources:
            values = table.numbers(column, "If it is a class, list the column in categorical_columns.")
            fractional = (values % 1 > 0) | (np.abs(values) >= 2**53)
            if fractional.any():
                problem = "is not a class, which is text or a whole number. Set label_column to the labels."
                raise table.error(column, fractional, problem, "label_column")
            _refuse_missing(table, column, np.isnan(values), ("drop",), reading)
            numbers.append(values)
        labels = np.concatenate(numbers)
        return np.nan_to_num(labels).astype(np.int64), ~np.isnan(labels)

    absent = []
    for table, column in sources:
        # "None" is a class more often than a gap.
        gaps = [
            not text or (missing and not verbatim and text.lower() != "none")
            for text, missing in zip(column.texts, column.missing, strict=True)
        ]
        absent.append(np.array(gaps)[column.codes])
        _refuse_missing(table, column, absent[-1], ("drop",), reading)
    return _texts(sources, verbatim, reading), ~np.concatenate(absent)


def read_input(sources: list[Source], categorical: bool, reading: Reading) -> tuple[list[str], np.ndarray]:
    """Names and values of the input columns that one column becomes. Missing numbers are NaN."""
    first = sources[0][1]
    if first.is_numeric and not categorical:
        parts = []
        for table, column in sources:
            values = table.numbers(column, _REMEDY)
            if (too_large := np.abs(values) > LARGEST_INPUT).any():
                raise table.error(column, too_large, "is beyond the range of float32.")
            _refuse_missing(table, column, np.isnan(values), ("drop", "mean"), reading)
            parts.append(values)
        return [first.name], np.concatenate(parts)[:, None]

    for table, column in sources:
        empty = np.array([not text for text in column.texts])[column.codes]
        _refuse_missing(table, column, empty, ("drop", "mean"), reading)
    cells = _texts(sources, categorical, reading)
    categories = sorted(set(cells) - {""})
    if {category.lower() for category in categories} <= set(_TRUTH):
        return [first.name], np.array([[_TRUTH.get(cell.lower(), np.nan)] for cell in cells])
    if not categorical:
        _refuse_free_text(*sources[0], categories, len(cells))
    subject = f"{first.name}, with a column for each of its {len(categories):,} values,"
    reading.limits.check("max_dataset_bytes", 8 * len(cells) * len(categories), subject)
    reading.note(f"{first.name} became a column for each of its values: {listing(categories)}.")
    place = {category: at for at, category in enumerate(categories)}
    codes = np.array([place.get(cell, -1) for cell in cells])
    one_hot = (codes[:, None] == np.arange(len(categories))).astype(np.float64)
    one_hot[codes < 0] = np.nan
    return [f"{first.name}={category}" for category in categories], one_hot


def _refuse_missing(
    table: Table, column: Column, missing: np.ndarray, remedies: tuple[str, ...], reading: Reading
) -> None:
    if missing.any() and reading.options.missing == "refuse":
        others = f" ({missing.sum():,} in this column)" if missing.sum() > 1 else ""
        problem = f"is a missing value{others}. Fill it in, or set missing to {' or '.join(remedies)}."
        raise table.error(column, missing, problem, "missing")


def _refuse_free_text(table: Table, column: Column, categories: list[str], rows: int) -> None:
    """Names, dates and measurements with units would otherwise become one input for each value."""
    quantities = np.array([bool(_QUANTITY.fullmatch(text)) for text in column.texts])
    numbers = ~column.words & ~column.missing
    if 2 * (quantities | numbers).sum() > len(column.texts):
        faulty = column.words[column.codes]
        raise table.error(column, faulty, f"is not a number. {_REMEDY}", "drop_columns")
    if len(categories) > min(MAX_CATEGORIES, max(5, rows // 2)):
        raise InputError(
            f"{table.name}, column {column.number} ({column.name}) holds {len(categories):,} different texts "
            f"in {rows:,} rows, such as {categories[0][:60]!r}. List it in drop_columns, or in "
            "categorical_columns to give each text an input.",
            ("drop_columns",),
        )


def _texts(sources: list[Source], verbatim: bool, reading: Reading) -> np.ndarray:
    """The cells, where words that differ in case, spacing or a full stop take their commonest spelling."""
    cells = np.concatenate([column.cells() for _, column in sources])
    if verbatim:
        return cells
    usual: dict[str, str] = {}
    spelling = {}
    for text, _ in Counter(cells).most_common():
        # In short codes, such as letters and genotypes, case tells values apart.
        key = " ".join(text.casefold().rstrip(".").split()) if len(text) > 2 or text.lower() == "no" else text
        spelling[text] = usual.setdefault(key, text)
    if changed := [f"{text!r} as {spelled!r}" for text, spelled in spelling.items() if text != spelled]:
        reading.note(f"In {sources[0][1].name}, read {listing(changed)}.")
    return np.array([spelling[cell] for cell in cells], object)
