"""The library on the stand-in, against the same on the CPU, and when memory runs out."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import marginscope as ms
from benchmarks.gpu.library import Transformer, texts
from marginscope.catalog import MEASURES
from marginscope.checkpoints.series import MeasureRequest, open_series
from marginscope.errors import MarginscopeError
from marginscope.measures.noise_probe import noise_probe
from marginscope.measures.registry import CUSTOM
from marginscope.network.inputs import mapped
from tests.device.support import CPU, WRONG_WITH_CHANNELS_LAST, assert_same, both_kinds
from tests.support.addresses import REFUSING
from tests.support.stand_in import in_own_process, shortages, stand_in

pytestmark = pytest.mark.slow

GRADIENTS = ["default", "input_margin", "hidden_margin", "all_layer_margin"]
SEARCHES = ["adversarial_distance", "lipschitz_lower"]


def mlp():
    return nn.Sequential(nn.Linear(4, 24, bias=False), nn.ReLU(), nn.Linear(24, 3, bias=False))


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(4))
        self.branch = nn.Sequential(nn.PReLU(4), nn.Conv2d(4, 4, 3, padding=1), nn.Sigmoid())
        self.head = nn.Sequential(nn.Flatten(), nn.LayerNorm(72), nn.Linear(72, 3))

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.branch(x)).relu()
        pools = [nn.functional.avg_pool2d(x, 3, 2, 1), nn.functional.max_pool2d(x, 2)]
        return self.head(torch.cat(pools, 1) * 2)


class Detached(nn.Module):
    """Only finite differences find its Fisher-Rao norm."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 24), nn.Linear(24, 3)

    def forward(self, x):
        return self.last(self.first(x).tanh().detach())


MODELS = {
    "mlp": (mlp, lambda n: torch.randn(n, 4), list(MEASURES)),
    "convolutional": (Convolutional, lambda n: torch.rand(n, 1, 6, 6), GRADIENTS),
    "transformer": (Transformer, texts, GRADIENTS + SEARCHES),
    "detached": (Detached, lambda n: torch.randn(n, 4), ["default"]),
}


@cache
def case(name):
    """A model, its initialization and two splits, whose labels it mostly gets right."""
    build, draw, _ = MODELS[name]
    torch.manual_seed(0)
    init, model, splits = build(), build().eval(), []
    for n in (64, 24):
        x = draw(n)
        y = (model(**x) if isinstance(x, dict) else model(x)).argmax(1)
        y[0] = (y[0] + 1) % 3
        splits.append(x | {"labels": y} if isinstance(x, dict) else (x, y))
    return model, init, splits


def measured(name, device, data_on=CPU, **options):
    model, init, splits = case(name)
    options = {"measures": MODELS[name][2], "per_example_loss": True} | options
    splits = mapped(lambda tensor: tensor.to(data_on), splits)
    return ms.measure(copy.deepcopy(model).to(device), *splits, init=init, **options)


@cache
def on_cpu(name):
    return measured(name, CPU)


@both_kinds
@pytest.mark.parametrize("name", MODELS)
@in_own_process
def test_measures_and_quantities_are_those_of_the_cpu(name, like):
    with stand_in(like, faults=WRONG_WITH_CHANNELS_LAST) as device:
        found = measured(name, device, data_on=device)
    assert_same(found, expected := on_cpu(name))
    assert (found.facts.overlap, found.notes) == (expected.facts.overlap, expected.notes)
    missing = {name for name, one in found.measures.items() if not one.available}
    assert not missing & {"fisher_rao", *GRADIENTS, *SEARCHES}, missing
    if name == "mlp":
        assert missing == {"noise_flips_low_margin", "noise_flips_high_margin"}, missing
    if name == "convolutional":
        assert found.layers, found.facts.chain_reason


@both_kinds
@in_own_process
def test_float64_data_and_half_precision_weights_are_taken(like):
    model, init, [(x, y), _] = case("convolutional")

    def report(device):
        half = copy.deepcopy(model).to(device, torch.bfloat16)
        return ms.measure(half, (x.double().numpy(), y), init=copy.deepcopy(init).double())

    with stand_in(like) as device:
        assert_same(report(device), report(CPU))


