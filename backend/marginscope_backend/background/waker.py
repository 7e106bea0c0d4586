"""Wakes idle workers while work is queued. Requests never publish, so an absent broker loses nothing."""

from collections import Counter

from kombu import Connection
from kombu.exceptions import ChannelError

from marginscope_backend.store import Store, broker, jobs, workers


class Waker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._celery = broker.make_celery(store.settings)

    def run_pass(self) -> None:
        wanted = self._wake_ups_wanted()
        if not wanted:
            return
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for device, count in wanted.items():
                queue = broker.queue_for(device)
                if _is_empty(connection, queue):
                    for _ in range(count):
                        self._celery.send_task(broker.WORK_TASK, queue=queue, connection=connection)

    def _wake_ups_wanted(self) -> dict[str, int]:
        with self._store.read() as connection:
            queued = Counter(jobs.queued_by_device(connection))
            if not queued:
                return {}
            idle = Counter(worker.device for worker in workers.alive(connection) if worker.run_id is None)
            takeable = {
                kind: sum(queued[d] for d in workers.devices_served(connection, kind)) for kind in idle
            }
        return {kind: min(idle[kind], count) for kind, count in takeable.items() if count}


def _is_empty(connection: Connection, queue: str) -> bool:
    try:
        return connection.default_channel.queue_declare(queue, passive=True).message_count == 0
    except ChannelError:  # Redis keeps no key for an empty queue
        return True
