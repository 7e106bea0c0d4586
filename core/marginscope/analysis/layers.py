"""Bartlett's spectral complexity R, and the other products over a chain's layers.

For layers with s_i = ‖A_i‖_σ and b_i = ‖(A_i − M_i)ᵀ‖_{2,1}, (1.2) of Bartlett, Foster and Telgarsky 2017 is

    R = ρ·∏ s_i·(Σ (b_i/s_i)^(2/3))^(3/2) = ρ·(Σ_i (b_i·∏_{j≠i} s_j)^(2/3))^(3/2).

The second form also holds where some s_i = 0. All of it is summed as logarithms, in which zero is −inf.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marginscope.analysis.normalizers import times_power_of_ten
from marginscope.errors import InputError
from marginscope.results import Facts, Floats, Layer, log10_of

_NEGLIGIBLE_RISK = 1e-6


def log_complexity(log_rho: float, log_b: Any, log_s: Any, root: float = 1.5) -> Any:
    """ln R, from natural logarithms. Another `root` takes the place of 3/2, and its inverse that of 2/3.

    `log_b` and `log_s` are both numpy arrays, or both torch tensors, whose gradients are then kept.
    Tensors need every s_i above 0: to look would wait for their device, which a CUDA graph cannot capture.
    """
    common, terms = _summands(log_b, log_s)
    terms = terms / root
    log_sum = np.logaddexp.reduce(terms) if isinstance(terms, np.ndarray) else terms.logsumexp(0)
    return log_rho + common + root * log_sum


def _summands(log_b: Any, log_s: Any) -> tuple[Any, Any]:
    """ln(b_i·∏_{j≠i} s_j), as a part that all i share and a part of its own."""
    if not isinstance(log_s, np.ndarray) or not (is_zero := log_s == -math.inf).any():
        return log_s.sum(), log_b - log_s
    return log_s[~is_zero].sum() if is_zero.sum() == 1 else -math.inf, np.where(is_zero, log_b, -math.inf)


def _logs(values: Iterable[float]) -> Floats:
    return np.array([math.log(value) if value else -math.inf for value in values])


def log10_sum(logs: Iterable[float]) -> float:
    logs = list(logs)
    top = max(logs)
    return top if top == -math.inf else top + math.log10(sum([10 ** (log - top) for log in logs]))


def log10_product(values: Iterable[float]) -> float:
    return sum(log10_of(value) for value in values)


def log10_complexity(b: Iterable[float], s: Iterable[float]) -> float:
    """Of R without ρ."""
    return float(log_complexity(0, _logs(b), _logs(s))) / math.log(10)


def shares(layers: Sequence[Layer]) -> list[float] | None:
    """Each layer's part of the sum Σ(b_i/s_i)^(2/3) in R. None where that sum is 0."""
    common, terms = _summands(
        _logs(x.norm_2_1 for x in layers), _logs(x.spectral_norm_affine for x in layers)
    )
    total = np.logaddexp.reduce(terms / 1.5)
    return None if common + total == -math.inf else np.exp(terms / 1.5 - total).tolist()


def log10_lipschitz(layers: Sequence[Layer], facts: Facts, *, raised: bool = False) -> float:
    """With `raised`, iterated norms are raised by their tolerance, since they converge from below."""
    norms = (layer.spectral_norm * (1 + raised * layer.tolerance) for layer in layers)
    return log10_product([facts.input_rho, *(layer.rho for layer in layers), *norms])


def norm_risk(layers: Sequence[Layer], facts: Facts) -> float:
    """The chance that some iterated norm lies below the true one by more than its tolerance."""
    return facts.norm_risk * sum(layer.tolerance > 0 for layer in layers)


def certified_radii(margins: NDArray[np.floating], layers: Sequence[Layer], facts: Facts) -> Floats:
    """max(m, 0)/(√2·lipschitz), without the √2 for one output. Infinite for a constant network."""
    if not layers:
        raise InputError(f"Certified radii are unavailable: {facts.why_no_chain.text}")
    if norm_risk(layers, facts) > _NEGLIGIBLE_RISK:
        raise InputError(
            "Certified radii are unavailable: version 0.1.0 iterated these spectral norms, and each may be "
            "too low in 1 case of 100. Measure the model again."
        )
    log10 = log10_lipschitz(layers, facts, raised=True) + (math.log10(2) / 2 if facts.outputs > 1 else 0)
    if log10 == -math.inf:
        return np.where(margins > 0, np.inf, 0.0)
    return np.minimum(times_power_of_ten(np.maximum(margins, 0), -log10), np.finfo(np.float64).max)
