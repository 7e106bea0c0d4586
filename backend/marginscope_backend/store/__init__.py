"""Everything that is kept: SQL for runs and numbers, and artifacts for data sets and checkpoints."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sqlalchemy import Connection

from marginscope_backend.settings import Settings
from marginscope_backend.store import database
from marginscope_backend.store.artifacts import Artifacts


class Store:
    """Hands out transactions. Keep them short, and never open `write` inside another."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = database.make_engine(settings)
        self.artifacts = Artifacts(settings.artifact_location)
        # With SQLite's rollback journal, the threads of one process share one read lock.
        # Overlapping readers would never let go of it, and would starve the workers' writes.
        take_turns = self.engine.dialect.name == "sqlite" and not database.wal_is_safe()
        self._reading: AbstractContextManager[object] = threading.RLock() if take_turns else nullcontext()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view of the database."""
        with self._reading, self.engine.connect() as connection:
            if self.engine.dialect.name == "postgresql":
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """A transaction that commits whole, or not at all."""
        with self.engine.connect() as connection, connection.execution_options(writes=True).begin():
            yield connection

    def close(self) -> None:
        self.engine.dispose()
