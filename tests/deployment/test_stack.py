"""The compose file's own commands on real PostgreSQL, Redis and S3, and what goes wrong there."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from sqlalchemy import text

from marginscope_backend.settings import Settings
from marginscope_backend.store import Store, checkpoints
from tests.access.relays import behind_nginx
from tests.browser.charts import download, figure, lines, table
from tests.browser.specs import HOSTILE_NAME
from tests.browser.test_forms import field, fill_in
from tests.browser.test_runs_page import act, confirm
from tests.data.samples import idx_files
from tests.deployment.compose import LocalCompose
from tests.faults.test_imports import outcome
from tests.support import faults
from tests.support.accounts import status_for_another_account
from tests.support.addresses import REFUSING
from tests.support.faults import fingerprint, log_of, run_row, small_spec, the, wait_for_end
from tests.support.needs import eventually
from tests.support.services import S3, Postgres

SPEC = small_spec(epochs=30)
SETTINGS = {
    "MARGINSCOPE_ARTIFACT_URL": "s3://runs/lab",
    "MARGINSCOPE_CHECKPOINT_SECONDS": "0",
    "MARGINSCOPE_CORES": "1",
    "MARGINSCOPE_LEASE_PASSES": "8",
}


@pytest.fixture(scope="module")
def lab(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    request.addfinalizer((s3 := S3(folder / "s3")).stop)
    request.addfinalizer((postgres := Postgres()).close)
    url = postgres.new_database("marginscope")
    compose = LocalCompose(folder, postgres, SETTINGS | s3.environment)
    request.addfinalizer(lambda: [service.stop() for service in reversed(compose.started)])
    redis, api = compose.redis(), compose.api()
    for demo in api.get("/runs", status="queued")["items"]:
        api.http.post(f"/runs/{demo['id']}/cancel").raise_for_status()
    # The tests read the bucket's folder, to see what arrived there.
    store = Store(Settings(home=folder, database_url=url, artifact_url=str(s3.bucket / "lab")))
    request.addfinalizer(store.close)
    lab = SimpleNamespace(
        compose=compose, api=api, store=store, postgres=postgres, redis=redis, folder=folder
    )
    lab.worker = compose.worker()
    reference = api.submit(SPEC)
    assert wait_for_end(store, reference).status == "finished", log_of(store, reference)
    lab.undisturbed = fingerprint(store, reference)
    return lab


def start_run(lab):
    run_id = lab.api.submit(SPEC)
    faults.wait_for_new_checkpoint(lab.store, run_id)
    return run_id


def assert_unharmed(lab, run_id):
    wait_for_end(lab.store, run_id)
    assert fingerprint(lab.store, run_id) == lab.undisturbed, log_of(lab.store, run_id)


def freeze(lab, processes):
    """Between transactions. Inside one, PostgreSQL would first take a minute to end it."""
    busy = text("SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL")

    def frozen_cleanly():
        for process in processes:
            process.suspend()
        with lab.store.read() as connection:
            if not connection.scalar(busy):
                return True
        for process in processes:
            process.resume()
        return False

    eventually(frozen_cleanly, "a moment between transactions")


def test_a_worker_with_a_home_of_its_own_works_through_the_database_and_s3(lab):
    assert lab.compose.is_healthy("redis")
    assert lab.compose.is_healthy("api", http_proxy=f"http://{REFUSING}", no_proxy="")
    assert lab.compose.is_healthy("worker")
    assert [worker["device"] for worker in lab.api.get("/workers")["items"]] == ["cpu"]
    assert len(lab.undisturbed["checkpoints"]) == 1
    assert not list(lab.folder.glob("*/artifacts"))


def test_an_upload_waits_in_the_bucket_and_is_imported_while_the_worker_trains(lab):
    busy = lab.api.submit(small_spec(epochs=100_000))
    lab.api.wait(busy, until=lambda run: run["status"] == "running")
    form = [("files", item) for item in (idx_files() | {"padding": bytes(3 * 2**20)}).items()]
    task = lab.api.http.post("/datasets?name=mine", files=form).json()
    assert outcome(lab.api, task)["status"] == "finished"
    eventually(lambda: not lab.store.artifacts.keys("uploads"), "the upload to be removed")
    assert lab.api.http.delete(f"/runs/{busy}").status_code == 204
    run_id = lab.api.submit({"data": {"dataset": "mine"}, "training": {"epochs": 1}})
    assert wait_for_end(lab.store, run_id).status == "finished"


def test_the_dashboard_needs_the_token_that_it_printed_and_keeps(lab):
    assert (lab.api.home / "token").read_text().strip() == lab.api.token
    assert status_for_another_account(f"{lab.api.url}/api/v1/runs") == 401
    assert status_for_another_account(f"{lab.api.url}/api/v1/runs", "--oauth2-bearer", lab.api.token) == 200


def test_a_signed_in_browser_works_through_a_tls_proxy_with_a_prefix(
    lab, open_page, expected_errors, tmp_path
):
    expected_errors.append("status of 401")
    rows = [f"{at * 7 % 11}.5,{at * 5 % 13},{'ab'[at * 7 % 11 > 5]}" for at in range(60)]
    upload = {"name": "far.csv", "mimeType": "text/csv", "buffer": "\n".join(["u,v,label", *rows]).encode()}
    with behind_nginx(lab.api.url, tmp_path, tls=True) as url:
        page = open_page(url, ignore_https_errors=True)
        page.goto(f"{url}#/data?add=true")
        page.get_by_label("Token").fill(lab.api.token)
        page.get_by_role("button", name="Sign in").click()
        page.locator("input[multiple]").set_input_files(upload)
        page.get_by_role("button", name="Upload").click()
        page.get_by_role("button", name="Add it").click()
        page.get_by_role("link", name="Train on it").click()
        fill_in(page, {"Name": HOSTILE_NAME, "Width": "8", "Epochs": "3"})
        page.get_by_role("button", name="Start the run").click()
        expect(page).to_have_url(f"{url}#/margins")
        run = lab.api.wait(lab.api.get("/runs", limit=1)["items"][0]["id"])
        assert (run["status"], run["fields"]["data.dataset"]) == ("finished", "far")
        assert lines(figure(page, "margins", until=lines)) and table(page, "margins")

        page.goto(f"{url}#/run?id={run['id']}")
        act(page, "Edit name")
        field(page, "Tags").fill("remote")
        confirm(page, "Save")
        assert lab.api.get(f"/runs/{run['id']}")["tags"] == ["remote"]
        page.get_by_role("button", name="Actions").click()
        weights = download(page, page.get_by_role("button", name="Download weights"))
        assert weights == lab.api.http.get(f"/runs/{run['id']}/weights").content
        act(page, "Delete…")
        confirm(page, "Delete")
        assert lab.api.http.get(f"/runs/{run['id']}").status_code == 404

        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["path"]) == (True, "/marginscope")
        page.get_by_role("button", name="Signed in").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in to marginscope")).to_be_visible()
        assert page.url.startswith(url) and page.context.cookies() == []


def test_a_run_that_waits_for_a_gpu_is_shown_as_unserved_and_blocks_nothing(lab):
    waiting = lab.api.submit(SPEC | {"device": "cuda"})
    assert wait_for_end(lab.store, lab.api.submit(small_spec(epochs=1))).status == "finished"
    assert lab.api.get("/workers")["unserved"] == 1
    assert lab.api.http.delete(f"/runs/{waiting}").status_code == 204


def test_deleting_a_running_run_empties_its_folder_in_the_bucket(lab):
    run_id = start_run(lab)
    assert lab.api.http.delete(f"/runs/{run_id}").status_code == 204
    wait_for_end(lab.store, lab.api.submit(small_spec(epochs=1)))
    assert lab.store.artifacts.keys(checkpoints.run_folder(run_id)) == []


def test_runs_outlast_redis_going_down_and_being_flushed(lab):
    running = start_run(lab)
    lab.redis.stop()
    assert_unharmed(lab, running)
    eventually(lambda: "Connection" in lab.worker.output, "the worker to miss Redis")
    kept = lab.api.submit(SPEC)
    lab.redis.start()
    assert_unharmed(lab, kept)
    eventually(lambda: lab.redis.client.llen("marginscope.cpu") == 0, "the worker to take wake-ups again")
    lab.redis.client.flushall()
    assert wait_for_end(lab.store, lab.api.submit(small_spec(epochs=1))).status == "finished"


def test_runs_outlast_a_restart_of_postgresql(lab):
    running = start_run(lab)
    lab.postgres.stop()
    try:
        assert lab.api.http.post("/runs", json=SPEC).status_code == 503
        assert lab.api.http.get("/health").status_code == 503
        eventually(lambda: "Waiting for the database" in lab.worker.output, "the trainer to miss PostgreSQL")
    finally:
        lab.postgres.start()
    assert_unharmed(lab, running)
    assert "Starting it again" not in lab.api.output + lab.worker.output


def test_a_frozen_worker_writes_nothing_when_it_wakes_and_a_hung_trainer_is_stopped(lab):
    run_id = start_run(lab)
    frozen = [the(lab.worker, "trainer"), the(lab.worker, "worker")]
    freeze(lab, frozen)
    try:
        second = lab.compose.worker(MARGINSCOPE_WATCHDOG_SECONDS="10")
        eventually(lambda: "Resumed" in log_of(lab.store, run_id), "the second worker to take over")
        freeze(lab, [the(second, "trainer")])
        assert_unharmed(lab, run_id)
    finally:
        for process in frozen:
            process.resume()
    log, finished = log_of(lab.store, run_id), run_row(lab.store, run_id)
    assert "Its worker stopped answering" in log
    assert "the watchdog stopped it" in log

    second.stop()
    assert wait_for_end(lab.store, lab.api.submit(small_spec(epochs=1))).status == "finished"
    assert (log_of(lab.store, run_id), run_row(lab.store, run_id)) == (log, finished)
    assert_unharmed(lab, run_id)
    assert len(lab.store.artifacts.keys(checkpoints.run_folder(run_id))) == 1
