"""Training for margins: a penalty on ln R, and a limit on each layer's spectral norm."""

from marginscope_worker.training.regularizers.regularizer import Regularizer, build_regularizer

__all__ = ["Regularizer", "build_regularizer"]
