"""Measuring, against one pass over the same data at its best batch size and layout.

The images are crops of two photographs. For ResNet-20 on CIFAR-10: python -m benchmarks.snapshot ARCHIVE
"""

import copy
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_model, save_model
from sklearn.datasets import load_digits, load_sample_images
from torch import Tensor, nn

import marginscope as ms
from benchmarks.timing import Result, cache, on_one_core
from marginscope.data import prepare
from marginscope.data.readers import read_paths
from marginscope.measuring.preparing import prepared
from marginscope.models.building import build_model
from marginscope.network import known_norms
from marginscope.specs import DataSpec
from marginscope.specs.model import AlexNetSpec, MlpSpec, ResNetSpec
from tests.support.addresses import REFUSING

_BATCH_SIZES = (16, 32, 64, 128, 512)
_TRIAL_EXAMPLES = 512
_IMAGE = (3, 32, 32)
BY_GRADIENT = ["input_margin", "hidden_margin", "all_layer_margin"]


@torch.inference_mode()
def infer(model: nn.Module, x: Tensor, batch_size: int) -> Tensor:
    return torch.cat([model(batch) for batch in x.split(batch_size)])


@torch.enable_grad()
def differentiate(model: nn.Module, x: Tensor, batch_size: int) -> Tensor:
    """In the inputs alone, which costs less than a training step's backward pass."""
    batches = (batch.detach().requires_grad_() for batch in x.split(batch_size))
    return torch.cat([torch.autograd.grad(model(batch).sum(), batch)[0] for batch in batches])


def best_pass(
    model: nn.Module, x: Tensor, work: Callable[..., Tensor] = infer
) -> tuple[str, Callable[[], Tensor]]:
    """The weights and the data are put in its layout beforehand, off the clock."""
    layouts = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
    trials, passes = {}, {}
    for name, layout in layouts.items() if x.ndim == 4 else [("rows", torch.contiguous_format)]:
        laid_out, inputs = copy.deepcopy(model).requires_grad_(False), x.contiguous(memory_format=layout)
        for parameter in laid_out.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=layout)
        for size in _BATCH_SIZES:
            trials[f"batches of {size}, {name}"] = partial(work, laid_out, inputs[:_TRIAL_EXAMPLES], size)
            passes[f"batches of {size}, {name}"] = partial(work, laid_out, inputs, size)
    seconds = on_one_core(trials, repeats=1)
    finalists = sorted(seconds, key=seconds.__getitem__)[:3]
    seconds = on_one_core({name: trials[name] for name in finalists})
    best = min(seconds, key=seconds.__getitem__)
    return best, passes[best]


def crops(count: int) -> tuple[Tensor, Tensor]:
    """Squares from scikit-learn's two photographs. A class is a fifth of one photograph's width."""
    photos = [torch.tensor(image).permute(2, 0, 1) / 64 - 2 for image in load_sample_images().images]
    drawn = torch.rand(count, 3, generator=torch.Generator().manual_seed(0))
    places = (drawn * torch.tensor([2, 395, 605])).long()
    x = torch.stack([photos[which][:, top : top + 32, left : left + 32] for which, top, left in places])
    return x, 5 * places[:, 0] + places[:, 2] // 121


def fit(model: nn.Module, x: Tensor, y: Tensor, epochs: int) -> nn.Module:
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
    for rows in torch.arange(len(x)).split(64) * epochs:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()
    return model.eval()


def resnet_20() -> tuple[nn.Module, nn.Module]:
    """Trained for an epoch of 10,000 crops, and as initialized."""
    model, init = (build_model(ResNetSpec(), _IMAGE, 10, seed=0).eval() for _ in range(2))
    if not (file := cache() / "resnet-20.safetensors").exists():
        save_model(fit(model, *crops(10_000), epochs=1), str(file))
    load_model(model, file)
    return model, init


def against(
    ours: Callable[[], object], rival: tuple[str, Callable[[], Tensor]], repeats: int
) -> tuple[float, str]:
    seconds = on_one_core({"ours": ours, "rival": rival[1]}, repeats)
    detail = f"{seconds['ours']:.3g} s against {seconds['rival']:.3g} s ({rival[0]})."
    return seconds["ours"] / seconds["rival"], detail


