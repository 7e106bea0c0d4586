"""What a checkpoint says of itself. Workers write it, and the server, which has no torch, checks it too."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

FORMAT = 1
_METADATA_KEY = "marginscope"


def checkpoint_metadata(arrays: Mapping[str, np.ndarray], progress: dict[str, Any]) -> dict[str, str]:
    # One key, because safetensors writes several in a random order, and equal states should be equal bytes.
    header = {"format": FORMAT, "progress": progress, "sha256": checkpoint_digest(arrays, progress)}
    return {_METADATA_KEY: json.dumps(header)}


def checkpoint_header(blob: bytes) -> Any:
    # safetensors gives the metadata of files only. Its header is a length, then JSON.
    length = int.from_bytes(blob[:8], "little")
    return json.loads(json.loads(blob[8 : 8 + length])["__metadata__"][_METADATA_KEY])


def checkpoint_digest(arrays: Mapping[str, np.ndarray], progress: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(progress, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(json.dumps([name, arrays[name].dtype.name, arrays[name].shape]).encode())
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()
