"""What the API process does besides answering requests: it expires leases and wakes workers."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from marginscope_backend.background.reconciler import Reconciler
from marginscope_backend.background.waker import Waker
from marginscope_backend.store import Store
from marginscope_backend.store.database import cause_of

log = logging.getLogger(__name__)

_WAKE_SECONDS = 0.25


@contextmanager
def background_loops(store: Store) -> Iterator[None]:
    """Each has a thread of its own, so that a broker that hangs delays no lease."""
    stop = threading.Event()
    loops = {
        "Checking leases": (Reconciler(store).run_pass, store.settings.heartbeat_seconds),
        "Waking workers": (Waker(store).run_pass, _WAKE_SECONDS),
    }
    for name, (run_pass, seconds) in loops.items():
        threading.Thread(target=_repeat, args=(name, run_pass, seconds, stop), name=name, daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _repeat(name: str, run_pass: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    failing = False
    while not stop.wait(seconds):
        try:
            run_pass()
        except Exception as error:  # the loop must outlive any outage
            if not failing:
                log.warning("%s fails, and is tried again until it works: %s", name, cause_of(error))
            failing = True
        else:
            if failing:
                log.warning("%s works again.", name)
            failing = False
