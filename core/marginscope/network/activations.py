"""The Lipschitz constants of element-wise maps with σ(0) = 0."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from marginscope.network.fixed_maps import Activation
from marginscope.network.trace import Node
from marginscope.network.unavailable import UnavailableError

_NOT_THROUGH_ZERO = "does not map 0 to 0, as the theorem needs of an activation"

# The steepest slopes, rounded up.
_SLOPES = {
    "gelu": 1.1290,
    "silu": 1.0999,
    "mish": 1.0885,
    "selu": 1.7581,
    "hardswish": 1.5,
    **dict.fromkeys(["tanh", "relu6", "softsign", "softshrink", "tanhshrink", "sin", "atan"], 1.0),
}

ACTIVATION_REFUSALS = {
    "prelu": "is a learned activation, and the theorem needs fixed ones",
    **dict.fromkeys(["sigmoid", "hardsigmoid", "softplus", "log_sigmoid", "exp"], _NOT_THROUGH_ZERO),
    **dict.fromkeys(["hardshrink", "threshold", "sign"], "can jump, so it has no Lipschitz constant"),
}


def _constant(node: Node, /, *args: Any, **kwargs: Any) -> Activation:
    return Activation(node, _SLOPES[node.operation])


def _relu(node: Node, /, input: Node, inplace: bool = False) -> Activation:
    return Activation(node, 1.0, homogeneous=True)


def _leaky_relu(
    node: Node, /, input: Node, negative_slope: float = 0.01, inplace: bool = False
) -> Activation:
    return Activation(node, max(1.0, abs(negative_slope)), homogeneous=True)


def _rrelu(
    node: Node, /, input: Node, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, **_: Any
) -> Activation:
    if training:
        raise UnavailableError("draws random slopes even in eval mode")
    return _leaky_relu(node, input, (lower + upper) / 2)


def _elu(node: Node, /, input: Node, alpha: float = 1.0, inplace: bool = False) -> Activation:
    return Activation(node, max(1.0, abs(alpha)))


def _celu(node: Node, /, input: Node, alpha: float = 1.0, inplace: bool = False) -> Activation:
    if alpha < 0:
        raise UnavailableError("has no Lipschitz constant with a negative alpha")
    return Activation(node, 1.0)


def _clamp(node: Node, /, input: Node, min: Any = None, max: Any = None) -> Activation:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        raise UnavailableError("clamps between tensors, and the chain knows only fixed limits")
    if (min or 0) > 0 or (max or 0) < 0:
        raise UnavailableError(_NOT_THROUGH_ZERO)
    return Activation(node, 1.0, homogeneous=not min and not max)


def _hardtanh(
    node: Node, /, input: Node, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Activation:
    return _clamp(node, input, min_val, max_val)


ACTIVATION_READERS: dict[str, Callable[..., Activation]] = {
    **dict.fromkeys(_SLOPES, _constant),
    "relu": _relu,
    "abs": _relu,
    "leaky_relu": _leaky_relu,
    "rrelu": _rrelu,
    "elu": _elu,
    "celu": _celu,
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": _clamp,
    "hardtanh": _hardtanh,
}
