"""Linear maps on flattened examples. None is ever built as a matrix.

Each takes and gives tensors of shape (batch, size), so a reshape between two of them is nothing.
Each entry of a map's matrix is one entry of its `weight`, or zero: a function of the entries, such as
|w|^q, is the same function of the weight.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv1d_input, conv2d_input, conv3d_input

_INPUT_GRADIENTS = (conv1d_input, conv2d_input, conv3d_input)
_CONVOLUTIONS = (functional.conv1d, functional.conv2d, functional.conv3d)


@dataclass(frozen=True, eq=False)
class Operator(ABC):
    weight: Tensor
    in_shape: tuple[int, ...]
    out_shape: tuple[int, ...]

    @property
    def inputs(self) -> int:
        return prod(self.in_shape)

    @property
    def outputs(self) -> int:
        return prod(self.out_shape)

    def with_weight(self, weight: Tensor) -> Self:
        return replace(self, weight=weight)

    @abstractmethod
    def apply(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def adjoint(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def scaled(self, rows: "Diagonal") -> Self | None:
        """`rows` after this map, as one map of this kind, if there is one."""


@dataclass(frozen=True, eq=False)
class Diagonal(Operator):
    """An element-wise product. The weight has one axis for each of `in_shape`, and broadcasts."""

    @classmethod
    def identity(cls, shape: tuple[int, ...], device: torch.device) -> Self:
        return cls(torch.ones([1] * len(shape), dtype=torch.float64, device=device), shape, shape)

    def along(self, shape: tuple[int, ...], axis: int) -> Tensor | None:
        """The weight as a vector along one axis of `shape`, if it varies along no other."""
        if self.weight.numel() == 1:
            return self.weight.reshape(1).expand(shape[axis])
        if self.in_shape == shape and self.weight.numel() == self.weight.shape[axis]:
            return self.weight.flatten()
        if prod(shape) == shape[axis]:
            return self.weight.expand(self.in_shape).flatten()
        return None

    def apply(self, x: Tensor) -> Tensor:
        return (x.reshape(len(x), *self.in_shape) * self.weight).reshape(len(x), -1)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.apply(y)

    def scaled(self, rows: "Diagonal") -> Self | None:
        if rows.in_shape == self.out_shape:
            return self.with_weight(self.weight * rows.weight)
        return self.with_weight(self.weight * rows.weight.reshape(1)) if rows.weight.numel() == 1 else None


@dataclass(frozen=True, eq=False)
class Dense(Operator):
    """An out × in matrix along the last axis, at every position of the others."""

    @property
    def positions(self) -> int:
        return prod(self.in_shape[:-1])

    def apply(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, self.in_shape[-1]) @ self.weight.T).reshape(len(x), -1)

    def adjoint(self, y: Tensor) -> Tensor:
        return (y.reshape(-1, self.out_shape[-1]) @ self.weight).reshape(len(y), -1)

    def scaled(self, rows: Diagonal) -> Self | None:
        scale = rows.along(self.out_shape, -1)
        return None if scale is None else self.with_weight(self.weight * scale[:, None])


@dataclass(frozen=True, eq=False)
class Convolution(Operator):
    """A convolution on a whole feature map. `padding` counts zeros before and after each spatial axis."""

    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int

    def apply(self, x: Tensor) -> Tensor:
        even, uneven = self._split_padding()
        x = x.reshape(len(x), *self.in_shape)
        if any(uneven):
            x = functional.pad(x, uneven)
        convolve = _CONVOLUTIONS[len(self.stride) - 1]
        return convolve(x, self.weight, None, self.stride, even, self.dilation, self.groups).flatten(1)

    def adjoint(self, y: Tensor) -> Tensor:
        even, uneven = self._split_padding()
        lengths = zip(self.in_shape[1:], self.padding, even, strict=True)
        padded = [
            len(y),
            self.in_shape[0],
            *(length + sum(pads) - 2 * both for length, pads, both in lengths),
        ]
        y = y.reshape(len(y), *self.out_shape)
        gradient = _INPUT_GRADIENTS[len(self.stride) - 1]
        x = gradient(padded, self.weight, y, self.stride, even, self.dilation, self.groups)
        if any(uneven):
            x = functional.pad(x, [-amount for amount in uneven])
        return x.flatten(1)

    def scaled(self, rows: Diagonal) -> Self | None:
        scale = rows.along(self.out_shape, 0)
        if scale is None:
            return None
        return self.with_weight(self.weight * scale.reshape(-1, *[1] * (self.weight.ndim - 1)))

    def _split_padding(self) -> tuple[list[int], list[int]]:
        """What the convolution pads itself, and the rest in the order of `functional.pad`."""
        even = [max(0, min(pads)) for pads in self.padding]
        axes = zip(reversed(self.padding), reversed(even), strict=True)
        return even, [amount - both for pads, both in axes for amount in pads]
