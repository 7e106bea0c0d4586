"""A network in the form of Bartlett et al.: σ_L(A_L … σ_1(A_1 x))."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import torch
from torch import Tensor

from marginscope.network.fixed_maps import FixedMap
from marginscope.network.operators import Operator
from marginscope.network.trace import Node


@dataclass(frozen=True, eq=False)
class Block:
    """One block of a layer's matrix A. `learned` is the same block of A − M, and None for an identity."""

    row: int
    column: int
    operator: Operator
    learned: Operator | None


@dataclass(frozen=True, eq=False)
class ChainLayer:
    """A block matrix, a bias, and the fixed maps that follow.

    Inside a residual the state has a part for each side, and the matrix a row or column of blocks for each
    part. `biases` and `after` have one item for each row.
    """

    name: str
    blocks: tuple[Block, ...]
    biases: tuple[Tensor | None, ...]
    after: tuple[tuple[FixedMap, ...], ...]
    # The traced tensor that is this layer's whole input. None inside a residual.
    source: Node | None = None
    # Whether the layer is one parameter times constants, so that it is linear in the parameters.
    is_bare: bool = False

    @cached_property
    def in_sizes(self) -> list[int]:
        sizes = {block.column: block.operator.inputs for block in self.blocks}
        return [sizes[column] for column in range(len(sizes))]

    @cached_property
    def out_sizes(self) -> list[int]:
        sizes = {block.row: block.operator.outputs for block in self.blocks}
        return [sizes[row] for row in range(len(sizes))]

    @cached_property
    def rho(self) -> float:
        return max(rho_of(maps) for maps in self.after)

    @property
    def device(self) -> torch.device:
        return self.blocks[0].operator.weight.device

    def bias(self) -> Tensor:
        """The bias of every output unit, and zero for those without."""
        zeros = [torch.zeros(size, dtype=torch.float64, device=self.device) for size in self.out_sizes]
        return torch.cat([z if b is None else b for b, z in zip(self.biases, zeros, strict=True)])

    def multiply(self, x: Tensor, operators: Sequence[Operator | None] | None = None) -> Tensor:
        """The linear part times x, with `operators` in place of the blocks' own if given."""
        if operators is None:
            operators = [block.operator for block in self.blocks]
        if len(operators) == 1 and operators[0] is not None:
            return operators[0].apply(x)
        parts = x.split(self.in_sizes, dim=1)
        y = x.new_zeros(len(x), sum(self.out_sizes))
        rows = y.split(self.out_sizes, dim=1)
        for block, operator in zip(self.blocks, operators, strict=True):
            if operator is not None:
                rows[block.row].add_(operator.apply(parts[block.column]))
        return y

    def activate(self, y: Tensor) -> Tensor:
        rows = y.split(self.out_sizes, dim=1)
        return torch.cat([apply_maps(maps, row) for maps, row in zip(self.after, rows, strict=True)], dim=1)


@dataclass(frozen=True, eq=False)
class Chain:
    before: tuple[FixedMap, ...]
    layers: tuple[ChainLayer, ...]
    input_dimension: int
    # The model's own linear maps, with BatchNorm folded, before any residual is rewritten.
    kernels: tuple[Operator, ...]

    @cached_property
    def has_biases(self) -> bool:
        return any(bias is not None for layer in self.layers for bias in layer.biases)

    @cached_property
    def input_rho(self) -> float:
        return rho_of(self.before)

    @property
    def input_rho_affine(self) -> float:
        return max(1.0, self.input_rho) if self.has_biases else self.input_rho

    def carries_one(self, layer: ChainLayer) -> bool:
        """Whether the layer passes on the 1 of homogeneous coordinates, as [[A, b], [0, 1]]."""
        return self.has_biases and layer is not self.layers[-1]

    def rho_affine(self, layer: ChainLayer) -> float:
        return max(1.0, layer.rho) if self.carries_one(layer) else layer.rho

    @property
    def width(self) -> int:
        return max(
            max(sum(layer.in_sizes) + self.has_biases, sum(layer.out_sizes) + self.carries_one(layer))
            for layer in self.layers
        )

    @property
    def fixed_maps(self) -> list[FixedMap]:
        return [*self.before, *(fixed for layer in self.layers for maps in layer.after for fixed in maps)]

    @property
    def is_linear_without_bias(self) -> bool:
        return not self.has_biases and all(fixed.is_linear for fixed in self.fixed_maps)

    @property
    def is_homogeneous(self) -> bool:
        """Whether scaling all parameters by c > 0 scales the output by c^D (Liang et al., Lemma 2.1)."""
        bare = not self.has_biases and all(layer.is_bare for layer in self.layers)
        return bare and all(fixed.is_homogeneous for fixed in self.fixed_maps)


def rho_of(maps: Iterable[FixedMap]) -> float:
    return prod((fixed.rho for fixed in maps), start=1.0)


def apply_maps(maps: Iterable[FixedMap], x: Tensor) -> Tensor:
    for fixed in maps:
        x = fixed.apply(x)
    return x
