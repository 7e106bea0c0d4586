"""The penalty and the constraint, against what measuring finds and against dense matrices."""

import math

import pytest
import torch
from pydantic import TypeAdapter
from torch import nn

import marginscope
from marginscope.models import build_model
from marginscope.specs import ModelSpec, SgdSpec
from marginscope_worker.training.regularizers import build_regularizer

SHAPE = (2, 5, 5)
RELU, BATCH_NORM = {"type": "relu"}, {"type": "batch_norm"}


def conv(channels=2, **options):
    return {"type": "conv", "channels": channels, "padding": 1, **options}


def residual(branch, shortcut=()):
    return {"type": "residual", "branch": branch, "shortcut": list(shortcut)}


def listed(*layers, **options):
    return {"kind": "layers", "layers": list(layers), **options}


MODELS = {
    "mlp": {"width": 6},
    "biases": {"width": 6, "bias": True, "init": "torch", "activation": "gelu"},
    "classifier": {"kind": "linear", "depth": 0, "bias": True, "init": "torch"},
    "alexnet": {"kind": "layers", "layers": [conv(3, stride=2), RELU, {"type": "max_pool", "stride": 1}]},
    "resnet": {"kind": "resnet", "channels": [2, 3], "blocks": 1},
    "lone batch norms": listed(
        {"type": "avg_pool", "kernel": 1},
        BATCH_NORM,
        conv(4, groups=2, dilation=2),
        {"type": "flatten"},
        BATCH_NORM,
        {"type": "dropout"},
        BATCH_NORM,
    ),
    "one-layer branches": listed(residual([conv()]), BATCH_NORM, residual([conv()], [conv(kernel=1, padding=0)])),
    "odd branches": listed(
        residual([BATCH_NORM, RELU, conv(), RELU, conv(), {"type": "tanh"}]),
        residual([{"type": "dropout"}]),
        residual([{"type": "linear", "width": 50}], [{"type": "flatten"}]),
        bias=True,
        init="torch",
    ),
}


def built(model):
    """With BatchNorm statistics as training leaves them."""
    module = build_model(TypeAdapter(ModelSpec).validate_python(model), SHAPE, 3, seed=0).eval()
    generator = torch.Generator().manual_seed(1)
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (part.weight, part.bias, part.running_mean, part.running_var):
                tensor.data.uniform_(0.3, 1.7, generator=generator)
    return module


def measured(module):
    x = torch.randn(4, *SHAPE, generator=torch.Generator().manual_seed(2))
    return marginscope.measure(module, (x, torch.arange(4) % 3), measures=["spectral_complexity"])


def converged_penalty(module, strength):
    regularizer = build_regularizer(SgdSpec(complexity_penalty=strength), module, SHAPE, seed=0)
    with torch.no_grad():
        for _ in range(100):
            regularizer.penalty()
    return regularizer.penalty()


@pytest.mark.parametrize("name", MODELS)
def test_the_penalty_is_the_measured_complexity(name):
    module = built(MODELS[name])
    expected = measured(module).measures["spectral_complexity"].log10 * math.log(10)
    penalty = converged_penalty(module, 0.5)
    assert penalty.item() / 0.5 == pytest.approx(expected, abs=2e-3)
    assert all(g.isfinite().all() for g in torch.autograd.grad(penalty, list(module.parameters())))
