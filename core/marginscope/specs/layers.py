"""The vocabulary of layers. Every kind of model is spelled out in it."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from marginscope.specs.base import Number, Spec, Whole, chosen_by

MAX_WIDTH = 65_536
MAX_CHANNELS = 4096
MAX_WINDOW = 64

Activation = Literal["relu", "leaky_relu", "tanh", "gelu", "silu"]


def _type(**default: Any) -> Any:
    return Field(title="Type", description="The type of layer.", **default)


def _window(default: int, title: str, description: str, least: int = 1) -> Any:
    return Field(default=default, ge=least, le=MAX_WINDOW, title=title, description=description)


class LinearLayer(Spec):
    """A fully connected layer. It flattens an image first."""

    model_config = ConfigDict(title="Linear")

    type: Literal["linear"] = _type(default="linear")
    width: Whole = Field(ge=1, le=MAX_WIDTH, title="Width", description="Output units.")


class ConvLayer(Spec):
    """A two-dimensional convolution with a square kernel."""

    model_config = ConfigDict(title="Convolution")

    type: Literal["conv"] = _type(default="conv")
    channels: Whole = Field(ge=1, le=MAX_CHANNELS, title="Channels", description="Output channels.")
    kernel: Whole = _window(3, "Kernel", "The side of the kernel.")
    stride: Whole = _window(1, "Stride", "The step between positions.")
    padding: Whole = _window(0, "Padding", "Zeros added on each side.", least=0)
    dilation: Whole = _window(1, "Dilation", "The step between the kernel's entries.")
    groups: Whole = Field(
        default=1,
        ge=1,
        le=MAX_CHANNELS,
        title="Groups",
        description="Separate groups of channels. It must divide the input and the output channels.",
    )


class PoolLayer(Spec):
    """The maximum or the mean over square windows."""

    model_config = ConfigDict(title="Pooling")

    type: Literal["max_pool", "avg_pool"] = _type()
    kernel: Whole = _window(2, "Kernel", "The side of a window.")
    stride: Whole | None = Field(
        default=None,
        ge=1,
        le=MAX_WINDOW,
        title="Stride",
        description="The step between windows. Unset: the side of a window.",
    )
    padding: Whole = _window(0, "Padding", "Padding on each side, at most half a window.", least=0)

    def model_post_init(self, context: Any) -> None:
        self.stride = self.stride or self.kernel


class ActivationLayer(Spec):
    """An element-wise nonlinearity."""

    model_config = ConfigDict(title="Activation")

    type: Activation = _type()


class PlainLayer(Spec):
    """Batch normalization, the mean of each channel over an image, or an image as a vector."""

    model_config = ConfigDict(title="Layer without options")

    type: Literal["batch_norm", "global_avg_pool", "flatten"] = _type()


class DropoutLayer(Spec):
    """Zeroes random units during training."""

    model_config = ConfigDict(title="Dropout")

    type: Literal["dropout"] = _type(default="dropout")
    rate: Number = Field(default=0.5, ge=0, lt=1, title="Rate", description="The share of units zeroed.")


_Simple = LinearLayer | ConvLayer | PoolLayer | ActivationLayer | PlainLayer | DropoutLayer
SimpleLayer = Annotated[_Simple, Field(discriminator="type"), chosen_by("type", _Simple)]


class ResidualLayer(Spec):
    """shortcut(x) + branch(x). Residual blocks do not nest."""

    model_config = ConfigDict(title="Residual block")

    type: Literal["residual"] = _type(default="residual")
    branch: list[SimpleLayer] = Field(
        min_length=1, max_length=32, title="Branch", description="The layers of the branch."
    )
    shortcut: list[SimpleLayer] = Field(
        default=[],
        max_length=32,
        title="Shortcut",
        description="The layers of the shortcut. Empty: the identity.",
    )


_Any = _Simple | ResidualLayer
Layer = Annotated[_Any, Field(discriminator="type"), chosen_by("type", _Any)]
