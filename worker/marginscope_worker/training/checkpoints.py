"""The stored form of a run's state: one safetensors blob that carries its own digest.

Tensors are named `model.KEY` (the state dict), `init.KEY` (the same at epoch 0) and `optimizer.KEY`.
Random state needs no storing, as each epoch's generators derive from the seed and the epoch.
"""

import hashlib
import json
from dataclasses import asdict, dataclass

import safetensors.torch
import torch
from safetensors import SafetensorError

from marginscope.errors import MarginscopeError

FORMAT = 1
_METADATA_KEY = "marginscope"

Tensors = dict[str, torch.Tensor]


class CorruptCheckpointError(MarginscopeError):
    """A checkpoint that is damaged, or is not one of this run."""


@dataclass
class Progress:
    epoch: int = 0
    steps: int = 0
    first_zero_error_epoch: int | None = None


def write_checkpoint(tensors: Tensors, progress: Progress) -> bytes:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"format": FORMAT, "progress": asdict(progress), "sha256": _digest(tensors, progress)}
    # One key, because safetensors writes several in a random order, and equal states should be equal bytes.
    return safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(header)})


def read_checkpoint(blob: bytes, into: Tensors) -> Progress:
    """Copies each tensor that `into` names into its place."""
    try:
        tensors = safetensors.torch.load(blob)
        # safetensors gives the metadata of files only. Its header is a length, then JSON.
        length = int.from_bytes(blob[:8], "little")
        header = json.loads(json.loads(blob[8 : 8 + length])["__metadata__"][_METADATA_KEY])
        if header["format"] != FORMAT:
            raise CorruptCheckpointError(
                f"The checkpoint has format {header['format']}, and this version of marginscope reads "
                f"format {FORMAT}. Upgrade the worker."
            )
        progress = Progress(**header["progress"])
        intact = header["sha256"] == _digest(tensors, progress)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise CorruptCheckpointError(f"The checkpoint cannot be read: {error}") from error
    if not intact:
        raise CorruptCheckpointError("The checkpoint is damaged: its content does not match its digest.")
    for name, target in into.items():
        if name not in tensors or tensors[name].shape != target.shape:
            raise CorruptCheckpointError(
                f"The checkpoint is of another kind of run: it has no {name} of shape {[*target.shape]}."
            )
        target.detach().copy_(tensors[name])
    return progress


def _digest(tensors: Tensors, progress: Progress) -> str:
    digest = hashlib.sha256(json.dumps(asdict(progress), sort_keys=True).encode())
    for name in sorted(tensors):
        array = tensors[name].numpy()
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
