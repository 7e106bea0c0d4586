"""A model's layers at a given input size, by arithmetic alone: nothing is allocated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from marginscope.errors import InputError, TooLargeError
from marginscope.specs.base import Location
from marginscope.specs.installed import ImageLibrarySpec, InstalledModel
from marginscope.specs.model import (
    BuiltInModel,
    ConvLayer,
    Layer,
    LinearLayer,
    PlainLayer,
    PoolLayer,
    ResidualLayer,
)
from marginscope.specs.run import RunSpec
from marginscope.specs.training import IMAGE_OPTIONS

Shape = tuple[int, ...]

MAX_ACTIVATIONS = 2**26  # per example and layer
MAX_KFAC_FACTOR = 2**15  # a factor of this side takes 4 GiB, and so does its inverse
MAX_KFAC_VALUES = 2**32  # in all factors


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    layers: int  # linear and conv layers


@dataclass(frozen=True)
class PlacedLayer:
    """A layer with the shapes of one example before and after it."""

    layer: Layer
    before: Shape
    after: Shape
    bias: bool = False
    branch: tuple["PlacedLayer", ...] = ()
    shortcut: tuple["PlacedLayer", ...] = ()

    @property
    def fan_in(self) -> int:
        """Weights of one output unit; 0 for a layer that is neither linear nor conv."""
        if isinstance(self.layer, ConvLayer):
            return self.before[0] // self.layer.groups * self.layer.kernel**2
        return self.before[0] if isinstance(self.layer, LinearLayer) else 0

    @property
    def parameters(self) -> int:
        return self.after[0] * (2 if self.layer.type == "batch_norm" else self.fan_in + self.bias)


def check_fits(spec: RunSpec, input_shape: Sequence[int], classes: int) -> ModelSize:
    """The size of the run's model on this data, or an InputError that says why it cannot take the data.

    An installed model counts as empty: only the worker that builds it can tell its size.
    """
    _check_images(spec, input_shape)
    if isinstance(spec.model, InstalledModel):
        return ModelSize(0, 0)
    placed = _all_layers(spec.model, input_shape, classes)
    weighted = [layer for layer in placed if layer.fan_in]
    if spec.training.optimizer == "kfac":
        _check_factors(weighted)
    return ModelSize(sum(layer.parameters for layer in placed), len(weighted))


def multiplications(model: BuiltInModel, input_shape: Sequence[int], classes: int) -> int:
    """Those of the linear and conv layers, in a pass of one example."""
    return sum(layer.fan_in * math.prod(layer.after) for layer in _all_layers(model, input_shape, classes))


def _all_layers(model: BuiltInModel, input_shape: Sequence[int], classes: int) -> list[PlacedLayer]:
    outer = place_layers(model, input_shape, classes)
    return [part for layer in outer for part in (layer, *layer.branch, *layer.shortcut)]


def _check_images(spec: RunSpec, shape: Sequence[int]) -> None:
    is_image, has = len(shape) == 3, f"{spec.data.dataset} has inputs of shape {_show(shape)}"
    if isinstance(spec.model, ImageLibrarySpec) and not (is_image and shape[0] in (1, 3)):
        raise InputError(f"A {spec.model.kind} model needs grey or RGB images, and {has}.", ("model", "kind"))
    if (given := spec.training.changed(*IMAGE_OPTIONS)) and not is_image:
        raise InputError(f"{given[0]} needs images, and {has}.", ("training", given[0]))
    if spec.training.crop_padding and spec.training.crop_padding >= min(shape[1:]):
        message = f"crop_padding should be below the images' shorter side, and {has}."
        raise InputError(message, ("training", "crop_padding"))


def _check_factors(layers: Sequence[PlacedLayer]) -> None:
    """The limit on parameters does not bound K-FAC's factors: wide layers between narrow ones have few."""
    side = max(max(layer.fan_in, layer.after[0]) for layer in layers)
    values = 0
    for placed in layers:
        groups = placed.layer.groups if isinstance(placed.layer, ConvLayer) else 1
        values += groups * (placed.fan_in + placed.bias) ** 2 + placed.after[0] ** 2 // groups
    if side > MAX_KFAC_FACTOR:
        excess = (
            f"layers of at most {MAX_KFAC_FACTOR:,} inputs or outputs, and this model has one with {side:,}"
        )
    elif values > MAX_KFAC_VALUES:
        excess = f"at most {MAX_KFAC_VALUES:,} values in all of its factors, and this model needs {values:,}"
    else:
        return
    raise TooLargeError(
        f"K-FAC takes {excess}. Use a narrower model, or another optimizer.", ("training", "optimizer")
    )


