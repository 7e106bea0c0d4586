"""A writer that is killed in the middle of a file leaves nothing for good."""

import os

from marginscope_backend.store import checkpoints, datasets, jobs
from tests.jobs.test_protocol import CPU, submit, write


def test_half_written_checkpoints_and_data_sets_are_removed(sqlite_store, monkeypatch):
    store = sqlite_store
    submit(store)
    claim = write(store, jobs.claim, "worker", CPU)
    root, left = store.settings.home / "artifacts", []
    monkeypatch.setattr(os, "fsync", lambda _: left.extend(set(root.rglob("*.partial")) - set(left)))
    long_ago = "datasets/1000000000-0a.safetensors"
    for key in (checkpoints.key_for(claim.run_id, 1, claim), long_ago):
        store.artifacts.put(key, b"content")
        (root / key).rename(left[-1])
    assert len(left) == 2
    checkpoints.tidy(store, claim)
    datasets.collect_garbage(store)
    assert not any(path.exists() for path in left)
