"""The `inputs` option of a spec. An example's input depends on the seed and its own index alone."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from marginscope.data.dataset import Dataset, SplitName
from marginscope.data.gaussian import gaussian_inputs
from marginscope.data.streams import Draw, stream

if TYPE_CHECKING:
    from marginscope.specs import DataSpec


def unscaled_inputs(
    dataset: Dataset, spec: "DataSpec", split: SplitName, source_index: Sequence[int] | np.ndarray
) -> np.ndarray:
    """Chosen examples as a run's model sees them before scaling, in float64.

    Images are N×C×H×W in [0, 1], which Gaussian inputs overstep. Tables are N×d in their own units.
    """
    index = np.asarray(source_index, np.int64)
    if spec.inputs == "gaussian":
        return gaussian_inputs(dataset, spec.seed, split, index)
    x = dataset.values(split, index)
    if spec.inputs == "original":
        return x

    # A pixel's channels move together.
    places = _places(dataset)
    pixels = x.reshape(len(x), math.prod(x.shape[1:]) // places, places)
    if spec.inputs == "permuted":
        return pixels[:, :, pixel_order(dataset, spec)].reshape(x.shape)
    for row, example in zip(pixels, index, strict=True):
        row[:] = row[:, stream(spec.seed, Draw.SHUFFLED_EXAMPLE, split, example).permutation(places)]
    return pixels.reshape(x.shape)


def column_names(dataset: Dataset, spec: "DataSpec") -> tuple[str, ...]:
    """Headings for the columns of `unscaled_inputs`. Empty for images."""
    names = dataset.feature_names
    if names and spec.inputs == "permuted":
        return tuple(names[place] for place in pixel_order(dataset, spec))
    if spec.inputs == "shuffled":
        return tuple(f"input {place + 1}" for place in range(len(names)))
    return names


def _places(dataset: Dataset) -> int:
    return math.prod(dataset.info.input_shape[-2:])


def pixel_order(dataset: Dataset, spec: "DataSpec") -> np.ndarray:
    """For `permuted` inputs: the pixel or column that comes to each place."""
    return stream(spec.seed, Draw.PIXEL_ORDER).permutation(_places(dataset))
