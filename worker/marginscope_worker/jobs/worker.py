"""A worker process: Celery's consumer, with one task that takes no arguments."""

import logging
import os
import signal
import socket
import threading
from contextlib import suppress

from marginscope_backend.settings import Settings
from marginscope_backend.store import Store, broker, workers
from marginscope_backend.store.database import UNAVAILABLE
from marginscope_worker.jobs import processes
from marginscope_worker.jobs.devices import Seat
from marginscope_worker.jobs.supervisor import Supervisor

log = logging.getLogger(__name__)

_LOOK_SECONDS = 60.0


def run_worker(settings: Settings, seat: Seat, worker_id: str) -> None:
    """Runs until SIGTERM, or until its parent is gone."""
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    processes.when_orphaned(stopping.set)
    processes.configure_logging()
    store = Store(settings)
    supervisor = Supervisor(store, seat, worker_id, stopping)
    identity = workers.Identity(worker_id, socket.gethostname(), seat.kind, seat.device_name, seat.threads)
    threading.Thread(
        target=_stay_listed, args=(store, identity, supervisor, stopping), name="presence"
    ).start()
    threading.Thread(target=_look_unwoken, args=(supervisor, stopping), name="look", daemon=True).start()
    try:
        _consume(settings, seat, worker_id, supervisor)
    finally:
        stopping.set()


def _consume(settings: Settings, seat: Seat, worker_id: str, supervisor: Supervisor) -> None:
    app = broker.make_celery(settings)

    @app.task(name=broker.WORK_TASK)
    def work() -> None:
        supervisor.work()

    app.set_current()
    app.WorkController(
        hostname=f"marginscope@{worker_id}",
        pool_cls="solo",
        concurrency=1,
        # The event loop can miss that Redis went away, and then never consumes again.
        use_eventloop=False,
        queues=[broker.queue_for(seat.kind)],
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    ).start()


def _look_unwoken(supervisor: Supervisor, stopping: threading.Event) -> None:
    """So that a broker that stays away slows the queue, and does not stop it."""
    while not stopping.wait(_LOOK_SECONDS):
        try:
            supervisor.work()
        except Exception:
            log.exception("Looking for work failed.")


def _stay_listed(
    store: Store, identity: workers.Identity, supervisor: Supervisor, stopping: threading.Event
) -> None:
    try:
        while not stopping.is_set():
            with suppress(*UNAVAILABLE), store.write() as connection:
                workers.heartbeat(connection, identity)
            stopping.wait(2 * store.settings.heartbeat_seconds)
    finally:
        stopping.set()
        supervisor.close()
        with suppress(Exception), store.write() as connection:
            workers.remove(connection, identity.id)
        # Celery holds only wake-ups, and its own shutdown can wait for ever on an absent broker.
        os._exit(0)