def default_measure(
    model: nn.Module, init: nn.Module, images: tuple[Tensor, Tensor], repeats: int
) -> tuple[float, str]:
    """The last 2,000 images are the test set."""
    (x, y), train = images, len(images[0]) - 2_000

    def snapshot(max_examples: int | None = None) -> None:
        known_norms.forget()  # as if training had changed every layer
        ms.measure(
            model, (x[:train], y[:train]), (x[train:], y[train:]), init=init, max_examples=max_examples
        )

    # The first call imports the library.
    snapshot(max_examples=8)
    return against(snapshot, best_pass(model, x), repeats)


def resnet_snapshots(model: nn.Module, init: nn.Module, x: Tensor, y: Tensor) -> Iterator[Result]:
    fewer = x[-4_000:], y[-4_000:]
    yield Result("ResNet-20, 2,000 + 2,000", *default_measure(model, init, fewer, 5), at_most=2)
    yield Result("ResNet-20, 10,000 + 2,000", *default_measure(model, init, (x, y), 3), at_most=1.4)


def on_cifar_10(archive: Path) -> Iterator[Result]:
    """ResNet-20 is first trained for five epochs of the 10,000 images."""
    subset = DataSpec(dataset="cifar10", train_size=10_000, test_size=2_000)
    data = prepare(read_paths([archive]).dataset, subset)
    # Folders give the images class by class.
    order = torch.randperm(10_000, generator=torch.Generator().manual_seed(0))
    x, y = torch.tensor(data.train.x)[order], torch.tensor(data.train.y)[order]
    model, init = (build_model(ResNetSpec(), _IMAGE, 10, seed=0).eval() for _ in range(2))
    fit(model, x, y, epochs=5)
    x, y = torch.cat([x, torch.tensor(data.test.x)]), torch.cat([y, torch.tensor(data.test.y)])
    return resnet_snapshots(model, init, x, y)


def tracked_mlp() -> tuple[float, str]:
    """Each snapshot is written to the spool. No server listens, so its work is not counted."""
    pixels, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(pixels).float() / 16, torch.tensor(labels)
    model, epochs = build_model(MlpSpec(), (64,), 10, seed=0), itertools.count()
    with tempfile.TemporaryDirectory() as spool:
        os.environ["MARGINSCOPE_SPOOL"] = spool
        with ms.track(model, (x[:1297], y[:1297]), (x[1297:], y[1297:]), url=f"http://{REFUSING}") as run:
            run.snapshot(next(epochs))
            rival = best_pass(fit(model, x[:1297], y[:1297], epochs=10), x)
            return against(lambda: run.snapshot(next(epochs)), rival, repeats=41)


def gradient_margins(model: nn.Module) -> tuple[float, str]:
    """What they add to a snapshot, which has made its own pass."""
    x, y = crops(2_000)
    seconds = []
    rival = best_pass(model, x, differentiate)
    for _ in range(3):
        with prepared(model, {"train": (x, y)}, measures=BY_GRADIENT) as (context, _):
            context.margins("train")
            seconds.append(against(lambda: [context[name] for name in BY_GRADIENT], rival, 1))
    return sorted(seconds)[1]


def run() -> Iterator[Result]:
    alexnet, resnet = [build_model(AlexNetSpec(), _IMAGE, 10, seed).eval() for seed in (0, 1)], resnet_20()
    yield Result("Later snapshots of a tracked MLP on digits", *tracked_mlp(), at_most=3)
    yield from resnet_snapshots(*resnet, *crops(12_000))
    yield Result("AlexNet, 10,000 + 2,000", *default_measure(*alexnet, crops(12_000), 1), at_most=1.3)
    yield Result("Three margins by gradient, on ResNet-20", *gradient_margins(resnet[0]), at_most=1.3)


if __name__ == "__main__":
    print(*on_cifar_10(Path(sys.argv[1])), sep="\n")
