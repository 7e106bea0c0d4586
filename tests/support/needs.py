import os
import time

import pytest


def need(present, reason):
    """Skip where a server or browser is missing. CI installs them all, so there it is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
    return present


def eventually(probe, what, seconds=180):
    """The first true result of `probe`. The limit only ends a hang: no test is about speed."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.1)
    return result
