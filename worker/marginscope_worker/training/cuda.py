"""Training on a GPU: a step as one launch, with the same result every time."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

# Libraries choose their kernels and make their workspaces in the first calls, which cannot be captured.
_CALLS_BEFORE_CAPTURE = 3


class CapturedStep:
    """Replays a step from a CUDA graph, since launching a small model's kernels takes longer than they run.

    Every call takes exactly one step. The step must be the same each time but for its arguments' values, act
    on the device alone, and change its state in place.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None
        self._arguments: list[Tensor] = []

    def __call__(self, step: Callable[..., None], *arguments: Tensor) -> None:
        self._calls += 1
        if self._calls <= _CALLS_BEFORE_CAPTURE:
            return self._warm_up(step, arguments)
        if self._graph is None:
            self._graph = self._capture(step, arguments)
        for captured, argument in zip(self._arguments, arguments, strict=True):
            captured.copy_(argument)
        return self._graph.replay()

    def _warm_up(self, step: Callable[..., None], arguments: tuple[Tensor, ...]) -> None:
        main = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            step(*arguments)
        main.wait_stream(self._stream)

    def _capture(self, step: Callable[..., None], arguments: tuple[Tensor, ...]) -> torch.cuda.CUDAGraph:
        self._arguments = [argument.clone() for argument in arguments]
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing an earlier run's graph would void this capture
        try:
            with torch.cuda.device(self._device), torch.cuda.graph(graph, stream=self._stream):
                step(*self._arguments)
        finally:
            if collecting:
                gc.enable()
        return graph


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """By default, cuDNN may choose kernels that add up gradients in an order that varies.

    A convolution's adjoint is such a gradient, so spectral norms need this too.
    """
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before
