"""Waits out a database that is away."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from marginscope_backend.store.database import UNAVAILABLE, cause_of, will_pass

log = logging.getLogger(__name__)

Result = TypeVar("Result")


def patiently(transaction: Callable[[], Result], between_tries: Callable[[], None]) -> Result:
    """Repeat until it works or `between_tries` raises.

    It must be harmless twice, since the answer to a commit can be lost.
    """
    warned = False
    while True:
        try:
            return transaction()
        except UNAVAILABLE as error:
            if not will_pass(error):
                raise
            if not warned:
                log.warning("Waiting for the database: %s", cause_of(error))
            warned = True
        between_tries()
        time.sleep(0.5)
