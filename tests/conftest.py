"""Shared fixtures. They import what they use, so that a library test starts quickly."""

import atexit
import gc
import os
import re
import shutil
import sys
import tempfile

import pytest

from tests.support.addresses import REFUSING
from tests.support.needs import need

# The tests run side by side with real workers, on as few as two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in [name for name in os.environ if name.startswith("MARGINSCOPE_")]:
    del os.environ[name]
os.environ["MARGINSCOPE_DATA_MIRROR"] = f"http://{REFUSING}"
# Servers leave their keys there, and those that the tests kill cannot remove them.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="marginscope-state-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)


# What starts a process, or leads to one that does.
_SLOW_FIXTURES = {"server", "start_server", "chromium", "postgres", "redis_server"}
# These start servers of their own, or take seconds in all.
_SLOW_FILES = re.compile(
    r"tests/(studies|stored|device)/|/test_(fuzzing|owner|private_folders|proxy|token_scope|serve|leftovers"
    r"|messages|random_architectures|regularizers|attacks|sharpness)\.py"
)


def pytest_itemcollected(item):
    """`make test-fast` leaves out what is marked slow. A test that needs a server or a browser always is."""
    if _SLOW_FILES.search(item.nodeid):
        item.add_marker("slow")
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if _SLOW_FIXTURES & set(item.fixturenames) or parameters.get("store") == "postgresql":
        item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk everything that the tests imported


@pytest.fixture(autouse=True)
def without_known_norms():
    """Seeded tests draw the same weights, and each should iterate for itself."""
    if known_norms := sys.modules.get("marginscope.network.known_norms"):
        known_norms.forget()


def open_store(home, database_url=None):
    from marginscope_backend.settings import Settings
    from marginscope_backend.store import Store
    from marginscope_backend.store.migrations import migrate

    home.mkdir(exist_ok=True)
    store = Store(Settings(home=home, database_url=database_url))
    migrate(store)
    return store


@pytest.fixture(scope="session")
def postgres():
    from tests.support.services import Postgres

    service = Postgres()
    yield service
    service.close()


@pytest.fixture(scope="session")
def postgres_store(postgres, tmp_path_factory):
    store = open_store(tmp_path_factory.mktemp("home"), postgres.new_database())
    yield store
    store.close()


@pytest.fixture
def redis_server():
    from tests.support.services import Redis

    service = Redis()
    yield service
    service.stop()


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Migrated once, since a copy costs less."""
    home = tmp_path_factory.mktemp("home")
    open_store(home).close()
    return home


@pytest.fixture
def sqlite_store(tmp_path, empty_home):
    store = open_store(shutil.copytree(empty_home, tmp_path / "home"))
    yield store
    store.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path, empty_home):
    """An empty store, once on each database."""
    from marginscope_backend.store.tables import metadata

    url = None
    if request.param == "sqlite":
        shutil.copytree(empty_home, tmp_path / "home")
    else:
        shared = request.getfixturevalue("postgres_store")
        with shared.write() as connection:
            for table in reversed(metadata.sorted_tables):
                connection.execute(table.delete())
            connection.exec_driver_sql("ALTER SEQUENCE runs_number_seq RESTART")
        url = shared.settings.database_url
    store = open_store(tmp_path / "home", url)
    yield store
    store.close()


@pytest.fixture(scope="session")
def shared_app(tmp_path_factory):
    from marginscope_backend.api.app import create_app

    return create_app(open_store(tmp_path_factory.mktemp("home")))


@pytest.fixture
def api(shared_app, store):
    """The API on `store`, in this process and without workers. Paths are relative to /api/v1."""
    from fastapi.testclient import TestClient

    shared_app.state.store = store
    with TestClient(shared_app, base_url="http://127.0.0.1/api/v1") as client:
        yield client


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real `marginscope serve` with one worker, shared by all tests."""
    from tests.support.server import Server

    running = Server(tmp_path_factory.mktemp("home"))
    yield running
    running.stop()


@pytest.fixture
def start_server(tmp_path):
    """Starts servers of the test's own, by default all on one home."""
    from tests.support.server import Server

    started = []

    def start(*args, env=None, home=tmp_path / "served"):
        started.append(Server(home, *args, env=env))
        return started[-1]

    yield start
    for running in started:
        running.stop()


@pytest.fixture(scope="session")
def chromium():
    from browsing import NO_CHROMIUM, find_chromium, open_chromium

    need(find_chromium(), NO_CHROMIUM)
    with open_chromium() as browser:
        yield browser
