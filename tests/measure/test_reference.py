"""Five small networks whose expected values come from dense float64 matrices."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

import marginscope as ms
from tests.measure.models import Residual

FOLDER = Path(__file__).parent / "reference"
NAMES = ["mlp", "mlp_bias_tanh", "conv_overlapping_pool", "conv_batchnorm_avgpool", "residual"]


def build(entry):
    if entry["module"] == "Residual":
        return Residual(map(build, entry["branch"]), map(build, entry["shortcut"]))
    return getattr(nn, entry["module"])(**entry["args"])


@pytest.fixture(scope="module", params=NAMES)
def measured(request):
    case = json.loads((FOLDER / f"{request.param}.json").read_text())
    model = nn.Sequential(*map(build, case["modules"]))
    weights, init = (
        {k: torch.tensor(v) for k, v in case[key].items()} for key in ("state_dict", "init_state_dict")
    )
    model.load_state_dict(weights)
    train, test = ((case[split]["x"], case[split]["y"]) for split in ("train", "test"))
    return ms.measure(model, train, test, init=init), case["expected"]


def test_measures(measured):
    report, expected = measured
    assert {name: report[name].value for name in expected["measures"]} == pytest.approx(
        expected["measures"], rel=1e-5
    )
    assert {report[name].basis for name in expected["measures"]} == {"exact"}


def test_layers(measured):
    report, expected = measured
    assert report.facts.width == expected["width"]
    for layer, values in zip(report.layers, expected["layers"], strict=True):
        assert {name: getattr(layer, name) for name in values} == pytest.approx(values, rel=1e-5)


def test_margins(measured):
    report, expected = measured
    assert report.margins("train") == pytest.approx(expected["train_margins"], rel=1e-3)
    assert report.margins("test") == pytest.approx(expected["test_margins"], rel=1e-3)
    normalized = report.margins("train", normalizer="spectral_complexity")
    assert normalized == pytest.approx(expected["normalized_train_margins"], rel=1e-3)


def test_bartlett_bound(measured):
    report, expected = measured
    terms = dict(expected["bartlett"])
    bound = report.bound("bartlett", gamma=terms.pop("gamma"), delta=terms.pop("delta"))
    assert {**bound.terms, "total": bound.value} == pytest.approx(terms, rel=1e-3)
    assert bound.basis == "theorem"
