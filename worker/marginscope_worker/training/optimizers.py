"""One training step for each optimizer.

These call torch's functional updates. The state is then a fixed set of named tensors, which a checkpoint
reads and writes in place, and a step avoids the overhead of `torch.optim.Optimizer`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from marginscope.specs import AdamSpec, KfacSpec, SgdSpec, TrainingSpec
from marginscope_worker.training.kfac import Kfac, SampleGradient, sample_softmax_gradient

Loss = Callable[[Tensor, Tensor], Tensor]


class Optimizer(ABC):
    def __init__(self, model: nn.Module, loss: Loss) -> None:
        self.model = model
        self.loss = loss
        self.parameters: list[Tensor] = list(model.parameters())
        self.state: dict[str, Tensor] = {}

    def step(self, x: Tensor, y: Tensor, rate: float, step: int, generator: torch.Generator) -> Tensor:
        """Takes step number `step`, counted from 0, and gives the batch's loss before it."""
        loss, directions = self._directions(x, y, rate, step, generator)
        with torch.no_grad():
            # The fused updates pair entries by their place in memory.
            self._update([direction.contiguous() for direction in directions], rate)
        return loss.detach()

    def _directions(
        self, x: Tensor, y: Tensor, rate: float, step: int, generator: torch.Generator
    ) -> tuple[Tensor, Sequence[Tensor]]:
        loss = self.loss(self.model(x), y)
        return loss, torch.autograd.grad(loss, self.parameters)

    @abstractmethod
    def _update(self, directions: list[Tensor], rate: float) -> None: ...

    def _add_state(self, kind: str, start: Callable[[Tensor], Tensor] = torch.zeros_like) -> list[Tensor]:
        tensors = {f"{kind}.{name}": start(parameter) for name, parameter in self.model.named_parameters()}
        self.state |= tensors
        return list(tensors.values())


class Sgd(Optimizer):
    def __init__(self, model: nn.Module, loss: Loss, spec: SgdSpec | KfacSpec) -> None:
        super().__init__(model, loss)
        self.spec = spec
        self.velocities: list[Tensor | None] = [*self._add_state("velocity")] if spec.momentum else []

    def _update(self, directions: list[Tensor], rate: float) -> None:
        sgd(
            self.parameters,
            directions,
            self.velocities,
            fused=True,
            lr=rate,
            momentum=self.spec.momentum,
            weight_decay=self.spec.weight_decay,
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )


class Adam(Optimizer):
    def __init__(self, model: nn.Module, loss: Loss, spec: AdamSpec) -> None:
        super().__init__(model, loss)
        self.spec = spec
        self.means = self._add_state("mean")
        self.mean_squares = self._add_state("mean_square")
        self.steps = self._add_state("steps", lambda parameter: parameter.new_zeros((), dtype=torch.float32))

    def _update(self, directions: list[Tensor], rate: float) -> None:
        adam(
            self.parameters,
            directions,
            self.means,
            self.mean_squares,
            [],
            self.steps,
            fused=True,
            lr=rate,
            beta1=self.spec.beta1,
            beta2=self.spec.beta2,
            eps=self.spec.epsilon,
            weight_decay=self.spec.weight_decay,
            amsgrad=False,
            maximize=False,
        )


class NaturalGradient(Sgd):
    """SGD along K-FAC's directions."""

    def __init__(
        self, model: nn.Module, loss: Loss, spec: KfacSpec, sample: SampleGradient = sample_softmax_gradient
    ) -> None:
        super().__init__(model, loss, spec)
        self.kfac = Kfac(model, spec, sample)
        self.state |= self.kfac.state

    def _directions(
        self, x: Tensor, y: Tensor, rate: float, step: int, generator: torch.Generator
    ) -> tuple[Tensor, Sequence[Tensor]]:
        loss, directions = self.kfac.directions(x, lambda output: self.loss(output, y), rate, step, generator)
        return loss, [directions[parameter] for parameter in self.parameters]


def build_optimizer(spec: TrainingSpec, model: nn.Module, loss: Loss) -> Optimizer:
    if isinstance(spec, AdamSpec):
        return Adam(model, loss, spec)
    if isinstance(spec, KfacSpec):
        return NaturalGradient(model, loss, spec)
    return Sgd(model, loss, spec)
