"""Iterated norms that this process has found, so that a frozen layer costs a run one iteration in all."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache

import torch
from torch import Tensor

# A layer has up to three norms, so this serves a thousand layers, in about 1 MB.
_MOST_NORMS = 4096


def remembered(compute: Callable[[], float], *given: object) -> float:
    """`given` is all that the result depends on. Tensors count by their contents.

    Their layout and the thread count change the last digits, so those count too.
    """
    digest = hashlib.sha256()
    for part in _bytes_of((torch.get_num_threads(), given)):
        digest.update(part)
    if not (slot := _slot(digest.digest())):
        slot.append(compute())
    return slot[0]


def forget() -> None:
    _slot.cache_clear()


@lru_cache(_MOST_NORMS)
def _slot(digest: bytes) -> list[float]:
    return []


def _bytes_of(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, Tensor):
        yield repr((value.shape, value.stride(), value.dtype, value.device)).encode()
        yield value.detach().cpu().contiguous().numpy().data
    elif is_dataclass(value):
        yield from _bytes_of([type(value).__name__, *(getattr(value, field.name) for field in fields(value))])
    elif isinstance(value, list | tuple):
        yield b"%d(" % len(value)
        for item in value:
            yield from _bytes_of(item)
    else:
        yield f"{value!r},".encode()
