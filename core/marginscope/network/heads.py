"""Find the logits in what a model returns, and behind a final softmax, log-softmax or sigmoid."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from marginscope.errors import InputError
from marginscope.network.reshaping import RESHAPES
from marginscope.network.trace import Node, operation_name

_HEADS = frozenset({"softmax", "log_softmax", "sigmoid", "log_sigmoid"})


@dataclass(frozen=True)
class Head:
    operation: str
    logits: Node


def find_head(output: Node | None) -> Head | None:
    """A last squashing call, with at most reshapes and a logarithm after it."""
    node = output
    while node is not None and len(node.inputs) == 1:
        if node.operation in _HEADS:
            return Head(node.operation, node.inputs[0]) if _is_over_classes(node) else None
        node = node.inputs[0] if node.operation in RESHAPES | {"log", "exp"} else None
    return None


def _is_over_classes(node: Node) -> bool:
    if "sigmoid" in node.operation:
        return True
    axis = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    axis = 1 if axis is None else axis % len(node.shape)
    return 0 < axis < len(node.shape) and node.shape[axis] > 1


class HeadInput(TorchFunctionMode):
    """Keeps what the last call of one operation was given. Probabilities lose large margins to rounding."""

    def __init__(self, operation: str) -> None:
        super().__init__()
        self.operation = operation
        self.logits: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operation_name(func) == self.operation:
            self.logits = (args[0] if args else kwargs["input"]).clone()
        return func(*args, **kwargs)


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
    # A model that calls squeeze() loses the batch axis of a single example.
    per_example = logits.shape if examples == 1 else logits.shape[1:]
    if (examples > 1 and logits.shape[:1] != (examples,)) or sum(size != 1 for size in per_example) > 1:
        raise InputError(
            f"For {examples} examples the model returns shape {tuple(logits.shape)}. "
            f"A classifier returns ({examples}, classes), or ({examples},) for two classes."
        )
    return logits.reshape(examples, -1)
