"""A table of logits as a block: which column is what."""

import re

import numpy as np

from marginscope.data.files.member import Member
from marginscope.data.files.table import Column, Table, listing, read_table
from marginscope.data.readers.reading import ROLES
from marginscope.errors import InputError
from marginscope_backend.transfer.logits.block import (
    EPOCH_NAMES,
    LABEL_NAMES,
    SPLIT_NAMES,
    STEP_NAMES,
    Block,
    Reading,
    Texts,
    canonical,
    is_whole,
    spoken,
)
from marginscope_backend.transfer.logits.value_columns import find_values

_SOURCE_INDEX = re.compile("source index")
_ORIGINAL_LABEL = re.compile("(original|clean) label")
# Rows that differ in one of these come from different models, and must not share a distribution.
_RUN_NAMES = re.compile(r"(run|model|experiment|trial)( id| name)?|seed|fold")
_EXAMPLE_NAMES = re.compile(r"((example|sample|image) ?)(index|idx|id)|id|example|sample")
_INDEX_NAMES = re.compile(r"((example|sample|row|image) ?)?(index|idx|id|number|no)|example|sample|row")


def table_block(file: Member, reading: Reading) -> Block:
    table = read_table(file, reading.options, reading.limits)
    for note in table.notes:
        reading.note(note)
    options = reading.options
    chosen = [table.find(name, "value_columns") for name in options.value_columns]
    label = table.find(options.label_column, "label_column") if options.label_column else None
    if label in chosen or len(set(chosen)) < len(chosen):
        raise InputError("value_columns names a column twice, or the labels' column.", ("value_columns",))
    free = [column for column in table.columns if column is not label and column not in chosen]

    def take(names: re.Pattern[str], what: str, option: str = "") -> Column | None:
        found = [column for column in free if names.fullmatch(spoken(column.heading))]
        if len(found) > 1:
            remedy = f"Set {option}." if option else "Remove all but one."
            raise InputError(
                f"{table.name}: each of {_names(found)} could hold the {what}. {remedy}",
                (option,) if option else (),
            )
        if found:
            free.remove(found[0])
        return found[0] if found else None

    label = label or take(LABEL_NAMES, "labels", "label_column")
    split = take(SPLIT_NAMES, "split") or _unnamed_split(free)
    epoch = take(EPOCH_NAMES, "epoch") or take(STEP_NAMES, "epoch")
    source_index, original = take(_SOURCE_INDEX, "index"), take(_ORIGINAL_LABEL, "original labels")
    _refuse_several_runs(table, free)
    candidates = [column for column in free if not _is_index(column, table)]
    if label is None:
        label = _infer_label(table, candidates, has_values=bool(chosen))
        candidates = [column for column in candidates if column is not label]
    labels = _labels(table, label)
    found = find_values(table, candidates, chosen, labels)

    _refuse_repeated_examples(table, free, [column for column in (split, epoch) if column])

    if label is not None:
        reading.note(f"Took the labels from {label.name}.")
    reading.note(f"Took the values from {_names(found.columns)}.")
    if epoch is not None and not EPOCH_NAMES.fullmatch(spoken(epoch.heading)):
        reading.note(f"Took {epoch.name} as the epoch.")
    if unused := [column for column in free if column is not label and column not in found.columns]:
        reading.note(f"Left out {_names(unused)}.")
    return Block(
        place=table.name,
        path=table.name,
        values=np.column_stack([_complete_numbers(table, column) for column in found.columns]),
        locate=lambda row: f"{table.name}, row {table.row_numbers[row]}",
        named_as=found.named_as,
        labels=labels,
        class_names=found.class_names,
        epochs=_complete_numbers(table, epoch) if epoch else None,
        splits=_texts(table, split) if split else None,
        original_labels=_labels(table, original) if labels else None,
        source_index=_complete_numbers(table, source_index) if source_index else None,
    )


def _names(columns: list[Column]) -> str:
    return listing([column.name for column in columns])


