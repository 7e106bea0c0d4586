"""The largest eigenvalue of a positive semi-definite operator, by the Lanczos method."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal
from torch import Tensor

from marginscope.network.unavailable import UnavailableError

# The relative accuracy that is claimed for a singular value.
TOLERANCE = 1e-4

# A residual r bounds the distance to some eigenvalue, not to the largest. Between two that nearly tie, a
# start that favours the second stops there with a chance of about r/gap, so r is well below the tolerance.
_RESIDUAL = 1e-5
# The residual is small from the start on an operator near the identity.
_FEWEST_STEPS = 20
_MOST_STEPS = 3000
_BREAKDOWN = 1e-12
# Lost orthogonality only repeats eigenvalues that have converged (Paige 1980), and the first to converge
# ends the iteration. So a basis that outgrows this many numbers is dropped, which bounds the memory.
_BASIS_ENTRIES = 2**20


def largest_eigenvalue(multiply: Callable[[Tensor], Tensor], size: int, device: torch.device) -> float:
    """`multiply` maps a float64 vector to another. The estimate converges from below."""
    generator = torch.Generator().manual_seed(0)
    vector = torch.randn(size, generator=generator, dtype=torch.float64, device="cpu").to(device)
    vector /= vector.norm()
    previous = torch.zeros_like(vector)
    basis = vector.new_empty(min(_BASIS_ENTRIES // size, size), size)
    diagonal: list[float] = []
    couplings = [0.0]
    for step in range(_MOST_STEPS):
        image = multiply(vector).sub_(previous, alpha=couplings[-1])
        diagonal.append(float(image @ vector))
        image.sub_(vector, alpha=diagonal[-1])
        if step < len(basis):
            basis[step] = vector
            image -= (basis[: step + 1] @ image) @ basis[: step + 1]
        coupling = float(image.norm())
        exhausted = coupling <= _BREAKDOWN * max(diagonal) or step + 1 == len(basis) == size
        if exhausted or step + 1 >= _FEWEST_STEPS:
            values, vectors = eigh_tridiagonal(
                np.array(diagonal), np.array(couplings[1:]), select="i", select_range=(step, step)
            )
            if exhausted or coupling * abs(vectors[-1, 0]) <= _RESIDUAL * values[0]:
                return max(0.0, float(values[0]))
        couplings.append(coupling)
        previous, vector = vector, image.div_(coupling)
    raise UnavailableError(f"A spectral norm did not converge in {_MOST_STEPS} Lanczos steps.")
