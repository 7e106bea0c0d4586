"""NPZ and NPY files of logits as blocks: which array is what."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marginscope.data.files.arrays import Arrays
from marginscope.data.files.member import Member
from marginscope.data.files.table import listing
from marginscope.data.readers.reading import ROLES, role_of, words_of
from marginscope.data.readers.tensors import as_text
from marginscope.errors import InputError
from marginscope_backend.transfer.logits import block
from marginscope_backend.transfer.logits.block import Block, Reading, Texts, epoch_in, kind_named

_PARTS = {
    "labels": block.LABEL_NAMES,
    "splits": block.SPLIT_NAMES,
    "epochs": re.compile(f"{block.EPOCH_NAMES.pattern}|{block.STEP_NAMES.pattern}"),
    "classes": re.compile("classes|(class|label|target) names"),
    "original": re.compile("(original|clean) labels?"),
    "index": re.compile("source index"),
    "scores": re.compile(f"{block.SCORE_NAMES.pattern}|log (probs?|probabilities|softmax)"),
    "predictions": re.compile("(y )?(preds?|predictions?)"),
}
# Where a file holds several, the first of these says the most.
_VALUES = ("logits", "margins", "probabilities", "scores", "predictions")


@dataclass(eq=False)
class _Entry:
    file: Member
    arrays: Arrays
    key: str

    def __post_init__(self) -> None:
        self.place, self.path = self.arrays.place(self.key), f"{self.file.name}/{self.key}"
        name = block.without_epoch(self.key.rpartition("/")[2])
        words = " ".join(word for word in words_of(name) if word not in ROLES)
        self.part: str | None = kind_named(words) or next(
            (p for p, names in _PARTS.items() if names.fullmatch(words)), None
        )

    def setting(self, beside: "_Entry | None" = None) -> tuple[str | None, float | None]:
        """The split and the epoch in its name. A file's name does not tell its own arrays apart."""
        name = self.key if beside and beside.file is self.file else self.path
        return role_of(name), epoch_in(name)

    @cached_property
    def array(self) -> np.ndarray:
        return self.arrays[self.key]


def array_blocks(files: list[Member], reading: Reading) -> list[Block]:
    opened = [(file, Arrays([file], reading.limits)) for file in files]
    entries = [_Entry(file, arrays, key) for file, arrays in opened for key in arrays]
    _name_unnamed(entries, reading)
    present = {entry.part for entry in entries}
    part = next(
        (p for p in (_VALUES if "labels" in present else ("margins", *_VALUES)) if p in present), None
    )
    if part is None:
        raise InputError(
            "No array is named logits, probabilities or margins. "
            f"There is: {listing([entry.place for entry in entries])}. "
            'Save them with numpy.savez("logits.npz", logits=..., labels=...).'
        )
    used: set[_Entry] = set()
    blocks, size = [], 0
    for entry in entries:
        if entry.part == part:
            blocks.append(_block(entry, entries, used, reading))
            size += blocks[-1].values.nbytes
            reading.limits.check("max_dataset_bytes", size, "The size of the arrays")
    reading.note(f"Took the values from {listing([entry.place for entry in entries if entry.part == part])}.")
    if unused := [entry.place for entry in entries if entry not in used and entry.part != part]:
        reading.note(f"Left out {listing(unused)}.")
    return blocks


def _name_unnamed(entries: list[_Entry], reading: Reading) -> None:
    """numpy.savez(path, logits, labels) calls them arr_0 and arr_1."""
    if [entry.key for entry in entries] == ["arr_0", "arr_1"]:
        labels, scores = sorted(entries, key=lambda entry: entry.array.ndim)
        if (labels.array.ndim, scores.array.ndim) == (1, 2):
            labels.part, scores.part = "labels", "scores"
            reading.note(f"Took the labels from {labels.place}.")


def _companion(of: _Entry, part: str, entries: list[_Entry]) -> _Entry | None:
    """The array of that part which goes with these values: from their own file, and the closest by name."""

    def closeness(entry: _Entry) -> tuple[bool, int]:
        return entry.file is of.file, sum(said is not None for said in entry.setting(of))

    fitting = [
        entry
        for entry in entries
        if entry.part == part
        and (entry.file is of.file or len(entry.arrays) == 1 or part == "labels")
        and all(said in (None, own) for said, own in zip(entry.setting(of), of.setting(), strict=True))
    ]
    best = [entry for entry in fitting if closeness(entry) == max(map(closeness, fitting))]
    if len(best) > 1:
        raise InputError(f"Each of {listing([e.place for e in best])} could go with {of.place}. Keep one.")
    return best[0] if best else None