@pytest.mark.parametrize(
    ("name", "like", "memory"),
    [("mlp", "cuda", 2000), ("convolutional", "mps", 6000), ("transformer", "cuda", 4000)],
)
@in_own_process
def test_batches_are_halved_until_they_fit_and_the_results_stay(name, like, memory):
    with stand_in(like, memory=memory) as device:
        found = measured(name, device, measures=GRADIENTS)
        assert shortages()
    assert_same(found, measured(name, CPU, measures=GRADIENTS))
    assert any(note.startswith("Memory ran out") for note in found.notes), found.notes


class Cramped(nn.Sequential):
    """Memory runs out only once it is `tight`, and so in a pass of one's choice."""

    tight, refusals = False, 0

    def forward(self, x):
        if Cramped.tight and len(x) > 20:
            Cramped.refusals += 1
            raise torch.OutOfMemoryError("No room.")
        return super().forward(x)


@pytest.mark.parametrize("name", [*GRADIENTS[1:], *SEARCHES, "sharpness", "projection_error", "own"])
def test_memory_may_run_out_in_any_later_pass(name, monkeypatch):
    model, _, splits = case("mlp")
    monkeypatch.setattr(Cramped, "tight", False)
    monkeypatch.setattr(Cramped, "refusals", 0)

    def own(context):
        return sum(float(context.logits(x).sum()) for x, _ in context.batches())

    ticks = iter(range(10**6))

    def tighten():
        Cramped.tight |= next(ticks) >= len(splits) - 1  # after each split's one batch

    ms.register_measure(own)
    try:
        expected = ms.measure(model, *splits, measures=[name])
        found = ms.measure(Cramped(*model), *splits, measures=[name], progress=tighten)
    finally:
        del CUSTOM["own"]
    assert Cramped.refusals and found[name].available
    assert_same(found, expected)


def test_a_measure_that_changes_the_model_starts_anew_from_the_unchanged_one():
    model, _, splits = case("mlp")

    def doubled(context):
        context.model[2].weight.mul_(2)
        if len(next(context.batches())[0]) > 20:
            raise torch.OutOfMemoryError("No room.")
        return float(context.model[2].weight.norm())

    ms.register_measure(doubled)
    try:
        report = ms.measure(model, *splits, measures=["doubled"])
    finally:
        del CUSTOM["doubled"]
    assert report["doubled"].value == pytest.approx(2 * model[2].weight.norm().item())


