"""The weights that a tracked run began with, kept on disk so that a resumed process finds them again."""

import hashlib
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from marginscope.client.messages import TrackerReceipt
from marginscope.client.sender import log
from marginscope.network.classifier import unwrap
from marginscope.whole_files import write_whole

_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Weights:
    state: dict[str, torch.Tensor]
    digest: str


def copy_of(source: Any) -> Weights | None:
    """A model's or a state dict's weights on the CPU. None where there are none yet, as in a lazy module."""
    state = unwrap(source).state_dict() if isinstance(source, nn.Module) else source
    if not isinstance(state, Mapping):
        return None
    tensors = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
    if any(nn.parameter.is_lazy(t) or t.is_meta or t.layout != torch.strided for t in tensors.values()):
        return None
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    digest = hashlib.sha256()
    for name in sorted(copies):
        digest.update(f"{name} {copies[name].dtype} {tuple(copies[name].shape)}\n".encode())
        digest.update(copies[name].reshape(-1).view(torch.uint8).numpy().data)
    return Weights(copies, digest.hexdigest())


class InitialWeights:
    """What a snapshot is measured against: the weights that the user gave, or else assumed ones.

    A resumed process enters with a checkpoint's weights. So assumed weights are kept in a file, named by the
    epochs of the first snapshot and of the first after 0. A process that begins later takes them from there.
    Scripts take epoch 0 also when they resume, so a process that does is judged by its next snapshot.
    """

    def __init__(
        self, spool: Path, run_id: str, weights: Weights | None, is_assumed: bool, is_named: bool
    ) -> None:
        self._folder, self._run_id = spool / "initial-weights", run_id
        self._weights, self._is_assumed, self._is_named = weights, is_assumed, is_named
        self._is_settled = self._took_zero = False

    def at(
        self, epoch: float, receipt: TrackerReceipt | None
    ) -> tuple[dict[str, torch.Tensor] | None, str | None]:
        """The weights for a snapshot, and their digest if they are assumed, for the server to check."""
        if self._weights is None or not self._is_assumed:
            return (self._weights.state if self._weights else None), None
        if epoch == 0:
            self._took_zero = True
            if not self._files():
                self._keep(self._weights, first=0.0, after_zero=math.inf)
            return self._weights.state, self._weights.digest
        if not self._is_settled:
            self._weights, self._is_settled = self._settled(epoch, self._weights, receipt), True
        if receipt and not receipt.deleted and receipt.init_digest != self._weights.digest:
            log.warning("marginscope: This run began with other weights. Pass them to track() as init.")
            self._weights = None
            return None, None
        return self._weights.state, self._weights.digest

    def release(self, finished: bool) -> None:
        """A run that was given an id may be taken further even after it has finished."""
        if finished and not self._is_named:
            self._remove()

    def _settled(self, epoch: float, at_entry: Weights, receipt: TrackerReceipt | None) -> Weights:
        kept = self._kept_before(epoch, at_entry)
        # The file may be that of a deleted run with the same id.
        began_here = self._took_zero and receipt is not None and receipt.init_digest == at_entry.digest
        if kept and (kept.digest == at_entry.digest or not began_here):
            return kept
        self._keep(at_entry, first=0.0 if self._took_zero else epoch, after_zero=epoch)
        return at_entry

    def _files(self) -> list[Path]:
        with suppress(OSError):
            return list(self._folder.glob(f"{self._run_id}_*.safetensors"))
        return []

    def _kept_before(self, epoch: float, at_entry: Weights) -> Weights | None:
        with suppress(OSError, ValueError, SafetensorError):
            for path in self._files():
                first, after_zero = map(float, path.stem.split("_")[1:])
                if (after_zero if self._took_zero else first) < epoch:
                    path.touch()
                    kept = copy_of(safetensors.torch.load(path.read_bytes()))
                    return kept if kept and _shapes(kept) == _shapes(at_entry) else None
        return None

    def _keep(self, weights: Weights, first: float, after_zero: float) -> None:
        self._remove()
        with suppress(OSError, KeyError, SafetensorError):  # also for a dtype that the format lacks
            path = self._folder / f"{self._run_id}_{first!r}_{after_zero!r}.safetensors"
            write_whole(path, safetensors.torch.save(weights.state))

    def _remove(self) -> None:
        """Remove this run's file, and those of runs that nobody has resumed for a month."""
        with suppress(OSError):
            for path in self._folder.iterdir():
                if path.name.startswith(self._run_id) or time.time() - path.stat().st_mtime > _KEPT_SECONDS:
                    path.unlink(missing_ok=True)


def _shapes(weights: Weights) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.state.items()}
