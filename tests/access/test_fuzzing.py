"""Requests generated from the OpenAPI document, valid or not, never end in a 5xx."""

import pytest
import schemathesis
from hypothesis import HealthCheck, settings
from schemathesis.checks import not_a_server_error

from tests.support.server import Server


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    """A server with one trained run, and no worker to train what the fuzzer submits."""
    from tests.stored.homes import newest_home, unpack

    server = Server(unpack(newest_home(), tmp_path_factory.mktemp("home")), "--workers", 0)
    server.run_ids = [run["id"] for run in server.get("/runs")["items"]]
    yield server
    server.stop()


@pytest.fixture(scope="module")
def document(fuzzed):
    return schemathesis.openapi.from_url(f"{fuzzed.url}/openapi.json", timeout=120)


schema = schemathesis.pytest.from_fixture("document")


@schema.parametrize()
@settings(
    max_examples=8, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
def test_no_request_ends_in_a_server_error(case, fuzzed):
    case.call_and_validate(checks=[not_a_server_error], timeout=120)
    # A made-up id stops at the 404, so the same request goes to a stored run too.
    if case.method.upper() != "DELETE":
        if "run_id" in (case.path_parameters or {}):
            case.path_parameters["run_id"] = fuzzed.run_ids[-1]
        elif case.path.startswith("/api/v1/compare"):
            case.query = {**(case.query or {}), "run": fuzzed.run_ids}
        else:
            return
        case.call_and_validate(checks=[not_a_server_error], timeout=120)
