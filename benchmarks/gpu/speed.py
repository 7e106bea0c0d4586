"""Training epochs at batch 32, against eager PyTorch with its data on the device."""

import math
from collections.abc import Iterator

import torch

from benchmarks.timing import Result, side_by_side
from benchmarks.training import bare_epoch, marginscope_epoch, random_images, spec_of
from marginscope.data import prepare

IMAGES = 20_000
CASES = {
    "MLP, SGD": ("mlp", "sgd"),
    "MLP, Adam": ("mlp", "adam"),
    "AlexNet, SGD": ("alexnet", "sgd"),
    "ResNet, SGD": ("resnet", "sgd"),
}


def compare(device: torch.device) -> Iterator[Result]:
    dataset = random_images((3, 32, 32), IMAGES)
    for name, (kind, optimizer) in CASES.items():
        # So small a step never fits the noise, which would add a snapshot.
        spec = spec_of(kind, optimizer=optimizer, learning_rate=1e-5)
        data = prepare(dataset, spec.data)
        rivals = {"ours": marginscope_epoch(spec, data, device), "eager": bare_epoch(spec, data, device)}
        steps = math.ceil(IMAGES / spec.training.batch_size)
        ours, eager = (1e6 * seconds / steps for seconds in side_by_side(rivals, repeats=3).values())
        detail = f"{ours:.0f} µs against {eager:.0f} µs a step"
        yield Result(f"{name}, speed over eager PyTorch", eager / ours, detail, at_least=3)
