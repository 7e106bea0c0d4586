"""Trains the model of a spec, and measures it on the way. Knows no server."""

from marginscope_worker.training.checkpoints import CorruptCheckpointError
from marginscope_worker.training.loop import Ending, EpochResult, measure_checkpoint, train

__all__ = ["CorruptCheckpointError", "Ending", "EpochResult", "measure_checkpoint", "train"]
