import json
from concurrent.futures import ThreadPoolExecutor

from marginscope.specs import RunSpec
from tests.api.helpers import DIGITS, queued_jobs, refusal, submit

BAD_SPECS = [
    ({"data": {"dataset": "minst"}}, "body.data.dataset", "digits, mnist"),
    ({"data": {"dataset": "mnist", "train_size": 60_001}}, "body.data.train_size", "at most 60,000"),
    ({"data": {"dataset": "mnist", "test_size": 10_001}}, "body.data.test_size", "at most 10,000"),
    (DIGITS | {"training": {"lr": 0.1}}, "body.training.lr", "learning_rate"),
    (DIGITS | {"training": {"epochs": 100_001}}, "body.training.epochs", "MARGINSCOPE_MAX_EPOCHS"),
    (DIGITS | {"model": {"width": 65_536, "depth": 900}}, "body.model", "MARGINSCOPE_MAX_PARAMETERS"),
    (DIGITS | {"model": {"width": 2, "depth": 1000}}, "body.model", "1,001 layers"),
    (
        DIGITS | {"model": {"kind": "layers", "layers": [{"type": "conv", "channels": 2, "kernel": 9}]}},
        "body.model.layers.0",
        "8×8",
    ),
    (
        DIGITS | {"model": {"width": 40_000, "depth": 1}, "training": {"optimizer": "kfac"}},
        "body.training.optimizer",
        "at most 32,768",
    ),
    (DIGITS | {"name": "a\0b"}, "body.name", "one line"),
    (DIGITS | {"name": "a\ud800"}, "body.name", "nicode"),
    (DIGITS | {"training": {"learning_rate": float("nan")}}, "body.training.learning_rate", "finite"),
]


def test_a_submitted_run_is_queued_with_every_default(api, store):
    response = api.post("/runs", json=DIGITS)
    run = response.json()
    assert response.status_code == 201
    assert run["spec"] == RunSpec.model_validate(DIGITS).model_dump(mode="json")
    assert (run["status"], run["source"], run["number"], run["fitted"]) == ("queued", "worker", 1, None)
    assert (run["fields"]["training.learning_rate"], run["epochs"]) == (0.01, 100)
    assert api.get(f"/runs/{run['id']}").json() == run
    assert queued_jobs(store) == 1


def test_a_bad_spec_names_its_field_and_queues_nothing(api, store):
    for spec, place, words in BAD_SPECS:
        response = api.post("/runs", content=json.dumps(spec), headers={"Content-Type": "application/json"})
        found_place, message = refusal(response)
        assert found_place.startswith(place) and words in message, (found_place, message)
    assert (api.get("/runs").json()["total"], queued_jobs(store)) == (0, 0)


def test_a_key_makes_one_run_and_refuses_another_request(api):
    key = {"Idempotency-Key": "first"}
    first = api.post("/runs", json=DIGITS, headers=key)
    again = api.post("/runs", json=DIGITS | {"seed": 0}, headers=key)
    assert (again.status_code, again.json()["id"]) == (201, first.json()["id"])
    assert api.post("/runs", json=DIGITS | {"seed": 1}, headers=key).status_code == 409
    assert api.post("/sweeps", json={"base": DIGITS}, headers=key).status_code == 409
    assert submit(api) != submit(api)
    assert api.get("/runs").json()["total"] == 3


def test_a_refused_request_does_not_use_up_its_key(api):
    key = {"Idempotency-Key": "first"}
    assert api.post("/runs", json={"data": {"dataset": "nothing"}}, headers=key).status_code == 422
    assert api.post("/runs", json=DIGITS, headers=key).status_code == 201


def test_racing_requests_with_one_key_make_one_run(api, store):
    def post(_):
        return api.post("/runs", json=DIGITS, headers={"Idempotency-Key": "race"})

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(post, range(8)))
    assert {response.status_code for response in responses} == {201}
    assert len({response.json()["id"] for response in responses}) == queued_jobs(store) == 1
