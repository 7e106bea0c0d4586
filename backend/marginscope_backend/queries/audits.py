"""An audit's ranked examples with their sources and inputs, its overview, and decisions on them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginscope.data import column_names, unscaled_inputs
from marginscope.data.preview import png_data_url
from marginscope.errors import InputError, MarginscopeError
from marginscope_backend.queries.one_run import MOST_FEATURES, known_class
from marginscope_backend.schemas.audits import (
    MOST_WITH_INPUTS,
    AuditFindings,
    DataMap,
    DecisionChange,
    SuspectChoice,
    SuspectPage,
)
from marginscope_backend.store import Store, audits, datasets, example_sources, suspects
from marginscope_backend.store.suspects import Audited

_MOST_POINTS = 2000
_MOST_PAIRS = 10
_NOT_SENT = (
    "This run was trained elsewhere, so the server has only the IDs and previews that were sent: "
    "see ids= and previews= of marginscope.track."
)


def list_suspects(store: Store, audit_id: str, choice: SuspectChoice) -> SuspectPage:
    if choice.inputs and choice.limit > MOST_WITH_INPUTS:
        raise InputError(f"With inputs, limit is at most {MOST_WITH_INPUTS}.", ("limit",))
    audited = suspects.load(store, audit_id)
    chosen, found = _chosen(audited, choice.flagged, choice.label, choice.suggested), audited.suspects
    places = chosen[choice.offset : choice.offset + choice.limit]
    index = found.source_index[places].tolist()
    with store.read() as connection:
        decided = audits.choices(connection, audit_id, index)
    shown, feature_names, reason = _sources_and_inputs(store, audited, index, choice.inputs)
    items = [
        {
            "source_index": at,
            "label": known_class(found.labels[place]),
            "original_label": known_class(found.original_labels[place]),
            "suggested": known_class(found.suggested[place]),
            "score": None if np.isnan(found.scores[place]) else found.scores[place],
            "flagged": bool(found.flagged[place]),
            "decision": decided[at]._asdict() if at in decided else None,
            "margins": audited.margins_at(place) if choice.inputs else [],
            **own,
        }
        for place, at, own in zip(places, index, shown, strict=True)
    ]
    names = {"class_names": audited.class_names, "feature_names": feature_names}
    return SuspectPage(items=items, total=len(chosen), inputs_reason=reason, **names)


@lru_cache(maxsize=4)
def _chosen(
    audited: Audited, flagged: bool | None, label: int | None, suggested: int | None
) -> NDArray[np.intp]:
    found, is_chosen = audited.suspects, np.ones(len(audited.suspects.scores), bool)
    for column, wanted in ((found.flagged, flagged), (found.labels, label), (found.suggested, suggested)):
        if wanted is not None:
            is_chosen &= column == wanted
    return found.ranked(is_chosen)


def _sources_and_inputs(
    store: Store, audited: Audited, index: list[int], inputs: bool
) -> tuple[list[dict[str, Any]], Sequence[str], str | None]:
    """Those of each example, the names of a row's columns, and why something is missing."""
    if audited.spec is None or audited.data_hash is None:
        with store.read() as connection:
            sent = example_sources.read_sent(connection, audited.run_id, audited.split, index, inputs)
        return sent, (), _NOT_SENT if inputs and any(len(own) < 2 for own in sent) else None
    try:
        dataset = datasets.load(store, audited.data_hash)
    except (MarginscopeError, OSError) as error:
        cause = str(error) if isinstance(error, MarginscopeError) else "Its stored copy cannot be read."
        return [{} for _ in index], (), f"The data set is unavailable. {cause}"
    origins = (dataset.origin(audited.split, at) for at in index)
    shown: list[dict[str, Any]] = [origin._asdict() if origin else {} for origin in origins]
    if not (inputs and index):
        return shown, (), None
    for own, x in zip(shown, unscaled_inputs(dataset, audited.spec.data, audited.split, index), strict=True):
        own |= {"image": png_data_url(x)} if dataset.info.is_image else {"row": x[:MOST_FEATURES].tolist()}
    names = column_names(dataset, audited.spec.data)
    cut = f"Only the first {MOST_FEATURES} of {len(names):,} features are shown."
    return shown, names[:MOST_FEATURES], cut if len(names) > MOST_FEATURES else None


def get_findings(store: Store, audit_id: str) -> AuditFindings:
    return _findings(suspects.load(store, audit_id))


@lru_cache(maxsize=3)
def _findings(audited: Audited) -> AuditFindings:
    found = audited.suspects
    confused = found.flagged & (found.labels >= 0) & (found.suggested >= 0)
    # One number for each pair, since sorting rows takes far longer.
    keys = found.labels[confused].astype(np.int64) << 32 | found.suggested[confused]
    keys, counts = np.unique(keys, return_counts=True)
    labels, suggested = np.divmod(keys, 2**32)
    top = np.argsort(-counts, kind="stable")[:_MOST_PAIRS]
    data_map = never_right = None
    if own := found.dynamics:
        never_right = int((np.isnan(own["forgetting"]) & ~np.isnan(own["aum"])).sum())
        known = np.flatnonzero(~np.isnan(own["variability"]))
        if len(sample := np.sort(np.random.default_rng(0).permutation(known)[:_MOST_POINTS])):
            columns = own | {"source_index": found.source_index, "flagged": found.flagged}
            data_map = DataMap(**{name: columns[name][sample].tolist() for name in DataMap.model_fields})
    return AuditFindings(
        examples=len(found.labels),
        flagged=int(found.flagged.sum()),
        never_right=never_right,
        class_names=audited.class_names,
        pairs=[{"label": labels[at], "suggested": suggested[at], "count": counts[at]} for at in top],
        data_map=data_map,
        notes=found.notes,
    )


def decide(store: Store, audit_id: str, changes: Sequence[DecisionChange]) -> None:
    audited, index = suspects.load(store, audit_id), [change.source_index for change in changes]
    if len(set(index)) < len(index):
        raise InputError("An example is named twice.", ("changes",))
    for at, (change, place) in enumerate(zip(changes, audited.places_of(index), strict=True)):
        if place < 0:
            raise InputError(
                f"The audit has no example {change.source_index}.", ("changes", at, "source_index")
            )
        label = change.decision.label if change.decision else None
        field = ("changes", at, "decision", "label")
        if label is not None and label >= len(audited.class_names):
            raise InputError(
                f"The classes are 0 to {len(audited.class_names) - 1}, and {label} is none.", field
            )
        if label == audited.suspects.labels[place]:
            raise InputError(f"Example {change.source_index} has that label already. Use keep.", field)
    new = {one.source_index: one.decision.choice if one.decision else None for one in changes}
    seen = {
        one.source_index: one.was.choice if one.was else None
        for one in changes
        if "was" in one.model_fields_set
    }
    with store.write() as connection:
        audits.decide(connection, audit_id, new, seen)
