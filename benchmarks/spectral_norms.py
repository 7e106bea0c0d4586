"""The spectral norms of a CIFAR ResNet-18's 21 linear maps, against an FFT and against power iteration.

The weights are as initialized, which is the slowest case for an iteration: the top values lie close.
For trained ones: python -m benchmarks.spectral_norms RESNET18.safetensors
"""

import hashlib
import json
import sys
from collections import Counter
from functools import partial

import torch
from safetensors.torch import load_file
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor
from torch.nn import functional

from benchmarks.timing import Result, cache, side_by_side
from marginscope.models.building import build_model
from marginscope.network import known_norms
from marginscope.network.chain import ChainLayer
from marginscope.network.classifier import Classifier
from marginscope.network.lanczos import TOLERANCE
from marginscope.network.operators import Convolution, Operator
from marginscope.network.spectral_norm import linear_norm
from marginscope.specs.model import ResNetSpec


def resnet_18(weights: str | None) -> list[Operator]:
    """Each convolution at its real input size, and the last layer. A file's kernels go where they fit."""
    model = build_model(ResNetSpec(channels=[64, 128, 256, 512], blocks=2), (3, 32, 32), 10, seed=0).eval()
    given = [tensor for _, tensor in sorted(load_file(weights).items())] if weights else []
    for parameter in model.parameters():
        fitting = [at for at, tensor in enumerate(given) if tensor.shape == parameter.shape]
        if fitting and parameter.ndim == 4:
            parameter.copy_(given.pop(fitting[0]))
    return list(Classifier(model, torch.zeros(3, 3, 32, 32)).chain.kernels)


def ours(operator: Operator) -> float:
    known_norms.forget()
    return linear_norm(ChainLayer.of(operator)).value


def by_fft(operator: Operator, tuned: bool) -> float:
    """Sedghi, Gupta and Long (2019): an SVD of the kernel's transform at each frequency.

    That is the norm with circular padding, not with zeros. The paper has no strides: here the s² phases of
    the input become channels, which is exact. `tuned` takes float32, and skips the conjugate frequencies.
    """
    weight = operator.weight.float() if tuned else operator.weight
    if not isinstance(operator, Convolution) or weight.shape[2:].numel() == 1:
        return float(torch.linalg.svdvals(weight.flatten(1))[0])
    stride = operator.stride[0]
    spare = -weight.shape[2] % stride
    phases = functional.pixel_unshuffle(functional.pad(weight, (0, spare, 0, spare)), stride)
    transform = (torch.fft.rfft2 if tuned else torch.fft.fft2)(phases, s=operator.out_shape[1:])
    # LAPACK is faster on tall matrices.
    symbols = (
        transform.permute(2, 3, 1, 0) if phases.shape[1] > len(phases) else transform.permute(2, 3, 0, 1)
    )
    return float(torch.linalg.svdvals(symbols).max())


def by_power_iteration(operator: Operator, answer: float) -> float:
    """In float32. It is told the answer, and stops at the first step that comes within the tolerance."""
    operator = operator.with_weight(operator.weight.float())
    x = torch.randn(1, operator.inputs, generator=torch.Generator().manual_seed(0))
    length = x.norm()
    while True:
        x = operator.adjoint(operator.apply(x / length))
        length = x.norm()
        if (value := float(length) ** 0.5) >= answer * (1 - TOLERANCE):
            return value


def reference(operator: Operator) -> float:
    """ARPACK on torch's own float64 convolutions, to a residual of 1e-9."""
    key = hashlib.sha256(operator.weight.numpy().tobytes() + repr(operator.in_shape).encode()).hexdigest()
    file = cache() / f"spectral-norm-{key[:16]}.json"
    if not file.exists():

        def gram(y: Tensor) -> object:
            return operator.apply(operator.adjoint(torch.as_tensor(y).view(1, -1)))[0].numpy()

        size = operator.outputs
        values = eigsh(LinearOperator((size, size), gram, dtype=float), 1, ncv=min(size, 30), tol=1e-9)[0]
        file.write_text(json.dumps(float(values[0]) ** 0.5))
    return float(json.loads(file.read_text()))


@torch.no_grad()
def compare(weights: str | None) -> list[Result]:
    seconds: Counter[str] = Counter()
    errors, circular = [], []
    for operator in resnet_18(weights):
        answer = reference(operator)
        errors.append(abs(ours(operator) / answer - 1))
        rivals = {
            "fft": partial(by_fft, operator, tuned=False),
            "ours": partial(ours, operator),
            "tuned": lambda: circular.append(by_fft(operator, tuned=True) / answer - 1),  # noqa: B023
            "power": partial(by_power_iteration, operator, answer),
        }
        seconds.update(side_by_side(rivals, repeats=1, warm_up=False))

    def against(rival: str, name: str, target: float | None, remark: str = "") -> Result:
        detail = f"{seconds['ours']:.2f} s against {seconds[rival]:.1f} s.{remark}"
        return Result(f"Spectral norms, against {name}", seconds[rival] / seconds["ours"], detail, target)

    return [
        against(
            "fft", "an FFT as published", 15, f" Its circular norms are up to {max(circular):.0%} larger."
        ),
        against("tuned", "an FFT in float32 on half the spectrum", None),
        against("power", "power iteration", 8),
        Result("Spectral norms, largest error", max(errors), "Against float64.", at_most=TOLERANCE),
    ]


def run() -> list[Result]:
    return compare(None)


if __name__ == "__main__":
    print(*compare(sys.argv[1]), sep="\n")
