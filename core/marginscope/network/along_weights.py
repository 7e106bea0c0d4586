"""Forward mode along the weights themselves, in two products a layer where torch takes three.

A layer y = A·x + b is linear in its own parameters. If these move along themselves and x along t, then y
moves along A·t + y. Torch does not know that the direction is the weights, and would compute A·x + b again.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_PRODUCTS = frozenset({functional.linear, functional.conv1d, functional.conv2d, functional.conv3d})


class AlongWeights(TorchFunctionMode):
    """Each of `duals` has itself as its tangent. Any call that is not of the usual form goes to torch."""

    def __init__(self, duals: Iterable[Tensor]) -> None:
        super().__init__()
        self._duals = {id(dual): dual for dual in duals}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _PRODUCTS and len(args) >= 3 and not kwargs and self._are_own(*args[1:3]):
            return self._product(func, *args)
        if func is functional.batch_norm and len(args) == 3 and not kwargs["training"]:
            weight, bias = kwargs["weight"], kwargs["bias"]
            if self._are_own(weight, bias) and not any(map(_moves, args[1:])):
                return self._batch_norm(args[0], args[1], args[2], weight, bias, kwargs["eps"])
        return func(*args, **kwargs)

    def _are_own(self, weight: Tensor | None, bias: Tensor | None) -> bool:
        return id(weight) in self._duals and (bias is None or id(bias) in self._duals)

    def _product(
        self, product: Callable[..., Tensor], x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
    ) -> Tensor:
        (x, t), weight = unpack_dual(x), _primal(weight)
        y = product(x, weight, None if bias is None else _primal(bias), *settings)
        return make_dual(y, y.clone() if t is None else product(t, weight, None, *settings).add_(y))

    def _batch_norm(
        self, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Tensor:
        (x, t), weight = unpack_dual(x), _primal(weight)
        y = functional.batch_norm(x, mean, variance, weight, None if bias is None else _primal(bias), eps=eps)
        if t is None:
            return make_dual(y, y.clone())
        scale = (weight * (variance + eps).rsqrt()).view(-1, *[1] * (x.ndim - 2))
        return make_dual(y, torch.addcmul(y, t, scale))


def _primal(dual: Tensor) -> Tensor:
    """Taken at each use, since a forward pass may assign to a weight's `data`."""
    return unpack_dual(dual).primal


def _moves(tensor: Tensor) -> bool:
    return unpack_dual(tensor).tangent is not None