def _texts(table: Table, column: Column) -> Texts:
    place = f"column {column.number} ({column.heading})" if column.heading else column.name
    return Texts.of(
        column.codes, column.texts, lambda row: f"{table.name}, row {table.row_numbers[row]}, {place}"
    )


def _labels(table: Table, column: Column | None) -> Texts | None:
    if column is None or column.texts == [""]:
        return None
    labels = _texts(table, column)
    # "None" can name a class, but not among numbers.
    missing = list(column.missing) if column.is_numeric else [not text for text in column.texts]
    if any(missing):
        raise labels.refusal(missing, "is no label. Fill it in, or remove the row.")
    return labels


def _complete_numbers(table: Table, column: Column) -> np.ndarray:
    values = table.numbers(column)
    if np.isnan(values).any():
        raise table.error(column, np.isnan(values), "is not a number. Fill it in, or remove the row.")
    return values


def _unnamed_split(free: list[Column]) -> Column | None:
    for column in free:
        if all(text.lower() in ROLES for text in column.texts):
            free.remove(column)
            return column
    return None


def _refuse_several_runs(table: Table, columns: list[Column]) -> None:
    for column in columns:
        if _RUN_NAMES.fullmatch(spoken(column.heading)) and len(column.texts) > 1:
            problem = (
                f"differs from {column.texts[column.codes[0]][:60]!r} above it, so the file holds "
                "several runs. Save a file for each, or remove the column to pool them."
            )
            raise table.error(column, column.codes != column.codes[0], problem)


def _refuse_repeated_examples(table: Table, columns: list[Column], snapshot: list[Column]) -> None:
    """Evaluations at several steps of one epoch would share a distribution. A step may also be a batch."""
    steps = [column for column in columns if STEP_NAMES.fullmatch(spoken(column.heading))]
    names = [column for column in columns if _EXAMPLE_NAMES.fullmatch(spoken(column.heading))]

    def distinct(*others: Column) -> int:
        return len(np.unique(np.column_stack([column.codes for column in (*snapshot, *others)]), axis=0))

    if steps and names and distinct(names[0]) < distinct(names[0], steps[0]):
        raise InputError(
            f"{table.name} has the same {names[0].name} at several values of {steps[0].name} in one epoch. "
            f"Remove the epoch's column for a snapshot at each, or {steps[0].name} to pool them."
        )


def _is_index(column: Column, table: Table) -> bool:
    if table.has_header:
        unnamed = not column.heading or column.heading.startswith(("Unnamed: ", "level_"))
        return bool(unnamed and column.number <= 2 and _holds_labels(column)) or bool(
            _INDEX_NAMES.fullmatch(spoken(column.heading))
        )
    if column.number > 1 or not any(map(_holds_labels, table.columns[1:])):
        return False
    counted, rows = column.readings[column.codes, 0], np.arange(len(column.codes))
    return bool(np.array_equal(counted, rows) or np.array_equal(counted, rows + 1))


def _holds_labels(column: Column) -> bool:
    """Text or whole numbers, which logits hardly are."""
    given = (text for text, missing in zip(column.texts, column.missing, strict=True) if not missing)
    return not column.is_numeric or all(is_whole(canonical(text)) for text in given)


def _infer_label(table: Table, columns: list[Column], has_values: bool) -> Column | None:
    """Where no column is named like labels. Margins need none."""
    if any("margin" in spoken(column.heading) for column in columns) or len(columns) + has_values < 2:
        return None
    # A prediction taken for the label would make every example correct.
    unlike = re.compile(r"pred|hat|argmax|correct|guess|output", re.IGNORECASE)
    found = [column for column in columns if _holds_labels(column) and not unlike.search(column.heading)]
    if len(found) == 1:
        return found[0]
    if has_values and not found:
        return None
    problem = f"each of {_names(found)} could hold" if found else f"none of {_names(columns)} seems to hold"
    raise InputError(f"{table.name}: {problem} the labels. Set label_column.", ("label_column",))