def _block(entry: _Entry, entries: list[_Entry], used: set[_Entry], reading: Reading) -> Block:
    parts = ("labels", "epochs", "splits", "classes", "original", "index")
    found = {part: other for part in parts if (other := _companion(entry, part, entries))}
    used.update(found.values())
    values = _by_epoch(entry, found, reading)
    epoch_count, count, width = values.shape

    def spread(other: _Entry, array: np.ndarray) -> np.ndarray:
        """One value for each row."""
        if array.size == 1 or array.shape in ((count,), (count, 1), (1, count)):
            return np.tile(array.reshape(-1), epoch_count * count // array.size)
        if array.shape == (epoch_count, count):
            return array.reshape(-1)
        raise _mismatch(entry, other)

    def texts(part: str) -> Texts | None:
        if part not in found:
            return None
        other = found[part]
        array = (
            other.array if part == "splits" else _plain_labels(other, (epoch_count, count, width), reading)
        )
        if array.dtype.kind not in "buifSU" or (part != "splits" and array.size == 1 < count):
            raise _mismatch(entry, other)
        distinct, codes = np.unique(array, return_inverse=True)
        return Texts.of(
            spread(other, codes.reshape(array.shape)),
            as_text(distinct).tolist(),
            lambda row: f"{other.place}, index {row % count}",
        )

    epochs = None
    if "epochs" in found:
        given = _numbers(found["epochs"]).astype(np.float64)
        epochs = np.repeat(given, count) if epoch_count > 1 else spread(found["epochs"], given)
    class_names = None
    if "classes" in found:
        class_names = [block.canonical(name) for name in as_text(found["classes"].array).tolist()]
    elif "labels" in found and _is_one_hot_shape(found["labels"].array, values.shape):
        class_names = [str(number) for number in range(width)]
    return Block(
        place=entry.place,
        path=entry.path,
        values=values.reshape(-1, width),
        locate=lambda row: f"{entry.place}, index {list(divmod(row, count)) if epoch_count > 1 else row}",
        named_as=kind_named(entry.part or ""),
        labels=texts("labels"),
        class_names=class_names,
        epochs=epochs,
        splits=texts("splits"),
        original_labels=texts("original") if "labels" in found else None,
        source_index=spread(found["index"], _numbers(found["index"])) if "index" in found else None,
    )


def _numbers(entry: _Entry) -> np.ndarray:
    if entry.array.dtype.kind not in "uif" or entry.array.size == 0:
        raise InputError(
            f"{entry.place} holds {entry.array.dtype} in the shape {entry.array.shape}, not numbers."
        )
    return entry.array


def _by_epoch(entry: _Entry, found: dict[str, _Entry], reading: Reading) -> np.ndarray:
    """The values as epochs × examples × classes."""
    values = _numbers(entry)
    if not 1 <= values.ndim <= 3:
        raise InputError(f"{entry.place} has the shape {values.shape}. Logits are N×K, or epochs×N×K.")
    if entry.part == "predictions" and values.ndim == 1 and np.array_equal(values, np.rint(values)):
        raise InputError(f"{entry.place} holds predicted classes, and margins need the logits. Save those.")
    is_margins = (reading.options.values or entry.part) == "margins"
    if values.ndim == 1 or (values.ndim == 2 and is_margins and values.shape[1] > 1):
        values = values[..., None]
    if values.ndim == 2:
        labels = found["labels"].array if "labels" in found else None
        if labels is not None and len(values) != labels.size == values.shape[1] == max(
            labels.shape, default=0
        ):
            reading.note(f"Took each column of {entry.place} as one example.")
            values = values.T
        return values[None]
    if len(values) > 1 and ("epochs" not in found or found["epochs"].array.shape != values.shape[:1]):
        raise InputError(
            f"{entry.place} has the shape {entry.array.shape}. If its first axis is the epoch, add an array "
            f"named epochs with {len(values):,} numbers. If it is the batch, join the batches."
        )
    return values


def _is_one_hot_shape(labels: np.ndarray, shape: tuple[int, ...]) -> bool:
    return labels.shape == shape[1:] and shape[2] > 1 and labels.dtype.kind in "buif"


def _plain_labels(entry: _Entry, shape: tuple[int, int, int], reading: Reading) -> np.ndarray:
    labels = entry.array
    if not _is_one_hot_shape(labels, shape):
        return labels
    one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels == 0).sum(axis=1) == shape[2] - 1)
    if not one_hot.all():
        raise InputError(
            f"{entry.place}, index {np.argmin(one_hot)}: the row is not one-hot. Save hard labels."
        )
    reading.note("Read the labels as one-hot rows.")
    return labels.argmax(axis=1)


def _mismatch(values: _Entry, other: _Entry) -> InputError:
    return InputError(
        f"{values.place} has the shape {values.array.shape}, but {other.place} holds {other.array.dtype} "
        f"in the shape {other.array.shape}. It needs one number or text for each example."
    )
