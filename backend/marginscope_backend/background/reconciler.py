"""Notices jobs and workers that have gone silent."""

from marginscope_backend.store import Store, jobs, workers
from marginscope_backend.store.leases import Leases


class Reconciler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs = Leases(store.settings.lease_passes)
        self._workers = Leases(store.settings.lease_passes)

    def run_pass(self) -> None:
        with self._store.write() as connection:
            jobs.expire_leases(connection, self._jobs)
        with self._store.write() as connection:
            workers.expire(connection, self._workers)
