"""Which of a table's columns hold the logits, and in what order."""

import re
from collections import defaultdict
from dataclasses import dataclass

from marginscope.data.files.table import Column, Table, listing
from marginscope.errors import InputError
from marginscope_backend.transfer.logits.block import (
    SCORE_NAMES,
    Texts,
    canonical,
    is_whole,
    kind_named,
    spoken,
)
from marginscope_backend.transfer.logits.options import Kind

# logit_3, logits[3], V3, logit_-1 and a bare 3.
_NUMBERED = re.compile(r"(?P<prefix>\D*?)(?P<number>(?:(?<![^\W_])-)?\d{1,9})(?:\.0)?[\])]?", re.ASCII)
_PREFIXED = re.compile(r"(?P<prefix>[A-Za-z]+)[ _.:\[(-]+(?P<name>.+?)[\])]?")
_NO_CLASS = re.compile(r"loss|pred|hat|argmax|correct|conf|entropy|weight|margin|acc|time|batch|lr")


@dataclass(frozen=True)
class Values:
    columns: list[Column]
    named_as: Kind | None = None
    class_names: list[str] | None = None


def find_values(table: Table, candidates: list[Column], chosen: list[Column], labels: Texts | None) -> Values:
    if chosen:
        return _as_chosen(chosen)
    numeric = [column for column in candidates if column.is_numeric]
    found = [*_numbered(table, candidates), *_prefixed(candidates), *_single(candidates)]
    # Logits say the most, as they also give each example's prediction. Without labels, only margins serve.
    for kind in (
        ("logits", "margins", "probabilities", None)
        if labels
        else ("margins", "logits", "probabilities", None)
    ):
        named = [values for values in found if values.named_as == kind]
        if kind:  # beside a score, x1 and x2 are more likely the inputs
            named = [values for values in named if len(values.columns) > 1] or named
        if len(named) > 1:
            raise _in_doubt(table, [column for values in named for column in values.columns])
        if named:
            return named[0]
    if not numeric:
        names = listing([column.name for column in table.columns])
        raise InputError(f"{table.name} has no column of logits or margins. It has {names}.")
    return _by_position(table, numeric, labels)


def _as_chosen(columns: list[Column]) -> Values:
    if len(columns) == 1:
        return Values(columns, kind_named(spoken(columns[0].heading)))
    for family in _prefixed(columns):
        if family.columns == columns:
            return family
    kinds = {kind_named(spoken(re.sub(r"\d", "", column.heading))) for column in columns}
    names = [canonical(column.heading) for column in columns]
    # The order that was given stands, whatever numbers the headings hold.
    is_named = all(names) and not any(_NUMBERED.fullmatch(name) for name in names)
    return Values(columns, kinds.pop() if len(kinds) == 1 else None, names if is_named else None)


def _numbered(table: Table, columns: list[Column]) -> list[Values]:
    """By their numbers and not by their places, as sorting by name puts logit_10 before logit_2."""
    families: dict[str, list[tuple[int, Column]]] = defaultdict(list)
    for column in columns:
        if match := _NUMBERED.fullmatch(column.heading):
            families[spoken(match["prefix"])].append((int(match["number"]), column))
    found = []
    for prefix, members in families.items():
        if len(members) < 2 or re.search(r"feature|embedding|pixel|label|target|top", prefix):
            continue
        members.sort(key=lambda member: member[0])
        numbers, ordered = [number for number, _ in members], [column for _, column in members]
        if len(set(numbers)) < len(numbers):
            raise _in_doubt(table, ordered)
        # Columns that count from 1, as R's do, say nothing of where the labels start.
        from_one = numbers == list(range(1, len(numbers) + 1))
        found.append(Values(ordered, _kind_of_family(prefix), None if from_one else list(map(str, numbers))))
    return found


def _prefixed(columns: list[Column]) -> list[Values]:
    """logit_cat and logit_dog."""
    families: dict[str, dict[Column, str]] = defaultdict(dict)
    for column in columns:
        if match := _PREFIXED.fullmatch(column.heading):
            families[match["prefix"].lower()][column] = canonical(match["name"])
    return [
        Values(list(members), _kind_of_family(prefix), list(members.values()))
        for prefix, members in families.items()
        if len(members) > 1
        and (_kind_of_family(prefix) or SCORE_NAMES.fullmatch(prefix))
        and not any(re.fullmatch(r"\D*-?\d+", name) for name in members.values())
    ]


def _kind_of_family(prefix: str) -> Kind | None:
    kind = kind_named(prefix.removesuffix(" class"))
    return None if kind == "margins" else kind


def _single(columns: list[Column]) -> list[Values]:
    named = [(column, spoken(column.heading)) for column in columns]
    return [
        Values([column], kind_named(words))
        for column, words in named
        if kind_named(words) or SCORE_NAMES.fullmatch(words)
    ]


def _by_position(table: Table, numeric: list[Column], labels: Texts | None) -> Values:
    """Columns with no names, or named after the classes."""
    used = {text.casefold() for text in labels.texts} if labels else set()
    columns = [
        column
        for column in numeric
        if column.heading.casefold() in used or not any(map(_NO_CLASS.match, spoken(column.heading).split()))
    ]
    names = [canonical(column.heading) for column in columns]
    if not table.has_header:
        whole = [all(is_whole(canonical(text)) for text in column.texts) for column in columns]
        if any(whole) and not all(whole):  # an epoch or an index
            raise _in_doubt(table, columns)
        return Values(columns)
    # A column that no label points at may be a rare class, or something else altogether.
    if len(columns) > 1 and len(columns) == len(used) and len(set(names)) == len(names):
        return Values(columns, None, names)
    raise _in_doubt(table, numeric)


def _in_doubt(table: Table, columns: list[Column]) -> InputError:
    return InputError(
        f"{table.name}: it is not clear which of {listing([column.name for column in columns])} hold the "
        "logits. Name them logit_0, logit_1 and so on, or set value_columns.",
        ("value_columns",),
    )
