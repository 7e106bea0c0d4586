"""Working in batches that fit in memory, and going on with smaller ones when it runs out, on any device."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

_Result = TypeVar("_Result")
# Only for CUDA's allocator has torch an error type, and TorchScript drops it.
# These are of that allocator, the CPU, MPS, the driver and its libraries.
_TORCHS_WORDS = ("can't allocate memory", " out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
# About so many times its largest tensor is what a batch takes, in a pass that carries a derivative.
_TENSORS_AT_ONCE = 16
_TRIED_ALL = "Batches of one example did not fit either."


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _TORCHS_WORDS)


def raise_if_out_of_memory(error: BaseException) -> None:
    """For a handler that would take the error for something that the model cannot do."""
    if is_out_of_memory(error):
        raise error


@contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """As `suppress`, but not for a lack of memory."""
    try:
        yield
    except kinds as error:
        raise_if_out_of_memory(error)


def reuse_freed_memory(tensor_bytes: int) -> None:
    """Keeps glibc from handing a batch's tensors back to the system, which must clear them for the next.

    It holds on to twice the largest block of under 32 MiB that was ever freed (see `man mallopt`).
    """
    np.empty(min(_TENSORS_AT_ONCE // 2 * tensor_bytes, 31 * 2**20), np.uint8)


def row_slices(shape: Sequence[int], most_values: int) -> Iterator[slice]:
    """An array's rows in parts of at most so many values, or one at a time if a row has more."""
    step = max(1, most_values // math.prod(shape[1:]))
    return (slice(start, start + step) for start in range(0, shape[0], step))


class BatchLimit:
    """The most examples in a batch. It is halved whenever memory runs out, and then stays there."""

    def __init__(self, size: int) -> None:
        self.size = self._first = size

    @property
    def was_lowered(self) -> bool:
        return self.size < self._first

    def fitting(self, work: Callable[[], _Result]) -> _Result:
        """Starts `work`, which reads `size`, anew until it fits. If it never does, the limit is as before."""
        before = self.size
        while True:
            try:
                return work()
            except Exception as error:
                # A part of the work may have tried every size already.
                if _TRIED_ALL in getattr(error, "__notes__", ()) or not is_out_of_memory(error):
                    raise
                if self.size == 1:
                    error.add_note(_TRIED_ALL)
                    self.size = before
                    raise
            self.size //= 2
            gc.collect()  # out here, since the error's frames hold the batch
