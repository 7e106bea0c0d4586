"""A Gaussian kernel density estimate of margins, kept on a few points."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Floats = NDArray[np.float64]

POINTS = 256
# In bandwidths: a kernel has less than 1e-9 of its mass further out on either side.
_KERNEL_REACH = 6.0
# In bandwidths: margins this close share a kernel, which narrows the estimate by under 0.05% of h.
_CLUSTER_WIDTH = 1 / 16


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
        gaps = np.diff(self.points, prepend=self.points[0], append=self.points[-1])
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
    return float(max(0.9 * spread * math.pow(len(margins), -0.2), 1e-9 * abs(median)))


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
