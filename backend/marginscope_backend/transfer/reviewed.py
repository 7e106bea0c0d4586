"""What becomes of an audit's decisions: a CSV file, a new data set, and runs that compare it with the old."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from marginscope.data import Dataset, LabelledInputs
from marginscope.data.builtin import BUILT_IN
from marginscope.data.labels import noisy_labels
from marginscope.data.origins import Origins
from marginscope.data.preparing import subset_of
from marginscope.errors import ConflictError, InputError, MarginscopeError
from marginscope.specs import RunSpec, SweepSpec
from marginscope.specs.run import MAX_NAME
from marginscope_backend.store import Store, audits, datasets, example_sources, suspects, sweeps, whole_runs
from marginscope_backend.store.audits import Choice
from marginscope_backend.store.idempotency import Once
from marginscope_backend.store.snapshots import batches
from marginscope_backend.store.suspects import Audited
from marginscope_backend.transfer.csv_tables import header, lines

_COLUMNS = (
    *("split", "source_index", "source", "id", "label", "class_name", "suggested", "suggested_name"),
    *("score", "flagged", "decision", "new_label", "new_class_name"),
)
_SEEDS = [0, 1, 2]
_ROWS_AT_ONCE = 5000


def decisions_csv(store: Store, audit_id: str, undecided: bool) -> Iterator[str]:
    """Worst first. What can be refused is, before the first piece."""
    audited, decided = _load(store, audit_id)
    found, names, dataset = audited.suspects, dict(enumerate(audited.class_names)), None
    with suppress(MarginscopeError, OSError):  # decisions outlast their data
        dataset = datasets.load(store, audited.data_hash) if audited.data_hash else None
    is_listed = undecided | np.isin(found.source_index, list(decided))

    def named(label: Any) -> tuple[int | None, str | None]:
        return (None, None) if label is None or label < 0 else (int(label), names.get(label))

    def pieces() -> Iterator[str]:
        yield header(_COLUMNS)
        for places in batches(found.ranked(is_listed).tolist(), _ROWS_AT_ONCE):
            index, rows = found.source_index[places].tolist(), []
            with store.read() as connection:
                sent = example_sources.read_sent(connection, audited.run_id, audited.split, index, False)
            for place, at, own in zip(places, index, sent, strict=True):
                origin = (dataset and dataset.origin(audited.split, at)) or (None, own.get("id"))
                classes = (*named(found.labels[place]), *named(found.suggested[place]))
                score = None if np.isnan(found.scores[place]) else float(found.scores[place])
                action, label = decided.get(at, (None, None))
                rows.append(
                    (audited.split, at, *origin, *classes, score, found.flagged[place], action, *named(label))
                )
            yield lines(rows)

    return pieces()


def save_dataset(store: Store, audit_id: str, name: str | None) -> str:
    """Returns the new data set's name."""
    return _save_reviewed(store, *_load(store, audit_id), name)


def retrain(store: Store, audit_id: str, name: str | None, key: str | None) -> None:
    """Three seeds on the labels as given and three on the reviewed ones, alike in all else."""
    once = Once(key, "sweep_id", [audit_id, name])
    with store.read() as connection:
        if once.earlier(connection):
            return
    audited, decided = _load(store, audit_id)
    dataset, spec = _data_of(store, audited)
    if audited.split == "test":
        raise ConflictError("These decisions change the test split, so no comparison on it would be fair.")
    if not dataset.info.n_test:
        raise ConflictError(f"{spec.data.dataset} has no test split to compare on.", code="no_data")
    reviewed, given = _save_reviewed(store, audited, decided, name), spec.data.dataset
    as_given = _with_decisions(dataset, spec, audited, {})
    with store.read() as connection:
        asked = audits.get(connection, audit_id).row.spec
        is_named = whole_runs.hash_named(connection, given) == as_given.content_hash
    if not is_named:
        given = _register(store, spec, as_given, None, "as-given", "with their labels as they were audited")
    base = spec.model_dump(mode="json", exclude={"name": True, "seed": True, "data": {"threshold_round"}})
    # The subset and the noise are in the two data sets by now, and the test labels are the data's own.
    base["data"] |= {"train_size": None, "label_noise": 0.0}
    if asked:
        base["data"]["test_size"] = asked["data"]["test_size"]
        base["measuring"] = {"snapshots": 8}
    sweep = SweepSpec(
        name=f"Retraining on {reviewed}"[:MAX_NAME],
        base=base,
        grid={"data.dataset": [given, reviewed]},
        seeds=_SEEDS,
    )
    expanded = sweeps.checked(store, sweeps.expand(store.settings, sweep))
    with store.write() as connection:
        sweep_id = once.make(connection, lambda: sweeps.submit_sweep(connection, store.settings, expanded))
        audits.note_retraining(connection, audit_id, sweep_id)


def _load(store: Store, audit_id: str) -> tuple[Audited, dict[int, Choice]]:
    audited = suspects.load(store, audit_id)
    with store.read() as connection:
        return audited, audits.choices(connection, audit_id)


def _data_of(store: Store, audited: Audited) -> tuple[Dataset, RunSpec]:
    if audited.spec is None or audited.data_hash is None:
        message = "This run was trained elsewhere, so the server lacks its data. Export the decisions as CSV."
        raise ConflictError(message, code="trained_elsewhere")
    return datasets.load(store, audited.data_hash), audited.spec


def _save_reviewed(store: Store, audited: Audited, decided: Mapping[int, Choice], name: str | None) -> str:
    dataset, spec = _data_of(store, audited)
    counts = Counter(choice.action for choice in decided.values())
    if not counts["relabel"] + counts["drop"]:
        raise ConflictError("No decision relabels or drops an example yet.", code="no_changes")
    if name in BUILT_IN:
        raise InputError(f"{name} is the name of a built-in data set. Choose another.", ("name",))
    changes = (
        f"with {counts['relabel']:,} relabelled and {counts['drop']:,} dropped in the {audited.split} split"
    )
    return _register(store, spec, _with_decisions(dataset, spec, audited, decided), name, "reviewed", changes)


def _with_decisions(
    dataset: Dataset, spec: RunSpec, audited: Audited, decided: Mapping[int, Choice]
) -> Dataset:
    """The audited split as the run had it, with its subset and its noise. The other split stays whole."""
    split, data = audited.split, spec.data
    part, labels = dataset.split(split), noisy_labels(dataset, data, split).copy()
    is_kept = np.zeros(len(labels), bool)
    is_kept[subset_of(dataset, data, split, data.train_size if split == "train" else data.test_size)] = True
    for index, (action, label) in decided.items():
        if action == "drop":
            is_kept[index] = False
        elif label is not None:
            labels[index] = label
    if not is_kept.any():
        raise ConflictError("The decisions drop every example.", code="no_data")
    # Dropping moves the later examples up, so those without a source get their old place as one.
    origins = part.origins or Origins.numbered([(f"{data.dataset}, {split} index", np.arange(len(labels)))])
    changed: dict[str, Any] = {split: LabelledInputs(part.x, labels, origins).take(is_kept)}
    return replace(dataset, **changed)


def _register(store: Store, spec: RunSpec, dataset: Dataset, name: str | None, kind: str, how: str) -> str:
    """The same decisions give the same name and data, so asking twice makes nothing new."""
    data = spec.data
    name = name or f"{data.dataset:.46}-{kind}-{dataset.content_hash[:8]}"
    notes = [f"The audited examples of {data.dataset}, {how}."]
    notes += [f"They keep the audit's label noise of {data.label_noise:g}."] if data.label_noise else []
    datasets.register(store, name, dataset, notes, replace=False)
    return name
