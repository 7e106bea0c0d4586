"""A run's report: the library's `measure`, plus what only the run knows about its data and its loss."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import marginscope
from marginscope.catalog import MEASURES
from marginscope.data import PreparedSplit
from marginscope.report import Examples, Measure, Report
from marginscope.specs.measuring import DEFAULT_MEASURES
from marginscope_worker.training.trainer import Subject

_HINGE_NOTE = "The Fisher-Rao norms are defined with cross-entropy, and this run trains with the hinge loss."


def measure_names(asked: Sequence[str], *, costly: bool) -> list[str]:
    """Spells out "default". Measures outside the default set are kept only if `costly`."""
    defaults = [name for name, entry in MEASURES.items() if entry.default]
    names = [name for item in asked for name in (defaults if item == DEFAULT_MEASURES else [item])]
    return [name for name in dict.fromkeys(names) if costly or name in defaults]


def take_snapshot(subject: Subject, names: Sequence[str], progress: Callable[[], None]) -> Report:
    spec, data = subject.spec, subject.data
    report = marginscope.measure(
        subject.model,
        subject.train,
        subject.test if len(data.test.y) else None,
        init=subject.init,
        measures=names,
        max_examples=spec.measuring.max_examples,
        progress=progress,
    )
    splits = {"train": data.train, "test": data.test}
    examples = {split: _in_data_set(found, splits[split]) for split, found in report.examples.items()}
    report = replace(report, examples=examples)
    return _with_hinge_note(report) if spec.training.loss == "hinge" else report


def _in_data_set(examples: Examples, split: PreparedSplit) -> Examples:
    positions = examples.source_index
    return replace(
        examples,
        source_index=split.source_index[positions],
        original_labels=split.original_y[positions].astype(examples.labels.dtype),
    )


def _with_hinge_note(report: Report) -> Report:
    noted: dict[str, Measure] = {
        name: replace(measure, reason=f"{measure.reason or ''} {_HINGE_NOTE}".strip())
        for name, measure in report.measures.items()
        if name.startswith("fisher_rao") and measure.available
    }
    return replace(report, measures=report.measures | noted)
