"""Rebuilds summaries that another version wrote."""

from contextlib import suppress

from safetensors.numpy import load
from sqlalchemy import select, update

from marginscope.analysis.summary import SUMMARY_VERSION, Summary, summarize_margins
from marginscope.report import Split
from marginscope_backend.store import Store
from marginscope_backend.store.database import UNAVAILABLE
from marginscope_backend.store.tables.snapshots import margins, summaries


def rebuild_summary(store: Store, run_id: str, epoch: float, split: Split) -> Summary | None:
    """From the stored margins, or None if those have gone meanwhile."""
    key = {"run_id": run_id, "epoch": epoch, "split": split}
    with store.read() as connection:
        arrays = connection.scalar(select(margins.c.arrays).filter_by(**key))
    if arrays is None:
        return None
    content = summarize_margins(load(arrays)["margins"]).to_bytes()
    # Keeping it only saves work. The condition spares a snapshot that was replaced since the read,
    # and the summary of a newer installation that shares this database.
    older = update(summaries).filter_by(**key).where(summaries.c.version < SUMMARY_VERSION)
    with suppress(*UNAVAILABLE), store.write() as connection:
        connection.execute(older.values(version=SUMMARY_VERSION, content=content))
    return Summary.from_bytes(content)
