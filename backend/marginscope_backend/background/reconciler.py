"""Notices jobs, workers and tracked runs that have gone silent."""

from marginscope_backend.store import Store, jobs, tracked, workers
from marginscope_backend.store.leases import Leases


class Reconciler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs = Leases(store.settings.lease_passes)
        self._workers = Leases(store.settings.lease_passes)
        self._tracked = Leases(store.settings.lost_passes)

    def run_pass(self) -> None:
        with self._store.write() as connection:
            jobs.expire_leases(connection, self._jobs)
            workers.expire(connection, self._workers)
        with self._store.write() as connection:
            tracked.mark_lost(connection, self._tracked)
