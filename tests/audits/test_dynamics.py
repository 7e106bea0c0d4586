"""Each example's history, from workers, trackers, snapshots and imported logits."""

import io
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import marginscope as ms
from marginscope.catalog.quantities import DYNAMICS
from marginscope.data import prepare
from marginscope.data.labels import similar_classes
from marginscope.specs import DataSpec
from marginscope_worker.training import train
from marginscope_worker.training.checkpoints import Progress, write_checkpoint
from marginscope_worker.training.dynamics import TrainingPass
from tests.studies.tiny import train_queued
from tests.tracking.conftest import client, spool  # noqa: F401
from tests.tracking.training import AWAY, TEST, TRAIN, new_model, step
from tests.training.support import (
    CPU,
    checkpoints,
    data_of,
    digits,
    flat,
    run,
    tiny_spec,
    trained,
    trainer_of,
)


def naive(logits, labels, weights=None):
    """`logits` is epochs × examples × classes."""
    logits, own = np.asarray(logits, np.float64), np.eye(np.shape(logits)[2], dtype=bool)[labels]
    margins = logits[:, own] - np.where(own, -np.inf, logits).max(2)
    p, right = np.exp(logits[:, own]) / np.exp(logits).sum(2), margins > 0
    confidence = np.average(p, 0, weights)
    return {
        "aum": np.average(margins, 0, weights),
        "confidence": confidence,
        "variability": np.sqrt(np.average((p - confidence) ** 2, 0, weights)),
        "forgetting": np.where(right.any(0), (right[:-1] & ~right[1:]).sum(0), np.nan),
    }


