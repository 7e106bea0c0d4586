"""The client and the commands, against a real server with a real worker."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import marginscope as ms
from marginscope.client import AccessError, ServerError, frames, http
from marginscope.errors import ConflictError, NotFoundError
from tests.api.helpers import TINY
from tests.support.addresses import REFUSING
from tests.support.server import run_command


@pytest.fixture
def client(server):
    with ms.Client(server.url) as client:
        yield client


@pytest.fixture
def canned():
    """A loopback server that gives prepared answers, as a proxy or another program would."""
    answers, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(self)
            status, body = answers.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{listener.server_port}", answers, requests
        listener.shutdown()


def test_results_come_as_arrays_frames_and_reports(client):
    run = client.wait(client.submit(TINY | {"data": TINY["data"] | {"label_noise": 0.5}}))
    history, report, examples = client.history(run), client.report(run, epoch=1), client.examples(run, "test")
    assert (run["status"], run["fitted"], list(history.index)) == ("finished", False, [0, 1, 2])
    assert history.loc[1, "lipschitz"] == report["lipschitz"].value
    normalized = client.margins(run, normalizer="spectral_complexity", epoch=1)
    np.testing.assert_array_equal(normalized, report.margins("train", "spectral_complexity"))
    assert (examples.prediction != examples.label).mean() == run["test_error"]
    assert (examples.label != examples.original_label).any()
    assert client.scalars(run, "train_loss").loc[2, "train_loss"] > 0
    assert client.table(search=run["id"]).loc[run["id"], "measures.lipschitz"] == history.loc[2, "lipschitz"]
    client.delete(run)
    with pytest.raises(NotFoundError):
        client.wait(run)


def test_continuing_and_measuring_later_give_what_one_long_run_gives(client, server):
    measuring = {"measures": ["lipschitz", "path_norm_2"]}
    long = client.submit(TINY | {"training": {"epochs": 4}, "measuring": measuring})
    short = client.wait(client.submit(TINY | {"measuring": {"measures": ["lipschitz"]}}))
    continued = server.http.post(f"/runs/{short['id']}/continue", json={"epochs": 4}).json()
    client.delete(short)
    assert "path_norm_2" not in client.wait(continued)["measures"]
    server.http.post(f"/runs/{continued['id']}/measurements", json={"measures": ["path_norm_2"]})
    continued, long = client.wait([continued, long])
    assert continued["measures"] == long["measures"]
    assert client.history(continued)["lipschitz"].equals(client.history(long)["lipschitz"])
    np.testing.assert_array_equal(client.margins(continued), client.margins(long))


def test_a_sweep_longer_than_a_page_is_listed_waited_for_and_cancelled(client):
    base = TINY | {"training": {"epochs": 100_000}}
    sweep = client.submit({"base": base, "seeds": range(60)})
    try:
        with pytest.raises(TimeoutError, match="60 of 60"):
            client.wait(sweep, timeout=0)
        assert [run["id"] for run in client.runs(sweep=sweep)] == sweep["run_ids"]
        client.cancel(sweep)
        assert {run["status"] for run in client.wait(sweep)} == {"cancelled"}
    finally:
        client.delete(sweep)


def test_a_measure_beyond_float64_keeps_its_logarithm():
    huge = {"value": None, "log10": 400.0, "basis": "exact", "reason": None}
    frame = frames.of_snapshots(
        [{"epoch": 0, "train_error": None, "test_error": None, "measures": {"R": huge}}]
    )
    assert np.isnan(frame.loc[0, "R"]) and frame.loc[0, "R.log10"] == 400


def test_submit_waits_and_its_exit_status_tells_of_a_bad_run(server, tmp_path):
    file, env = tmp_path / "sweep.json", {"MARGINSCOPE_URL": server.url}
    base = TINY | {"name": "[red]=cli", "model": {"kind": "linear", "depth": 4, "width": 8}}
    file.write_text(json.dumps({"base": base, "grid": {"training.learning_rate": [1e-3, 1e6]}}))
    mixed = run_command("submit", file, "--wait", env=env)
    assert mixed.returncode == 1 and "diverged  [red]=cli" in mixed.stderr and "1 of 2" in mixed.stderr
    good = run_command("submit", "-", "--wait", env=env, input=json.dumps(base))
    assert good.returncode == 0, good.stderr

    listed = run_command("runs", "[red]=cli", "--status", "finished", "--column", "lipschitz", env=env)
    assert [line.split()[-1] for line in listed.stdout.splitlines()[1:]] == [
        good.stdout.strip(),
        mixed.stdout.split()[0],
    ]
    refused = run_command("submit", "-", env=env, input="data: {dataset: digits, train_size: 1e4}")
    assert refused.returncode == 1 and "data.train_size: train_size is 10,000" in refused.stderr


def test_the_address_and_token_come_from_the_environment(canned, monkeypatch):
    address, answers, requests = canned
    monkeypatch.setenv("MARGINSCOPE_URL", f"{address}/lab/scope/?view=margins#top")
    monkeypatch.setenv("MARGINSCOPE_TOKEN", "secret\n")
    answers.append((200, '{"items": [], "total": 0}'))
    assert ms.Client().table().empty
    assert requests[0].path.startswith("/lab/scope/api/v1/runs?")
    assert requests[0].headers["Authorization"] == "Bearer secret"


def test_failures_name_their_cause(canned):
    address, answers, _ = canned
    for answer, kind, words in [
        ((401, ""), AccessError, "needs a token"),
        ((200, "<html>"), ServerError, "does not answer like a marginscope"),
        ((404, '{"detail": "Not Found"}'), ServerError, "Check the address"),
        ((503, '{"detail": "The database is away."}'), ServerError, "database is away"),
    ]:
        answers.append(answer)
        with pytest.raises(kind, match=words):
            ms.Client(address).runs()
    with pytest.raises(ServerError, match=rf"No server answers at http://{REFUSING} .*marginscope serve"):
        ms.Client(f"http://me:password@{REFUSING}").runs()


def test_a_submission_whose_answer_is_lost_is_sent_again_with_its_key(canned, monkeypatch):
    address, answers, requests = canned
    monkeypatch.setattr(http, "_RETRY_PAUSES", (0,))
    answers += [(502, "<html>"), (201, '{"id": "made"}')]
    assert ms.Client(address).submit(TINY) == {"id": "made"}
    assert requests[0].headers["Idempotency-Key"] == requests[1].headers["Idempotency-Key"] is not None


def test_an_error_arrives_with_its_code_and_field(client):
    with pytest.raises(ms.InputError) as invalid:
        client.submit(TINY | {"data": {"dataset": "absent"}})
    assert (invalid.value.code, invalid.value.field) == ("invalid", ("data", "dataset"))
    with pytest.raises(ConflictError) as refused:
        client.cancel(client.wait(client.submit(TINY)))
    assert refused.value.code == "ended"
