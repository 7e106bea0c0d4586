"""The largest eigenvalue of a positive semi-definite operator G, by the Lanczos method.

A small residual shows that the estimate is near some eigenvalue. That no larger one is hiding follows from
the Lanczos vectors, which are orthonormal and equal p_j(G)·v for the start v and known polynomials p_j. So
the eigenvector of an eigenvalue λ has a share c in v with c²·Σ p_j(λ)² ≤ 1, and beyond the estimate that sum
grows with λ. A random v in n dimensions has |c| ≤ t with a chance of at most t·√(2n/π), whatever G is.
"""

from collections.abc import Callable
from math import pi

import torch
from scipy.linalg import eigh_tridiagonal
from scipy.linalg.lapack import dstebz
from torch import Tensor

from marginscope.results.reasons import UnavailableError

# The relative accuracy that is claimed for a singular value.
TOLERANCE = 1e-4
# The largest chance of a start that misses the tolerance: 1e-9 for a thousand layers.
RISK = 1e-12

# Well below the tolerance, so that values which nearly tie are told apart: a measure multiplies many norms.
_RESIDUAL = 1e-5
# The residual is small from the start on an operator near the identity, so to end early takes more proof.
_FEW_STEPS = 20
_EARLY_TOLERANCE = 1e-6
# After the first few. The test for stopping holds at any step, and costs a small layer much of one.
_STEPS_PER_TEST = 4
_MOST_STEPS = 3000
_BREAKDOWN = 1e-12


def largest_eigenvalue(
    multiply: Callable[[Tensor], Tensor], size: int, device: torch.device, risk: float = RISK
) -> float:
    """`multiply` maps a float64 vector to another. The estimate converges from below.

    No basis is kept: lost orthogonality only repeats eigenvalues that have converged (Paige 1980).
    """
    generator = torch.Generator().manual_seed(0)
    vector = torch.randn(size, generator=generator, dtype=torch.float64, device="cpu").to(device)
    vector /= vector.norm()
    previous = torch.zeros_like(vector)
    diagonal: list[float] = []
    couplings = [0.0]
    needed = 2 * size / pi / risk**2
    for step in range(_MOST_STEPS):
        image = multiply(vector).sub_(previous, alpha=couplings[-1])
        diagonal.append(float(image @ vector))
        image.sub_(vector, alpha=diagonal[-1])
        couplings.append(float(image @ image) ** 0.5)
        if step < _FEW_STEPS or step % _STEPS_PER_TEST == 0 or couplings[-1] == 0:
            value = _estimate(diagonal, couplings[1:-1])
            if couplings[-1] == 0 or _is_final(value, diagonal, couplings, needed):
                return max(value, 0.0)
        previous, vector = vector, image.mul_(1 / couplings[-1])
    raise UnavailableError(f"A spectral norm did not converge in {_MOST_STEPS} Lanczos steps.", "failed")


def _estimate(diagonal: list[float], couplings: list[float]) -> float:
    """The tridiagonal matrix's largest eigenvalue. SciPy's checks would take longer than LAPACK's work."""
    if (order := len(diagonal)) == 1:
        return diagonal[0]
    by_index = 2
    return float(dstebz(diagonal, couplings, by_index, 0, 0, order, order, 0, "E")[1][0])


def _is_final(value: float, diagonal: list[float], couplings: list[float], needed: float) -> bool:
    step = len(diagonal) - 1
    is_early = step < _FEW_STEPS and couplings[-1] > _BREAKDOWN * value
    tolerance = _EARLY_TOLERANCE if is_early else TOLERANCE
    if not _rules_out(value * (1 + tolerance) ** 2, diagonal, couplings, needed):
        return False
    _, ritz = eigh_tridiagonal(diagonal, couplings[1:-1], select="i", select_range=(step, step))
    return bool(couplings[-1] * abs(ritz[-1, 0]) <= _RESIDUAL * value)


def _rules_out(limit: float, diagonal: list[float], couplings: list[float], needed: float) -> bool:
    """Whether only an unlucky start could have hidden an eigenvalue above `limit`."""
    before, p, squares = 0.0, 1.0, 1.0
    for entry, back, onward in zip(diagonal, couplings, couplings[1:], strict=False):
        before, p = p, ((limit - entry) * p - back * before) / onward
        if (squares := squares + p * p) >= needed:
            return True
    return False
