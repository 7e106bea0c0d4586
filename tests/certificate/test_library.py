"""`marginscope.certify`: that the bound holds, and that what would void it is refused."""

import copy
import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import marginscope as ms
from marginscope.data.preparing import prior_examples

QUICK = {"epochs": 2, "passes": 1, "measures": ["weight_norm"]}


def halfspace(n, seed=0, flips=0.1):
    """Gaussian inputs, labelled by the sign of the first, with a share of the labels flipped."""
    source = torch.Generator().manual_seed(seed)
    x = torch.randn(n, 5, generator=source)
    return x, ((x[:, 0] > 0) ^ (torch.rand(n, generator=source) < flips)).long()


@pytest.mark.parametrize(("seed", "prior_fraction"), [(0, 0), (1, 0), (2, 0.5)])
def test_it_covers_a_known_risk_and_is_not_far_above(seed, prior_fraction):
    options = QUICK | {"epochs": 10, "learning_rate": 0.02, "batch_size": 200, "passes": 2}
    model, train, test = nn.Linear(5, 1, bias=False), halfspace(2000, seed), halfspace(2000, 9)
    report = ms.certify(model, train, test, seed=seed, prior_fraction=prior_fraction, **options)
    noise = torch.randn(100_000, 5, generator=torch.Generator().manual_seed(0))
    weights = report.model.weight.detach() + report.scales["weight"] * noise
    # Two halfspaces through the origin disagree on the angle between them, over π.
    risk = 0.1 + 0.8 * float((weights[:, 0] / weights.norm(dim=1)).acos().mean()) / math.pi
    assert risk <= report.bound("certificate").value <= risk + 0.12 < 0.3
    assert report.facts.posterior.test_error == pytest.approx(risk, abs=0.025)
    assert report.bound("certificate", delta=1e-9).value > report.bound("certificate").value


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
def test_on_random_labels_it_stays_above_chance_while_the_network_memorizes(prior_fraction):
    source = torch.Generator().manual_seed(0)
    train = torch.randn(120, 60, generator=source), torch.randint(4, (120,), generator=source)
    model = nn.Sequential(nn.Linear(60, 32), nn.ReLU(), nn.Linear(32, 4))
    report = ms.certify(model, train, prior_fraction=prior_fraction, **QUICK | {"epochs": 60})
    assert report.train_error < 0.65
    assert report.bound("certificate").value >= 0.75


def test_the_given_weights_are_neither_read_nor_changed():
    torch.manual_seed(0)
    train, fresh = halfspace(100), nn.Sequential(nn.Linear(5, 4), nn.Dropout(), nn.Linear(4, 2))
    trained = copy.deepcopy(fresh)
    with torch.no_grad():
        for parameter in trained.requires_grad_(False).parameters():
            parameter.add_(1)
    before, random_state = copy.deepcopy(trained.state_dict()), torch.get_rng_state()
    first = ms.certify(fresh, train, **QUICK)
    with torch.inference_mode():
        second = ms.certify(trained, DataLoader(TensorDataset(*train), 7, shuffle=True), **QUICK)
    assert first.facts.posterior == second.facts.posterior
    assert all(torch.equal(value, before[name]) for name, value in trained.state_dict().items())
    assert trained.training and torch.equal(torch.get_rng_state(), random_state)
    assert ms.Report.from_dict(first.to_dict()).bound("certificate") == first.bound("certificate")


def test_a_learnt_prior_and_its_bound_share_no_example():
    x, y = halfspace(200)
    for_prior = torch.from_numpy(prior_examples(200, 0.25, seed=0))
    # With one epoch the posterior is the prior.
    options = QUICK | {"epochs": 1, "prior_fraction": 0.25}
    plain = ms.certify(nn.Linear(5, 2), (x, y), **options)
    flipped = ms.certify(nn.Linear(5, 2), (x, torch.where(for_prior, y, 1 - y)), **options)
    assert torch.equal(plain.model.weight, flipped.model.weight)
    posterior = plain.facts.posterior
    assert (posterior.n_prior, posterior.n_bound, posterior.draws, posterior.ln_priors) == (50, 150, 150, 0)
    assert posterior.train_error + flipped.facts.posterior.train_error == pytest.approx(1)


