"""A differentiable stand-in for the certificate. It only steers the search: the theorem holds for any Q."""

import torch
from torch import Tensor
from torch.nn import functional

# The factor on logits of unit size, and the power below, at the schedule's start and end.
_SHARPNESS = (6.0, 12.0)
_FIRST_POWER = 0.5
# Beyond this, the softmax's gradients would be subnormal numbers, which slow a CPU manyfold.
_LARGEST_GAP = 25.0


def smooth_error(logits: Tensor, labels: Tensor, elapsed: float) -> Tensor:
    """The mean of (1 − p_y^q)/q, which goes from near the cross-entropy to near the error as `elapsed` → 1.

    The logits are divided by their own size. The error ignores that size, so no KL should be spent on it.
    """
    sharpness = _SHARPNESS[0] * (_SHARPNESS[1] / _SHARPNESS[0]) ** elapsed
    power = _FIRST_POWER + (1 - _FIRST_POWER) * min(1.0, 2 * elapsed)
    centered = logits - logits.mean(1, keepdim=True)
    scaled = centered * (sharpness * (centered.square().mean() + 1e-24).rsqrt())
    scaled = (scaled - scaled.detach().amax(1, keepdim=True)).clamp_min(-_LARGEST_GAP)
    log_p = -functional.cross_entropy(scaled, labels, reduction="none")
    return (1 - (power * log_p).exp()).mean() / power


def next_slope(slope: Tensor, error: Tensor, complexity: Tensor) -> Tensor:
    """One step towards the λ at which B = kl⁻¹(r, c) has the gradient of r + c/λ, up to a factor.

    B is the least over λ of (1 − exp(−λr − c))/(1 − exp(−λ)) (Catoni 2007), at λ = logit B − logit r.
    """
    error, complexity = error.clamp(1e-3, 0.3), complexity.clamp(max=2)
    bound = torch.expm1(-slope * error - complexity) / torch.expm1(-slope)
    return (bound.logit(eps=1e-3) - error.logit()).clamp_min(1e-3)
