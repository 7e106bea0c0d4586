"""Check that a chain reproduces its model, layer by layer.

The model runs once more, and the tensor that enters each layer or residual block is overwritten with random
numbers. The chain must then give what the model gave at the next such place. So no value overflows, rounding
does not build up with depth, dead units hide nothing, and a mismatch has a place.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from marginscope.network.affine_maps import precise
from marginscope.network.chain import Chain, apply_maps
from marginscope.network.trace import Node, Trace
from marginscope.network.unavailable import UnavailableError

Visitor = Callable[[Node, Tensor], None]

# Relative to the largest output. Half precision gets the rounding error of a few operations.
_TOLERANCE = 1e-4
_ROUNDING_STEPS = 16


def check_chain(chain: Chain, trace: Trace, logits: Node, retrace: Callable[[Visitor], Trace]) -> None:
    cuts = {layer.source.index for layer in chain.layers if layer.source is not None}
    generator = torch.Generator().manual_seed(0)
    given: dict[int, Tensor] = {}
    entering: dict[int, Tensor] = {}

    def visit(node: Node, tensor: Tensor) -> None:
        if node.index in cuts or node.index in (0, logits.index):
            given[node.index] = tensor.clone()
            # Overwriting an expanded view would write several numbers to one place.
            if node.index != logits.index and tensor.is_floating_point() and 0 not in tensor.stride():
                tensor.copy_(torch.randn(tensor.shape, generator=generator, device="cpu"))
            entering[node.index] = tensor.clone()

    again = retrace(visit)
    if [node.operation for node in again.nodes] != [node.operation for node in trace.nodes]:
        raise UnavailableError(f"{trace.nodes[0].place.opening} does not make the same calls on every pass.")

    def compare(x: Tensor, node: Node, name: str) -> None:
        expected = precise(given[node.index]).reshape(len(x), -1).to(x.device)
        rounding = torch.finfo(given[node.index].dtype).eps if given[node.index].is_floating_point() else 0
        allowed = max(_TOLERANCE, _ROUNDING_STEPS * rounding) * expected.abs().max()
        if not expected.isfinite().all():
            raise UnavailableError(f"Layer `{name}` overflows by itself, so the chain cannot be checked.")
        if x.shape != expected.shape or not (x - expected).abs().max() <= allowed:
            raise UnavailableError(
                f"The chain does not reproduce the model between `{name}` and {node.place}. "
                "A likely cause is an in-place change through a view, or a weight that changes in the pass."
            )

    def restart(index: int) -> Tensor:
        return precise(entering[index]).reshape(len(entering[index]), -1).to(chain.layers[0].device)

    x, name = apply_maps(chain.before, restart(0)), "input"
    for layer in chain.layers:
        if layer.source is not None:
            if layer.source.index > 0:
                compare(x, layer.source, name)
            x, name = restart(layer.source.index), layer.name
        x = layer.apply(x)
    compare(x, logits, name)