@pytest.mark.parametrize(
    "message",
    [
        "The following operation failed in the TorchScript interpreter.\nRuntimeError: CUDA out of memory.",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_memory_may_run_out_in_other_words_and_in_unpack(message):
    model, _, [(x, y), _] = case("mlp")

    def unpack(batch):
        if len(batch[0]) > 20:
            raise RuntimeError(message)
        return batch

    report = ms.measure(model, list(zip(x, y, strict=True)), unpack=unpack, measures=["weight_norm"])
    assert report.facts.n_train == 64 and "batches of 16" in report.notes[-1]


def test_a_measure_that_never_fits_stops_no_other_and_shrinks_no_batch():
    model, _, splits = case("mlp")

    def greedy(context):
        return torch.empty(2**50).sum()

    ms.register_measure(greedy)
    try:
        report = ms.measure(model, *splits, measures=["greedy", "weight_norm"])
    finally:
        del CUSTOM["greedy"]
    assert (report["greedy"].code, report["weight_norm"].available, report.notes) == ("failed", True, ())


@in_own_process
def test_a_lack_of_memory_never_passes_for_a_property_of_the_model():
    """Wherever it first runs out, the report is right or there is none."""
    model, _, [(x, y), _] = case("mlp")
    data, options = (x[:8], y[:8]), {"measures": ["fisher_rao", "input_margin"]}
    biased = nn.Sequential(model[0], nn.Tanh(), nn.Linear(24, 3))
    expected, calls, outcomes = ms.measure(biased, data, **options), 0, set()

    def fail_once(result, *_):
        nonlocal calls
        if (calls := calls + 1) == turn:
            raise RuntimeError("MPS backend out of memory.")
        return result

    for turn in range(1, 100):
        calls = 0
        with stand_in(faults={"tanh": fail_once, "tanh_backward": fail_once}) as device:
            try:
                assert_same(ms.measure(copy.deepcopy(biased).to(device), data, **options), expected)
                outcomes.add("right")
            except RuntimeError as error:
                outcomes.add(str(error))
        if calls < turn:
            break
    assert turn > 10 and outcomes == {"right", "MPS backend out of memory."}, outcomes


@both_kinds
@in_own_process
def test_other_entry_points_halve_their_batches_too(like):
    model, _, [(x, y), _] = case("mlp")

    def results(device):
        own = copy.deepcopy(model).to(device)
        flips = noise_probe(own, x.sigmoid(), np.arange(len(x)), 0.0, 1.0)
        norm = ms.comparison_norm(own, (x, y), "group", p=3, q=2)
        return [one.value for one in (*flips.values(), norm)]

    with stand_in(like, memory=2000) as device:
        assert results(device) == pytest.approx(results(CPU)) and shortages()


@both_kinds
@in_own_process
def test_certify(like):
    model, _, splits = case("mlp")

    def certified(device):
        return ms.certify(copy.deepcopy(model).to(device), *splits, epochs=2, passes=8, batch_size=16)

    expected = certified(CPU)
    with stand_in(like) as device:
        found = certified(device)
    assert_same(found, expected)
    assert vars(found.facts.posterior) == pytest.approx(vars(expected.facts.posterior), rel=1e-4)
    assert found.model[0].weight.device == found.scales["0.weight"].device == device
    with stand_in(like, memory=4000) as device:
        cramped = certified(device).facts.posterior
        assert shortages()
    # Other batches take other draws.
    assert (cramped.kl, cramped.draws) == (found.facts.posterior.kl, found.facts.posterior.draws)
    assert cramped.train_error == pytest.approx(found.facts.posterior.train_error, abs=0.1)


@both_kinds
@in_own_process
def test_a_tracked_loop_with_observe(like, tmp_path):
    model, _, [(x, y), _] = case("mlp")

    def tracked(device):
        own = copy.deepcopy(model).to(device)
        optimizer = torch.optim.SGD(own.parameters(), 0.1)
        with ms.track(own, (x, y), url=f"http://{REFUSING}", previews=True) as run:
            for rows in torch.arange(2 * len(x)).remainder(len(x)).split(16):
                logits, labels = own(x[rows].to(device)), y[rows].to(device)
                run.observe(rows.to(device), logits, labels)
                optimizer.zero_grad()
                nn.functional.cross_entropy(logits, labels).backward()
                optimizer.step()
            run.load_state_dict(mapped(lambda tensor: tensor.clone(), run.state_dict()))
            return run.snapshot(2)

    with pytest.MonkeyPatch.context() as patch, stand_in(like) as device:
        patch.setenv("MARGINSCOPE_HOME", str(tmp_path))
        found, expected = tracked(device), tracked(CPU)
    assert "aum" in found.examples["train"].further
    assert_same(found, expected)


@both_kinds
@in_own_process
def test_the_measure_command(like, tmp_path):
    model, init, [(x, y), _] = case("mlp")
    np.savez(tmp_path / "data.npz", x=x.numpy(), y=y.numpy())
    for name, one in {"init": init, "last": model}.items():
        torch.save(one.state_dict(), tmp_path / f"{name}.pt")

    def report(device):
        files = [tmp_path / "data.npz"], [tmp_path / "last.pt"], tmp_path / "init.pt"
        request = MeasureRequest(f"{__name__}:mlp", *files, device=str(device))
        with open_series(request, lambda *_: None) as series:
            assert series.model[0].weight.device == device
            return series.report_at(*series.files, lambda *_: None)

    with stand_in(like) as device:
        assert_same(report(device), report(CPU))
    for memory in (100, 400) if like == "cuda" else (100,):  # for the weights, and for their norms
        with (
            stand_in(like, memory=memory) as device,
            pytest.raises(MarginscopeError, match="device") as error,
        ):
            report(device)
        assert error.value.code == "out_of_memory"
