"""Train on a GPU, and check every measure against the same weights in float64 on the CPU.

It needs no server and no download. From a checkout that is not installed:

    PYTHONPATH=core:worker python scripts/check_cuda.py
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import marginscope as ms
from marginscope.data import PreparedData, builtin, prepare
from marginscope.specs import RunSpec
from marginscope_worker.training import train
from marginscope_worker.training.checkpoints import read_checkpoint
from marginscope_worker.training.trainer import Subject

TOLERANCE = 1e-3
DROPOUT = [{"type": "linear", "width": 64}, {"type": "tanh"}, {"type": "dropout", "rate": 0.2}]
CASES: dict[str, dict[str, Any]] = {
    "mlp-sgd": {"model": {"width": 128}, "training": {"learning_rate": 0.05, "momentum": 0.9}},
    "dropout-hinge": {"model": {"kind": "layers", "layers": DROPOUT}, "training": {"loss": "hinge"}},
    "alexnet-adam": {"model": {"kind": "alexnet", "channels": [16, 48]}, "training": {"optimizer": "adam"}},
    "resnet-kfac": {
        "model": {"kind": "resnet", "channels": [8, 16], "blocks": 1, "bias": True},
        "training": {"optimizer": "kfac"},
    },
}


def check(case: dict[str, Any], device: torch.device, epochs: int) -> dict[str, float]:
    """Each number's relative difference from float64, after a run that is resumed from its first epoch."""
    given = case | {"data": {"dataset": "digits", "train_size": 512}, "measuring": {"snapshots": 2}}
    spec = RunSpec.model_validate(given).continued(epochs)
    with tempfile.TemporaryDirectory() as cache:
        data = prepare(builtin.fetch("digits", Path(cache), print), spec.data)
    results = train(spec, data, device=device)
    first = next(results)
    *_, last = train(spec, data, device=device, resume=next(results).checkpoint())
    if last.report is None:
        raise SystemExit(f"The run did not finish: {last.ending}")
    if last.scalars["train_loss"] >= first.scalars["train_loss"]:
        raise SystemExit(f"The loss did not fall: {first.scalars} became {last.scalars}")
    return dict(differences(last.report, in_float64(spec, data, last.checkpoint())))


def in_float64(spec: RunSpec, data: PreparedData, checkpoint: bytes) -> ms.Report:
    subject = Subject(spec, data, torch.device("cpu"))
    read_checkpoint(checkpoint, subject.tensors())
    splits = [(x.double(), y) for x, y in (subject.train, subject.test)]
    return ms.measure(subject.model.double(), *splits, init=subject.init.double())


def differences(found: ms.Report, exact: ms.Report) -> Iterator[tuple[str, float]]:
    for name, expected in exact.measures.items():
        measure = found[name]
        if measure.log10 is not None and expected.log10 is not None:
            yield name, abs(10 ** min(measure.log10 - expected.log10, 300) - 1)
        else:
            yield name, 0.0 if (measure.value, measure.basis) == (expected.value, expected.basis) else np.inf
    for layer, expected_layer in zip(found.layers, exact.layers, strict=True):
        for norm in ("spectral_norm", "spectral_norm_affine", "norm_2_1"):
            yield f"{layer.name} {norm}", abs(getattr(layer, norm) / getattr(expected_layer, norm) - 1)
    for split, examples in exact.examples.items():
        error = np.abs(found.examples[split].margins - examples.margins).max()
        yield f"{split} margins", float(error / np.abs(examples.margins).max())


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda", type=torch.device, help="cuda, cuda:N, or cpu")
    parser.add_argument("--epochs", default=10, type=int, choices=range(2, 1001), metavar="N")
    parser.add_argument("--case", action="append", choices=CASES, help="all by default")
    arguments = parser.parse_args(argv)
    device = arguments.device
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error(f"torch {torch.__version__} finds no CUDA device. --device cpu runs the same checks.")
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"torch {torch.__version__} on {hardware}")

    failed = False
    for name in arguments.case or CASES:
        found = check(CASES[name], device, arguments.epochs)
        wrong = {key: value for key, value in found.items() if not value <= TOLERANCE}
        worst = max(found, key=found.__getitem__)
        print(f"{name}: {len(found)} numbers, at worst {found[worst]:.1e} off ({worst})")
        for key, value in wrong.items():
            print(f"  FAILED {key}: {value:.1e} off, and {TOLERANCE:g} is allowed")
        failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
