"""What an optimizer calls around its update."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marginscope.specs import TrainingSpec
from marginscope_worker.training.regularizers.constraint import NormConstraint
from marginscope_worker.training.regularizers.penalty import LogComplexity


class Regularizer:
    """`penalty` and `project` never wait for the device, and change nothing but `state` and the weights,
    in place. So a CUDA graph can capture them."""

    def __init__(self, spec: TrainingSpec, model: nn.Module, input_shape: Sequence[int], seed: int) -> None:
        shape, limit = tuple(input_shape), spec.max_spectral_norm
        self._strength = spec.complexity_penalty
        generator = torch.Generator().manual_seed(seed)
        self._log_complexity = LogComplexity(model, shape, generator) if self._strength else None
        self._constraint = None if limit is None else NormConstraint(model, shape, limit, generator)
        self.state: dict[str, Tensor] = {
            f"regularizer.{kind}.{index}": iteration.vector
            for kind, part in (("penalty", self._log_complexity), ("constraint", self._constraint))
            if part is not None
            for index, iteration in enumerate(part.iterations)
        }

    def penalty(self) -> Tensor | None:
        """Call it once in each step. It depends on every parameter."""
        return None if self._log_complexity is None else self._strength * self._log_complexity()

    def project(self) -> None:
        """Call it after each update."""
        if self._constraint is not None:
            self._constraint.project()

    def enforce(self) -> None:
        """Call it before training and after each epoch, where weights are measured and stored."""
        if self._constraint is not None:
            self._constraint.enforce()


def build_regularizer(
    spec: TrainingSpec, model: nn.Module, input_shape: Sequence[int], seed: int
) -> Regularizer | None:
    """For a model of `build_model` that is on its device."""
    if not spec.complexity_penalty and spec.max_spectral_norm is None:
        return None
    return Regularizer(spec, model, input_shape, seed)
