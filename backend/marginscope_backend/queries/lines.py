"""One number along an axis for each compared run, and for each group its mean and range.

A deleted run, or one without snapshots, comes back with a reason.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

from marginscope.errors import InputError
from marginscope.results import Basis, Measure
from marginscope.results.reasons import Reason
from marginscope_backend.schemas.compare import Band, Line, Numbers, Panel
from marginscope_backend.schemas.snapshots import because
from marginscope_backend.store import Store
from marginscope_backend.store.history import Series, broken_runs, load_histories
from marginscope_backend.store.snapshots import RunHistory, When

T = TypeVar("T")
# One run's values in the order of x, or why it has none.
Points = dict[float, Measure] | Series | Reason

_MOST_REASONS = 3
_WEAKEST_FIRST: tuple[Basis, ...] = ("heuristic", "theorem", "exact")


@dataclass(frozen=True)
class Comparison:
    """The runs of one chart: their ids without repeats, in the order asked, and the members of each group."""

    store: Store
    runs: list[str]
    groups: dict[int, list[str]]

    @classmethod
    def of(cls, store: Store, runs: Sequence[str], numbers: Sequence[int]) -> Self:
        if len(runs) > (most := store.settings.max_compared_runs):
            raise InputError(f"At most {most} runs can be compared at once.", ("run",))
        if numbers and len(numbers) != len(runs):
            raise InputError(f"Give one group for each run, not {len(numbers)} for {len(runs)}.", ("group",))
        groups: dict[int, list[str]] = {}
        for run, number in dict(zip(runs, numbers, strict=False)).items():
            groups.setdefault(number, []).append(run)
        return cls(store, list(dict.fromkeys(runs)), groups)

    def load(self, when: When, **parts: Any) -> dict[str, RunHistory]:
        return load_histories(self.store, self.runs, when, **parts)

    def leading(self, by_run: Iterable[tuple[str, T]]) -> list[T]:
        """What sets an axis: that of the healthy runs, where they have anything."""
        pairs = list(by_run)
        return [one for run, one in pairs if run not in self._broken] or [one for _, one in pairs]

    @cached_property
    def _broken(self) -> set[str]:
        return broken_runs(self.store, self.runs)

    def grouped(self, by_run: Mapping[str, T]) -> dict[int, list[T]]:
        return {group: [by_run[run] for run in members] for group, members in self.groups.items()}

    def panel(self, name: str, by_run: Mapping[str, Points], per_margin: bool = False) -> Panel:
        lines = [_line(run, by_run[run]) for run in self.runs]
        bands = [_band(group, members) for group, members in self.grouped(by_run).items()]
        return Panel(name=name, per_margin=per_margin, runs=lines, groups=bands)


def _line(run: str, points: Points) -> Line:
    if isinstance(points, Reason):
        return Line(run=run, x=[], values=[], log10=[], basis="unavailable", **because(points))
    if isinstance(points, dict):
        points = Series.of(list(points), points.values())
    codes = dict(zip(points.reasons, points.codes, strict=True))
    reasons = [reason for reason in codes if reason][:_MOST_REASONS]
    reasons = [one for one in reasons if not any(one in other for other in reasons if other != one)]
    return Line(
        run=run,
        x=list(points.x),
        values=list(points.values),
        log10=list(points.log10),
        basis=next((basis for basis in _WEAKEST_FIRST if basis in points.bases), "unavailable"),
        **because(Reason(" ".join(reasons), codes[reasons[0]]) if reasons else None),
    )


def available(points: Points) -> dict[float, Measure]:
    if isinstance(points, Series):
        points = dict(zip(points.x, map(Measure, points.values, points.log10, points.bases), strict=True))
    return {} if isinstance(points, Reason) else {x: one for x, one in points.items() if one.available}


def _band(group: int, members: Sequence[Points]) -> Band:
    known = list(map(available, members))
    shared = shared_positions([list(values) for values in known])
    spreads = [spread([values[x] for values in known if x in values]) for x in shared]
    mean, low, high = (
        Numbers(values=[three[i].value for three in spreads], log10=[three[i].log10 for three in spreads])
        for i in range(3)
    )
    count = [sum(x in values for values in known) for x in shared]
    return Band(group=group, x=shared, count=count, mean=mean, low=low, high=high)


def shared_positions(positions: Sequence[Sequence[float]]) -> list[float]:
    """Those that no run skips. A point that only some runs have would make the mean jump."""
    spans = [(own[0], own[-1], set(own)) for own in positions if own]
    every = sorted({x for own in positions for x in own})
    return [x for x in every if all(x in own for first, last, own in spans if first <= x <= last)]


def spread(measures: Sequence[Measure]) -> tuple[Measure, Measure, Measure]:
    """The mean, the lowest and the highest of available measures."""
    return _mean(measures), min(measures, key=_size), max(measures, key=_size)


def _size(measure: Measure) -> tuple[bool, float]:
    return (False, measure.value or 0.0) if measure.log10 is None else (True, measure.log10)


def _mean(measures: Sequence[Measure]) -> Measure:
    n = len(measures)
    held = [m.value / n for m in measures if m.value is not None]
    beyond = [m.log10 - math.log10(n) for m in measures if m.value is None and m.log10 is not None]
    rest = math.fsum(held)
    if not beyond:
        return Measure.of(rest)
    top = max(beyond)
    total = math.log10(sum(10 ** (log10 - top) for log10 in beyond)) + top
    if rest == 0:
        return Measure.of_log10(total)
    log10_rest = math.log10(abs(rest))
    if log10_rest >= total:
        return Measure.of(rest + 10**total)
    return Measure.of_log10(total + math.log10(1 + math.copysign(10 ** (log10_rest - total), rest)))
