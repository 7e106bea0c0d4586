"""CSV that spreadsheets, pandas and R read alike. The dashboard's charts write the same dialect."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

# Without it, Excel does not read UTF-8.
BYTE_ORDER_MARK = "\ufeff"

# What a spreadsheet would run. It also skips spaces in front, and some take the full-width signs.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# Spreadsheets in many locales also split at semicolons, where a formula could then begin.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def cell(value: Any) -> str:
    """A float is written with the digits that read back to the same float."""
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    text = f"'{value}" if _FORMULA.match(value) else value
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def lines(rows: Iterable[Sequence[Any]]) -> str:
    return "".join(",".join(map(cell, row)) + "\r\n" for row in rows)


def header(names: Sequence[str]) -> str:
    return BYTE_ORDER_MARK + lines([names])
