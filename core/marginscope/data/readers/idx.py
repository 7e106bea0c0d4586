"""IDX files, the format of MNIST and its relatives."""

import math
import struct

import numpy as np

from marginscope.data.dataset import Dataset
from marginscope.data.files.member import Member
from marginscope.data.readers.reading import Reading, Role, role_of
from marginscope.data.readers.tensors import Placed, dataset_from_arrays
from marginscope.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx(file: Member) -> bool:
    head = file.read(4)
    return len(head) == 4 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4


def read_idx(files: list[Member], reading: Reading) -> Dataset:
    found: dict[Role | None, dict[str, Member]] = {}
    for file in files:
        reading.limits.check("max_dataset_bytes", file.size, file.name)
        content = "labels" if file.read(4)[3] == 1 else "images"
        # torchvision's folder has each file twice, packed and unpacked.
        first = found.setdefault(role_of(file.name), {}).setdefault(content, file)
        if first is not file and first.read() != file.read():
            raise InputError(f"{first.name} and {file.name} both hold {content}. Add one data set at a time.")
    for pair in found.values():
        if len(pair) == 1:
            ((content, file),) = pair.items()
            lacking = "images" if content == "labels" else "labels"
            raise InputError(
                f"{file.name} holds {content}, but the IDX file of its {lacking} is missing. "
                "Add all the files together, as a folder or an archive."
            )
    reading.note(f"Read {2 * len(found)} IDX files.")
    return dataset_from_arrays(
        {role: (_array(pair["images"]), _array(pair["labels"])) for role, pair in found.items()}, reading
    )


def _array(file: Member) -> Placed:
    head = file.read(20).ljust(20, b"\0")
    dtype, start = np.dtype(_TYPES[head[2]]), 4 + 4 * head[3]
    shape = struct.unpack_from(f">{head[3]}I", head, 4)
    expected = start + math.prod(shape) * dtype.itemsize
    if file.size != expected:
        raise InputError(
            f"{file.name} is damaged or incomplete: its header promises {expected:,} bytes, "
            f"but it has {file.size:,}."
        )
    return file.name, np.frombuffer(file.read(start=start), dtype).reshape(shape)
