"""Histories and a sorted page, against an MLflow server that holds the same values."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import httpx

from benchmarks import mlflow_server, queries
from benchmarks.stores import SNAPSHOTS, Stack, run_ids
from benchmarks.timing import Result, side_by_side

_REPEATS = 15
# Each of its bulk routes, with the parameter that names the runs. Both take one metric at a time.
_BULK_ROUTES = {"get-history-bulk": "run_id", "get-history-bulk-interval": "run_ids"}


def run() -> list[Result]:
    place = Stack().with_runs(1_000)
    with place.serve() as server, mlflow_server.serving_values_of(place.home) as mlflow:
        chosen = queries.some_of(run_ids(place))
        return [_histories(server.http, mlflow, chosen), _sorted_page(server.http, mlflow)]


def _histories(ours: httpx.Client, mlflow: httpx.Client, chosen: Sequence[str]) -> Result:
    def theirs(route: str) -> list[Any]:
        path, runs = f"/ajax-api/2.0/mlflow/metrics/{route}", {_BULK_ROUTES[route]: list(map(_uuid, chosen))}
        return [queries.Query(path, runs | {"metric_key": name}).answer(mlflow) for name in queries.MEASURES]

    query = queries.histories(chosen)
    expected = {
        (panel["name"], _uuid(line["run"])): dict(zip(line["x"], line["values"], strict=True))
        for panel in query.answer(ours)["panels"]
        for line in panel["runs"]
    }
    assert sum(map(len, expected.values())) == len(queries.MEASURES) * len(chosen) * SNAPSHOTS
    for route in _BULK_ROUTES:
        found: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
        for point in (point for answer in theirs(route) for point in answer["metrics"]):
            found[point["key"], point["run_id"]][point["step"]] = point["value"]
        assert found == expected, f"MLflow's {route} gives other values."

    routes = side_by_side({route: partial(theirs, route) for route in _BULK_ROUTES}, 1, warm_up=False)
    faster = min(routes, key=routes.__getitem__)
    rivals = {"marginscope": partial(query.answer, ours), f"MLflow's {faster}": partial(theirs, faster)}
    return _times_faster("Histories of 3 measures for 50 runs", side_by_side(rivals, _REPEATS))


def _sorted_page(ours: httpx.Client, mlflow: httpx.Client) -> Result:
    def theirs() -> Any:
        order = f"metrics.{queries.SORTED_BY} DESC"
        search = {"experiment_ids": ["0"], "order_by": [order], "max_results": queries.PAGE}
        return mlflow.post("/api/2.0/mlflow/runs/search", json=search).raise_for_status().json()

    query = queries.sorted_page()
    page = query.answer(ours)["items"]
    assert len(page) == queries.PAGE
    for own, other in zip(page, theirs()["runs"], strict=True):
        values = {name: m["value"] for name, m in own["measures"].items() if m["value"] is not None}
        values |= {name: own[name] for name in ("train_error", "test_error")}
        assert other["info"]["run_id"] == _uuid(own["id"]), "MLflow sorts otherwise."
        assert {metric["key"]: metric["value"] for metric in other["data"]["metrics"]} == values
    rivals = {"marginscope": partial(query.answer, ours), "MLflow's runs/search": theirs}
    return _times_faster("A page of 50 runs, sorted by a measure", side_by_side(rivals, _REPEATS))


def _times_faster(work: str, seconds: dict[str, float]) -> Result:
    ours, theirs = seconds.values()
    name = f"{work}, times faster than MLflow {mlflow_server.VERSION}"
    return Result(name, theirs / ours, queries.in_ms(seconds), at_least=5)


def _uuid(run_id: str) -> str:
    return run_id.replace("-", "")
