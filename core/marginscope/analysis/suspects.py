"""One split's examples, ranked by how wrong their labels look: from an audit's rounds, or from one run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from marginscope.analysis.dynamics import label_losses
from marginscope.catalog.quantities import DYNAMICS, SUGGESTED
from marginscope.results import Examples, Facts, Floats
from marginscope.results.reasons import UnavailableError

_PERCENTILE = 99
_FEW_SAMPLES = 100
_MEMORIZED = 2.0
_WEAK_MODEL = 0.25


@dataclass(frozen=True, eq=False)
class Suspects:
    """In data order. The flagged examples are those of the lowest scores, and a class of -1 is unknown."""

    source_index: NDArray[np.int64]
    labels: NDArray[np.int32]
    original_labels: NDArray[np.int32]
    suggested: NDArray[np.int32]
    scores: Floats
    flagged: NDArray[np.bool_]
    # Those of `DYNAMICS`, where the split was trained on.
    dynamics: dict[str, NDArray[np.floating]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def ranked(self, is_chosen: NDArray[np.bool_]) -> NDArray[np.intp]:
        """The places of those examples: the worst first, and last those without a score."""
        places = np.flatnonzero(is_chosen)
        return places[np.argsort(self.scores[places], kind="stable")]

    @property
    def changed(self) -> NDArray[np.bool_]:
        """Where label noise was added on purpose."""
        return (self.labels != self.original_labels) & (self.original_labels >= 0)


def of_rounds(rounds: Sequence[Examples], classes: int) -> Suspects:
    """After Pleiss et al. 2020. In each round the threshold samples have the label `classes`.

    They are wrong by construction, so the 99th percentile of their `aum`, capped at 0, is the round's
    threshold. An example's score is its `aum` less the threshold, as the mean over the rounds in which it had
    its own label. A class of n_j examples that is smaller than the n_t threshold samples starts ln(n_t/n_j)
    logits behind them, so its threshold is that much lower. Otherwise half of a rare class is flagged.
    """
    first, second = rounds
    are_real = np.array([one.labels != classes for one in rounds])
    labels = np.where(are_real[0], first.labels, second.labels)
    scores, percentiles = [], []
    for one, is_real in zip(rounds, are_real, strict=True):
        aum, counts = one.further["aum"].astype(np.float64), np.bincount(one.labels, minlength=classes + 1)
        percentiles.append(float(np.nanpercentile(aum[~is_real], _PERCENTILE)))
        behind = np.log(np.maximum(counts[classes] / np.maximum(counts, 1), 1))
        scores.append(aum - min(percentiles[-1], 0) + behind[one.labels])
    score = np.mean(scores, axis=0, where=are_real)
    judged = {
        name: np.where(are_real[0], first.further[name], second.further[name])
        for name in (*DYNAMICS, SUGGESTED)
    }
    notes = []
    if (samples := int((~are_real[0]).sum())) < _FEW_SAMPLES:
        notes.append(f"The threshold rests on only {samples} threshold sample(s), so trust the order more.")
    if min(percentiles) > _MEMORIZED:
        notes.append("The model memorized some threshold samples. Fewer epochs may find more wrong labels.")
    suggested = judged.pop(SUGGESTED).astype(np.int32)
    return Suspects(
        first.source_index, labels, first.original_labels, suggested, score, score <= 0, judged, notes
    )


def on_a_weak_model(test: Examples | None, classes: int) -> list[str]:
    """A note, if one is due. Naming the extra class is no fault, since a round trains its model to."""
    if test is None or not (is_real := test.predictions != classes).any():
        return []
    if (error := (test.margins[is_real] <= 0).mean()) <= _WEAK_MODEL:
        return []
    return [
        f"Where the audit's model names a real class, it gets {error:.0%} of the test labels wrong. Unless "
        "so many of those are wrong too, many flags only mark hard examples. An audit with a stronger model, "
        "such as a pretrained one, tells them apart."
    ]


def of_training(examples: Examples, facts: Facts) -> Suspects:
    """By `aum`, with each example's last rival as the suggestion."""
    aum = examples.further["aum"].astype(np.float64)
    notes = [
        facts.dynamics or "",
        "This run has no threshold samples, so an area of 0 or less is flagged. If it trained long enough to "
        "memorize, wrong labels rise above that, and only the order helps.",
    ]
    dynamics = {name: examples.further[name] for name in DYNAMICS}
    return Suspects(*_identity(examples), examples.rivals, aum, aum <= 0, dynamics, list(filter(None, notes)))


def of_held_out(examples: Examples, facts: Facts) -> Suspects:
    """By confident learning, as `label_errors` gives it for the model's probabilities."""
    scores = held_out_scores(examples, facts.outputs)
    if facts.test_label_errors is None or np.isnan(scores).all():
        raise UnavailableError(
            "The last snapshot did not keep the test set's probabilities, which confident learning needs. "
            "For a finished run of a worker, any of “Further measures” adds them.",
            "not_measured",
        )
    flagged = np.zeros(len(scores), bool)
    flagged[np.argsort(scores, kind="stable")[: facts.test_label_errors]] = True
    return Suspects(*_identity(examples), examples.rivals, scores, flagged)


def held_out_scores(examples: Examples, outputs: int) -> Floats:
    """The label's probability less the rival's, which is e^(−margin) times as large."""
    losses = label_losses(examples, outputs)
    return np.exp(-losses) - np.exp(np.minimum(-losses - examples.margins, 0))


def _identity(examples: Examples) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int32]]:
    return examples.source_index, examples.labels, examples.original_labels
