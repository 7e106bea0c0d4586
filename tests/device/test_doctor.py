"""`marginscope doctor`."""

from functools import partial

import pytest
from typer.testing import CliRunner

from marginscope_backend.settings import Settings
from marginscope_backend.store import server_state, workers
from marginscope_cli import diagnosis
from marginscope_cli.main import build_app
from marginscope_worker.jobs.checking import CheckOutcome
from tests.jobs.test_protocol import write
from tests.support.addresses import REFUSING
from tests.support.server import run_command


@pytest.fixture
def doctor(monkeypatch):
    """In this process, and without the seconds that a self-check takes."""
    # Kombu would keep one engine for all embedded brokers of a process.
    monkeypatch.setattr("kombu.transport.sqlalchemy.Channel._engines", {})
    monkeypatch.setattr(diagnosis, "find_gpus", lambda: ([], []))
    monkeypatch.setattr(diagnosis, "check_apart", lambda device: CheckOutcome("It agrees."))

    def run(home, **settings):
        env = {f"MARGINSCOPE_{name.upper()}": value for name, value in settings.items()}
        result = CliRunner().invoke(build_app(), ["doctor", "--home", str(home)], env=env)
        faults = [line[6:].partition(":")[0] for line in result.output.splitlines() if line[:5] == "FAULT"]
        assert result.exit_code == bool(faults) and result.output.endswith("found.\n"), result
        return result.output, faults

    return run


@pytest.mark.slow
def test_it_needs_no_server_and_makes_nothing(tmp_path):
    result = run_command("doctor", "--home", tmp_path / "new", "--device", "cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ok    Self-check of cpu: A training step and its measures agree" in result.stdout
    assert ", Python 3." in result.stdout and "torch 2." in result.stdout
    assert not any(tmp_path.iterdir())


def test_it_finds_a_running_server_sound(doctor, server):
    output, faults = doctor(server.home)
    assert not faults and "They are the server's" in output and "The embedded one answers" in output
    assert (server.home / "token").read_text().strip() not in output
    assert not list((server.home / "artifacts").glob("doctor*"))


def test_it_finds_other_artifacts_and_a_failed_worker(doctor, store, redis_server, tmp_path):
    server_state.mark_artifacts(store)
    given = {"database_url": store.settings.database_url, "broker_url": redis_server.url}
    output, faults = doctor(store.settings.home, **given)
    assert not faults and "Redis answers" in output and "this version's schema" in output
    described = {"host": "lab", "device": "cuda", "device_name": "GPU", "threads": 1}
    write(store, partial(workers.heartbeat, **described, self_check="failed", self_check_detail="Off."), "w")
    output, faults = doctor(store.settings.home, **given, artifact_url=str(tmp_path))
    assert faults == ["Artifacts", "Workers"] and "on lab with GPU failed its self-check. Off." in output


def test_it_finds_damaged_files_and_a_bad_driver(doctor, tmp_path, monkeypatch):
    for name in ("marginscope.db", "broker.db", "artifacts"):
        (tmp_path / name).write_text("Something else. " * 100)
    monkeypatch.setattr(diagnosis, "find_gpus", lambda: ([], ["The driver is too old."]))
    monkeypatch.setattr(diagnosis, "check_apart", lambda device: CheckOutcome("Off.", "wrong_numbers"))
    faults = doctor(tmp_path)[1]
    assert faults == ["Database", "Broker", "Artifacts", "PyTorch warns", "Self-check of cpu"]


def test_a_fault_of_the_artifacts_is_not_the_databases(doctor, tmp_path):
    assert doctor(tmp_path, artifact_url="nothing://runs")[1] == ["Artifacts"]


@pytest.mark.parametrize("password", ["hunter2", "hunter2%2Fswordfish", "hunter2/swordfish"])
def test_it_prints_no_secret(doctor, tmp_path, password):
    output, faults = doctor(
        tmp_path,
        token="swordfish-a",
        read_token="swordfish-b",
        database_url=f"postgresql://me:{password}@{REFUSING}/runs?sslpassword=swordfish",
        broker_url=f"redis://:{password}@{REFUSING}/0",
        artifact_url=f"nothing://me:{password}@{REFUSING}/runs",
        data_mirror=f"http://{REFUSING}/?signature=swordfish",
    )
    assert faults == ["Database", "Broker", "Artifacts"]
    assert "MARGINSCOPE_DATABASE_URL=postgresql://(hidden)" in output
    assert "hunter2" not in output and "swordfish" not in output, output


def test_pieces_of_secrets_are_hidden_in_any_message(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "abcd+efgh")
    settings = Settings(database_url="postgresql://me:One@two%21@db/runs?host=/run/pg&password=three")
    text = "host 'two!@db' or one at /run/pg, three, abcd+efgh, someone"
    assert diagnosis.without_secrets(text, settings) == "host '***@db' or *** at /run/pg, ***, ***, someone"
