"""The server's side of tracking, with messages in every order."""

import itertools
import time
import uuid
from datetime import UTC, datetime, timedelta

from marginscope_backend.store import tracked
from marginscope_backend.store.leases import Leases
from tests.api.helpers import refusal, report_with, submit

NOW = datetime.now(UTC)


class Process:
    """Sends what a tracker would. Its snapshots carry `minute` as weight_norm, to tell whose they are."""

    def __init__(self, api, run_id=None, minute=1, **info):
        self.api, self.run_id, self.minute = api, run_id or str(uuid.uuid4()), minute
        started_at = (NOW + timedelta(minutes=minute)).isoformat()
        self.info = {"id": str(uuid.uuid4()), "started_at": started_at, "name": "mine"} | info

    def post(self, clock=None, **parts):
        params = {"clock": clock} if clock else {}
        return self.api.post(
            f"/runs/{self.run_id}/tracking", json={"tracker": self.info} | parts, params=params
        )

    def send(self, **parts):
        response = self.post(**parts)
        assert response.status_code == 200, response.text
        return response.json()

    def snapshot(self, epoch, assumed_init=None):
        report = report_with(n=4, weight_norm=self.minute, distance_from_init=1.0).to_dict()
        snapshot = {"epoch": epoch, "report": report, "assumed_init": assumed_init}
        return self.send(snapshot=snapshot, scalars={"loss": [[epoch, self.minute]]})

    def end(self, status="finished"):
        self.send(ending={"status": status, "time": NOW.isoformat()})

    def get(self, part=""):
        return self.api.get(f"/runs/{self.run_id}{part}").json()

    def history(self, name="weight_norm"):
        return [(shot["epoch"], shot["measures"][name]["value"]) for shot in self.get("/snapshots")["items"]]


def test_messages_that_come_twice_count_once(api):
    process = Process(api, config={"lr": 0.1}, tags=["a"], epochs=5)
    for _ in range(2):
        process.send()
        process.snapshot(0.5)
        process.snapshot(1)
        process.end()
    process.send()
    run = process.get()
    assert (run["status"], run["source"], run["epoch"], run["epochs"]) == ("finished", "tracked", 1, 5)
    assert process.history() == [(0.5, 1), (1, 1)]
    assert process.get("/log")["text"].count("finished") == 1
    assert api.get("/runs", params={"filter": "lr:eq:0.1", "tag": "a"}).json()["items"] == [run]


def test_a_resumed_run_has_one_history_whichever_process_is_heard_first(api):
    epochs = {1: (1, 2, 3, 4, 6), 2: (3, 4, 5), 3: (5,)}
    for order in itertools.permutations(epochs):
        run_id = str(uuid.uuid4())
        for minute in order:
            process = Process(api, run_id, minute)
            for epoch in epochs[minute]:
                process.snapshot(epoch)
            process.end("finished" if minute == 3 else "failed")
        expected = [(1, 1), (2, 1), (3, 2), (4, 2), (5, 3)]
        assert process.history() == list(map(tuple, process.get("/scalars")["loss"])) == expected
        assert (process.get()["status"], process.get()["epoch"]) == ("finished", 5)


def test_epoch_zero_at_every_start_cuts_nothing_off(api):
    epochs = {1: (0, 1, 2, 3), 2: (0, 3, 4), 3: (0,)}
    for order in itertools.permutations(epochs):
        run_id = str(uuid.uuid4())
        for minute in order:
            digest = str(minute) * 64
            process = Process(api, run_id, minute, init_digest=digest)
            for epoch in epochs[minute]:
                process.snapshot(epoch, assumed_init=digest)
        expected = [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
        assert process.history() == list(map(tuple, process.get("/scalars")["loss"])) == expected
        assert [value for _, value in process.history("distance_from_init")] == [1, 1, 1, None, None]


def test_adding_to_a_finished_run_cuts_nothing_off(api):
    first = Process(api)
    first.snapshot(10)
    first.end()
    api.patch(f"/runs/{first.run_id}", json={"name": "renamed"})
    Process(api, first.run_id, 2).snapshot(5)
    assert first.history() == [(5, 2), (10, 1)]
    assert (first.get()["status"], first.get()["name"]) == ("running", "renamed")


def test_a_checkpoint_never_passes_for_the_initial_weights(api):
    initial, checkpoint = "0" * 64, "1" * 64
    for order in itertools.permutations([(1, initial), (2, checkpoint)]):
        run_id = str(uuid.uuid4())
        for minute, digest in order:
            process = Process(api, run_id, minute, init_digest=digest)
            receipt = process.snapshot(minute, assumed_init=digest)
        assert receipt["init_digest"] == initial
        assert process.history("distance_from_init") == [(1, 1.0), (2, None)]
        assert process.history() == [(1, 1), (2, 2)]
        assert process.get("/bounds")["bartlett_init"]["basis"] == "unavailable"


def test_a_wrong_clock_does_not_keep_the_lead(api):
    ahead = Process(api, minute=600)
    ahead.send(clock=time.time() + 600 * 60, scalars={"loss": [[1, 600]]})
    Process(api, ahead.run_id, minute=10).send(scalars={"loss": [[1, 10]]})
    assert ahead.get("/scalars") == {"loss": [[1, 10]]}


def test_a_silent_run_is_lost_until_it_reports_again(api, store):
    silent, alive, leases = Process(api), Process(api), Leases(passes=2)
    silent.send()
    assert api.post(f"/runs/{silent.run_id}/cancel").status_code == 409
    statuses = []
    for _ in range(3):
        alive.send()
        with store.write() as connection:
            tracked.mark_lost(connection, leases)
        statuses.append(silent.get()["status"])
    assert (statuses, alive.get()["status"]) == (["running", "running", "lost"], "running")
    silent.send()
    assert (silent.get()["status"], silent.get()["reason"]) == ("running", None)


def test_a_deleted_run_stays_deleted_until_a_new_process_takes_its_id(api):
    old = Process(api)
    old.snapshot(1)
    api.delete(f"/runs/{old.run_id}")
    assert old.snapshot(2)["deleted"]
    assert api.get("/runs").json()["total"] == 0
    Process(api, old.run_id, 2).snapshot(1)
    assert old.snapshot(3)["deleted"]
    assert old.history() == [(1, 2)]


def test_a_logged_value_never_passes_for_a_measured_one(api):
    process = Process(api)
    process.send(scalars={"train_error": [[1, 0.5]], "loss": [[1, None]]})
    assert process.get("/scalars") == {"logged_train_error": [[1, 0.5]], "loss": [[1, None]]}


def test_bad_messages_change_nothing(api):
    assert Process(api, submit(api)).post().status_code == 409
    short = report_with(n=4).to_dict()
    short["examples"]["train"]["labels"].pop()
    noted = report_with(n=4).to_dict() | {"notes": ["\0"]}
    for response, place in [
        (Process(api).post(snapshot={"epoch": 1, "report": short}), "body.snapshot.report.examples.train"),
        (Process(api).post(snapshot={"epoch": 1, "report": noted}), "body.snapshot.report.notes.0"),
        (Process(api, config={"a": "\0"}).post(), "body.tracker.config.a"),
        (Process(api, config={"a" * 3000: 1}).post(), "body.tracker.config"),
        (Process(api).post(scalars={"loss": [[-1, 0]]}), "body.scalars.loss.0.0"),
    ]:
        assert refusal(response)[0] == place
    assert api.get("/runs").json()["total"] == 1
