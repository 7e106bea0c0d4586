"""`marginscope serve` as a user meets it."""

import socket
from pathlib import Path

import psutil
import pytest
from joblib import cpu_count

from marginscope_backend.settings import Settings
from marginscope_backend.store import Store, server_state
from marginscope_worker.jobs.devices import plan_seats, share
from tests.support.addresses import REFUSING
from tests.support.needs import eventually
from tests.support.server import run_command

SMALL = {"data": {"dataset": "digits", "train_size": 200, "test_size": 50}, "model": {"width": 16}}


def one_line_refusal(*args, env=None):
    result = run_command(*args, env=env, timeout=120)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def test_a_busy_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in one_line_refusal("serve", "--home", tmp_path, "--port", port)


def test_a_home_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "Cannot write to" in one_line_refusal("serve", "--home", tmp_path / "file" / "home", "--port", 0)


def test_a_second_server_on_one_home_is_refused(server):
    assert "Another server uses" in one_line_refusal("serve", "--home", server.home, "--port", 0)


def test_an_absent_database_is_named_without_its_password(tmp_path):
    env = {"MARGINSCOPE_DATABASE_URL": f"postgresql://me:hunter2@{REFUSING}/runs"}
    message = one_line_refusal("serve", "--home", tmp_path, "--port", 0, env=env)
    assert "Cannot open the database" in message
    assert "hunter2" not in message


def test_a_worker_finds_the_servers_artifacts_or_refuses_to_start(server, tmp_path):
    url = f"sqlite:///{server.home}/marginscope.db"
    followed = server_state.with_servers_artifacts(Store(Settings(home=tmp_path, database_url=url)))
    assert followed.settings.artifact_location == str(server.home / "artifacts")
    elsewhere = {"MARGINSCOPE_ARTIFACT_URL": str(tmp_path)}
    assert "cannot see the server's data" in one_line_refusal("worker", "--home", server.home, env=elsewhere)


@pytest.mark.parametrize(
    ("workers", "gpus", "cores", "seats"),
    [
        (None, [], 2, [("cpu", 1)] * 2),
        (None, [], 16, [("cpu", 4)] * 4),
        (3, [], 8, [("cpu", 2)] * 3),
        (None, ["A", "B"], 8, [("cuda:0", 4), ("cuda:1", 4)]),
    ],
)
def test_workers_share_the_machine(workers, gpus, cores, seats):
    assert [(seat.device, seat.threads) for seat in share(workers, gpus, cores)] == seats


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="Reads Linux's list of loaded libraries")
def test_only_the_trainer_loads_torch(server):
    run_id = server.submit(SMALL | {"training": {"epochs": 1}})
    assert server.wait(run_id)["status"] == "finished"
    for part in ("snapshots", "margins", "bounds"):
        server.get(f"/runs/{run_id}/{part}")
    everyone = [psutil.Process(server.process.pid), *server.descendants()]
    (with_torch,) = [
        process for process in everyone if "libtorch" in Path(f"/proc/{process.pid}/maps").read_text()
    ]
    assert with_torch.parent().ppid() == server.process.pid


def test_a_diverged_run_keeps_its_history(server):
    spec = SMALL | {"training": {"learning_rate": 1000.0, "epochs": 50}, "model": {"kind": "linear"}}
    run = server.wait(server.submit(spec))
    assert run["status"] == "diverged"
    assert "learning rate" in run["reason"]
    assert server.get(f"/runs/{run['id']}/snapshots")["items"][0]["epoch"] == 0


def test_without_a_network_a_run_fails_with_the_command_that_mends_it(server):
    run = server.wait(server.submit({"data": {"dataset": "fashion-mnist"}}))
    assert run["status"] == "failed"
    assert "marginscope data add fashion-mnist PATH" in run["reason"]


def test_a_continued_run_ends_where_one_long_run_does(server):
    short, long = (server.submit(SMALL | {"training": {"epochs": epochs}}) for epochs in (3, 6))
    server.wait(short)
    continued = server.http.post(f"/runs/{short}/continue", json={"epochs": 6}).json()
    assert continued["parent_id"] == short
    assert server.wait(continued["id"])["measures"] == server.wait(long)["measures"]


def test_further_measures_join_the_last_snapshot(server):
    run_id = server.submit(SMALL | {"training": {"epochs": 2}, "measuring": {"measures": ["weight_norm"]}})
    full = server.wait(server.submit(SMALL | {"training": {"epochs": 2}}))
    assert "lipschitz" not in server.wait(run_id)["measures"]
    assert server.http.post(f"/runs/{run_id}/measurements", json={"measures": ["lipschitz"]}).is_success
    run = server.wait(run_id, until=lambda run: run["activity"] is None)
    assert run["status"] == "finished"
    for name in ("lipschitz", "weight_norm"):
        assert run["measures"][name] == full["measures"][name]


def test_ctrl_c_stops_everything_and_the_demo_goes_on_at_the_next_start(start_server, tmp_path):
    home = tmp_path / "my runs #1 (100%?)"
    first = start_server("--demo", env={"MARGINSCOPE_CHECKPOINT_SECONDS": "0"}, home=home)
    *trained, recorded, _ = first.get("/runs")["items"]
    demo = {run["spec"]["data"]["label_noise"]: run["id"] for run in trained}
    first.http.delete(f"/runs/{recorded['id']}").raise_for_status()
    assert sorted(demo) == [0, 0.5, 1]
    first.wait(demo[0], until=lambda run: run["epoch"] >= 3)
    started = first.descendants()
    assert first.press_ctrl_c() == 0
    eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in started), "all to end")
    assert "Traceback" not in first.output

    second = start_server("--demo", home=home)
    assert second.get("/runs")["total"] == 4
    eventually(lambda: "Resumed after epoch" in str(second.get(f"/runs/{demo[0]}/log")), "the run to resume")


def test_a_run_with_small_steps_takes_one_of_its_workers_threads(start_server):
    server = start_server("--workers", 1, env={"MARGINSCOPE_CORES": "2", "OMP_NUM_THREADS": "2"})

    def threads(**training):
        spec = {"data": {"dataset": "digits", "train_size": 64}, "training": {"epochs": 1, **training}}
        return server.wait(server.submit(spec | {"device": "cpu"}))["environment"]["threads"]

    # The default MLP has 84,480 weights.
    assert [threads(batch_size=size) for size in (49, 50, 49)] == [1, min(2, cpu_count()), 1]


@pytest.mark.parametrize(("given", "threads"), [("1", 1), ("2,1", 2), ("64", 8), ("", 8), ("0", 8), ("x", 8)])
def test_a_worker_takes_no_more_threads_than_openmp_is_given(monkeypatch, given, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    monkeypatch.setattr("marginscope_worker.jobs.devices.cpu_count", lambda: 8)
    assert [seat.threads for seat in plan_seats(1, None, "cpu")] == [threads]
