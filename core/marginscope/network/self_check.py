"""Check that a chain reproduces its model, layer by layer.

The model runs once more, and the tensor that enters each layer or residual block is overwritten with random
numbers. The chain must then give what the model gave at the next such place. So no value overflows, rounding
does not build up with depth, dead units hide nothing, and a mismatch has a place.
"""

from collections.abc import Callable
from math import isfinite

import torch
from torch import Tensor

from marginscope.network.affine_maps import precise
from marginscope.network.chain import Chain, apply_maps
from marginscope.network.trace import Node, Trace
from marginscope.network.unavailable import UnavailableError

Visitor = Callable[[Node, Tensor], None]

# Relative to the largest output. The rounding error of a few operations comes on top.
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

    def restart(index: int) -> Tensor:
        return precise(entering[index]).reshape(len(entering[index]), -1).to(chain.layers[0].device)

    x, name, largest = apply_maps(chain.before, restart(0)), "input", 0.0
    for layer in chain.layers:
        if layer.source is not None:
            if layer.source.index > 0:
                _compare(x, given[layer.source.index], largest, name, layer.source)
            x, name, largest = restart(layer.source.index), layer.name, 0.0
        product = layer.multiply(x)
        largest = max(largest, float(product.abs().max()))
        x = layer.activate(product + layer.bias())
    _compare(x, given[logits.index], largest, name, logits)


def _compare(x: Tensor, given: Tensor, largest: float, start: str, end: Node) -> None:
    """`largest` is the largest sum on the way. Its rounding error remains where the output is nearly zero."""
    expected = precise(given).reshape(len(x), -1).to(x.device)
    size = float(expected.abs().max())
    if not isfinite(size):
        raise UnavailableError(f"Layer `{start}` overflows by itself, so the chain cannot be checked.")
    precision = torch.finfo(given.dtype if given.is_floating_point() else torch.float64)
    allowed = _TOLERANCE * size + _ROUNDING_STEPS * precision.eps * max(size, largest) + precision.tiny
    if x.shape != expected.shape or not (x - expected).abs().max() <= allowed:
        raise UnavailableError(
            f"The chain does not reproduce the model between `{start}` and {end.place}. "
            "A likely cause is an in-place change through a view, or a weight that changes in the pass."
        )
