"""The spectral norm of a chain layer, by the cheapest way that is right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import hypot

import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from marginscope.network.chain import Block, ChainLayer
from marginscope.network.entry_norms import safe_divisor
from marginscope.network.known_norms import remembered
from marginscope.network.lanczos import RISK, TOLERANCE, largest_eigenvalue
from marginscope.network.operators import Convolution, Dense, Diagonal, Operator
from marginscope.network.patch_products import on_patches

# Up to this order, all eigenvalues of the Gram matrix cost less than the Lanczos steps for one.
_LARGEST_GRAM = 512


@dataclass(frozen=True)
class Norm:
    value: float
    # Relative, and 0 where nothing was iterated.
    tolerance: float = 0.0


def matrix_norm(matrix: Tensor, risk: float = RISK) -> Norm:
    scale = safe_divisor([], matrix)
    matrix = matrix if len(matrix) <= matrix.shape[1] else matrix.T
    matrix = matrix if scale == 1 else matrix / scale
    if len(matrix) <= _LARGEST_GRAM:
        return Norm(scale * float(torch.linalg.eigvalsh(matrix @ matrix.T)[-1]) ** 0.5)
    value = largest_eigenvalue(lambda v: matrix @ (v @ matrix), len(matrix), matrix.device, risk)
    return _estimated(scale * value**0.5)


def linear_norm(layer: ChainLayer, risk: float = RISK) -> Norm:
    """‖A‖, without the bias. Only the largest part can make it miss, so `risk` holds for the whole."""
    return _largest([_linear_norm(_alone(layer, part), risk) for part in _independent_parts(layer)])


def affine_norm(layer: ChainLayer, linear: Norm, carries_one: bool) -> Norm:
    """The norm of [[A, b], [0, 1]], or of [A, b] where the 1 is not carried on. `linear` is ‖A‖."""
    if not _has_bias(layer, layer.blocks):
        return _largest([linear, Norm(float(carries_one))])
    # A is a block of the affine matrix, so an estimate below its norm can only be improved by it. And the
    # parts that no bias reaches are parts of A.
    biased = [block for part in _independent_parts(layer) if _has_bias(layer, part) for block in part]
    return _largest([_affine_norm(_alone(layer, biased), carries_one), linear])


def _has_bias(layer: ChainLayer, blocks: Sequence[Block]) -> bool:
    return any((bias := layer.biases[block.row]) is not None and bool(bias.any()) for block in blocks)


def _largest(norms: list[Norm]) -> Norm:
    return Norm(max(norm.value for norm in norms), max(norm.tolerance for norm in norms))


def _independent_parts(layer: ChainLayer) -> list[list[Block]]:
    """The groups of blocks that share no row or column with another. The norm is the largest of theirs."""
    columns, first_in_row = DisjointSet(range(len(layer.in_sizes))), dict[int, int]()
    for block in layer.blocks:
        columns.merge(first_in_row.setdefault(block.row, block.column), block.column)
    parts: dict[int, list[Block]] = {}
    for block in layer.blocks:
        parts.setdefault(columns[block.column], []).append(block)
    return list(parts.values())


def _alone(layer: ChainLayer, blocks: list[Block]) -> ChainLayer:
    """Some of the layer's blocks as a layer, without the rows and columns that stay empty."""
    rows = {row: index for index, row in enumerate(sorted({block.row for block in blocks}))}
    columns = {column: index for index, column in enumerate(sorted({block.column for block in blocks}))}
    moved = tuple(replace(block, row=rows[block.row], column=columns[block.column]) for block in blocks)
    return ChainLayer(layer.name, moved, tuple(layer.biases[row] for row in rows))


def _linear_norm(layer: ChainLayer, risk: float) -> Norm:
    if len(layer.blocks) == 1 and isinstance(operator := layer.blocks[0].operator, Diagonal):
        return Norm(float(operator.weight.abs().max()))
    if (matrix := _stacked_matrix(layer)) is not None:
        return matrix_norm(matrix, risk)
    if len(layer.blocks) == 2:
        # [cI; W] and [cI, W] have the norm √(c² + ‖W‖²).
        for one, other in (layer.blocks, layer.blocks[::-1]):
            if isinstance(one.operator, Diagonal) and one.operator.weight.numel() == 1:
                norm = _linear_norm(ChainLayer.of(other.operator), risk)
                return Norm(hypot(float(one.operator.weight), norm.value), norm.tolerance)
    return _estimated(_iterated_norm(layer, None, False, risk))


def _stacked_matrix(layer: ChainLayer) -> Tensor | None:
    """For pointwise blocks on one input. Whatever their strides, the first position meets them all."""
    operators = [block.operator for block in layer.blocks]
    matrices = [matrix for operator in operators if (matrix := _pointwise_matrix(operator)) is not None]
    is_stack = len(layer.in_sizes) == 1 and len(layer.out_sizes) == len(matrices) == len(operators)
    if not is_stack or len({(type(operator), operator.in_shape) for operator in operators}) > 1:
        return None
    return torch.cat(matrices) if len(matrices) > 1 else matrices[0]


