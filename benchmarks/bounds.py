"""A bound across epochs for 50 runs, against their histories of 3 measures."""

from functools import partial

import httpx

from benchmarks import queries
from benchmarks.stores import Stack, run_ids
from benchmarks.timing import Result, side_by_side

_REPEATS = 9


def run() -> list[Result]:
    place = Stack().with_runs(1_000)
    mixed = queries.some_of(run_ids(place), 50 * (_REPEATS + 2))
    shown, *unseen = (mixed[start : start + 50] for start in range(0, len(mixed), 50))
    quantiles = [step / 100 for step in range(50, 51 + _REPEATS)]
    with place.serve() as server:
        asked = {
            "histories": partial(queries.histories(shown).answer, server.http),
            "usual": partial(_bound, server.http, shown),
            "first": lambda: _bound(server.http, unseen.pop(), quantile=0.5),
            "further": lambda: _bound(server.http, shown, quantile=quantiles.pop()),
        }
        seconds = side_by_side(asked, _REPEATS)
    usual, first, further = (seconds[name] / seconds["histories"] for name in ("usual", "first", "further"))
    return [
        Result("A bound across epochs, against histories", usual, queries.in_ms(seconds), at_most=3),
        Result("The same at the first γ other than the default", first, "", at_most=3),
        Result("The same at each further γ", further, "", at_most=3),
    ]


def _bound(http: httpx.Client, runs: list[str], **options: float) -> object:
    return queries.Query("/compare/bounds", {"run": runs, "name": "bartlett", **options}).answer(http)
