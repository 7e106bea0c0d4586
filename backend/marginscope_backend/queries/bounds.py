"""Bounds across epochs and across γ. Every point is exact, also from summaries alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import log
from statistics import fmean
from typing import Annotated

from fastapi import Query

from marginscope.analysis.bounds import DEFAULT_DELTA, MEASURES_BEHIND_BOUNDS, BoundInputs, check_bound
from marginscope.analysis.certificate import DELTA_PRIME, DESIGNS, confidence
from marginscope.analysis.summary import DEFAULT_QUANTILE, LADDER, ladder_step
from marginscope.catalog import BOUNDS
from marginscope.results import MARGIN, Bound, Measure
from marginscope.results.reasons import Reason
from marginscope_backend.queries.histories import series_value
from marginscope_backend.queries.lines import Comparison, Points, available
from marginscope_backend.schemas import compare as sent
from marginscope_backend.schemas import parameters as p
from marginscope_backend.schemas.snapshots import BoundValue, because
from marginscope_backend.store import Store
from marginscope_backend.store.history import Series, load_series, load_snapshot, versions_of
from marginscope_backend.store.memo import Memo
from marginscope_backend.store.snapshots import RunHistory, StoredSnapshot, When

_BOUNDS = Query(alias="name", description="Of the catalogue's `bounds`. By default all.")
BoundNames = Annotated[tuple[p.Name, ...], _BOUNDS]

# A snapshot with what no γ or δ changes: its inputs to the bounds, and its test error.
_Prepared = tuple[StoredSnapshot, BoundInputs, Measure]
# Reading those takes most of a chart's time, and people try one γ after another.
_prepared = Memo[list[_Prepared]](most_bytes=2**27)
_SNAPSHOT_BYTES, _LAYER_BYTES = 17_000, 500


def get_bounds(
    store: Store,
    run_id: p.RunId,
    epoch: p.ExactEpoch = "last",
    quantile: Annotated[float | None, Query(ge=0, le=1, description=f"{p.GAMMA}. By default 0.1.")] = None,
    gamma: Annotated[p.Finite | None, Query(gt=0, description="A raw margin, instead of `quantile`.")] = None,
    delta: p.Delta = DEFAULT_DELTA,
) -> dict[str, BoundValue]:
    """Every bound by name, computed from the snapshot's margins at any γ."""
    report = load_snapshot(store, run_id, epoch, ("train", MARGIN)).report
    bounds = report.bounds(gamma=gamma, quantile=quantile, delta=delta)
    return {name: _described(bound) for name, bound in bounds.items()}


def compare_bounds(
    compared: Comparison,
    names: BoundNames = (),
    quantile: p.Quantile = DEFAULT_QUANTILE,
    delta: p.Delta = DEFAULT_DELTA,
) -> sent.Histories:
    """Bounds across epochs, each at its snapshot's γ(q), beside the test error."""
    ladder_step(quantile)
    names, found = _checked(names, delta), defaultdict[str, dict[str, Points]](dict)
    drawn = (*names, "test_error", "gamma")
    is_usual = (quantile, delta) == (DEFAULT_QUANTILE, DEFAULT_DELTA)
    kept = load_series(compared.store, compared.runs, drawn, "bounds") if is_usual else {}
    for (run, name), series in kept.items():
        found[name][run] = series
    others = [run for run in compared.runs if any((run, name) not in kept for name in drawn)]
    for run, own in _across_epochs(replace(compared, runs=others)).items() if others else ():
        lines = {} if isinstance(own, Reason) else _lines(own, names, quantile, delta)
        for name in drawn:
            found[name][run] = own if isinstance(own, Reason) else lines[name]
    return sent.Histories(panels=[compared.panel(name, found[name]) for name in drawn])


def _across_epochs(compared: Comparison) -> dict[str, list[_Prepared] | Reason]:
    versions = {run: (compared.store, own) for run, own in versions_of(compared.store, compared.runs).items()}
    found: dict[str, list[_Prepared] | Reason] = {
        run: own for run, version in versions.items() if (own := _prepared.get(run, version))
    }
    lacking = [run for run in compared.runs if run not in found]
    for run, history in _load(replace(compared, runs=lacking), "all").items() if lacking else ():
        own = list(map(_prepare, history.snapshots))
        found[run] = history.why or own
        if own and run in versions:
            size = sum(_SNAPSHOT_BYTES + _LAYER_BYTES * len(s.layers) for s in history.snapshots)
            _prepared.put(run, versions[run], own, size)
    return found