class Own(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.layer, self.unlisted, self.run = nn.Linear(5, 2), [nn.Linear(5, 5)], forward
        self.register_buffer("center", torch.zeros(5))

    def forward(self, x):
        return self.run(self, x)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Sequential(nn.Linear(5, 2), nn.BatchNorm1d(2, affine=False)), r"`1` \(BatchNorm1d\)"),
        (nn.Sequential(nn.Linear(5, 2), nn.PReLU()), r"`1` \(PReLU\) has the parameter"),
        (Own(lambda m, x: m.layer(x - x.mean(0))), "rest of the batch"),
        (Own(lambda m, x: m.layer(m.unlisted[0](x))), "does not register"),
        (Own(lambda m, x: m.layer(x if x.sum() > 0 else -x)), "one example at a time"),
        (nn.Flatten(), "no linear or conv layer"),
    ],
)
def test_models_outside_the_theorem_are_refused(model, cause):
    with pytest.raises(ms.InputError, match=cause):
        ms.certify(model, halfspace(20), **QUICK)


def test_buffers_are_named_as_an_assumption():
    report = ms.certify(Own(lambda m, x: m.layer(x - m.center).log_softmax(1)), halfspace(20), **QUICK)
    assert any("`center`" in note for note in report.notes)


def test_arrays_in_other_places_are_named_too():
    model = Own(lambda m, x: m.layer((x - torch.from_numpy(m.offset)) @ m.bases[0]))
    model.offset, model.bases = np.zeros(5, np.float32), [torch.eye(5)]
    note = ms.certify(model, halfspace(20), **QUICK).notes[-1]
    assert "only if `offset`, `bases`, `center` were" in note


@pytest.mark.filterwarnings("ignore")
def test_quantized_weights_are_refused_as_they_would_stay_trained():
    packed = torch.ao.nn.quantized.dynamic.Linear(5, 5, dtype=torch.float16)
    with pytest.raises(ms.InputError, match="packed weights"):
        ms.certify(nn.Sequential(packed, nn.Linear(5, 2)), halfspace(20), **QUICK)


def test_copied_examples_are_counted_where_the_certificate_is_shown():
    x, y = halfspace(20)
    plain, copied = (ms.certify(nn.Linear(5, 2), (x.repeat(k, 1), y.repeat(k)), **QUICK) for k in (1, 3))
    assert (plain.facts.posterior.n_repeated, copied.facts.posterior.n_repeated) == (0, 40)
    assert "copies" not in plain.bound("certificate").reason
    assert "equal another: 40." in ms.Report.from_dict(copied.to_dict()).bound("certificate").reason


def test_the_other_theorems_say_that_they_are_for_the_mean_and_print_rounds_up():
    report = ms.certify(nn.Linear(5, 2), halfspace(40), halfspace(40, 1), **QUICK)
    for name in ("bartlett", "bartlett_init", "test_set"):
        assert report.bound(name).basis == "theorem" and "posterior's mean" in report.bound(name).reason
    for kl in range(10):
        other = replace(report, facts=replace(report.facts, posterior=replace(report.facts.posterior, kl=kl)))
        printed = float(re.search(r"^certificate +(\S+)", repr(other), re.MULTILINE)[1])
        assert 0 <= printed - other.bound("certificate").value < 1e-4


def test_a_conv_net_that_flattens_with_view():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.last = nn.Conv2d(3, 2, 3), nn.Linear(8, 2)

        def forward(self, x):
            return self.last(self.conv(x).relu_().view(-1, 8))

    train = torch.rand(20, 3, 4, 4, generator=torch.Generator().manual_seed(0)), halfspace(20)[1]
    assert ms.certify(Net().double(), train, **QUICK).bound("certificate").basis == "theorem"


@pytest.mark.parametrize("axis", [0, None])
def test_inputs_standardized_by_their_own_statistics_are_refused(axis):
    x, y = halfspace(50)
    with pytest.raises(ms.InputError, match="standardized"):
        ms.certify(nn.Linear(5, 2), ((x - x.mean(axis)) / x.std(axis), y), **QUICK)


@pytest.mark.parametrize(
    "option",
    [{"epochs": 0}, {"passes": 1.5}, {"prior_fraction": 1}, {"prior_fraction": 0.001}, {"seed": -1}],
)
def test_bad_options_are_named(option):
    with pytest.raises(ms.InputError, match=next(iter(option))):
        ms.certify(nn.Linear(5, 2), halfspace(20), **QUICK | option)