def _pointwise_matrix(operator: Operator) -> Tensor | None:
    """The matrix that the operator applies at each position, if it mixes no positions."""
    if isinstance(operator, Dense):
        return operator.weight
    is_plain = isinstance(operator, Convolution) and operator.groups == 1 and not operator.is_padded
    return operator.weight.flatten(1) if is_plain and operator.weight.shape[2:].numel() == 1 else None


def _affine_norm(layer: ChainLayer, carries_one: bool) -> Norm:
    bias, operator = layer.bias(), layer.blocks[0].operator
    matrix = _pointwise_matrix(operator) if len(layer.blocks) == 1 else None
    if matrix is not None:
        columns = (
            bias.reshape(-1, len(matrix)).T if isinstance(operator, Dense) else bias.view(len(matrix), -1)
        )
        if columns.eq(columns[:, :1]).all():
            # A bias that is equal at T positions meets only their mean, with √T times its weight.
            matrix = torch.cat([matrix, columns[:, :1] * columns.shape[1] ** 0.5], dim=1)
            if carries_one:
                matrix = torch.cat([matrix, torch.zeros_like(matrix[:1])])
                matrix[-1, -1] = 1
            return matrix_norm(matrix)
    return _estimated(_iterated_norm(layer, bias, carries_one, RISK))


def _estimated(value: float) -> Norm:
    return Norm(value, TOLERANCE if value else 0.0)


def _iterated_norm(layer: ChainLayer, bias: Tensor | None, carries_one: bool, risk: float) -> float:
    """Lanczos on AᵀA or AAᵀ, whichever is smaller. With a bias, A is [A, b] or [[A, b], [0, 1]].

    Products with A are in float32, where convolutions are several times faster and the error is 1e-6.
    """
    operators = [block.operator for block in layer.blocks]
    scale = max(float(carries_one), safe_divisor(operators, *([] if bias is None else [bias])))
    operators = [op.with_weight((op.weight if scale == 1 else op.weight / scale).float()) for op in operators]
    given = (operators, None if bias is None else bias / scale, carries_one / scale, risk)
    places = [(block.row, block.column) for block in layer.blocks]
    return scale * remembered(partial(_by_lanczos, layer, *given), places, *given)


def _by_lanczos(
    layer: ChainLayer, operators: list[Operator], bias: Tensor | None, one: float, risk: float
) -> float:
    """The layer only says where the operators go."""
    operators, column = _fastest(layer, operators, bias)
    inputs, outputs = sum(layer.in_sizes), sum(layer.out_sizes)

    def forward(x: Tensor) -> Tensor:
        y = layer.multiply(x[None, :inputs].float(), operators)[0]
        return y if column is None else torch.cat([y.double().addcmul_(column, x[-1]), one * x[-1:]])

    def backward(y: Tensor) -> Tensor:
        x = layer.multiply_adjoint(y[None, :outputs].float(), operators)[0]
        return x if column is None else torch.cat([x, column @ y[:-1] + one * y[-1:]])

    size = min(inputs, outputs) + (bias is not None)
    first, second = (forward, backward) if inputs <= outputs else (backward, forward)
    return largest_eigenvalue(lambda v: second(first(v)).double(), size, layer.device, risk) ** 0.5


def _fastest(
    layer: ChainLayer, operators: list[Operator], bias: Tensor | None
) -> tuple[list[Operator], Tensor | None]:
    """The layer with its channels last, which has the same norm, if all of its blocks gain or do not mind."""
    in_shapes: dict[int, tuple[int, ...]] = {}
    out_shapes: dict[int, tuple[int, ...]] = {}
    reordered = []
    for block, operator in zip(layer.blocks, operators, strict=True):
        # Behind a reshape, two blocks take different numbers for the channels of one vector.
        shapes = (
            in_shapes.setdefault(block.column, operator.in_shape),
            out_shapes.setdefault(block.row, operator.out_shape),
        )
        if shapes != (operator.in_shape, operator.out_shape) or (faster := _channels_last(operator)) is None:
            return operators, bias
        reordered.append(faster)
    if bias is not None:
        rows = enumerate(bias.split(layer.out_sizes))
        bias = torch.cat([part.view(*out_shapes[row][:1], -1).t().flatten() for row, part in rows])
    return reordered, bias


def _channels_last(operator: Operator) -> Operator | None:
    if isinstance(operator, Convolution):
        return on_patches(operator)
    return operator if isinstance(operator, Diagonal) and operator.weight.numel() == 1 else None
