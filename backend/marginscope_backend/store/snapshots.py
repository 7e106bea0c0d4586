"""Reads the snapshots of many runs in a few indexed queries, with only the parts that are asked for."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np
from sqlalchemy import Connection, Text, and_, case, cast, func, or_, select

from marginscope.analysis.bounds import MEASURES_BEHIND_BOUNDS
from marginscope.analysis.losses import loss_from_margins
from marginscope.analysis.normalizers import measures_behind
from marginscope.analysis.summary import SUMMARY_VERSION, Ramp, Summary
from marginscope.catalog import BOUNDS
from marginscope.catalog.quantities import entry_name
from marginscope.catalog.series import ERRORS
from marginscope.report.measured import NO_LOSS, SPECTRAL, Measured
from marginscope.results import MARGIN, Facts, Floats, Layer, Loss, Measure, OwnLayer, Split
from marginscope.results.reasons import Code, Reason
from marginscope_backend.store import snapshot_parts as parts
from marginscope_backend.store import tables as t
from marginscope_backend.store.tables import runs


@dataclass(frozen=True)
class AtLoss:
    """The first snapshot whose `train_set_loss` is at most this."""

    level: float


LAST = math.inf
# One snapshot of each run. A number stands for the last one at or before that epoch.
At = Literal["last"] | float | AtLoss
When = Literal["all"] | At
_Names = Collection[str] | Literal["all"]
T = TypeVar("T")

RUNS_AT_ONCE = 200  # each may add a term to one condition, and SQLite allows 1,000
TRAINED_LOSS = runs.c.spec["training"]["loss"].as_string().label("loss")
_LOSSES = ("train_set_loss", "test_set_loss")


def batches(items: Sequence[T], size: int = RUNS_AT_ONCE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


@dataclass
class StoredSnapshot(Measured):
    """`measures` and the fields after it hold only what was asked for."""

    epoch: float
    train_error: float | None
    test_error: float | None
    margin_reason: str | None
    facts_json: str
    margin_code: Code | None = None
    measures: dict[str, Measure] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    own_layers: tuple[OwnLayer, ...] = ()
    # Those of one quantity, where it has a value that is defined.
    summaries: dict[Split, Summary] = field(default_factory=dict)
    # How many values are undefined, by split and name, where that quantity or the margin is kept.
    undefined: dict[tuple[Split, str], int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The names of each split's quantities.
    per_example: dict[Split, list[str]] = field(default_factory=dict)
    # That of the run's spec, and its means where the facts lack them and the margins tell them.
    trained_loss: Loss | None = None
    told_losses: dict[Split, float | None] = field(default_factory=dict)

    @cached_property
    def facts(self) -> Facts:  # type: ignore[override]
        own = {"loss": self.trained_loss} if self.trained_loss else {}
        return parts.read_facts(json.loads(self.facts_json) | own)

    def ramp(self, quantile: float) -> Ramp | None:
        return self.summaries["train"].ramp(quantile) if "train" in self.summaries else None

    def _splits(self) -> Collection[Split]:
        return [split for split, name in self.undefined if name == MARGIN]

    def _error(self, split: Split) -> float | None:
        own = self.summaries[split].error if split in self.summaries else None
        return {"train": self.train_error, "test": self.test_error}.get(split, own)

    def _quartiles(self, split: Split) -> Floats:
        return self.summaries[split].quartiles

    def _loss(self, split: Split) -> float | None:
        return self.facts.losses.get(self.facts.loss, self.told_losses).get(split)


@dataclass
class RunHistory:
    """One run, in epoch order. `why` says why it has no snapshots."""

    snapshots: list[StoredSnapshot] = field(default_factory=list)
    scalars: dict[str, list[tuple[float, float | None]]] = field(default_factory=dict)
    why: Reason | None = None


# A snapshot, and the key of its summary that another version wrote.
Stale = tuple[StoredSnapshot, dict[str, Any]]


def parts_behind(derived: _Names, measures: _Names = ()) -> dict[str, Any]:
    """What to read for these derived numbers, and for these measures."""
    if derived == "all":
        return {"measures": "all", "layers": True, "splits": "all", "losses": True}
    entries, has_bounds = set(map(entry_name, derived)), any(name in BOUNDS for name in derived)
    summarized = [name for name in derived if name not in (*ERRORS, "excess_risk", *_LOSSES)]
    read = [
        *(MEASURES_BEHIND_BOUNDS if has_bounds else ()),
        *(measures_behind(SPECTRAL) if summarized else ()),
    ]
    return {
        "measures": measures if measures == "all" else [*measures, *read],
        "layers": has_bounds,
        "splits": {name.partition("@")[2] or "train" for name in summarized},
        "losses": not entries.isdisjoint(_LOSSES),
    }


def read_histories(
    connection: Connection,
    run_ids: Collection[str],
    when: When = "all",
    *,
    measures: _Names = (),
    scalars: _Names = (),
    layers: bool = False,
    own_layers: bool = False,
    losses: bool = False,
    contents: bool = False,
    splits: _Names = (),
    quantity: str = MARGIN,
    most: int | None = None,
    only: Collection[float] | None = None,
) -> tuple[dict[str, RunHistory], list[Stale]]:
    """With the summaries of one `quantity` on these `splits`, but for those that are stale.

    `contents` are the notes and the quantities' names. Beyond `most` snapshots, a run's are thinned evenly.
    `only` names the epochs to read.
    """
    histories, stale = {run_id: RunHistory() for run_id in run_ids}, list[Stale]()
    epoch = None if when == "all" or isinstance(when, AtLoss) else LAST if when == "last" else when
    _read_snapshots(connection, histories, epoch)
    _explain_empty(connection, histories, epoch)
    if epoch is not None:
        _withhold_diverged(connection, histories, epoch)
    if losses or isinstance(when, AtLoss):
        _read_losses(connection, histories)
    if isinstance(when, AtLoss):
        for history in histories.values():
            _keep_first_at(history, when.level)
    if scalars:
        c = t.scalars.c
        query: Any = select(c.run_id, c.name, c.epoch, c.value).order_by(*t.scalars.primary_key)
        query = query if scalars == "all" else query.where(c.name.in_(scalars))
        for run_id, name, at, value in connection.execute(query.where(c.run_id.in_(histories))).all():
            histories[run_id].scalars.setdefault(name, []).append((at, value))
    if only is not None:
        for history in histories.values():
            history.snapshots = [snapshot for snapshot in history.snapshots if snapshot.epoch in only]
    thinned = [_thin(history, most) for history in histories.values() if most]
    rows_of = _row_reader(connection, histories, complete=when == "all" and only is None and not any(thinned))
    if measures:
        c = t.measures.c
        query = select(c.name, *parts.MEASURE_COLUMNS)
        query = query.order_by(c.position) if measures == "all" else query.where(c.name.in_(measures))
        for _, snapshot, (name, *measure) in rows_of(query):
            snapshot.measures[name] = Measure(*measure)
    if layers:
        for _, snapshot, layer in rows_of(select(*parts.LAYER_COLUMNS).order_by(*t.layers.primary_key)):
            snapshot.layers.append(Layer(*layer))
    if own_layers:
        for _, snapshot, (stored,) in rows_of(select(t.snapshots.c.own_layers)):
            snapshot.own_layers = parts.read_own_layers(stored)
    c = t.per_example.c
    if contents:
        for _, snapshot, (notes,) in rows_of(select(t.snapshots.c.notes)):
            snapshot.notes = notes
        for _, snapshot, (split, name) in rows_of(select(c.split, c.name).order_by(c.position)):
            snapshot.per_example.setdefault(split, []).append(name)
    if splits:
        wanted = case((c.name == quantity, c.summary))
        query = select(c.split, c.name, c.undefined, c.summary_version, wanted)
        # For many runs, SQLite would take the index of the bare names, and so walk the whole store's rows.
        query = query.where((c.name + "").in_({quantity, MARGIN}))
        query = query.order_by(c.position) if splits == "all" else query.where(c.split.in_(splits))
        for run_id, snapshot, (split, name, undefined, version, summary) in rows_of(query):
            snapshot.undefined[split, name] = undefined
            if name == quantity and version != SUMMARY_VERSION:
                stale.append(
                    (snapshot, {"run_id": run_id, "epoch": snapshot.epoch, "split": split, "name": name})
                )
            elif summary:
                snapshot.summaries[split] = Summary.from_bytes(summary)
    return histories, stale


def _read_snapshots(connection: Connection, histories: dict[str, RunHistory], epoch: float | None) -> None:
    c = t.snapshots.c
    said = (c.margin_reason, cast(c.facts, Text), c.margin_code)
    query: Any = select(c.run_id, c.epoch, c.train_error, c.test_error, *said)
    if epoch is None:
        query = query.where(c.run_id.in_(histories)).order_by(c.run_id, c.epoch)
    else:
        latest = select(c.run_id, func.max(c.epoch).label("epoch")).where(c.run_id.in_(histories))
        chosen = (latest if epoch == LAST else latest.where(c.epoch <= epoch)).group_by(c.run_id).subquery()
        query = query.join(chosen, and_(c.run_id == chosen.c.run_id, c.epoch == chosen.c.epoch))
    for run_id, *snapshot in connection.execute(query).all():
        histories[run_id].snapshots.append(StoredSnapshot(*snapshot))


def _explain_empty(connection: Connection, histories: dict[str, RunHistory], epoch: float | None) -> None:
    empty = [run_id for run_id, history in histories.items() if not history.snapshots]
    for run_id in empty:
        histories[run_id].why = Reason("This run does not exist. It may have been deleted.", "no_run")
    query = select(runs.c.id, runs.c.status, runs.c.last_snapshot_epoch).where(runs.c.id.in_(empty))
    for run in connection.execute(query) if empty else ():
        if run.last_snapshot_epoch is not None and epoch not in (None, LAST):
            text = f"This run has no snapshot at or before epoch {epoch:g}."
        elif run.status in ("queued", "running"):
            text = f"This run has no snapshot yet: it is {run.status}."
        else:
            text = f"This run has no snapshot. Its status is {run.status}."
        histories[run.id].why = Reason(text, "no_snapshot")


def why_no_result(run: Any, epoch: float) -> Reason | None:
    """Any other run stays at its last snapshot. That of a diverged run says nothing of where it went."""
    if run.status != "diverged" or run.last_snapshot_epoch is None or epoch <= run.last_snapshot_epoch:
        return None
    text = f"It diverged, so it has no result. Its snapshots end at epoch {run.last_snapshot_epoch:g}."
    return Reason(text, "diverged")


def _withhold_diverged(connection: Connection, histories: dict[str, RunHistory], epoch: float) -> None:
    diverged = select(*runs.c["id", "status", "last_snapshot_epoch"]).filter_by(status="diverged")
    for run in connection.execute(diverged.where(runs.c.id.in_(histories))).all():
        if why := why_no_result(run, epoch):
            histories[run.id] = RunHistory(why=why)


def _read_losses(connection: Connection, histories: dict[str, RunHistory]) -> None:
    for run_id, loss in connection.execute(
        select(runs.c.id, TRAINED_LOSS).where(runs.c.id.in_(histories))
    ).all():
        for snapshot in histories[run_id].snapshots:
            snapshot.trained_loss = loss
            facts = snapshot.facts
            if facts.loss not in facts.losses and (facts.loss == "hinge" or facts.outputs <= 2):
                examples = parts.load_examples(connection, run_id, snapshot.epoch, ("train", MARGIN))
                told = {s: loss_from_margins(own, facts.loss, facts.outputs) for s, own in examples.items()}
                snapshot.told_losses = told


def _keep_first_at(history: RunHistory, level: float) -> None:
    """A snapshot whose loss is unknown could have been the first, so none after it can be said to be."""
    losses = []
    for snapshot in history.snapshots:
        loss = snapshot.derived(["train_set_loss"])["train_set_loss"]
        if loss.value is not None and loss.value <= level:
            history.snapshots = [snapshot]
            return
        if loss.value is not None:
            losses.append((loss.value, snapshot.epoch))
        elif snapshot.train_error is not None:
            history.snapshots, history.why = [], NO_LOSS
            return
    if losses:
        lowest, epoch = min(losses)
        text = f"Its training loss has not reached {level:g}. The lowest is {lowest:.4g}, at epoch {epoch:g}."
        history.why = Reason(text, "not_reached")
    elif history.snapshots:
        history.why = Reason("No snapshot has training margins, so none has a training loss.", "not_measured")
    history.snapshots = []


def _thin(history: RunHistory, most: int) -> bool:
    if len(history.snapshots) <= most:
        return False
    kept = np.linspace(0, len(history.snapshots) - 1, most).round().astype(int)
    history.snapshots = [history.snapshots[index] for index in kept]
    return True


def _row_reader(
    connection: Connection, histories: dict[str, RunHistory], complete: bool
) -> Callable[[Any], Iterator[tuple[str, StoredSnapshot, list[Any]]]]:
    """Runs a query on one table for these snapshots. If `complete`, those are all that their runs have."""
    snapshots = {(run, s.epoch): s for run, history in histories.items() for s in history.snapshots}
    # Runs of one sweep share their epochs, which keeps the condition short.
    runs_by_epochs = defaultdict(list)
    for run_id, history in histories.items():
        if history.snapshots:
            runs_by_epochs[() if complete else tuple(s.epoch for s in history.snapshots)].append(run_id)

    def rows_of(query: Any) -> Iterator[tuple[str, StoredSnapshot, list[Any]]]:
        c = query.selected_columns[0].table.c
        for some in batches(list(runs_by_epochs.items())):
            terms = (c.run_id.in_(ids) & (complete or c.epoch.in_(epochs)) for epochs, ids in some)
            found = connection.execute(query.add_columns(c.run_id, c.epoch).where(or_(*terms))).all()
            yield from ((run_id, snapshots[run_id, epoch], row) for *row, run_id, epoch in found)

    return rows_of
