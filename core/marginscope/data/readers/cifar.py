"""The binary batches of CIFAR-10 and CIFAR-100."""

import re

import numpy as np

from marginscope.data.dataset import Dataset, LabelledInputs
from marginscope.data.files.member import Member
from marginscope.data.readers.reading import Reading, Role, assemble, choose_splits, role_of
from marginscope.errors import InputError

_IMAGE_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32
# A CIFAR-100 record starts with a coarse label, and then the fine one.
_RECORD_BYTES = {10: 1 + _IMAGE_BYTES, 100: 2 + _IMAGE_BYTES}
_NAME_FILES = {10: "batches.meta.txt", 100: "fine_label_names.txt"}


def cifar_classes(file: Member) -> int | None:
    """10 or 100 for a CIFAR batch."""
    if re.fullmatch(r"(data_batch_\d+|test_batch)\.bin", file.basename.lower()):
        return 10
    if file.suffix == ".bin" and file.size:
        for classes in (100, 10):
            if file.size % _RECORD_BYTES[classes] == 0:
                return classes
    return 100 if file.basename.lower() in ("train.bin", "test.bin") else None


def read_cifar(files: list[Member], reading: Reading) -> Dataset:
    batches = _without_copies([file for file in files if cifar_classes(file)])
    kinds = {cifar_classes(file) for file in batches}
    if len(kinds) > 1:
        raise InputError("There are batches of both CIFAR-10 and CIFAR-100. Add one data set at a time.")
    classes = 10 if 10 in kinds else 100
    reading.limits.check("max_dataset_bytes", sum(file.size for file in batches), "The data set")

    found: dict[Role | None, list[Member]] = {}
    for file in sorted(batches, key=lambda file: (len(file.basename), file.basename)):
        found.setdefault(role_of(file.basename) or "train", []).append(file)
    train, test = choose_splits(found, reading)
    reading.note(f"Read as CIFAR-{classes} batches: {', '.join(f.basename for f in train + (test or []))}.")
    return assemble(
        _examples(train, classes),
        _examples(test, classes) if test else None,
        reading,
        _class_names(files, classes),
    )


def _without_copies(batches: list[Member]) -> list[Member]:
    """A folder often holds the archive beside its unpacked contents."""
    kept: dict[str, Member] = {}
    for file in batches:
        first = kept.setdefault(file.basename, file)
        if first is not file and first.read() != file.read():
            raise InputError(f"{first.name} and {file.name} differ. Add one data set at a time.")
    return list(kept.values())


def _examples(batches: list[Member], classes: int) -> LabelledInputs:
    records = np.concatenate([_records(file, classes) for file in batches])
    images = records[:, -_IMAGE_BYTES:].reshape(-1, *_IMAGE_SHAPE)
    return LabelledInputs(images, records[:, -_IMAGE_BYTES - 1].astype(np.int64))


def _records(file: Member, classes: int) -> np.ndarray:
    size = _RECORD_BYTES[classes]
    if file.size % size or not file.size:
        raise InputError(
            f"{file.name} is damaged or incomplete: its {file.size:,} bytes are not a whole number of "
            f"CIFAR-{classes} records of {size:,} bytes."
        )
    records = np.frombuffer(file.read(), np.uint8).reshape(-1, size)
    labels = records[:, -_IMAGE_BYTES - 1]
    if labels.max() >= classes:
        at = int(np.argmax(labels >= classes))
        raise InputError(f"{file.name}, record {at + 1}: {labels[at]} is not a label of CIFAR-{classes}.")
    return records


def _class_names(files: list[Member], classes: int) -> tuple[str, ...]:
    for file in files:
        if file.basename == _NAME_FILES[classes]:
            names = file.read(2**16).decode("utf-8-sig", "replace").split()
            if len(names) == classes:
                return tuple(names)
    return tuple(str(number) for number in range(classes))