def place_layers(model: BuiltInModel, input_shape: Sequence[int], classes: int) -> tuple[PlacedLayer, ...]:
    """All layers of the model, with the last linear layer and the flattening that linear layers need."""
    layers = [*model.hidden_layers(), LinearLayer.model_construct(width=classes)]
    try:
        return _place_all(layers, tuple(input_shape), model.bias, ("model", "layers"))
    except InputError as error:
        if model.kind == "layers":
            raise
        message = f"The {model.kind} model cannot take inputs of shape {_show(input_shape)}. {error}"
        raise type(error)(message, ("model", "kind")) from None


def _place_all(layers: Sequence[Layer], shape: Shape, bias: bool, where: Location) -> tuple[PlacedLayer, ...]:
    placed: list[PlacedLayer] = []
    for index, layer in enumerate(layers):
        if layer.type == "linear" and len(shape) > 1:
            placed.append(PlacedLayer(PlainLayer(type="flatten"), shape, (math.prod(shape),)))
            shape = placed[-1].after
        if layer.type == "batch_norm" and placed:
            placed[-1] = replace(placed[-1], bias=False)  # BatchNorm would subtract it again
        placed.append(_place(layer, shape, bias, (*where, index)))
        shape = placed[-1].after
        if math.prod(shape) > MAX_ACTIVATIONS:
            message = (
                f"A {layer.type} layer gives {_show(shape)} values, and the limit is {MAX_ACTIVATIONS:,}."
            )
            raise TooLargeError(message, (*where, index))
    return tuple(placed)


def _place(layer: Layer, shape: Shape, bias: bool, where: Location) -> PlacedLayer:
    if not isinstance(layer, ResidualLayer):
        has_bias = bias and layer.type in ("linear", "conv")
        return PlacedLayer(layer, shape, _shape_after(layer, shape, where), has_bias)
    branch = _place_all(layer.branch, shape, bias, (*where, "branch"))
    shortcut = _place_all(layer.shortcut, shape, bias, (*where, "shortcut"))
    after, carried = branch[-1].after, shortcut[-1].after if shortcut else shape
    if after != carried:
        raise InputError(
            f"The branch gives {_show(after)} values and the shortcut {_show(carried)}, which differ. "
            "Pad the branch's convolutions, or give the shortcut a layer.",
            where,
        )
    return PlacedLayer(layer, shape, after, branch=branch, shortcut=shortcut)


def _shape_after(layer: Layer, shape: Shape, where: Location) -> Shape:
    if isinstance(layer, LinearLayer):
        return (layer.width,)
    if layer.type == "flatten":
        return (math.prod(shape),)
    if layer.type in ("conv", "max_pool", "avg_pool", "global_avg_pool") and len(shape) != 3:
        message = (
            f"A {layer.type} layer needs images (channels×height×width), and gets {_show(shape)} values."
        )
        raise InputError(message, where)
    if isinstance(layer, ConvLayer):
        if shape[0] % layer.groups or layer.channels % layer.groups:
            message = (
                f"groups should divide both the {shape[0]} input and the {layer.channels} output channels."
            )
            raise InputError(message, (*where, "groups"))
        span = layer.dilation * (layer.kernel - 1) + 1
        return (layer.channels, *_positions(layer, shape, span, where))
    if isinstance(layer, PoolLayer):
        if layer.padding > layer.kernel // 2:
            message = f"padding should be at most half the window, here {layer.kernel // 2}."
            raise InputError(message, (*where, "padding"))
        return (shape[0], *_positions(layer, shape, layer.kernel, where))
    return (shape[0], 1, 1) if layer.type == "global_avg_pool" else shape


def _positions(layer: ConvLayer | PoolLayer, shape: Shape, span: int, where: Location) -> Shape:
    room = [side + 2 * layer.padding - span for side in shape[1:]]
    if min(room) < 0:
        message = (
            f"A {layer.type} window of {span}×{span} does not fit the {_show(shape[1:])} image that it gets."
        )
        raise InputError(message, where)
    return tuple(side // (layer.stride or span) + 1 for side in room)


def _show(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape))
