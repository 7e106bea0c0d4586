"""K-FAC for a whole model: when its blocks are estimated and inverted, and how long a step may be."""

from collections.abc import Callable
from itertools import islice

import torch
from torch import Tensor, nn

from marginscope.errors import InputError
from marginscope.specs import KfacSpec
from marginscope_worker.training.kfac.blocks import BatchNormBlock, Block, KroneckerBlock

# Gives each example's loss gradient at the model's output, for a target drawn from the model itself.
SampleGradient = Callable[[Tensor, torch.Generator], Tensor]

# The first estimates come from a few batches and soon go stale, so the first steps renew them more often.
_WARM_UP_STEPS = 16
_EARLY_INVERSIONS = (4, 16, 48)


def sample_softmax_gradient(logits: Tensor, generator: torch.Generator) -> Tensor:
    p = logits.softmax(1)
    # An exponential race draws from p. torch.multinomial would wait for the device, and raises on NaN.
    labels = (p / torch.empty_like(p).exponential_(generator=generator)).argmax(1, keepdim=True)
    return p - torch.zeros_like(p).scatter_(1, labels, 1.0)


class Kfac:
    def __init__(self, model: nn.Module, spec: KfacSpec, sample: SampleGradient) -> None:
        self.model = model
        self.spec = spec
        self.sample = sample
        self.blocks = {
            name: _block(name, module)
            for name, module in model.named_modules()
            if list(module.parameters(recurse=False))
        }
        self.observations = torch.zeros((), dtype=torch.int64)  # on the CPU, as it is read
        self.state = {"kfac.observations": self.observations} | {
            f"kfac.{name}.{key}": tensor
            for name, block in self.blocks.items()
            for key, tensor in block.state.items()
        }

    def observes_at(self, step: int) -> bool:
        return step < _WARM_UP_STEPS or step % self.spec.factor_interval == 0

    def inverts_at(self, step: int) -> bool:
        return step in _EARLY_INVERSIONS or step % self.spec.inverse_interval == 0

    def directions(
        self,
        x: Tensor,
        loss_of: Callable[[Tensor], Tensor],
        rate: float | Tensor,
        step: int,
        generator: torch.Generator,
    ) -> tuple[Tensor, dict[Tensor, Tensor]]:
        """The batch's loss, and νF⁻¹∇ by parameter, where ν ≤ 1 holds (ν·rate)²⟨∇, F⁻¹∇⟩ to the KL clip."""
        blocks = list(self.blocks.values())
        prediction, inputs, outputs = self._forward(x)
        loss = loss_of(prediction)

        if self.observes_at(step):
            sampled = self.sample(prediction.detach(), generator)
            self._observe(inputs, torch.autograd.grad(prediction, outputs, sampled, retain_graph=True))
        if self.inverts_at(step):
            for block in blocks:
                block.invert(self.spec.damping)

        needs = [block.needs(output) for block, output in zip(blocks, outputs, strict=True)]
        gradients = iter(torch.autograd.grad(loss, [tensor for need in needs for tensor in need]))
        directions: dict[Tensor, Tensor] = {}
        lengths = []
        for block, a, need in zip(blocks, inputs, needs, strict=True):
            parts, length = block.precondition(a, list(islice(gradients, len(need))))
            directions.update(zip(block.module.parameters(), parts, strict=True))
            lengths.append(length)

        kl = rate**2 * torch.stack(lengths).sum().abs()
        nu = (self.spec.kl_clip / kl).sqrt().clamp_max(1.0)
        return loss, {parameter: direction.mul_(nu) for parameter, direction in directions.items()}

    def _forward(self, x: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def record(module: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
            seen[module] = (arguments[0].detach(), output)

        # Hooks stay for this pass only, so that whatever measures the model finds it plain.
        modules = [block.module for block in self.blocks.values()]
        hooks = [module.register_forward_hook(record) for module in modules]
        try:
            prediction = self.model(x)
        finally:
            for hook in hooks:
                hook.remove()
        return prediction, [seen[module][0] for module in modules], [seen[module][1] for module in modules]

    def _observe(self, inputs: list[Tensor], gradients: tuple[Tensor, ...]) -> None:
        self.observations += 1
        # A plain mean at first, so that the estimate is not biased toward its zero start.
        weight = max(1 - self.spec.factor_decay, 1 / int(self.observations))
        for block, a, g in zip(self.blocks.values(), inputs, gradients, strict=True):
            block.observe(a, g, weight)


def _block(name: str, module: nn.Module) -> Block:
    if isinstance(module, nn.Linear | nn.Conv2d):
        return KroneckerBlock(module)
    if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
        return BatchNormBlock(module)
    raise InputError(
        f"K-FAC takes linear, conv and BatchNorm layers, and {name} is a {type(module).__name__}."
    )
