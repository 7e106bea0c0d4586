import pytest

import marginscope as ms


@pytest.fixture(autouse=True)
def spool(tmp_path, monkeypatch):
    monkeypatch.setenv("MARGINSCOPE_SPOOL", str(tmp_path / "spool"))
    return tmp_path / "spool"


@pytest.fixture
def client(server, monkeypatch):
    """The shared server, which trackers then report to by default."""
    from tests.tracking.training import be_patient

    be_patient(monkeypatch.setattr)
    monkeypatch.setenv("MARGINSCOPE_URL", server.url)
    with ms.Client() as client:
        yield client
