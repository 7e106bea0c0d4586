"""Requests generated from the OpenAPI document, valid or not, never end in a 5xx."""

import os
from contextlib import suppress

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis.checks import not_a_server_error
from schemathesis.core.control import SkipTest

from tests.stored.homes import newest_home, unpack
from tests.support.server import Server


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    """A server with trained runs, and no worker to train what the fuzzer submits."""
    server = Server(unpack(newest_home(), tmp_path_factory.mktemp("home")), "--workers", 0)
    server.run_ids = [run["id"] for run in server.get("/runs")["items"]]
    yield server
    server.stop()


def send(case, server):
    case.call_and_validate(checks=[not_a_server_error], timeout=120)
    # A made-up id stops at the 404, so the same request goes to stored runs too.
    if "run_id" in (case.path_parameters or {}) and case.method.upper() != "DELETE":
        case.path_parameters["run_id"] = server.run_ids[-1]
    elif case.path.startswith("/api/v1/compare"):
        case.query = {**(case.query or {}), "run": server.run_ids}
    else:
        return
    case.call_and_validate(checks=[not_a_server_error], timeout=120)


def test_no_request_ends_in_a_server_error(fuzzed):
    document = schemathesis.openapi.from_url(f"{fuzzed.url}/openapi.json", timeout=120)
    operations = [found.ok() for found in document.get_all_operations()]
    assert len(operations) > 40
    quick = settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", "5")),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for operation in operations:
        for mode in schemathesis.GenerationMode:

            @quick
            @given(operation.as_strategy(generation_mode=mode))
            def fuzz(case):
                send(case, fuzzed)

            # An operation that takes nothing, or any text, has no invalid request.
            with suppress(*([Unsatisfiable, SkipTest] if mode.is_negative else [])):
                fuzz()
