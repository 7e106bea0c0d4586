"""The maps σ between layers: fixed, ρ-Lipschitz, and with σ(0) = 0. They act on (batch, size) tensors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
import torch
from scipy.linalg import eigvals_banded
from scipy.sparse import csr_array
from torch import Tensor

from marginscope.network.operators import Diagonal
from marginscope.network.trace import Node


@dataclass(frozen=True, eq=False)
class FixedMap(ABC):
    node: Node

    @property
    @abstractmethod
    def rho(self) -> float: ...

    @property
    def is_linear(self) -> bool:
        return True

    @property
    def is_homogeneous(self) -> bool:
        """Whether σ(c·x) = c·σ(x) for c > 0."""
        return True

    @property
    def in_shape(self) -> tuple[int, ...]:
        return self.node.inputs[0].shape[1:]

    @abstractmethod
    def count_paths(self, x: Tensor, q: float) -> Tensor:
        """The map with each connection weighted by |weight|^q, and no nonlinearity."""

    def apply(self, x: Tensor) -> Tensor:
        return self.node.replay(x.reshape(len(x), *self.in_shape)).reshape(len(x), -1)


@dataclass(frozen=True, eq=False)
class Activation(FixedMap):
    steepest_slope: float
    homogeneous: bool = False

    @property
    def rho(self) -> float:
        return self.steepest_slope

    @property
    def is_linear(self) -> bool:
        return False

    @property
    def is_homogeneous(self) -> bool:
        return self.homogeneous

    def count_paths(self, x: Tensor, q: float) -> Tensor:
        return x


@dataclass(frozen=True, eq=False)
class Scaling(FixedMap):
    """A product with constants that are not learned."""

    diagonal: Diagonal

    @property
    def rho(self) -> float:
        return float(self.diagonal.weight.abs().max())

    def apply(self, x: Tensor) -> Tensor:
        return self.diagonal.apply(x)

    def count_paths(self, x: Tensor, q: float) -> Tensor:
        return self.diagonal.with_weight(self.diagonal.weight.abs() ** q).apply(x)


@dataclass(frozen=True, eq=False)
class AveragePool(FixedMap):
    """The Kronecker product of one out × in matrix for each pooled axis. Axes count the batch."""

    windows: dict[int, csr_array]

    @cached_property
    def rho(self) -> float:
        return prod(map(_banded_norm, self.windows.values()))

    def apply(self, x: Tensor) -> Tensor:
        return self.count_paths(x, 1)

    def count_paths(self, x: Tensor, q: float) -> Tensor:
        values = x.cpu().numpy().reshape(len(x), *self.in_shape)
        for axis, matrix in self.windows.items():
            values = np.moveaxis(values, axis, 0)
            pooled = matrix.power(q) @ values.reshape(len(values), -1)
            values = np.moveaxis(pooled.reshape(-1, *values.shape[1:]), 0, axis)
        return torch.from_numpy(values.reshape(len(x), -1)).to(x.device)


def _banded_norm(matrix: csr_array) -> float:
    """The spectral norm, where each row overlaps only its neighbours."""
    gram = (matrix @ matrix.T).tocoo()
    lower = gram.row >= gram.col
    offsets, columns = (gram.row - gram.col)[lower], gram.col[lower]
    if not offsets.any():
        return float(gram.data.max()) ** 0.5
    bands = np.zeros((offsets.max() + 1, gram.shape[0]))
    bands[offsets, columns] = gram.data[lower]
    last = gram.shape[0] - 1
    return float(eigvals_banded(bands, lower=True, select="i", select_range=(last, last))[0]) ** 0.5


@dataclass(frozen=True, eq=False)
class MaxPool(AveragePool):
    """`windows` holds 1 where a window covers an input, so paths are summed over each window."""

    @cached_property
    def rho(self) -> float:
        """√m, where m is the most windows that share one input (Bartlett et al., Lemma A.2)."""
        return prod(float(matrix.sum(0).max()) for matrix in self.windows.values()) ** 0.5

    @property
    def is_linear(self) -> bool:
        return False

    def apply(self, x: Tensor) -> Tensor:
        return FixedMap.apply(self, x)


@dataclass(frozen=True, eq=False)
class Rearrangement(FixedMap):
    """A permutation, slice or zero padding. Output i is input `sources[i]`, counted from 1, or zero."""

    sources: Tensor
    # For zero padding, the amounts in the order of `functional.pad`. A convolution can absorb them.
    padding: tuple[int, ...] = ()

    @property
    def rho(self) -> float:
        return float(torch.bincount(self.sources, minlength=2)[1:].max()) ** 0.5

    def apply(self, x: Tensor) -> Tensor:
        return torch.nn.functional.pad(x, (1, 0))[:, self.sources.to(x.device)]

    def count_paths(self, x: Tensor, q: float) -> Tensor:
        return self.apply(x)