def _prepare(snapshot: StoredSnapshot) -> _Prepared:
    at = replace(snapshot.bound_inputs(snapshot.test_error), itemized=False)
    return snapshot, at, series_value(snapshot, "test_error", 0)


def _lines(own: list[_Prepared], names: Sequence[str], quantile: float, delta: float) -> dict[str, Series]:
    snapshots, inputs, test_errors = zip(*own, strict=True)
    ramps = [snapshot.ramp(quantile) for snapshot in snapshots]
    lines = {
        name: [at.bound(name, ramp, delta) for at, ramp in zip(inputs, ramps, strict=True)] for name in names
    }
    gammas = [
        Measure.of(ramp.gamma) if ramp else series_value(snapshot, "gamma", quantile)
        for snapshot, ramp in zip(snapshots, ramps, strict=True)
    ]
    epochs = [snapshot.epoch for snapshot in snapshots]
    return {
        name: Series.of(epochs, line)
        for name, line in (lines | {"test_error": test_errors, "gamma": gammas}).items()
    }


def compare_bounds_across_gamma(
    compared: Comparison, names: BoundNames = (), epoch: p.Epoch = "last", delta: p.Delta = DEFAULT_DELTA
) -> sent.BoundCurves:
    """Bounds of one snapshot across γ, from its smallest positive training margin to its largest."""
    # Points are first placed by quantile, which the runs of a group share, and then moved to their γ.
    names, found = _checked(names, delta), defaultdict[str, dict[str, Points]](dict)
    epochs, ramps = {}, {}
    for run, history in _load(compared, epoch).items():
        why = history.why
        if not why:
            [snapshot] = history.snapshots
            epochs[run], ramps[run] = snapshot.epoch, {q: ramp for q in LADDER if (ramp := snapshot.ramp(q))}
            at = snapshot.bound_inputs(snapshot.test_error)
            why = None if ramps[run] else series_value(snapshot, "gamma", 0).why
        for name in names:
            found[name][run] = why or {q: at.bound(name, ramp, delta) for q, ramp in ramps[run].items()}
        found["test_error"][run] = why or dict.fromkeys(LADDER, series_value(snapshot, "test_error", 0))
    panels = [compared.panel(name, by_run) for name, by_run in found.items()]
    for own in panels:
        for line in own.runs:
            line.x = [ramps[line.run][q].gamma for q in line.x]
        for band in own.groups:
            known = {run: available(found[own.name][run]) for run in compared.groups[band.group]}
            band.x = [fmean(ramps[run][q].gamma for run in known if q in known[run]) for q in band.x]
    return sent.BoundCurves(quantiles=list(LADDER), epochs=epochs, panels=panels)


def compare_bound_breakdowns(
    compared: Comparison,
    names: BoundNames = (),
    epoch: p.Epoch = "last",
    quantile: p.Quantile = DEFAULT_QUANTILE,
    delta: p.Delta = DEFAULT_DELTA,
) -> sent.BoundBreakdown:
    """Each bound's terms, and where its orders of magnitude come from. Groups play no part."""
    ladder_step(quantile)
    names, runs = _checked(names, delta), []
    for run, history in _load(compared, epoch).items():
        own = sent.RunBounds(run=run, epoch=None, test_error=None, bounds={}, **because(history.why))
        for snapshot in history.snapshots:
            at, ramp = snapshot.bound_inputs(snapshot.test_error), snapshot.ramp(quantile)
            own.epoch, own.test_error = snapshot.epoch, snapshot.test_error
            own.bounds = {name: _described(at.bound(name, ramp, delta)) for name in names}
        runs.append(own)
    return sent.BoundBreakdown(runs=runs)


def _described(bound: Bound) -> BoundValue:
    fields = vars(bound) | {"vacuous": bound.vacuous}
    if bound.posterior and bound.delta:
        constants = {"delta_prime": DELTA_PRIME, "ln_designs": log(DESIGNS)}
        fields["posterior"] = vars(bound.posterior) | constants | {"confidence": confidence(bound.delta)}
    return BoundValue(**fields)


def _checked(names: Sequence[str], delta: float) -> tuple[str, ...]:
    for name in names or BOUNDS:
        check_bound(name, delta)
    return tuple(dict.fromkeys(names or BOUNDS))


def _load(compared: Comparison, when: When) -> dict[str, RunHistory]:
    return compared.load(when, measures=MEASURES_BEHIND_BOUNDS, layers=True, splits=["train"])
