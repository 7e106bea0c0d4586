"""Natural gradient with Kronecker-factored approximate curvature."""

from marginscope_worker.training.kfac.preconditioner import Kfac, SampleGradient, sample_softmax_gradient

__all__ = ["Kfac", "SampleGradient", "sample_softmax_gradient"]
