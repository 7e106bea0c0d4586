"""Measuring changes nothing, and nothing about the caller's state changes the measurement."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import marginscope as ms
from tests.measure.models import Custom, examples, mlp

X, Y = examples(4)


def counting(m, x):
    m.calls += 1
    return x


def touchy_model():
    counter = Custom(counting)
    counter.register_buffer("calls", torch.zeros(()))
    layers = [nn.utils.spectral_norm(nn.Linear(4, 5)), nn.BatchNorm1d(5), nn.Dropout(), counter]
    return nn.Sequential(nn.ReLU(inplace=True), *layers, nn.BatchNorm1d(5).eval(), nn.Linear(5, 3))


def state_of(model, loader):
    return {
        "tensors": {name: tensor.tolist() for name, tensor in model.state_dict().items()},
        "gradients": [(id(p), p.requires_grad, p.grad.tolist()) for p in model.parameters()],
        "modules": [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        "computed weight": id(model[1].weight),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "loader": loader.generator.get_state().tolist(),
        "data": X.tolist(),
        "grad mode": torch.is_grad_enabled(),
    }


@pytest.mark.parametrize("interrupted", [False, True])
def test_measuring_changes_nothing(interrupted):
    @ms.register_measure
    def vandal(context):
        random.random(), np.random.rand(), torch.rand(1)
        for x, _ in context.batches():
            with torch.enable_grad():
                context.logits(x).sum().backward()
            x.zero_()
        return context.model[-1].weight.zero_().sum()

    def progress():
        if interrupted:
            raise KeyboardInterrupt

    model, init = touchy_model(), touchy_model()
    model(X.clone()).sum().backward()
    loader = DataLoader(Subset(TensorDataset(X, Y), range(12)), 5, True, generator=torch.Generator())
    before = state_of(model, loader)
    try:
        assert ms.measure(model, loader, (X, Y), init=init, progress=progress)["vandal"].value == 0
    except KeyboardInterrupt:
        assert interrupted
    assert state_of(model, loader) == before


def test_training_is_bit_identical_with_measuring_in_the_middle_of_each_step():
    def train(measuring):
        torch.manual_seed(0)
        model = touchy_model()
        for _ in range(2):
            loss = nn.functional.cross_entropy(model(X[torch.randperm(12)]), Y)
            if measuring:
                ms.measure(model, (X, Y))
            loss.backward()
            for parameter in model.parameters():
                parameter.data -= 0.1 * parameter.grad
        return {name: tensor.tolist() for name, tensor in model.state_dict().items()}

    assert train(measuring=True) == train(measuring=False)


def test_autocast_and_reduced_precision_are_off_while_measuring():
    model, seen = mlp(4, 5, 3, bias=True), []
    expected = ms.measure(model, (X, Y))
    matmul = torch.backends.mkldnn.matmul
    model.register_forward_hook(lambda *_: seen.append(matmul.fp32_precision))
    original, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        with torch.autocast("cpu", torch.bfloat16):
            assert ms.measure(model, (X, Y)) == expected
        assert (set(seen), matmul.fp32_precision) == ({"ieee"}, "bf16")
    finally:
        matmul.fp32_precision = original


def test_a_model_in_training_mode_is_measured_in_eval_mode():
    model = touchy_model()
    assert ms.measure(model, (X, Y)) == ms.measure(copy.deepcopy(model).eval(), (X, Y))
