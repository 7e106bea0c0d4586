"""A run's bits depend on its spec alone: not on measuring, resuming or global random state."""

import pytest
import safetensors.torch
import torch

from marginscope.errors import InputError
from marginscope_worker.training import CorruptCheckpointError
from tests.training.support import checkpoints, run, tiny_spec, trained, weights_of

MIXED = {
    "kind": "layers",
    "bias": True,
    "layers": [
        {"type": "conv", "channels": 3},
        {"type": "batch_norm"},
        {"type": "relu"},
        {"type": "dropout", "rate": 0.2},
        {"type": "linear", "width": 40},
        {"type": "relu"},
    ],
}
OPTIMIZERS = [
    {"momentum": 0.9, "schedule": "cosine", "warmup_epochs": 2},
    {"optimizer": "adam", "schedule": "step"},
    {"optimizer": "kfac", "factor_interval": 3, "inverse_interval": 7, "momentum": 0.5, "batch_size": 8},
]


@pytest.mark.parametrize("training", OPTIMIZERS, ids=["sgd", "adam", "kfac"])
def test_measuring_and_resuming_change_no_bit(training):
    spec = tiny_spec(model=MIXED, training=training, measuring={"snapshots": 4, "measures": ["default"]})
    state = torch.get_rng_state()
    measured = checkpoints(spec)
    assert torch.equal(torch.get_rng_state(), state)

    torch.rand(1)
    for name, weight in trained(spec).model.state_dict().items():
        assert torch.equal(weight, weights_of(measured[3])[name]), name

    lightly = tiny_spec(model=MIXED, training=training)
    for epoch in (0, 1, 2):
        resumed = checkpoints(lightly, resume=measured[epoch])
        assert resumed == {later: measured[later] for later in range(epoch + 1, 4)}


@pytest.mark.parametrize("training", OPTIMIZERS, ids=["sgd", "adam", "kfac"])
def test_a_continued_run_is_what_its_spec_gives_from_the_start(training):
    spec = tiny_spec(training=training)
    longer = spec.continued(5)
    assert checkpoints(longer, resume=checkpoints(spec)[3])[5] == checkpoints(longer)[5]


def test_a_resumed_run_remembers_its_initialization_and_its_first_fit():
    spec = tiny_spec(
        training={"learning_rate": 0.2, "epochs": 30}, measuring={"measures": ["distance_from_init"]}
    )
    whole, resumed = run(spec), run(spec, resume=checkpoints(spec)[27])
    assert resumed[-1].first_zero_error_epoch == whole[-1].first_zero_error_epoch < 27
    assert [result.epoch for result in resumed if result.report] == [30]
    assert resumed[-1].report.measures == whole[-1].report.measures


@pytest.mark.parametrize(("training", "epoch"), [({}, 3), ({"target_loss": 100}, 1)])
def test_resuming_an_ended_run_only_ends_it(training, epoch):
    spec = tiny_spec(training=training)
    last = checkpoints(spec)[epoch]
    (result,) = run(spec, resume=last)
    assert (result.epoch, result.report, result.ending.status) == (epoch, None, "finished")
    assert result.checkpoint() == last
    assert [result.epoch for result in run(spec.continued(5), resume=last)] == list(range(epoch + 1, 6))


@pytest.fixture(scope="module")
def checkpoint():
    return checkpoints(tiny_spec())[2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda blob: b"",
        lambda blob: blob[:-1],
        lambda blob: bytes(len(blob)),
        lambda blob: blob[:-9] + bytes([blob[-9] ^ 1]) + blob[-8:],
        lambda blob: blob.replace(b'epoch\\": 2', b'epoch\\": 1'),
        lambda blob: blob.replace(b"F32", b"I32"),
        lambda blob: blob.replace(b'format\\": 1', b'format\\": 2'),
        lambda blob: safetensors.torch.save(weights_of(blob)),
    ],
)
def test_a_damaged_checkpoint_is_refused(checkpoint, damage):
    with pytest.raises(CorruptCheckpointError):
        run(tiny_spec(), resume=damage(checkpoint))


@pytest.mark.parametrize("changes", [{"model": {"width": 17}}, {"training": {"optimizer": "adam"}}])
def test_another_runs_checkpoint_is_refused(checkpoint, changes):
    with pytest.raises(CorruptCheckpointError, match="another kind of run"):
        run(tiny_spec(**changes), resume=checkpoint)


def test_a_checkpoint_beyond_the_last_epoch_is_refused(checkpoint):
    with pytest.raises(InputError, match="at epoch 2"):
        run(tiny_spec(training={"epochs": 1}), resume=checkpoint)


def test_an_earlier_epochs_checkpoint_cannot_be_taken_later():
    with pytest.raises(RuntimeError, match="epoch 1"):
        run(tiny_spec())[1].checkpoint()
