"""Find the logits in what a model returns, and behind a final softmax, log-softmax or sigmoid."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from marginscope.errors import InputError
from marginscope.network.reshaping import RESHAPES
from marginscope.network.trace import Node, operation_name, tensors_in

_HEADS = frozenset({"softmax", "log_softmax", "sigmoid", "log_sigmoid"})
_AFTER_HEAD = RESHAPES | {"log", "exp"}
_GUARDS = frozenset({"add", "radd", "iadd", "clamp", "clamp_min", "clip"})
_LARGEST_GUARD = 1e-3


@dataclass(frozen=True)
class Head:
    operation: str
    logits: Node


def find_head(output: Node | None) -> Head | None:
    """A last squashing call, with at most reshapes and a guarded logarithm after it."""
    node = output
    while node is not None and len(node.inputs) == 1:
        if node.operation in _HEADS:
            return Head(node.operation, node.inputs[0]) if _is_over_classes(node) else None
        node = node.inputs[0] if node.operation in _AFTER_HEAD or _is_guard(node) else None
    return None


def _is_over_classes(node: Node) -> bool:
    if "sigmoid" in node.operation:
        return True
    axis = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    axis = 1 if axis is None else axis % len(node.shape)
    return 0 < axis < len(node.shape) and node.shape[axis] > 1


def _is_guard(node: Node) -> bool:
    """Whether it only keeps a probability away from 0 and 1, as before a logarithm."""
    limits = [value for value in (*node.args, *node.kwargs.values()) if not isinstance(value, Node | None)]
    ends = (0,) if "add" in node.operation else (0, 1)
    return node.operation in _GUARDS and all(
        isinstance(limit, int | float) and any(abs(limit - end) <= _LARGEST_GUARD for end in ends)
        for limit in limits
    )


def ends_in_a_layer(output: Node | None) -> bool:
    """Whether the output is seen to come straight from a linear map, and so is no probability."""
    while output is not None and output.operation in RESHAPES:
        output = output.inputs[0]
    return output is not None and output.operation in {"linear", "addmm", "conv1d", "conv2d", "conv3d"}


class HeadInput(TorchFunctionMode):
    """Keeps what each squashing call was given, as probabilities lose large margins to rounding.

    A model may squash other tensors too, such as an auxiliary output, so each result is followed.
    """

    def __init__(self, operation: str) -> None:
        super().__init__()
        self.operation = operation
        self.logits_behind = WeakTensorKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operation, logits = operation_name(func), None
        operands = tensors_in([*args, *kwargs.values()])
        if operation == self.operation:
            logits = next(operands).clone()
        elif operation in _AFTER_HEAD | _GUARDS:
            logits = next((self.logits_behind[x] for x in operands if x in self.logits_behind), None)
        result = func(*args, **kwargs)
        if logits is not None and isinstance(result, Tensor):
            self.logits_behind[result] = logits
        return result


def output_tensor(output: Any) -> Tensor:
    """The tensor itself, the `logits` of a result object or dictionary, or the first item of a tuple."""
    if isinstance(output, Mapping):
        found = output.get("logits")
    elif hasattr(output, "logits"):
        found = output.logits
    else:
        found = output[0] if isinstance(output, tuple | list) and output else output
    if not isinstance(found, Tensor) or not found.is_floating_point():
        kind = found.dtype if isinstance(found, Tensor) else type(output).__name__
        raise InputError(
            f"The model returns {kind}, not a float tensor of logits. Wrap it in a module that does."
        )
    return found


def as_rows(logits: Tensor, examples: int) -> Tensor:
    """One row for each example."""
    if logits.shape[:1] != (examples,) or sum(size != 1 for size in logits.shape[1:]) > 1:
        raise InputError(
            f"For {examples} examples the model returns shape {tuple(logits.shape)}. "
            f"A classifier returns ({examples}, classes), or ({examples},) for two classes."
        )
    return logits.reshape(examples, -1)
