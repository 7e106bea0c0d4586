"""Runs, sweeps, and what describes a run."""

from sqlalchemy import Column, Double, ForeignKey, Index, Integer, String, Table, Text

from marginscope_backend.store.tables.base import (
    Json,
    Serial,
    SortedText,
    UtcTime,
    metadata,
    now,
    run_id_column,
)

sweeps = Table(
    "sweeps",
    metadata,
    Column("id", String(36), primary_key=True),
    Column("name", SortedText, nullable=False),
    Column("spec", Json, nullable=False),
    Column("created_at", UtcTime, nullable=False, default=now),
)

runs = Table(
    "runs",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", String(36), nullable=False, unique=True),
    Column("name", SortedText, nullable=False, index=True),
    Column("source", Text, nullable=False),
    Column("status", Text, nullable=False, index=True),
    Column("reason", Text),
    Column("spec", Json),
    Column("config", Json),
    Column("notes", Text, nullable=False, default=""),
    Column("sweep_id", String(36), ForeignKey("sweeps.id"), index=True),
    Column("parent_id", String(36), ForeignKey("runs.id", ondelete="SET NULL"), index=True),
    # A continued run's history up to this epoch is its parent's, and cannot be trained again from its spec.
    Column("continued_from_epoch", Integer),
    Column("data_hash", Text, index=True),
    Column("environment", Json),
    Column("epoch", Double, nullable=False, default=0.0),
    Column("activity", Text),
    # Derived from the snapshots by `reports.refresh_run`.
    Column("revision", Integer, nullable=False, default=0),
    Column("last_snapshot_epoch", Double),
    Column("first_zero_error_epoch", Double),
    Column("train_error", Double),
    Column("test_error", Double),
    Column("created_at", UtcTime, nullable=False, default=now),
    Column("started_at", UtcTime),
    Column("ended_at", UtcTime),
    sqlite_autoincrement=True,
)

run_tags = Table(
    "run_tags",
    metadata,
    run_id_column(primary_key=True),
    Column("tag", SortedText, primary_key=True, index=True),
)

# An index for filters and sorting, derived from specs, configs and last snapshots: see `fields`.
run_fields = Table(
    "run_fields",
    metadata,
    run_id_column(primary_key=True),
    Column("name", SortedText, primary_key=True),
    Column("number", Double),
    Column("text", SortedText),
    Index(None, "name", "number", "text", "run_id"),
    sqlite_with_rowid=False,
)
