"""What the charts read. Each route is a query, whose parameters and docstring are also the route's."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse

from marginscope.report.as_json import ReportData
from marginscope_backend.api.caching import headers_unless_held
from marginscope_backend.api.deps import StoreDep
from marginscope_backend.queries import (
    bounds,
    catalog,
    distributions,
    histories,
    layers,
    methods,
    one_run,
    ranking,
    robustness,
    subsets,
)
from marginscope_backend.queries.lines import Comparison
from marginscope_backend.schemas.parameters import ExactEpoch, Name, RunId
from marginscope_backend.store import Store
from marginscope_backend.store.history import load_snapshot, versions_of

router = APIRouter()

_GROUP = Query(description="One number for each `run`. Runs that share one are averaged.")


def _compared(
    store: StoreDep,
    request: Request,
    response: Response,
    run: Annotated[list[Name], Query(min_length=1, description="A run's id. Repeat it for each run.")],
    group: Annotated[tuple[int, ...], _GROUP] = (),
) -> Comparison:
    """A comparison follows from its address and its runs, so a client that has it is told to keep it."""
    compared = Comparison.of(store, run, group)
    # Read before the answer, so that a tag is never newer than what it stands for.
    response.headers.update(headers_unless_held(request, versions_of(store, compared.runs)))
    return compared


# A query's first parameter is one of these.
_SUPPLIED = {Store: StoreDep, Comparison: Annotated[Comparison, Depends(_compared)]}


def _serve(path: str, query: Callable[..., Any], name: str | None = None) -> None:
    first, *others = (own := signature(query)).parameters.values()
    route: Any = wraps(query)(lambda **given: query(**given))
    supplied = first.replace(annotation=_SUPPLIED[first.annotation])
    route.__signature__ = own.replace(parameters=[supplied, *others])
    router.get(path, name=name, tags=["compare" if path.startswith("/compare") else "snapshots"])(route)


_serve("/compare/margins", distributions.compare_margins)
_serve("/compare/classes", subsets.compare_classes)
_serve("/compare/history", histories.compare_history)
_serve("/compare/final", histories.compare_final)
_serve("/compare/bounds", bounds.compare_bounds)
_serve("/compare/bounds/gamma", bounds.compare_bounds_across_gamma)
_serve("/compare/bounds/breakdown", bounds.compare_bound_breakdowns)
_serve("/compare/layers", layers.compare_layers)
_serve("/compare/depth", layers.compare_depth)
_serve("/compare/robustness", robustness.compare_robustness)
_serve("/compare/ranking", ranking.rank_runs, "compare_ranking")
_serve("/compare/summary", ranking.compare_summary)
_serve("/compare/differences", ranking.compare_differences)
_serve("/catalog", catalog.get_catalog)
_serve("/runs/{run_id}/snapshots", one_run.list_snapshots)
_serve("/runs/{run_id}/per-example/{name}", one_run.get_per_example)
_serve("/runs/{run_id}/margins", one_run.get_margins)
_serve("/runs/{run_id}/bounds", bounds.get_bounds)
_serve("/runs/{run_id}/subsets", subsets.get_margin_subsets)
_serve("/runs/{run_id}/methods", methods.get_methods)
_serve("/runs/{run_id}/examples", one_run.list_examples)


@router.get("/runs/{run_id}/report", response_model=ReportData, tags=["snapshots"])
def get_report(store: StoreDep, run_id: RunId, epoch: ExactEpoch = "last") -> JSONResponse:
    """A whole snapshot, for `marginscope.Report.from_dict`."""
    return JSONResponse(load_snapshot(store, run_id, epoch).report.to_dict())
