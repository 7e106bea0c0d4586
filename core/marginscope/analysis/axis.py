"""One axis for margins of any scale, also beyond float64."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from marginscope.analysis.density import Floats
from marginscope.analysis.normalizers import times_power_of_ten
from marginscope.analysis.summary import Summary

Scale = Literal["linear", "signed_log"]
ScaleChoice = Literal["auto", "linear", "signed_log"]

# Beyond this ratio of scales, the narrowest curve on a linear axis is a mere spike.
_LOG10_READABLE_RATIO = math.log10(8)
# From here on, asinh(u) is ln(2u) to the last digit.
_LOG10_LARGE = 20


@dataclass(frozen=True)
class Axis:
    """A normalized margin m is at m/c on a linear axis, and at asinh(m/c) on a signed-log one."""

    scale: Scale
    # log10 of c.
    log10_unit: int

    def positions(self, margins: Floats, log10_divisor: float) -> Floats:
        shift = -log10_divisor - self.log10_unit
        units = times_power_of_ten(margins, shift)
        if self.scale == "linear":
            return units
        with np.errstate(divide="ignore"):
            logs = np.log10(np.abs(margins)) + shift
        large = np.sign(margins) * (math.log(2) + np.maximum(logs, 0) * math.log(10))
        return np.where(logs > _LOG10_LARGE, large, np.arcsinh(units))

    def ticks(self, low: float, high: float) -> list[tuple[float, str]]:
        """Zero and powers of ten, as positions and labels. A linear axis needs none."""
        if self.scale == "linear":
            return []
        stride = max(math.ceil((high - low) / math.log(10) / 10), 1)
        ticks = [(0.0, "0")]
        # On a long axis, a tick at c itself would run into zero's.
        for decade in range(
            0 if high - low < 10 else stride, math.ceil(max(high, -low) / math.log(10)) + 1, stride
        ):
            position = float(self.positions(np.ones(1), -self.log10_unit - decade)[0])
            label = _power_label(self.log10_unit + decade)
            ticks += [(position, label), (-position, f"−{label}")]
        return sorted(tick for tick in ticks if low <= tick[0] <= high)


def choose_axis(distributions: Iterable[tuple[Summary, float]], scale: ScaleChoice = "auto") -> Axis:
    """For summaries with the log10 of their divisors."""
    sizes = [
        math.log10(size) - log10_divisor
        for summary, log10_divisor in distributions
        if (size := np.abs(summary.quartiles).max() or np.abs(summary.cdf_points).max())
    ] or [0.0]
    if scale == "signed_log" or (scale == "auto" and max(sizes) - min(sizes) > _LOG10_READABLE_RATIO):
        return Axis("signed_log", math.floor(min(sizes)))
    return Axis("linear", 0 if -2 <= max(sizes) < 4 else math.floor(max(sizes)))


def _power_label(exponent: int) -> str:
    return f"{10.0**exponent:g}" if -2 <= exponent <= 3 else f"1e{exponent}"
