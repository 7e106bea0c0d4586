"""Say what each traced call is to the chain, or why it has no place there."""

from collections.abc import Callable
from dataclasses import replace
from math import isfinite

import torch

from marginscope.network.activations import ACTIVATION_READERS, ACTIVATION_REFUSALS
from marginscope.network.affine_maps import AFFINE_READERS, AffineMap, sum_factors
from marginscope.network.fixed_maps import FixedMap
from marginscope.network.pooling import POOL_READERS
from marginscope.network.reshaping import RESHAPE_READERS
from marginscope.network.trace import Node
from marginscope.network.unavailable import UnavailableError

# None stands for a call that changes nothing.
Step = AffineMap | FixedMap | None

_READERS: dict[str, Callable[..., Step]] = {
    **AFFINE_READERS,
    **ACTIVATION_READERS,
    **POOL_READERS,
    **RESHAPE_READERS,
}
_REFUSALS = {
    **ACTIVATION_REFUSALS,
    **dict.fromkeys(
        ["layer_norm", "group_norm", "instance_norm", "rms_norm", "local_response_norm", "normalize"],
        "normalizes each example by its own statistics, which is outside the theorem",
    ),
    **dict.fromkeys(
        ["scaled_dot_product_attention", "multi_head_attention_forward"],
        "computes attention, which is outside the theorem",
    ),
    **dict.fromkeys(["lstm", "gru", "rnn_tanh", "rnn_relu"], "is recurrent, which is outside the theorem"),
    **dict.fromkeys(["embedding", "embedding_bag"], "looks up embeddings, so the inputs have no norm"),
    **dict.fromkeys(["cat", "concat", "stack"], "concatenates tensors, which the chain does not model"),
}
_MOST_NAMED = 3


def read_steps(output: Node, device: torch.device) -> dict[Node, Step]:
    """The step of each call behind `output`, but for residual sums."""
    steps: dict[Node, Step] = {}
    refused: list[tuple[Node, str]] = []
    for node in _ancestors(output):
        if node.inputs and sum_factors(node) is None:
            try:
                steps[node] = _on_device(_read(node), device)
            except UnavailableError as refusal:
                refused.append((node, str(refusal)))
    if refused:
        raise UnavailableError(_explain(refused))
    return steps


def _ancestors(output: Node) -> list[Node]:
    found, pending = {output}, [output]
    while pending:
        new = set(pending.pop().inputs) - found
        found |= new
        pending.extend(new)
    return sorted(found, key=lambda node: node.index)


def _read(node: Node) -> Step:
    unknown = f"calls `{node.operation}`, which has no place in the chain"
    if node.operation not in _READERS or node.position > 0:
        raise UnavailableError(_REFUSALS.get(node.operation, unknown))
    if len(node.inputs) > 1:
        raise UnavailableError(
            f"calls `{node.operation}` on two tensors that both depend on the input, "
            "and the chain models only their sum, at equal shapes"
        )
    try:
        return _READERS[node.operation](node, *node.args, **node.kwargs)
    except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
        # Each reader has the signature of the usual form of its call, and torch has many others.
        raise UnavailableError(f"calls `{node.operation}` in a form that the chain does not model") from error


def _on_device(step: Step, device: torch.device) -> Step:
    if not isinstance(step, AffineMap):
        return step
    bias = None if step.bias is None else step.bias.to(device)
    tensors = [step.operator.weight] if bias is None else [step.operator.weight, bias]
    if not all(isfinite(extreme) for tensor in tensors for extreme in torch.aminmax(tensor)):
        raise UnavailableError("has weights that are NaN or infinite")
    return replace(step, operator=step.operator.with_weight(step.operator.weight.to(device)), bias=bias)


def _explain(refused: list[tuple[Node, str]]) -> str:
    """The first refusal in full, and the first few modules of other kinds."""
    first, why = refused[0]
    places: dict[str, str] = {}
    for node, _ in refused:
        places.setdefault(node.place.kind, str(node.place))
    others = list(places.values())[1 : 1 + _MOST_NAMED]
    also = f" Also outside the chain: {', '.join(others)}." if others else ""
    if not first.place.is_leaf and not why.startswith("calls"):
        why = f"calls `{first.operation}`, which {why}"
    return f"{first.place.opening} {why}.{also}"
