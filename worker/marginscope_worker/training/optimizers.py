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
from marginscope_worker.training.regularizers import Regularizer

Loss = Callable[[Tensor, Tensor], Tensor]
Rate = float | Tensor


class Optimizer(ABC):
    def __init__(self, model: nn.Module, loss: Loss) -> None:
        self.model = model
        self.loss = loss
        self.parameters: list[Tensor] = list(model.parameters())
        self.state: dict[str, Tensor] = {}
        self.regularizer: Regularizer | None = None

    def regularize(self, regularizer: Regularizer) -> None:
        self.regularizer = regularizer
        self.state |= regularizer.state

    def step(self, x: Tensor, y: Tensor, rate: Rate, step: int, generator: torch.Generator) -> Tensor:
        """Takes step number `step`, counted from 0, and gives the batch's loss before it."""
        loss, directions = self._directions(x, y, rate, step, generator)
        with torch.no_grad():
            # The fused updates pair entries by their place in memory.
            self._update([direction.contiguous() for direction in directions], rate)
            if self.regularizer:
                self.regularizer.project()
        return loss.detach()

    def is_routine(self, step: int) -> bool:
        """Whether this step does just what most do, and all of it on the device."""
        return True

    def _directions(
        self, x: Tensor, y: Tensor, rate: Rate, step: int, generator: torch.Generator
    ) -> tuple[Tensor, Sequence[Tensor]]:
        loss = self.loss(self.model(x), y)
        penalty = self._penalty()
        return loss, torch.autograd.grad(loss if penalty is None else loss + penalty, self.parameters)

    def _penalty(self) -> Tensor | None:
        return self.regularizer.penalty() if self.regularizer else None

    @abstractmethod
    def _update(self, directions: list[Tensor], rate: Rate) -> None: ...

    def _add_state(self, kind: str, start: Callable[[Tensor], Tensor] = torch.zeros_like) -> list[Tensor]:
        tensors = {f"{kind}.{name}": start(parameter) for name, parameter in self.model.named_parameters()}
        self.state |= tensors
        return list(tensors.values())


class Sgd(Optimizer):
    def __init__(self, model: nn.Module, loss: Loss, spec: SgdSpec | KfacSpec) -> None:
        super().__init__(model, loss)
        self.spec = spec
        self.velocities: list[Tensor | None] = [*self._add_state("velocity")] if spec.momentum else []

    def _update(self, directions: list[Tensor], rate: Rate) -> None:
        sgd(
            self.parameters,
            directions,
            self.velocities,
            fused=True,
            lr=rate,  # type: ignore[arg-type]  # the fused update takes a tensor too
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

    def _update(self, directions: list[Tensor], rate: Rate) -> None:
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

    def is_routine(self, step: int) -> bool:
        return not (self.kfac.observes_at(step) or self.kfac.inverts_at(step))

    def _directions(
        self, x: Tensor, y: Tensor, rate: Rate, step: int, generator: torch.Generator
    ) -> tuple[Tensor, Sequence[Tensor]]:
        loss, directions = self.kfac.directions(x, lambda output: self.loss(output, y), rate, step, generator)
        if (penalty := self._penalty()) is not None:  # not preconditioned, like weight decay
            gradients = torch.autograd.grad(penalty, self.parameters)
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                directions[parameter].add_(gradient)
        return loss, [directions[parameter] for parameter in self.parameters]


def build_optimizer(spec: TrainingSpec, model: nn.Module, loss: Loss) -> Optimizer:
    if isinstance(spec, AdamSpec):
        return Adam(model, loss, spec)
    if isinstance(spec, KfacSpec):
        return NaturalGradient(model, loss, spec)
    return Sgd(model, loss, spec)
