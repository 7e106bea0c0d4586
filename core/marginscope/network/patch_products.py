"""A convolution as matrix products on patches, for the many products with one vector that a norm takes.

On a CPU, torch's own convolution lays out its weights anew in every call, which one example cannot repay.
Here that is done once. Feature maps have their channels last, and a batch is one example.
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.polynomial.polynomial import polyvander
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from marginscope.network.operators import Convolution

# With fewer channels, or larger patches in all, gathering them costs more than it saves.
_FEWEST_CHANNELS = 16
_MOST_PATCH_ENTRIES = 2**19
# Where Winograd's tiles are evaluated, besides infinity. Larger tiles would lose digits in float32.
_LARGE_TILE = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
_SMALL_TILE = (0, 1, -1)
_LARGE_TILES_FROM, _SMALL_TILES_FROM = 12, 7  # positions on a map's shortest side


def on_patches(conv: Convolution) -> Convolution | None:
    """The same map between vectors with their channels last, where that is faster."""
    channels = conv.in_shape[0]
    if conv.weight.device.type != "cpu" or conv.groups > 1 or channels < _FEWEST_CHANNELS:
        return None
    if conv.mode != "constant":
        return None
    if points := _tile_for(conv):
        fits = max(conv.inputs, conv.outputs) <= _MOST_PATCH_ENTRIES / 2
        return _Winograd(**vars(conv), points=points) if fits else None
    entries = channels * prod(conv.weight.shape[2:]) * prod(conv.out_shape[1:])
    return _Unfolded(**vars(conv)) if entries <= _MOST_PATCH_ENTRIES else None


def _tile_for(conv: Convolution) -> tuple[float, ...] | None:
    """A smaller map has too few tiles to repay the larger weights."""
    taps, side = conv.weight.shape[2:], min(conv.in_shape[1:] + conv.out_shape[1:])
    if not conv.stride == conv.dilation == (1, 1):
        return None
    if taps in ((3, 3), (5, 5)) and side >= _LARGE_TILES_FROM:
        return _LARGE_TILE
    return _SMALL_TILE if taps == (3, 3) and side >= _SMALL_TILES_FROM else None


class _Patches:
    """Reads the positions that `sources` names from a map of some shape. −1 is padding."""

    def __init__(self, sources: NDArray[np.int64], shape: tuple[int, ...]) -> None:
        self._channels = shape[0]
        sources = sources.ravel()
        inside = np.flatnonzero(sources >= 0)
        read = sources[inside]
        self._reads = _bags(read, sources >= 0)
        self._readers = _bags(
            inside[read.argsort(kind="stable")], np.bincount(read, minlength=prod(shape[1:]))
        )

    def gather(self, x: Tensor) -> Tensor:
        return self._sums(x, *self._reads)

    def scatter(self, patches: Tensor) -> Tensor:
        """The adjoint of `gather`."""
        return self._sums(patches, *self._readers).view(1, -1)

    def _sums(self, rows: Tensor, members: Tensor, starts: Tensor) -> Tensor:
        return embedding_bag(members, rows.reshape(-1, self._channels), starts, mode="sum")


def _bags(members: NDArray[np.int64], sizes: NDArray[Any]) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(members), torch.from_numpy(np.cumsum(sizes) - sizes)


def _windows(
    shape: tuple[int, ...], counts: Any, taps: Any, stride: Any, dilation: Any = 1, before: Any = 0
) -> NDArray[np.int64]:
    """For each window and each of its taps, the position that it reads in a map of that shape, or −1."""
    starts = np.indices(counts).reshape(len(counts), -1).T * stride - before
    at = starts[:, None] + np.indices(taps).reshape(len(taps), -1).T * dilation
    positions = np.ravel_multi_index(tuple(np.moveaxis(at, -1, 0)), shape[1:], mode="clip")
    return np.where(((at >= 0) & (at < shape[1:])).all(-1), positions, -1)


class _Unfolded(Convolution):
    """One product of all patches with the kernel as a matrix."""

    @cached_property
    def _parts(self) -> tuple[_Patches, Tensor]:
        geometry = (self.weight.shape[2:], self.stride, self.dilation, [pads[0] for pads in self.padding])
        patches = _Patches(_windows(self.in_shape, self.out_shape[1:], *geometry), self.in_shape)
        return patches, self.weight.movedim(1, -1).flatten(1)

    def apply(self, x: Tensor) -> Tensor:
        patches, matrix = self._parts
        return (matrix @ patches.gather(x).view(-1, matrix.shape[1]).T).T.reshape(1, -1)

    def adjoint(self, y: Tensor) -> Tensor:
        patches, matrix = self._parts
        return patches.scatter(y.reshape(-1, len(matrix)) @ matrix)


@dataclass(frozen=True)
class _Tiles:
    """One side of Winograd's method: the tiles of a map, each transformed to its values at the points."""

    patches: _Patches
    transform: Tensor
    channels: int

    def enter(self, x: Tensor) -> Tensor:
        tiles = self.patches.gather(x).view(self.transform.shape[1], -1)
        return (self.transform @ tiles).view(len(self.transform), -1, self.channels)

    def leave(self, values: Tensor) -> Tensor:
        return self.patches.scatter(self.transform.T @ values.flatten(1))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Winograd(Convolution):
    """Winograd's minimal filtering (Lavin and Gray 2016): a 3×3 kernel takes 1/4 or 4/9 of the products.

    The adjoint of a convolution multiplies two polynomials. So both are evaluated at the points, their
    values are multiplied, and the product is interpolated.
    """

    points: tuple[float, ...]

    @cached_property
    def _parts(self) -> tuple[_Tiles, _Tiles, Tensor, Tensor]:
        taps, tile = self.weight.shape[2], len(self.points) + 1
        step = tile - taps + 1
        counts = [-(-side // step) for side in self.out_shape[1:]]

        def tiles(shape: tuple[int, ...], side: int, before: Any, transform: Tensor) -> _Tiles:
            sources = _windows(shape, counts, (side, side), step, before=before)
            return _Tiles(_Patches(sources.T, shape), transform.to(self.weight), shape[0])

        interpolation = torch.linalg.inv(self._evaluation(tile)).T
        kernel = self._evaluation(taps).to(self.weight) @ self.weight.permute(2, 3, 1, 0).reshape(taps**2, -1)
        kernel = kernel.view(tile**2, self.in_shape[0], -1)
        return (
            tiles(self.in_shape, tile, [pads[0] for pads in self.padding], interpolation),
            tiles(self.out_shape, step, 0, self._evaluation(step)),
            kernel,
            # A product with a transposed view takes up to twice as long.
            kernel.mT.contiguous(),
        )

    def apply(self, x: Tensor) -> Tensor:
        inputs, outputs, kernel, _ = self._parts
        return outputs.leave(torch.bmm(inputs.enter(x), kernel))

    def adjoint(self, y: Tensor) -> Tensor:
        inputs, outputs, _, transposed = self._parts
        return inputs.leave(torch.bmm(outputs.enter(y), transposed))

    def _evaluation(self, side: int) -> Tensor:
        """From the side × side coefficients of a polynomial in two variables to its values on the grid."""
        along_one_axis = np.vstack([polyvander(self.points, side - 1), np.eye(side)[-1]])
        return torch.from_numpy(np.kron(along_one_axis, along_one_axis))
