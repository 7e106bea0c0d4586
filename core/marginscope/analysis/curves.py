"""A summary as points on an axis, and the mean of several such curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from marginscope.analysis.axis import Axis
from marginscope.analysis.density import Density, Floats
from marginscope.analysis.normalizers import times_power_of_ten
from marginscope.analysis.summary import Summary

Kind = Literal["density", "cdf", "histogram"]

OFF_THE_AXIS = "These margins are too far from the others' scale. Use a signed-log axis, or show them alone."

# Squares of positions and heights stay within float64, which plotting code counts on.
_LARGEST = 1e150
# On a signed-log axis: the widest step between points, and how many such steps until e^t has died away.
_STEP = 0.15
_STEPS = 50


@dataclass(frozen=True, eq=False)
class Curve:
    """Heights are per unit of x. A cdf holds each y until the next x. A histogram's x are its bin edges."""

    x: Floats
    y: Floats
    outside: float
    # The stretch of the axis that is worth showing: all but far outliers.
    bulk: tuple[float, float]


def draw(summary: Summary, log10_divisor: float, axis: Axis, kind: Kind, stride: int = 1) -> Curve | None:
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
    return Curve(x, y, outside, (float(low), float(high)))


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
    extra = [np.empty(0)]
    for index in np.flatnonzero(np.diff(t) > 1.5 * _STEP):
        low, high = t[index], t[index + 1]
        left, right = low + steps, high - steps
        extra += [left[left < min(high, 0)], right[right > max(low, 0)], np.zeros(int(low < 0 < high))]
    return np.concatenate(extra)


def heights_together(curves: Sequence[Curve], kind: Kind) -> tuple[Floats, Floats]:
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


def axis_range(curves: Sequence[Curve]) -> tuple[float, float]:
    """Zero and the bulk of every curve, with a little room."""
    if not curves:
        return (-1.0, 1.0)
    low, high = min(0, *(c.bulk[0] for c in curves)), max(0, *(c.bulk[1] for c in curves))
    room = (high - low) / 50
    return low - room, high + room
