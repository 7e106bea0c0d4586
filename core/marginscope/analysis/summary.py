"""What charts need of one quantity on one split, in about 5 kB however many examples it has.

That is a Gaussian kernel density, a cumulative distribution and a histogram, and at each quantile of a ladder
the margin scale γ and the ramp risk there.
"""

import math
import struct
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from marginscope.errors import InputError
from marginscope.results import Floats
from marginscope.results.reasons import Reason

DEFAULT_QUANTILE = 0.1
NO_POSITIVE_MARGIN = Reason("No training margin is positive, so γ(q) does not exist.", "not_positive")

# Raise it when the content or the layout changes: stored summaries are then rebuilt from their values.
SUMMARY_VERSION = 1

# The quantiles at which γ and the ramp risk are kept.
LADDER = tuple(step / 100 for step in range(101))

POINTS = 256
# In bandwidths: a kernel has less than 1e-9 of its mass further out on either side.
_KERNEL_REACH = 6.0
# In bandwidths: margins this close share a kernel, which narrows the estimate by under 0.05% of h.
_CLUSTER_WIDTH = 1 / 16
_CDF_STEPS = 200
_ARRAY_TYPES = ("<f8", "<f8", "<f8", "<f8", "<f4", "<f8", "<u4", "<f8", "<u4")
# Version, count, errors, bandwidth, mass outside, and the length of each array.
_HEADER = struct.Struct(f"<HQQdd{len(_ARRAY_TYPES)}H")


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


def ramp_risks_of_sorted(ordered: Floats, gammas: Floats) -> Floats:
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


@dataclass(frozen=True, eq=False)
class Density:
    """Each point holds the estimate's mass in its cell, which reaches halfway to its neighbours.

    Masses and not heights are kept, so that the total is right however narrow the kernels are.
    """

    points: Floats
    masses: Floats
    bandwidth: float
    outside: float

    @property
    def heights(self) -> Floats:
        """The density at each point. Its trapezoid integral is 1 less `outside`."""
        # From the gaps: at a far outlier, a cell's edges round by much of its width.
        gaps = np.concatenate([[0.0], self.points[1:] - self.points[:-1], [0.0]])
        widths = gaps[:-1] / 2 + gaps[1:] / 2
        return np.divide(self.masses, widths, out=np.zeros_like(widths), where=widths > 0)

    def thinned(self, stride: int) -> "Density":
        """The same mass on every `stride`-th point."""
        points = np.append(self.points[:-1:stride], self.points[-1])
        cumulative = np.concatenate([[0.0], np.cumsum(self.masses)])
        masses = np.diff(np.interp(_cell_edges(points), _cell_edges(self.points), cumulative))
        return Density(points, masses, self.bandwidth, self.outside)


def estimate_density(ordered: Floats) -> Density:
    """The estimate for sorted margins, from their 0.1% quantile − 3h to their 99.9% quantile + 3h."""
    h = bandwidth(ordered)
    low, high = np.quantile(ordered, [0.001, 0.999]) + np.array([-3 * h, 3 * h])
    even = high - low <= h * (POINTS - 1)
    points = np.linspace(low, high, POINTS) if even else _points_near_mass(ordered, h, low, high)
    with np.errstate(over="ignore"):
        first, last = (float(ndtr((end - ordered) / h).mean()) for end in (low, high))
    inner = np.clip(_mass_below(ordered, h, _cell_edges(points)[1:-1]), first, last)
    return Density(points, np.diff(inner, prepend=first, append=last), h, first + 1 - last)


def bandwidth(margins: Floats) -> float:
    """Silverman's h = 0.9·min(sd, IQR/1.34)·n^(−1/5).

    Where the IQR is 0 the sd stands alone, and where that is 0 too, a hundredth of the margins' size.
    """
    size = float(np.abs(margins).max()) or 1.0
    lower, median, upper = np.quantile(margins, [0.25, 0.5, 0.75])
    # Squares of margins far from 1 would leave float64.
    sd = size * float(np.std(margins / size, ddof=1)) if len(margins) > 1 else 0.0
    spread = min(sd, (upper - lower) / 1.34) or sd or size / 100
    # Rounding noise in equal margins must not give kernels too narrow for float64 to draw.
    return float(max(0.9 * spread * math.pow(len(margins), -0.2), 1e-9 * abs(median), 1e-320))


