"""One table, or a training and a test table, as a data set."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from marginscope.data.dataset import Dataset, LabelledInputs
from marginscope.data.files.member import Member
from marginscope.data.files.table import Column, Table, listing, read_table
from marginscope.data.readers.reading import ROLES, Reading, Role, assemble, choose_splits, role_of
from marginscope.data.readers.table_columns import ColumnRoles, assign_columns
from marginscope.data.readers.table_values import Source, read_input, read_labels
from marginscope.errors import InputError


def read_tables(files: list[Member], reading: Reading) -> Dataset:
    tables = []
    for file in _choose_files(files, reading):
        reading.progress(f"Reading {file.basename}", None)
        tables.append(read_table(file, reading.options, reading.limits))
        for note in tables[-1].notes:
            reading.note(note)
    roles = assign_columns(tables[0], reading)
    sources = _line_up(tables)
    if len(sources[roles.label]) < len(tables):
        reading.note(f"Left out {tables.pop().name}, which has no labels.")
        sources = _line_up(tables)
    for column in roles.inputs:
        if len(sources[column]) < len(tables):
            raise InputError(f"{tables[1].name} lacks the column {column.name}, which {tables[0].name} has.")

    y, has_label = read_labels(sources[roles.label], roles.label in roles.categorical, reading)
    names, x = _read_inputs(sources, roles, reading)
    kept = has_label & ~np.isnan(x).any(axis=1) if reading.options.missing == "drop" else has_label
    if not kept.all():
        reading.note(f"Left out {(~kept).sum():,} of {len(kept):,} rows for their missing values.")
    train, test = (
        None if rows is None else LabelledInputs(x[rows & kept], y[rows & kept])
        for rows in _split_rows(tables, roles.split, reading)
    )
    assert train is not None
    dataset = replace(assemble(train, test, reading), feature_names=tuple(names))
    _fill_with_training_means(dataset, reading)
    return dataset


def _choose_files(files: list[Member], reading: Reading) -> list[Member]:
    by_role: dict[Role | None, list[Member]] = {}
    for file in files:
        by_role.setdefault(role_of(file.name), []).append(file)
    chosen = [group for group in choose_splits(by_role, reading) if group]
    if any(len(group) > 1 for group in chosen):
        raise InputError(
            f"There are several tables: {listing([file.name for file in files])}. "
            "Add one, or two with train and test in their names."
        )
    return [group[0] for group in chosen]


def _line_up(tables: list[Table]) -> dict[Column, list[Source]]:
    """Each column of the first table, with the test table's column for it where there is one."""
    train = tables[0]
    sources = {column: [(train, column)] for column in train.columns}
    for test in tables[1:]:
        by_name = train.has_header and test.has_header
        if not by_name and len(train.columns) != len(test.columns):
            raise InputError(
                f"{train.name} has {len(train.columns)} columns, but {test.name} has {len(test.columns)}."
            )
        # Columns of one name are paired in their order, and so are columns without names.
        waiting: defaultdict[str, deque[Column]] = defaultdict(deque)
        for column in test.columns:
            waiting[column.heading.lower() if by_name else ""].append(column)
        for column in train.columns:
            if namesakes := waiting[column.heading.lower() if by_name else ""]:
                sources[column].append((test, namesakes.popleft()))
    return sources


def _read_inputs(
    sources: dict[Column, list[Source]], roles: ColumnRoles, reading: Reading
) -> tuple[list[str], np.ndarray]:
    names: list[str] = []
    blocks = []
    for at, column in enumerate(roles.inputs):
        reading.progress("Reading columns", at / len(roles.inputs))
        new_names, block = read_input(sources[column], column in roles.categorical, reading)
        names += new_names
        blocks.append(block)
        reading.limits.check("max_dataset_bytes", 8 * len(block) * len(names), "The data set")
    if any("comma" in column.marks for column in roles.inputs if column.is_numeric):
        reading.note("Read commas in numbers as decimal marks.")
    x = np.hstack(blocks)
    x += 0.0  # turns −0.0 into 0.0, which spreadsheets do not keep apart
    return names, x


def _split_rows(
    tables: list[Table], split: Column | None, reading: Reading
) -> tuple[np.ndarray, np.ndarray | None]:
    in_first = np.arange(sum(len(table.row_numbers) for table in tables)) < len(tables[0].row_numbers)
    if len(tables) == 2:
        return in_first, ~in_first
    if split is None:
        return in_first, None
    roles = [ROLES.get(text.lower()) for text in split.texts]
    of_row = np.array([role or "" for role in roles])[split.codes]
    if None in roles:
        raise tables[0].error(split, of_row == "", "is not train, test or validation.")
    return choose_splits({role: of_row == role for role in roles}, reading)


def _fill_with_training_means(dataset: Dataset, reading: Reading) -> None:
    parts = (dataset.train.x, dataset.test.x)
    gaps = sum(np.isnan(x).sum(axis=0) for x in parts)
    for column in np.flatnonzero(gaps):
        known = dataset.train.x[~np.isnan(dataset.train.x[:, column]), column]
        if len(known) == 0:
            name = dataset.feature_names[column]
            raise InputError(f"{name} has no value in any training row. Drop it.", ("drop_columns",))
        for x in parts:
            x[np.isnan(x[:, column]), column] = known.mean()
    if np.any(gaps):
        names = listing([dataset.feature_names[column] for column in np.flatnonzero(gaps)])
        reading.note(f"Filled missing values with the training mean in {names}.")
