"""A layer's spectral norm, followed through training by one step of power iteration at a time."""

import torch
from torch import Tensor
from torch.nn import functional

from marginscope.network.chain import ChainLayer

_STEPS_BEFORE_TRAINING = 30
# The vector of a block-diagonal matrix would underflow in all blocks but the largest, and then miss one
# that overtakes it. So this much of the random start is added in each step.
_RESTART = 1e-5


class PowerIteration:
    """On A, or with `homogeneous` on [A, b], and with `carries_one` too on [[A, b], [0, 1]].

    `vector` estimates the top left singular vector u. A step gives ‖Av‖ for the unit vector v along Aᵀu,
    which never exceeds the norm, and whose gradient with v held fixed is uvᵀ.
    """

    def __init__(
        self,
        layer: ChainLayer,
        generator: torch.Generator,
        homogeneous: bool = False,
        carries_one: bool = False,
    ) -> None:
        self._homogeneous, self._carries_one = homogeneous, carries_one
        # Drawn on the CPU, so that every device starts alike.
        start = torch.randn(1, sum(layer.out_sizes) + carries_one, generator=generator)
        self._start = _unit(start).to(layer.blocks[0].operator.weight)
        self.vector = self._start.clone()
        with torch.no_grad():
            for _ in range(_STEPS_BEFORE_TRAINING):
                self.step(layer)

    def step(self, layer: ChainLayer) -> Tensor:
        bias = bias_of(layer) if self._homogeneous else None
        with torch.no_grad():
            v = _unit(self._adjoint(layer, bias, self.vector.add(self._start, alpha=_RESTART)))
        if bias is None:
            image = multiply(layer, v)
        else:
            image = multiply(layer, v[:, :-1]) + bias * v[:, -1:]
            image = torch.cat([image, v[:, -1:]], dim=1) if self._carries_one else image
        norm = torch.linalg.vector_norm(image).clamp_min(smallest(image))
        torch.div(image.detach(), norm.detach(), out=self.vector)
        return norm

    def _adjoint(self, layer: ChainLayer, bias: Tensor | None, u: Tensor) -> Tensor:
        outputs = u[:, :-1] if self._carries_one else u
        rows = outputs.split(layer.out_sizes, dim=1)
        parts = _gathered([(b.column, b.operator.adjoint(rows[b.row])) for b in layer.blocks])
        if bias is not None:
            last = outputs @ bias[:, None]
            parts.append(last + u[:, -1:] if self._carries_one else last)
        return _joined(parts)


def multiply(layer: ChainLayer, x: Tensor) -> Tensor:
    """The linear part times x. `ChainLayer.multiply` writes into views, which autograd refuses."""
    columns = x.split(layer.in_sizes, dim=1)
    return _joined(_gathered([(b.row, b.operator.apply(columns[b.column])) for b in layer.blocks]))


def bias_of(layer: ChainLayer) -> Tensor:
    like = layer.blocks[0].operator.weight
    pairs = zip(layer.biases, layer.out_sizes, strict=True)
    return _joined([like.new_zeros(size) if bias is None else bias for bias, size in pairs])


def smallest(like: Tensor) -> float:
    """A floor for norms, whose square is still a normal number."""
    return float(torch.finfo(like.dtype).tiny ** 0.5)


def _gathered(terms: list[tuple[int, Tensor]]) -> list[Tensor]:
    """The sum of the terms at each place, in order of place."""
    sums: dict[int, Tensor] = {}
    for place, term in terms:
        sums[place] = sums[place] + term if place in sums else term
    return [sums[place] for place in sorted(sums)]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


def _unit(vector: Tensor) -> Tensor:
    return functional.normalize(vector, eps=smallest(vector))
