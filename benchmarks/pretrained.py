"""A default `measure` of three pretrained models on 512 + 128 examples, against one inference pass.

It downloads the models, and takes about 15 minutes of one core.
"""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

import marginscope as ms
from benchmarks.snapshot import crops
from benchmarks.timing import Result, on_one_core
from tests.support.libraries import library

TRAIN, TEST, TOKENS = 512, 128, 64
# The rival's time grows with the examples and nothing else, so it runs some batches between those of ours.
_RIVALS_SHARE = 0.1


def models() -> Iterator[tuple[str, nn.Module, Tensor]]:
    timm, transformers = library("timm"), library("transformers")
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokens = torch.randint(1000, 30_000, (TRAIN + TEST, TOKENS), generator=torch.Generator().manual_seed(0))
    yield "DistilBERT", transformers.AutoModelForSequenceClassification.from_pretrained(name), tokens
    images = nn.functional.interpolate(crops(TRAIN + TEST)[0], 224, mode="bilinear")
    yield "ResNet-50", timm.create_model("resnet50.a1_in1k", pretrained=True), images
    name = "google/vit-base-patch16-224"
    yield "ViT-B/16", transformers.AutoModelForImageClassification.from_pretrained(name), images


@torch.inference_mode()
def infer(model: nn.Module, x: Tensor, batch_size: int) -> None:
    for batch in x.split(batch_size):
        model(batch)


def compare(name: str, model: nn.Module, x: Tensor) -> Result:
    y, some = torch.arange(len(x)) % 2, x[:16]
    if name.startswith("ResNet-50"):
        some = some.contiguous(memory_format=torch.channels_last)
    sizes = on_one_core({str(size): partial(infer, model.eval(), some, size) for size in (4, 16)}, repeats=1)
    size, turns, start = int(min(sizes, key=sizes.__getitem__)), list[float](), time.process_time()

    def take_a_turn() -> None:
        if sum(turns) <= _RIVALS_SHARE * (time.process_time() - start):
            turns.append(on_one_core({"": partial(infer, model, some[:size], size)}, repeats=1)[""])

    ms.measure(model, (x[:TRAIN], y[:TRAIN]), (x[TRAIN:], y[TRAIN:]), progress=take_a_turn)
    ours, whole = time.process_time() - start - sum(turns), statistics.fmean(turns) * len(x) / size
    detail = f"{ours:.0f} s against {whole:.0f} s, from {len(turns)} batches of {size}."
    return Result(f"{name}, {TRAIN} + {TEST}", ours / whole, detail, at_most=2)


def run() -> Iterator[Result]:
    for name, model, x in models():
        yield compare(name, model, x)
        if name == "ResNet-50":
            nn.init.normal_(model.get_parameter("fc.weight"), std=0.01)
            yield compare(f"{name} again, with only its head changed", model, x)
