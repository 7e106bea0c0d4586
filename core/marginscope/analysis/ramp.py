"""The margin scale γ, and the ramp risk there."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from marginscope.errors import InputError

DEFAULT_QUANTILE = 0.1
NO_POSITIVE_MARGIN = "No training margin is positive, so γ(q) does not exist."


@dataclass(frozen=True)
class Ramp:
    """`risk` is the mean of clip(1 − m/γ, 0, 1) over the training margins."""

    gamma: float
    risk: float


def ramp_at(margins: NDArray[np.floating], gamma: float) -> Ramp:
    if not 0 < gamma < math.inf:
        raise InputError(f"gamma must be a positive number, not {gamma}.", ("gamma",))
    margins = np.asarray(margins, dtype=np.float64)
    losses = 1 - np.maximum(margins[margins < gamma], 0) / gamma
    return Ramp(float(gamma), float(losses.sum()) / len(margins))


def ramp_at_quantile(margins: NDArray[np.floating], quantile: float) -> Ramp | None:
    """At γ(q), the q-quantile of the positive margins. None where there are none."""
    if not 0 <= quantile <= 1:
        raise InputError(f"quantile must be between 0 and 1, not {quantile}.", ("quantile",))
    positive = margins[margins > 0].astype(np.float64)
    return ramp_at(margins, float(np.quantile(positive, quantile))) if len(positive) else None
