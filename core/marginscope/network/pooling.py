"""Read pooling calls as one matrix for each axis.

Each matrix is torch's own one-dimensional pooling of an identity matrix, so padding, `ceil_mode` and
adaptive windows need no arithmetic here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from marginscope.network.fixed_maps import AveragePool, FixedMap, MaxPool
from marginscope.network.trace import Node
from marginscope.network.unavailable import UnavailableError


def per_axis(value: int | Sequence[int], axes: int) -> tuple[int, ...]:
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * axes if len(values) == 1 else values


def _pooled_axes(node: Node) -> range:
    """The last n axes, for a call whose name holds "poolnd"."""
    count = int(node.operation.partition("pool")[2][0])
    if len(node.shape) <= count:
        raise UnavailableError("pools across the examples of a batch")
    return range(len(node.shape) - count, len(node.shape))


def _windows(node: Node, pool: Callable[..., Tensor], *settings: Any, **shared: Any) -> dict[int, Tensor]:
    axes = _pooled_axes(node)
    windows = {}
    for axis, *own in zip(axes, *(per_axis(setting, len(axes)) for setting in settings), strict=True):
        identity = torch.eye(node.inputs[0].shape[axis], dtype=torch.float64, device="cpu")
        windows[axis] = pool(identity, *own, **shared).T.clamp(min=0)
    return windows


def _max_pool(
    node: Node,
    /,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> FixedMap:
    settings = (kernel_size, stride or kernel_size, padding, dilation)
    return MaxPool(node, _windows(node, functional.max_pool1d, *settings, ceil_mode=ceil_mode))


def _average_pool(
    node: Node,
    /,
    input: Node,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> FixedMap:
    settings = (kernel_size, stride or kernel_size, padding)
    shared = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    windows = _windows(node, functional.avg_pool1d, *settings, **shared)
    if divisor_override is not None:
        share = divisor_override ** (-1 / len(windows))
        windows = {axis: matrix.sign() * share for axis, matrix in windows.items()}
    return AveragePool(node, windows)


def _adaptive_pool(node: Node, /, *args: Any, **kwargs: Any) -> FixedMap:
    lengths = [node.shape[axis] for axis in _pooled_axes(node)]
    if "max" in node.operation:
        return MaxPool(node, _windows(node, functional.adaptive_max_pool1d, lengths))
    return AveragePool(node, _windows(node, functional.adaptive_avg_pool1d, lengths))


def _reduction(node: Node, /, input: Node, dim: Any = None, *args: Any, **kwargs: Any) -> FixedMap:
    """Global pooling written as `mean`, `sum`, `amax` or `max`."""
    dim = kwargs.get("axis", dim)
    if isinstance(dim, Tensor):
        raise UnavailableError("compares with a tensor, which has no place in the chain")
    axes = [] if dim is None else [axis % len(input.shape) for axis in per_axis(dim, 1)]
    if not axes or 0 in axes:
        raise UnavailableError("reduces across the examples of a batch")
    ones = {axis: torch.ones(1, input.shape[axis], dtype=torch.float64, device="cpu") for axis in axes}
    if node.operation == "mean":
        return AveragePool(node, {axis: row / row.numel() for axis, row in ones.items()})
    return AveragePool(node, ones) if node.operation == "sum" else MaxPool(node, ones)


_POOLS: dict[str, Callable[..., FixedMap]] = {
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool,
    "avg_pool{}d": _average_pool,
    "adaptive_avg_pool{}d": _adaptive_pool,
    "adaptive_max_pool{}d": _adaptive_pool,
    "adaptive_max_pool{}d_with_indices": _adaptive_pool,
}
POOL_READERS = {name.format(axes): reader for name, reader in _POOLS.items() for axes in (1, 2, 3)}
POOL_READERS |= dict.fromkeys(["mean", "sum", "amax", "max"], _reduction)