def _cell_edges(points: Floats) -> Floats:
    return np.concatenate([points[:1], points[:-1] + np.diff(points) / 2, points[-1:]])


def _points_near_mass(ordered: Floats, h: float, low: float, high: float) -> Floats:
    """Points for far outliers or heavy tails, where an even grid would step over the bulk.

    Half follow the margins' ranks, and half the stretches of the axis that some kernel covers.
    """
    knots = np.unique(np.clip(np.concatenate([ordered - 4 * h, ordered, ordered + 4 * h]), low, high))
    middles = knots[:-1] + np.diff(knots) / 2
    kernels = np.searchsorted(ordered, middles + 4 * h) - np.searchsorted(ordered, middles - 4 * h)
    covered = np.diff(knots) * (kernels > 0)
    weights = covered / covered.sum() + covered * kernels / (covered * kernels).sum()
    position = np.concatenate([[0.0], np.cumsum(weights)])
    points = np.interp(np.linspace(0, position[-1], POINTS), position, knots)
    points[0], points[-1] = low, high
    return points


def _mass_below(ordered: Floats, h: float, edges: Floats) -> Floats:
    centres, counts = _clusters(ordered, h * _CLUSTER_WIDTH)
    starts = np.searchsorted(centres, edges - _KERNEL_REACH * h, side="left")
    sizes = np.searchsorted(centres, edges + _KERNEL_REACH * h, side="right") - starts
    # Every pair of an edge and a kernel that reaches it. Kernels further below count in full.
    edge = np.repeat(np.arange(len(edges)), sizes)
    kernel = np.arange(len(edge)) + (starts - (np.cumsum(sizes) - sizes))[edge]
    near = np.bincount(edge, counts[kernel] * ndtr((edges[edge] - centres[kernel]) / h), len(edges))
    return np.maximum.accumulate(np.append(0, np.cumsum(counts))[starts] + near) / len(ordered)


def _clusters(ordered: Floats, width: float) -> tuple[Floats, NDArray[np.intp]]:
    """The mean and the count of the margins in each stretch of that width."""
    with np.errstate(over="ignore", invalid="ignore"):
        firsts = np.append(0, np.flatnonzero(np.diff(np.floor(ordered / width))) + 1)
    counts = np.diff(np.append(firsts, len(ordered)))
    offsets = ordered - np.repeat(ordered[firsts], counts)
    return ordered[firsts] + np.add.reduceat(offsets, firsts) / counts, counts


@dataclass(frozen=True, eq=False)
class Summary:
    """All of it is in raw values, and all but the density is exact."""

    count: int
    errors: int
    quartiles: Floats
    # By step of the ladder. Empty without a positive margin.
    gammas: Floats
    ramp_risks: Floats
    density: Density
    # How many margins are at most each point.
    cdf_points: Floats
    cdf_counts: NDArray[np.integer]
    # Bins hold their upper edge, and none straddles zero: each has only errors, or none.
    bin_edges: Floats
    bin_counts: NDArray[np.integer]

    @property
    def error(self) -> float:
        return self.errors / self.count

    def ramp(self, quantile: float) -> Ramp | None:
        """γ and the ramp risk at a quantile of the ladder. None where no margin is positive."""
        step = ladder_step(quantile)
        return Ramp(float(self.gammas[step]), float(self.ramp_risks[step])) if len(self.gammas) else None

    def to_bytes(self) -> bytes:
        density, points = self.density, self.density.points
        if np.array_equal(points, np.linspace(points[0], points[-1], POINTS)):
            points = points[[0, -1]]
        arrays = [
            *(self.quartiles, self.gammas, self.ramp_risks, points, density.masses),
            *(self.cdf_points, self.cdf_counts, self.bin_edges, self.bin_counts),
        ]
        header = _HEADER.pack(
            SUMMARY_VERSION, self.count, self.errors, density.bandwidth, density.outside, *map(len, arrays)
        )
        return header + b"".join(a.astype(t).tobytes() for a, t in zip(arrays, _ARRAY_TYPES, strict=True))

    @classmethod
    def from_bytes(cls, blob: bytes) -> Self:
        if len(blob) < _HEADER.size or int.from_bytes(blob[:2], "little") != SUMMARY_VERSION:
            raise ValueError("This summary has another version. Rebuild it from its margins.")
        _, count, errors, bandwidth, outside, *lengths = _HEADER.unpack_from(blob)
        arrays, offset = [], _HEADER.size
        for length, dtype in zip(lengths, _ARRAY_TYPES, strict=True):
            arrays.append(np.frombuffer(blob, dtype, length, offset))
            offset += arrays[-1].nbytes
        quartiles, gammas, ramp_risks, points, masses, *tables = arrays
        if len(points) == 2:
            points = np.linspace(points[0], points[1], POINTS)
        density = Density(points, masses.astype(np.float64), bandwidth, outside)
        return cls(count, errors, quartiles, gammas, ramp_risks, density, *tables)


