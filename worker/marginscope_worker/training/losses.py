"""Training losses, on logits."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    column = labels[:, None]
    return logits.gather(1, column)[:, 0] - logits.scatter(1, column, -math.inf).amax(1)


def hinge(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    """Crammer and Singer's max(0, 1 − margin). PyTorch's multi_margin_loss sums over the rivals instead."""
    losses = torch.relu(1 - margins(logits, labels))
    return losses.mean() if reduction == "mean" else losses


LOSSES: dict[str, Callable[..., Tensor]] = {"cross_entropy": functional.cross_entropy, "hinge": hinge}
