"""Summaries as curves on one axis, which holds values of any scale, also beyond float64."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from marginscope.analysis.normalizers import times_power_of_ten
from marginscope.analysis.summary import Density, Summary
from marginscope.results import Floats
from marginscope.results.reasons import Reason

Scale = Literal["linear", "signed_log"]
ScaleChoice = Literal["auto", "linear", "signed_log"]
Kind = Literal["density", "cdf", "histogram"]

OFF_THE_AXIS = Reason(
    "These margins are too far from the others' scale. Use a signed-log axis, or show them alone.", "overflow"
)

# Beyond this ratio of scales, the narrowest curve on a linear axis is a mere spike.
_LOG10_READABLE_RATIO = math.log10(8)
# From here on, asinh(u) is ln(2u) to the last digit.
_LOG10_LARGE = 20
# Squares of positions and heights stay within float64, which plotting code counts on.
_LARGEST = 1e150
# On a signed-log axis: the widest step between points, and how many such steps until e^t has died away.
_STEP = 0.15
_STEPS = 50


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
        if (np.abs(units) < 10.0 ** (_LOG10_LARGE - 1)).all():
            return np.arcsinh(units)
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


@dataclass(frozen=True, eq=False)
class Outline:
    """Heights are per unit of x. A cdf holds each y until the next x. A histogram's x are its bin edges."""

    x: Floats
    y: Floats
    outside: float
    # The stretch of the axis that is worth showing: all but far outliers.
    bulk: tuple[float, float]


def draw(summary: Summary, log10_divisor: float, axis: Axis, kind: Kind, stride: int = 1) -> Outline | None:
    """None where the axis cannot hold it. A `stride` gives a lighter curve of fewer points."""
    density = summary.density
    with np.errstate(all="ignore"):
        if kind == "density":
            x, y = _density(density.thinned(stride) if stride > 1 else density, log10_divisor, axis)
            outside = density.outside
        elif kind == "cdf":
            points, counts = summary.cdf_points, summary.cdf_counts
            kept = (np.arange(len(points)) % stride == 0) | (points == 0) | (counts == summary.count)
            x = axis.positions(np.append(points[0], points[kept]), log10_divisor)
            y, outside = np.append(0, counts[kept]) / summary.count, 0.0
        else:
            x = axis.positions(summary.bin_edges, log10_divisor)
            y = summary.bin_counts / summary.count / np.diff(x)
            outside = 1 - int(summary.bin_counts.sum()) / summary.count
        reach = 3 * density.bandwidth
        ends = np.clip(summary.bin_edges[[0, -1]] + [-reach, reach], density.points[0], density.points[-1])
        low, high = axis.positions(ends, log10_divisor)
    if not (np.abs(np.concatenate([x, y, [low, high]])) < _LARGEST).all() or low == high:
        return None
    return Outline(x, y, outside, (float(low), float(high)))


def _density(density: Density, log10_divisor: float, axis: Axis) -> tuple[Floats, Floats]:
    log10_c = log10_divisor + axis.log10_unit
    x = axis.positions(density.points, log10_divisor)
    if axis.scale == "linear":
        return x, times_power_of_ten(density.heights, log10_c)
    extra = _finer_near_zero(x)
    # With m = c·sinh t, the height per unit of t is that per unit of m times dm/dt = c·cosh t.
    growth = np.exp(np.abs(extra) + log10_c * math.log(10)) / 2
    margins = np.append(density.points, np.sign(extra) * growth * -np.expm1(-2 * np.abs(extra)))
    x = np.append(x, extra)
    slopes = np.exp(np.abs(x) + log10_c * math.log(10)) / 2 * (1 + np.exp(-2 * np.abs(x)))
    order = np.argsort(x)
    return x[order], (np.interp(margins, density.points, density.heights) * slopes)[order]


def _finer_near_zero(t: Floats) -> Floats:
    """Further positions where the axis pulls neighbouring points far apart."""
    steps = _STEP * np.arange(1, _STEPS + 1)
    wide = np.flatnonzero(t[1:] - t[:-1] > 1.5 * _STEP)[:, None]
    low, high = t[wide], t[wide + 1]
    left, right, zeros = low + steps, high - steps, np.zeros(np.count_nonzero((low < 0) & (high > 0)))
    return np.concatenate([left[left < np.minimum(high, 0)], right[right > np.maximum(low, 0)], zeros])


def heights_together(curves: Sequence[Outline], kind: Kind) -> tuple[Floats, Floats]:
    """Shared positions, and each curve's heights there, by row."""
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    if kind == "histogram":
        rows = [np.pad(curve.y, 1)[np.searchsorted(curve.x, x[:-1], side="right")] for curve in curves]
        return x, np.array(rows)
    kept = np.arange(len(x)) % math.ceil(len(x) / max(len(curve.x) for curve in curves)) == 0
    x = x[kept | (x == 0) | (x == x[-1])]
    if kind == "density":
        return x, np.array([np.interp(x, curve.x, curve.y, left=0, right=0) for curve in curves])
    rows = [
        np.append(0, np.append(0, curve.y)[np.searchsorted(curve.x, x, side="right")]) for curve in curves
    ]
    return np.append(x[0], x), np.array(rows)


def axis_range(curves: Sequence[Outline]) -> tuple[float, float]:
    """Zero and the bulk of every curve, with a little room."""
    if not curves:
        return (-1.0, 1.0)
    low, high = min(0, *(c.bulk[0] for c in curves)), max(0, *(c.bulk[1] for c in curves))
    room = (high - low) / 50
    return low - room, high + room