def ladder_step(quantile: float) -> int:
    """Other quantiles are refused, as an interpolated γ or ramp risk would make no valid bound."""
    if not 0 <= quantile <= 1 or abs(quantile * 100 - round(quantile * 100)) > 1e-9:
        raise InputError(
            f"Across snapshots, quantile must be a multiple of 0.01 from 0 to 1, not {quantile}.",
            ("quantile",),
        )
    return round(quantile * 100)


def summarize_margins(margins: NDArray[np.floating]) -> Summary:
    ordered = np.sort(np.asarray(margins, dtype=np.float64))
    if not len(ordered) or not np.isfinite(ordered).all():
        raise InputError("Margins must be finite numbers, and there must be at least one.")
    errors = int(np.searchsorted(ordered, 0, side="right"))
    gammas = np.quantile(ordered[errors:], LADDER) if errors < len(ordered) else np.empty(0)
    # Near the end of float64 differences overflow, so these three are found at a smaller scale.
    unit = 256.0 if max(-ordered[0], ordered[-1]) > 1e305 else 1.0
    scaled = ordered / unit
    quartiles, density = np.quantile(scaled, [0.25, 0.5, 0.75]), estimate_density(scaled)
    bin_edges = _bin_edges(scaled, quartiles, density.bandwidth)
    with np.errstate(over="ignore"):
        quartiles, bin_edges = quartiles * unit, bin_edges * unit
        density = replace(density, points=density.points * unit, bandwidth=density.bandwidth * unit)
    cdf_points = ordered[np.maximum(np.arange(_CDF_STEPS + 1) * len(ordered) - 1, 0) // _CDF_STEPS]
    # With zero among the points, the curve crosses the zero line at the error itself.
    cdf_points = np.unique(np.append(cdf_points, np.clip(0, ordered[0], ordered[-1])))
    return Summary(
        count=len(ordered),
        errors=errors,
        quartiles=quartiles,
        gammas=gammas,
        ramp_risks=ramp_risks_of_sorted(ordered, gammas),
        density=density,
        cdf_points=cdf_points,
        cdf_counts=np.searchsorted(ordered, cdf_points, side="right"),
        bin_edges=bin_edges,
        bin_counts=np.diff(np.searchsorted(ordered, bin_edges, side="right")),
    )


def _bin_edges(ordered: Floats, quartiles: Floats, bandwidth: float) -> Floats:
    low, high = ordered[0], ordered[-1]
    if fence := 6 * (quartiles[2] - quartiles[0]):
        # Far outliers would squeeze the bulk into one bin.
        near = ordered[(ordered >= quartiles[0] - fence) & (ordered <= quartiles[2] + fence)]
        low, high = near[0], near[-1]
    bins = min(max(round(2 * len(ordered) ** (1 / 3)), 8), 60)
    width = max((high - low) / bins, bandwidth / 4)
    # The slack keeps the lowest and the highest margin inside, whichever way the products round.
    first, last = math.ceil(low / width - 1e-4) - 1, math.ceil(high / width + 1e-4)
    return width * np.arange(first, last + 1, dtype=np.float64)
