"""The sum of two operators as one, for a residual whose branch is a single linear map."""

from dataclasses import replace
from math import gcd

import torch
from torch import Tensor

from marginscope.network.operators import Convolution, Dense, Diagonal, Operator


def add_operators(first: Operator, second: Operator) -> Operator | None:
    """None where no single operator of a known kind equals the sum."""
    if isinstance(first, Diagonal):
        first, second = second, first
    addend = _in_the_form_of(first, second) if isinstance(second, Diagonal) else second
    if addend is None or type(first) is not type(addend):
        return None
    if (first.in_shape, first.out_shape) != (addend.in_shape, addend.out_shape):
        return None
    if isinstance(first, Convolution) and isinstance(addend, Convolution):
        return _add_convolutions(first, addend) if first.stride == addend.stride else None
    return first.with_weight(first.weight + addend.weight)


def _in_the_form_of(other: Operator, diagonal: Diagonal) -> Operator | None:
    shape = other.in_shape
    if isinstance(other, Dense):
        scale = diagonal.along(shape, -1)
        return None if scale is None else Dense(torch.diag(scale), shape, shape)
    if isinstance(other, Convolution):
        scale, ones = diagonal.along(shape, 0), (1,) * len(other.stride)
        if scale is None:
            return None
        return Convolution(
            scale.reshape(-1, 1, *ones), shape, shape, ones, ((0, 0),) * len(ones), ones, shape[0]
        )
    if diagonal.weight.numel() == 1:
        return Diagonal(diagonal.weight.reshape([1] * len(shape)), shape, shape)
    return diagonal


def _add_convolutions(first: Convolution, second: Convolution) -> Convolution:
    """One undilated kernel that holds the taps of both."""
    groups = gcd(first.groups, second.groups)
    both = (first, second)
    padding, lengths = [], []
    for axis, stride in enumerate(first.stride):
        before = max(conv.padding[axis][0] for conv in both)
        length = before + max(_span(conv, axis) - conv.padding[axis][0] for conv in both)
        after = (first.out_shape[axis + 1] - 1) * stride + length - first.in_shape[axis + 1] - before
        padding.append((before, after))
        lengths.append(length)
    weight = first.weight.new_zeros(first.out_shape[0], first.in_shape[0] // groups, *lengths)
    for conv in both:
        starts = [before - own for (before, _), (own, _) in zip(padding, conv.padding, strict=True)]
        taps = [slice(at, at + _span(conv, axis), conv.dilation[axis]) for axis, at in enumerate(starts)]
        weight[(slice(None), slice(None), *taps)] += _regrouped(conv, groups)
    return replace(first, weight=weight, padding=tuple(padding), dilation=(1,) * len(lengths), groups=groups)


def _span(conv: Convolution, axis: int) -> int:
    return (conv.weight.shape[axis + 2] - 1) * conv.dilation[axis] + 1


def _regrouped(conv: Convolution, groups: int) -> Tensor:
    """The same map's kernel for fewer, larger groups."""
    rows, columns = len(conv.weight) // conv.groups, conv.weight.shape[1]
    merged = conv.groups // groups
    weight = conv.weight.new_zeros(len(conv.weight), columns * merged, *conv.weight.shape[2:])
    for group in range(conv.groups):
        own_rows, start = slice(group * rows, (group + 1) * rows), group % merged * columns
        weight[own_rows, start : start + columns] = conv.weight[own_rows]
    return weight
