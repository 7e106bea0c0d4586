"""A real server whose worker has the device, and whose trainer is killed in the middle of a run."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch

from marginscope_backend.settings import Settings
from marginscope_backend.store import Store
from tests.support import faults
from tests.support.server import Server


def check_a_worker(device: torch.device) -> bool:
    spec = faults.small_spec("adam", epochs=200) | {"model": {"kind": "alexnet"}, "device": device.type}
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        server = Server(
            home, env={"MARGINSCOPE_CHECKPOINT_SECONDS": "0.1", "MARGINSCOPE_CUDA_GRAPHS": "true"}
        )
        cleanup.callback(server.stop)
        store = Store(Settings(home=home))
        cleanup.callback(store.close)

        undisturbed = server.wait(server.submit(spec))
        killed = server.submit(spec)
        server.wait(killed, lambda run: run["ended_at"] or (run["epoch"] or 0) >= 10)
        faults.the(server, "trainer").kill()
        server.wait(killed)

        log = faults.log_of(store, killed)
        same = faults.fingerprint(store, killed) == faults.fingerprint(store, undisturbed["id"])
        passed = (
            same and undisturbed["status"] == "finished" and f"on {device.type}" in log and "Resumed" in log
        )
        outcome = "ends bit-identical" if same else "ends with other numbers"
        print(f"{'' if passed else 'FAILED '}worker: a killed run {outcome}. Its log:\n{log}")
    return passed
