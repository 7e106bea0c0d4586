"""Whole histories, made ready before the transaction that stores them.

On SQLite a transaction keeps all other writers out, so it should do nothing but insert.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import IO, Any

from sqlalchemy import Connection, LargeBinary, insert

from marginscope.analysis.summary import SUMMARY_VERSION
from marginscope.data.files.member import Member, spool
from marginscope.report import Report
from marginscope_backend.store import reports
from marginscope_backend.store.tables import snapshots as t

_BYTES_AT_ONCE = 2**25
_PARENTS_FIRST = (t.snapshots, t.measures, t.layers, t.example_sets, t.margins, t.summaries)


def stage_history(snapshots: Iterable[tuple[float, Report]], scratch: IO[bytes]) -> Member:
    """The rows that `reports.save_report` would write, kept in `scratch` so that memory stays small."""

    def blob(content: bytes) -> list[int]:
        return [spool("", [content], scratch).offset, len(content)]

    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    digests = set()
    for epoch, report in snapshots:
        at = {"epoch": epoch}
        errors = {"train_error": report.train_error, "test_error": report.test_error}
        said = {"facts": asdict(report.facts), "notes": report.notes, "margin_reason": report.margin_reason}
        rows["snapshots"].append(at | errors | said)
        for position, (name, measure) in enumerate(report.measures.items()):
            rows["measures"].append(at | vars(measure) | {"name": name, "position": position})
        for position, layer in enumerate(report.layers):
            rows["layers"].append(at | vars(layer) | {"position": position})
        for split, part in reports.pack(report).splits.items():
            digest = hashlib.sha256(part.example_set).hexdigest()
            if digest not in digests:
                digests.add(digest)
                rows["example_sets"].append({"digest": digest, "arrays": blob(part.example_set)})
            of_split = {"epoch": epoch, "split": split}
            rows["margins"].append(of_split | {"example_set": digest, "arrays": blob(part.margins)})
            rows["summaries"].append(of_split | {"version": SUMMARY_VERSION, "content": blob(part.summary)})
    return spool("history", [json.dumps(rows).encode()], scratch)


def insert_history(connection: Connection, run_id: str, staged: Member) -> None:
    """Give a run that has no snapshot those that `stage_history` made ready."""
    rows = json.loads(staged.read())
    for table in _PARENTS_FIRST:
        blobs = [column.name for column in table.c if isinstance(column.type, LargeBinary)]
        batch, size = [], 0
        for row in rows.get(table.name, ()):
            contents = {name: Member("", staged.holder, *row[name]).read() for name in blobs}
            batch.append(row | contents | {"run_id": run_id})
            size += sum(map(len, contents.values()))
            if size > _BYTES_AT_ONCE:
                connection.execute(insert(table), batch)
                batch, size = [], 0
        if batch:
            connection.execute(insert(table), batch)
    reports.refresh_run(connection, run_id)
