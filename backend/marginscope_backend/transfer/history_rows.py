"""Whole histories, made ready before the transaction that stores them.

On SQLite a transaction keeps all other writers out, so it should do nothing but insert.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import IO, Any

from sqlalchemy import Connection, LargeBinary, insert

from marginscope.data.files.member import Member, spool
from marginscope.report import Report
from marginscope_backend.store import reports
from marginscope_backend.store.tables import metadata

_BYTES_AT_ONCE = 2**25


def stage_history(snapshots: Iterable[tuple[float, Report]], scratch: IO[bytes]) -> Member:
    """The snapshots' rows, kept in `scratch` so that memory stays small."""

    def staged(value: Any) -> Any:
        return [spool("", [value], scratch).offset, len(value)] if isinstance(value, bytes) else value

    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    staged_sets: set[str] = set()
    for epoch, report in snapshots:
        for table, of_table in reports.snapshot_rows(epoch, reports.pack(report)).items():
            new = [row for row in of_table if row.get("digest") not in staged_sets]
            staged_sets.update([row["digest"] for row in new if "digest" in row])
            rows[table.name] += [{name: staged(value) for name, value in row.items()} for row in new]
    return spool("history", [json.dumps(rows).encode()], scratch)


def insert_history(connection: Connection, run_id: str, staged: Member) -> None:
    """Give a run that has no snapshot those that `stage_history` made ready."""
    for table_name, rows in json.loads(staged.read()).items():
        table = metadata.tables[table_name]
        blobs = [column.name for column in table.c if isinstance(column.type, LargeBinary)]
        batch, size = [], 0
        for row in rows:
            contents = {name: Member("", staged.holder, *row[name]).read() for name in blobs}
            batch.append(row | contents | {"run_id": run_id})
            size += sum(map(len, contents.values()))
            if size > _BYTES_AT_ONCE:
                connection.execute(insert(table), batch)
                batch, size = [], 0
        if batch:
            connection.execute(insert(table), batch)
    reports.refresh_run(connection, run_id)
