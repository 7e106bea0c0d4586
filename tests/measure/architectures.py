"""A hypothesis strategy for small networks with every option that the chain models."""

import torch
from hypothesis import strategies as st
from torch import nn

from tests.measure.models import Residual, trained_batch_norms

ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.GELU, nn.SiLU, lambda: nn.LeakyReLU(-1.5), lambda: nn.ReLU(inplace=True)]


class Builder:
    def __init__(self, draw, axes):
        self.draw, self.axes = draw, axes
        self.biased = draw(st.booleans())

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def of(self, kind):
        return getattr(nn, f"{kind}{self.axes}d")

    def each_axis(self, low, high):
        return tuple(self.draw(st.integers(low, high)) for _ in range(self.axes))

    def activation(self):
        return self.pick(*ACTIVATIONS)()

    def batch_norm(self, channels):
        wanted = self.biased and self.pick(False, True)
        return [self.of("BatchNorm")(channels, affine=self.pick(True, False))] if wanted else []

    def conv(self, inputs, outputs, kernel, **options):
        groups = self.pick(*(g for g in (1, 2, 4) if inputs % g == outputs % g == 0))
        bias = self.biased and self.pick(False, True)
        conv = self.of("Conv")(inputs, outputs, kernel, groups=groups, bias=bias, **options)
        return [conv, *self.batch_norm(outputs)]

    def plain(self, shape):
        kernel, dilation, outputs = self.each_axis(1, 3), self.each_axis(1, 2), self.pick(1, 2, 4)
        if self.pick(False, False, True):
            options = {"padding": "same"}
        else:
            spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
            least = [max(0, -((size - span) // 2)) for size, span in zip(shape[1:], spans, strict=True)]
            padding = tuple(map(max, least, self.each_axis(0, 2)))
            options = {"padding": padding, "stride": self.each_axis(1, 3)}
        layer = self.conv(shape[0], outputs, kernel, dilation=dilation, **options)
        return [*layer, self.activation(), *self.batch_norm(outputs)]

    def pool(self, shape):
        kernel = tuple(map(min, self.each_axis(1, 3), shape[1:]))
        padding = tuple(self.draw(st.integers(0, k // 2)) for k in kernel)
        window = {"stride": self.each_axis(1, 3), "padding": padding, "ceil_mode": self.pick(False, True)}
        return [
            self.pick(
                self.of("MaxPool")(kernel, **window),
                self.of("AvgPool")(kernel, count_include_pad=self.pick(True, False), **window),
                self.of("AdaptiveAvgPool")(self.each_axis(1, 3)),
                self.of("AdaptiveMaxPool")(self.each_axis(1, 3)),
            )
        ]

    def residual(self, shape):
        channels, projected = shape[0], self.pick(False, True)
        outputs, stride = (self.pick(2, 4), self.pick(1, 2)) if projected else (channels, 1)
        shortcut = self.conv(channels, outputs, 1, stride=stride) if projected else []
        branch = self.batch_norm(channels)
        branch += [nn.ReLU()] if branch else []
        kernel, dilation = self.pick(1, 3), self.pick(1, 2)
        options = {"stride": stride, "dilation": dilation, "padding": kernel // 2 * dilation}
        branch += self.conv(channels, outputs, kernel, **options)
        for _ in range(self.pick(0, 1, 2)):
            branch += [self.activation(), *self.conv(outputs, outputs, self.pick(1, 3), padding="same")]
        return [Residual(branch, shortcut)]


@st.composite
def networks(draw):
    """A float64 model, and the shape of its inputs."""
    torch.manual_seed(draw(st.integers(0, 1000)))
    build = Builder(draw, draw(st.sampled_from([2, 1])))
    input_shape = shape = (build.pick(1, 2, 4), *build.each_axis(2, 6))
    modules = []
    for _ in range(draw(st.integers(1, 3))):
        modules += build.pick(build.plain, build.residual, build.pool, build.plain)(shape)
        shape = nn.Sequential(*modules).eval()(torch.zeros(1, *input_shape)).shape[1:]
    hidden = build.pick(2, 5)
    modules += [nn.Flatten(), nn.Linear(shape.numel(), hidden, bias=build.biased), nn.Dropout()]
    modules += [nn.BatchNorm1d(hidden)] if build.biased and build.pick(False, True) else []
    if build.pick(False, True):
        modules += [build.activation(), Residual([nn.Linear(hidden, hidden, bias=build.biased)])]
    modules += [build.activation(), nn.Linear(hidden, build.pick(3, 1), bias=False)]
    return trained_batch_norms(nn.Sequential(*modules)).double(), input_shape
