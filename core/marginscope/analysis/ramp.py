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


def ramp_risks_of_sorted(ordered: NDArray[np.float64], gammas: NDArray[np.float64]) -> NDArray[np.float64]:
    """The risks of `ramp_at` for many positive γ, in one pass over the margins."""
    # From 0 to γ, the area under the share of margins that are at most m, over γ. No term is negative,
    # so nothing cancels.
    errors = int(np.searchsorted(ordered, 0, side="right"))
    unit = 2.0 ** min(max(math.frexp(ordered[-1])[1], -1000), 0)  # lifts tiny margins clear of underflow
    steps, gammas = np.append(0.0, ordered[errors:]) / unit, gammas / unit
    shares = np.arange(errors, len(ordered) + 1) / len(ordered)
    areas = np.append(0.0, np.cumsum(np.diff(steps) * shares[:-1]))
    below = np.searchsorted(steps, gammas) - 1
    return areas[below] / gammas + shares[below] * ((gammas - steps[below]) / gammas)
