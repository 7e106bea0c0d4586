"""What an audit found, from its runs' snapshots. It is worked out once, so a page costs only its own rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import select

from marginscope.analysis import suspects
from marginscope.analysis.dynamics import Rows, shared_rows
from marginscope.analysis.suspects import Suspects
from marginscope.catalog.quantities import CROSS_ENTROPY
from marginscope.errors import ConflictError, NotFoundError
from marginscope.results import MARGIN, Examples
from marginscope.results.reasons import UnavailableError
from marginscope.specs import RunSpec
from marginscope_backend.store import audits
from marginscope_backend.store.audits import AuditedSplit
from marginscope_backend.store.database import Store
from marginscope_backend.store.dynamics import epochs_with
from marginscope_backend.store.history import WholeSnapshot, load_snapshot
from marginscope_backend.store.snapshot_parts import load_examples, load_margins
from marginscope_backend.store.tables import runs, splits

_MOST_EPOCHS = 16

# The examples' margins by epoch, with NaN where an epoch lacks the example.
_Trails = dict[float, NDArray[np.float32]]


@dataclass(frozen=True, eq=False)
class Audited:
    """`run_id`, `spec` and `data_hash` are those of its first run. Only a worker's run has the last two."""

    suspects: Suspects
    split: AuditedSplit
    class_names: list[str]
    run_id: str
    spec: RunSpec | None
    data_hash: str | None
    trails: Sequence[_Trails]
    # For each example, the run in which it had its own label.
    judged_in: NDArray[np.bool_]

    def margins_at(self, place: int) -> list[tuple[float, float]]:
        trails = self.trails[int(self.judged_in[place])]
        return [(epoch, float(row[place])) for epoch, row in trails.items() if np.isfinite(row[place])]

    def places_of(self, source_index: Sequence[int]) -> NDArray[np.intp]:
        """-1 for an example that was not audited."""
        own = self.suspects.source_index
        found = np.searchsorted(own, source_index, sorter=self._by_source)
        places = self._by_source[np.minimum(found, len(own) - 1)]
        return np.where(own[places] == source_index, places, -1)

    @cached_property
    def _by_source(self) -> NDArray[np.intp]:
        return np.argsort(self.suspects.source_index, kind="stable")


def load(store: Store, audit_id: str) -> Audited:
    """Raises a ConflictError that says why there is no list, or none yet."""
    with store.read() as connection:
        audit = audits.get(connection, audit_id)
    if audit.row.sweep_id and audit.status != "finished":
        message = f"The audit has no ranked list, since its status is {audit.status}. {audit.reason or ''}"
        raise ConflictError(message.strip(), code="not_finished")
    try:
        return _audited(
            store, tuple((run.id, run.number, run.revision) for run in audit.runs), audit.row.split
        )
    except (UnavailableError, NotFoundError) as error:
        raise ConflictError(f"There is no ranked list. {error}", code=error.code) from None


@lru_cache(maxsize=3)
def _audited(store: Store, versions: tuple[tuple[Any, ...], ...], split: AuditedSplit) -> Audited:
    ids = [run_id for run_id, *_ in versions]
    needed = (split, CROSS_ENTROPY) if split == "test" else None if len(ids) > 1 else (split, "aum")
    snapshots = [load_snapshot(store, run_id, "last", needed) for run_id in ids]
    first, facts = snapshots[0], snapshots[0].report.facts
    if split not in first.report.examples:
        raise UnavailableError(*first.report.why_no_margins(split))
    examples = [snapshot.report.examples[split] for snapshot in snapshots]
    classes = facts.outputs - 1 if len(ids) > 1 else max(facts.outputs, 2)
    if len(ids) > 1:
        found = of_rounds(snapshots)
    else:
        found = (suspects.of_held_out if split == "test" else suspects.of_training)(examples[0], facts)
    trails = [
        _trails(store, run_id, revision, split, own)
        for (run_id, _, revision), own in zip(versions, examples, strict=True)
    ]
    return Audited(
        found,
        split,
        first.class_names or [str(number) for number in range(classes)],
        ids[0],
        RunSpec.model_validate(first.spec) if first.spec else None,
        first.data_hash,
        trails,
        examples[0].labels != found.labels,
    )


def of_rounds(snapshots: Sequence[WholeSnapshot]) -> Suspects:
    """From the last snapshot of each."""
    first, second = snapshots
    if first.data_hash != second.data_hash:
        raise UnavailableError("The data set was replaced between the two rounds. Start a new audit.")
    classes = first.report.facts.outputs - 1
    found = suspects.of_rounds([one.report.examples["train"] for one in snapshots], classes)
    test = first.report.examples.get("test")
    return replace(found, notes=[*found.notes, *suspects.on_a_weak_model(test, classes)])


def _trails(store: Store, run_id: str, revision: int, split: AuditedSplit, last: Examples) -> _Trails:
    trails = {}
    # Snapshots mostly share one set of examples, which is several times as large as their margins.
    newest = select(splits.c.example_set).filter_by(run_id=run_id, split=split)
    newest = newest.where(runs.c.id == splits.c.run_id, runs.c.last_snapshot_epoch == splits.c.epoch)
    others: dict[str, tuple[Rows, Rows] | None] = {}
    with store.read() as connection, np.errstate(over="ignore"):
        # That of `last`, unless the run has changed since.
        same = connection.scalar(newest.where(runs.c.revision == revision))
        every = epochs_with(connection, run_id, split)
        chosen = np.linspace(0, len(every) - 1, min(len(every), _MOST_EPOCHS)).round().astype(int)
        for epoch in (every[at] for at in chosen):
            example_set, margins = load_margins(connection, run_id, epoch, split)
            if example_set == same:
                trails[epoch] = margins.astype(np.float32, copy=False)
                continue
            if example_set not in others:
                examples = load_examples(connection, run_id, epoch, (split, MARGIN))[split]
                own, theirs = shared_rows(last, examples)
                agree = np.array_equal(last.labels[own], examples.labels[theirs])
                others[example_set] = (own, theirs) if agree else None
            if rows := others[example_set]:
                trails[epoch] = np.full(len(last), np.nan, np.float32)
                trails[epoch][rows[0]] = margins[rows[1]]
    return trails
