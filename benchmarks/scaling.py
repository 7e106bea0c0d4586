"""Whether answers keep their speed with 10 times the examples in each run, and with 10 times the runs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from benchmarks import queries
from benchmarks.queries import Query
from benchmarks.stores import FEW, MANY, Stack, postgres_stack, run_ids
from benchmarks.timing import Result, side_by_side

_REPEATS = 15

_TARGETED: dict[str, Callable[[Sequence[str]], Query]] = {
    "Histories": queries.histories,
    "Sorted page": lambda _: queries.sorted_page(),
    "Margin overlay": queries.overlay,
}
# What else the table of runs asks for.
_OTHERS = {
    "newest page": Query("/runs", {}),
    "page by test error": Query("/runs", {"sort": "test_error"}),
    "filtered, sorted page": Query(
        "/runs",
        {
            "filter": ["data.label_noise:eq:0.5", "training.learning_rate:le:0.03"],
            "sort": "measures.lipschitz",
        },
    ),
    "search": Query("/runs", {"search": "noise=0.5 sweep"}),
    "tag": Query("/runs", {"tag": "tenth"}),
    "fields": Query("/runs/fields", {}),
    "catalogue": Query("/catalog", {}),
}


def run() -> list[Result]:
    results = [*_more_examples(), *_more_runs(Stack())]
    with postgres_stack() as stack:
        return [*results, *_more_runs(stack)]


def _more_examples() -> Iterator[Result]:
    few, many = (Stack().with_examples(examples) for examples in (FEW, MANY))
    with few.serve() as small, many.serve() as large:
        sends = {
            f"{FEW:,} examples": partial(queries.overlay(run_ids(few)).send, small.http),
            f"{MANY:,} examples": partial(queries.overlay(run_ids(many)).send, large.http),
        }
        seconds = side_by_side(sends, 2 * _REPEATS)
        responses = [send() for send in sends.values()]
    for response, examples in zip(responses, (FEW, MANY), strict=True):
        assert [own["curves"][0]["count"] for own in response.json()["runs"]] == [examples] * 50
    yield Result(
        "Margin overlay of 50 runs, at 10x the examples",
        _growth(seconds),
        queries.in_ms(seconds),
        at_most=1.2,
    )
    largest = max(responses, key=lambda response: response.num_bytes_downloaded)
    unpacked = f"{len(largest.content) / 1000:.0f} kB before gzip"
    yield Result(
        "Margin overlay of 50 runs, kB on the wire",
        largest.num_bytes_downloaded / 1000,
        unpacked,
        at_most=300,
    )


def _more_runs(stack: Stack) -> Iterator[Result]:
    few, many = stack.with_runs(1_000), stack.with_runs(10_000)
    chosen = [queries.some_of(run_ids(place)) for place in (few, many)]
    with few.serve() as small, many.serve() as large:

        def timed(of_few: Query, of_many: Query, repeats: int) -> dict[str, float]:
            sends = {
                "1,000 runs": partial(of_few.send, small.http),
                "10,000 runs": partial(of_many.send, large.http),
            }
            return side_by_side(sends, repeats)

        for name, query in _TARGETED.items():
            seconds = timed(*map(query, chosen), _REPEATS)
            yield Result(
                f"{name} at 10x the runs, {stack.name}", _growth(seconds), queries.in_ms(seconds), at_most=2
            )
        seconds = timed(*(Query("/compare/bounds", {"run": own, "name": "bartlett"}) for own in chosen), 2)
        yield Result(f"Also a bound across epochs, {stack.name}", _growth(seconds), queries.in_ms(seconds))
        for name, other in _OTHERS.items():
            seconds = timed(other, other, 7)
            most = None if name == "search" else 2  # a search reads every run's text
            yield Result(
                f"Also the {name}, {stack.name}", _growth(seconds), queries.in_ms(seconds), at_most=most
            )


def _growth(seconds: dict[str, float]) -> float:
    small, large = seconds.values()
    return large / small
