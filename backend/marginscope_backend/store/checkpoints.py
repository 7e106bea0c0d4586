"""Checkpoints: files among the artifacts, and the pointers in SQL that make them count."""

import posixpath
from dataclasses import dataclass

from sqlalchemy import Connection, delete, select

from marginscope_backend.store import Store
from marginscope_backend.store.database import upsert
from marginscope_backend.store.jobs import Claim
from marginscope_backend.store.tables.jobs import checkpoints
from marginscope_backend.store.tables.runs import runs


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    key: str


def run_folder(run_id: str) -> str:
    """Holds all of a run's artifacts."""
    return f"runs/{run_id}"


def key_for(run_id: str, epoch: int, writer: Claim | None = None) -> str:
    """Each attempt has names of its own, so one that lost its claim overwrites nothing."""
    job_id, attempt = (writer.job_id, writer.attempt) if writer else (0, 0)
    return f"{run_folder(run_id)}/{job_id}-{attempt}-epoch{epoch}.safetensors"


def newest_first(connection: Connection, run_id: str) -> list[Checkpoint]:
    query = select(checkpoints.c.epoch, checkpoints.c.key).where(checkpoints.c.run_id == run_id)
    return [Checkpoint(*row) for row in connection.execute(query.order_by(checkpoints.c.epoch.desc()))]


def point_to(connection: Connection, run_id: str, checkpoint: Checkpoint) -> None:
    """Call this once the file is written."""
    pointer = upsert(connection, checkpoints).values(
        run_id=run_id, epoch=checkpoint.epoch, key=checkpoint.key
    )
    connection.execute(
        pointer.on_conflict_do_update(index_elements=["run_id", "epoch"], set_={"key": checkpoint.key})
    )


def keep_only(connection: Connection, run_id: str, kept: list[Checkpoint]) -> None:
    epochs = [checkpoint.epoch for checkpoint in kept]
    connection.execute(
        delete(checkpoints).where(checkpoints.c.run_id == run_id, checkpoints.c.epoch.not_in(epochs))
    )


def tidy(store: Store, writer: Claim) -> None:
    """Remove the files of this and earlier attempts that no pointer names, but no later attempt's."""
    with store.read() as connection:
        exists = connection.execute(select(runs.c.id).where(runs.c.id == writer.run_id)).first()
        named = {checkpoint.key for checkpoint in newest_first(connection, writer.run_id)}
    if not exists:
        store.artifacts.remove(run_folder(writer.run_id))
        return
    for key in set(store.artifacts.keys(run_folder(writer.run_id))) - named:
        job_id, attempt, *_ = (*posixpath.basename(key).split("-"), "")
        if (
            job_id.isdigit()
            and attempt.isdigit()
            and (int(job_id), int(attempt)) <= (writer.job_id, writer.attempt)
        ):
            store.artifacts.remove(key)