def assert_matches(read, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(np.ma.filled(read(name), np.nan), values, atol=2e-5, err_msg=name)


def reader(api, run_id):
    return lambda name: np.array(api.get(f"/runs/{run_id}/per-example/{name}").json()["values"], float)


@pytest.mark.parametrize("optimizer", ["sgd", "kfac"])
def test_a_worker_follows_the_logits_of_its_training_pass(optimizer):
    spec = tiny_spec(
        data={"label_noise": 0.3}, training={"optimizer": optimizer, "epochs": 6, "learning_rate": 0.3}
    )
    trainer, seen = trainer_of(spec), []
    trainer.model.register_forward_hook(lambda _, x, logits: seen.append((x[0].detach(), logits.detach())))
    for _ in range(6):
        trainer.run_epoch(lambda epoch: None)
    x, logits = (torch.cat(parts).reshape(6, 64, -1) for parts in zip(*seen, strict=True))
    places = torch.cdist(trainer.train[0].reshape(1, 64, -1).expand(6, -1, -1), x).argmin(2)
    expected = naive(
        torch.stack([own[at] for own, at in zip(logits, places, strict=True)]), data_of(spec).train.y
    )
    assert np.nanmax(expected["forgetting"]) > 0 and np.isnan(expected["forgetting"]).any()
    assert_matches(run(spec)[-1].report.per_example, expected)


def test_following_changes_no_weight(monkeypatch):
    followed = flat(trained(tiny_spec()).model)
    monkeypatch.setattr(TrainingPass, "suits", lambda spec: False)
    assert torch.equal(followed, flat(trained(tiny_spec()).model))


def test_a_resumed_run_has_the_same_history_and_an_old_checkpoint_says_what_it_lacks():
    spec = tiny_spec(data={"threshold_round": 1}, training={"flip": True})
    whole, saved = run(spec)[-1].report, checkpoints(spec)[1]
    assert run(spec, resume=saved)[-1].report == whole
    assert "epochs 1 to 3, with its random crops or flips" in whole.facts.dynamics
    old = {
        name: own for name, own in safetensors.torch.load(saved).items() if not name.startswith("dynamics.")
    }
    resumed = run(spec, resume=write_checkpoint(old, Progress(epoch=1, steps=4)))[-1].report
    assert (resumed.margins() == whole.margins()).all()
    assert "epochs 2 to 3" in resumed.facts.dynamics and "kept nothing" in resumed.facts.dynamics


def test_only_the_newest_snapshot_stores_them_and_mixup_falls_back_on_snapshots(api, store):
    specs = (tiny_spec(measuring={"snapshots": 4}, training={"mixup": mixup}) for mixup in (0, 1))
    plain, mixed = (api.post("/runs", json=spec.model_dump(mode="json")).json()["id"] for spec in specs)
    train_queued(store)
    held = [one["per_example"]["train"] for one in api.get(f"/runs/{plain}/snapshots").json()["items"]]
    assert held == [["margin"]] * 3 + [["margin", *DYNAMICS]]
    assert "training pass of epochs 1 to 3" in api.get(f"/runs/{plain}/per-example/aum").json()["note"]
    assert "3 snapshot(s)" in api.get(f"/runs/{mixed}/per-example/aum").json()["note"]
    margins = [api.get(f"/runs/{mixed}/margins?epoch={epoch}").json()["margins"] for epoch in (1, 2, 3)]
    assert_matches(reader(api, mixed), {"aum": np.mean(margins, 0)})
    drawn = api.get("/compare/margins", params={"run": [plain, mixed], "quantity": "variability"}).json()
    assert [one["curves"][0]["count"] for one in drawn["runs"]] == [64, 64]


def imported(api, **arrays):
    np.savez(file := io.BytesIO(), **arrays)
    answer = api.post("/imports/logits?filename=logits.npz", content=file.getvalue())
    assert answer.status_code == 201, answer.text
    return answer.json()["run"]["id"], " ".join(answer.json()["notes"])


def test_imported_epochs_are_weighted_and_matched_by_their_index(api):
    random = np.random.default_rng(0)
    logits, y = random.normal(size=(4, 30, 3)), random.integers(3, size=30)
    orders = np.array([*(random.permutation(30) for _ in range(3)), np.arange(30)])
    rows = np.concatenate([own[order] for own, order in zip(logits, orders, strict=True)])
    given = {"logits": rows, "labels": y[orders.ravel()], "epoch": np.repeat([0, 1, 2, 6], 30)}
    assert_matches(
        reader(api, imported(api, **given, source_index=orders.ravel())[0]), naive(logits[1:], y, [1, 1, 4])
    )
    shuffled, notes = imported(api, **given)
    assert "another order" in notes and "another order" in api.get(f"/runs/{shuffled}/per-example/aum").text


def test_a_suspects_margins_are_its_own_whatever_examples_an_epoch_holds(api):
    orders = {1: [2, 0], 2: [0, 1, 2], 3: [0, 1, 2]}
    epochs, index = np.array([(epoch, at) for epoch, order in orders.items() for at in order]).T
    logits = np.stack([10.0 * epochs + index, 0.0 * index], axis=1)
    run_id, _ = imported(api, logits=logits, labels=0 * index, epoch=epochs, source_index=index)
    audit = api.post(f"/runs/{run_id}/audit").json()
    items = api.get(f"/audits/{audit['id']}/examples?inputs=true").json()["items"]
    assert {item["source_index"]: item["margins"] for item in items} == {
        at: [[epoch, 10 * epoch + at] for epoch, order in orders.items() if at in order] for at in range(3)
    }


def test_an_imported_test_split_is_audited_by_confident_learning(api):
    random = np.random.default_rng(1)
    y = random.integers(3, size=90)
    logits = random.normal(size=(90, 3)) + 2 * np.eye(3)[y]
    run_id, _ = imported(api, test_logits=logits, test_labels=y)
    audit = api.post(f"/runs/{run_id}/audit?split=test").json()
    items = api.get(f"/audits/{audit['id']}/examples?flagged=true").json()["items"]
    expected = ms.label_errors(torch.tensor(logits).softmax(1), y)
    assert (
        [item["source_index"] for item in items] == expected.ranking[: expected.flagged.sum()].tolist() != []
    )
    assert api.get(f"/audits/{api.post(f'/runs/{run_id}/audit').json()['id']}/examples").status_code == 409


def test_a_label_whose_probability_is_zero_comes_first(api):
    p = [[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.2, 0.8], [1.0, 0.0]]
    run_id, _ = imported(api, test_probabilities=p, test_labels=[0, 0, 1, 1, 1])
    audit = api.post(f"/runs/{run_id}/audit?split=test").json()
    first = api.get(f"/audits/{audit['id']}/examples").json()["items"][0]
    assert (first["source_index"], first["flagged"]) == (4, True)
    # The run goes only after the decisions that rest on it.
    dropping = {"changes": [{"source_index": 4, "decision": {"action": "drop"}}]}
    api.post(f"/audits/{audit['id']}/decisions", json=dropping)
    gone = (f"/runs/{run_id}", f"/audits/{audit['id']}", f"/runs/{run_id}")
    assert [api.delete(path).status_code for path in gone] == [409, 204, 204]


def test_a_tracked_run_without_observe_takes_its_snapshots_and_sends_no_inputs(client, server):  # noqa: F811
    model, seen = new_model(), []
    with ms.track(model, TRAIN, measures=["weight_norm"]) as tracked:
        for epoch in (0, 1, 4):
            step(model.train())
            tracked.snapshot(epoch)
            seen.append(model.eval()(TRAIN[0]).detach())
    assert_matches(
        lambda name: client.per_example(tracked.id, name), naive(np.stack(seen[1:]), TRAIN[1], [1, 3])
    )
    audit = server.http.post(f"/runs/{tracked.id}/audit").json()
    page = server.get(f"/audits/{audit['id']}/examples", inputs=True)
    assert {item[key] for item in page["items"] for key in ("id", "image", "row", "text")} == {None}
    assert "previews=" in page["inputs_reason"]


def test_observed_batches_survive_a_restart_and_ids_and_previews_arrive(client, server):  # noqa: F811
    model, (x, y), state = new_model(), TRAIN, None
    logits = torch.randn(4, 40, 3, generator=torch.Generator().manual_seed(0))
    pictures = [Image.new("L", (5, 7)), torch.rand(3, 8, 8), x[0], "<b>=1</b>"]
    sent = {"ids": [f"=row {at}" for at in range(40)], "previews": lambda at: pictures[at % 4]}
    for epochs in ((0, 1), (2, 3)):
        with ms.track(model, TRAIN, TEST, measures=["weight_norm"], **sent) as tracked:
            if state:
                tracked.load_state_dict(state)
            for epoch in epochs:
                for batch in torch.randperm(40).split(16):
                    tracked.observe(batch, logits[epoch, batch], y[batch])
            tracked.snapshot(epochs[1] + 1)
            state = tracked.state_dict()
    assert_matches(lambda name: client.per_example(tracked.id, name), naive(logits, y))
    audit = server.http.post(f"/runs/{tracked.id}/audit").json()
    for item in server.get(f"/audits/{audit['id']}/examples", inputs=True)["items"]:
        at = item["source_index"]
        assert item["id"] == f"=row {at}" and item[("image", "image", "row", "text")[at % 4]]
    assert client.suspects(audit)["source_index"].tolist() == np.argsort(naive(logits, y)["aum"]).tolist()


@pytest.mark.parametrize(
    ("indices", "labels", "warning"),
    [(torch.arange(40).flip(0), TRAIN[1], "labels differ"), (torch.arange(40), torch.rand(40, 3), "mixup")],
)
def test_observations_that_would_mislead_are_left_out_with_a_warning(indices, labels, warning, caplog):
    with ms.track(new_model(), TRAIN, measures=["weight_norm"], url=AWAY) as tracked:
        tracked.observe(indices, torch.randn(40, 3), labels)
        assert "aum" not in tracked.snapshot(1).examples["train"].further
    assert warning in caplog.text


def test_noise_in_pairs_swaps_similar_classes_and_rounds_share_no_threshold_sample():
    partners = similar_classes(digits())
    assert (partners[partners] == np.arange(10)).all() and partners[3] == 9
    spec = DataSpec(dataset="digits", label_noise=0.3, label_noise_kind="pairs")
    noisy = prepare(digits(), spec).train
    changed = noisy.y != noisy.original_y
    assert (noisy.y == partners[noisy.original_y])[changed].all() and 0.27 < changed.mean() < 0.33
    one, other = (
        prepare(digits(), spec.model_copy(update={"threshold_round": r})).train.y == 10 for r in (1, 2)
    )
    assert one.sum() == other.sum() == 1297 // 11 and not (one & other).any()
    assert (similar_classes(replace(digits(), train=digits().train.take(digits().train.y < 3)))[:3] < 3).all()


def test_a_round_stops_once_it_memorizes():
    training = {"epochs": 300, "learning_rate": 0.1, "momentum": 0.9}
    spec = tiny_spec(data={"threshold_round": 1}, model={"width": 64}, training=training)
    last = list(train(spec, data_of(spec), device=CPU))[-1]
    assert last.epoch < 30 and "memorize" in last.ending.reason
