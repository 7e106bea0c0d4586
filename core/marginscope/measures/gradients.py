"""The margin's gradient in the input and at hidden layers, and the checks that autograd's is true."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

from marginscope.measures.context import Context
from marginscope.network.differences import Step, few_of, step_to_take
from marginscope.network.inputs import Inputs, joined
from marginscope.network.padding import Marks
from marginscope.network.shifting import NO_INPUT, ShiftOf, Tap, differentiating, row_norms, shifted
from marginscope.network.tangent import differentiable_kernels
from marginscope.results import Split
from marginscope.results.reasons import UnavailableError

_CHECKED_EXAMPLES = 16
_TOLERANCE = 2e-3
# Values often lie exactly on a kink, as where a max-pool meets a blank background. The check steps off it.
_JITTER = 1e-2


class AtPlace(NamedTuple):
    """Each part has its examples first. Only the input has several parts."""

    values: list[Tensor]
    gradients: list[Tensor]


def backward_batches(context: Context, split: Split) -> Iterator[tuple[Inputs, Tensor]]:
    """Inputs, with a row (y, j) for each: its label and its top other class."""
    rivals, start = torch.from_numpy(context.evaluation(split).rivals).long(), 0
    size = context.classifier.backward_batch_size
    for batch, labels in context.read(split):
        classes = torch.stack([labels, rivals[start : start + len(labels)]], dim=1)
        yield from zip(batch.split(size), classes.split(size), strict=True)
        start += len(labels)


def margin_gradients(
    context: Context,
    x: Inputs,
    classes: Tensor,
    taps: Sequence[Tap] = (),
    start: ShiftOf | None = None,
    reals: Marks = (),
) -> dict[Tap | None, AtPlace]:
    """Those of f_y − f_j. None stands for the input. With `start`, they are taken after that shift."""
    count, places = len(x), list[tuple[Tap | None, Tensor, Tensor]]()
    if count == 1:
        x, classes = joined([x, x]), classes.repeat(2, 1)
        reals = [None if real is None else real.repeat(2, 1) for real in reals]

    def shift_of(tap: Tap | None, values: Tensor) -> Tensor:
        shift = (start(tap, values) if start else torch.zeros_like(values)).requires_grad_()
        # A copy, since a module may write its next output into the same memory.
        places.append((tap, values.clone(), shift))
        return shift

    with differentiating(), shifted(context.classifier, context.padding, x, shift_of, taps, reals) as logits:
        if not places:
            raise UnavailableError(NO_INPUT, "no_gradient")
        shifts = [shift for *_, shift in places]
        gradients = torch.autograd.grad(_margins(logits, classes).sum(), shifts, materialize_grads=True)
    found: dict[Tap | None, AtPlace] = {}
    for (tap, values, _), gradient in zip(places, gradients, strict=True):
        for parts, part in zip(found.setdefault(tap, AtPlace([], [])), (values, gradient), strict=True):
            parts.append(_by_example(tap, part)[:count])
    return found


def _by_example(tap: Tap | None, values: Tensor) -> Tensor:
    return tap.by_example(values) if tap else values


def _margins(logits: Tensor, classes: Tensor) -> Tensor:
    own, rival = logits.gather(1, classes.to(logits.device)).unbind(1)
    return own - rival


def check_gradient(context: Context, taps: Sequence[Tap]) -> None:
    """At the taps, or with none in the input."""
    context.shared(check_independent, taps)
    x, classes = next(backward_batches(context, "train"))
    with differentiable_kernels(context.classifier):
        if not _differences_agree(context, few_of(x), few_of(classes), taps):
            raise UnavailableError(
                f"Autograd misses a part of the gradient {'at the taps' if taps else 'in the input'}, as "
                "finite differences show. A `detach`, `.data`, no_grad or a custom backward pass in the "
                "model hides it.",
                "no_gradient",
            )


def _differences_agree(context: Context, x: Inputs, classes: Tensor, taps: Sequence[Tap]) -> bool:
    """Along one random direction in all the places together."""
    classifier = context.classifier
    moves: list[tuple[Tap | None, Tensor, Tensor]] = []

    def along(size: float) -> ShiftOf:
        """Every pass meets the places in the same order, and gets the moves that the first one drew."""
        order = iter(range(2**31))

        def shift_of(tap: Tap | None, values: Tensor) -> Tensor:
            if (at := next(order)) == len(moves):
                generator, scale = torch.Generator().manual_seed(at), float(values.abs().mean()) or 1.0
                drawn = torch.randn(2, *values.shape, generator=generator, dtype=torch.float64, device="cpu")
                moves.append((tap, scale * _JITTER * drawn[0], scale * drawn[1] * (bool(tap) or not taps)))
            _, jitter, direction = moves[at]
            return (jitter + size * direction).to(values.dtype).to(values.device)

        return shift_of

    def difference(step: Step) -> Tensor:
        ends = []
        with classifier.scaled(1, step.dtype):
            for size in (step.size, -step.size):
                with shifted(classifier, context.padding, x, along(size), taps) as logits:
                    ends.append(_margins(logits, classes).cpu().double())
        return (ends[0] - ends[1]) / (2 * step.size)

    def claim(dtype: torch.dtype | None) -> Tensor:
        with classifier.scaled(1, dtype) if dtype else nullcontext():
            found = margin_gradients(context, x, classes, taps, along(0))
        parts = {tap: iter(place.gradients) for tap, place in found.items()}
        products = [next(parts[tap]).cpu().double() * _by_example(tap, along) for tap, _, along in moves]
        return torch.stack([product.reshape(len(x), -1).sum(1) for product in products]).sum(0)

    return step_to_take(claim, difference, _TOLERANCE) is None


def check_independent(context: Context, taps: Sequence[Tap]) -> None:
    """One backward pass serves a batch only if no example's margin depends on another example."""
    x, pairs = next(backward_batches(context, "train"))
    rows = torch.arange(max(min(len(x), _CHECKED_EXAMPLES), 3), device="cpu") % len(x)
    # A chain is known to keep its examples apart.
    for parity in (0, 1) if context.classifier.chain_reason else ():
        is_silent = torch.arange(len(rows), device="cpu") % 2 == parity
        # With y = j an example adds nothing to the sum, so only the others can give it a gradient.
        with differentiable_kernels(context.classifier):
            found = margin_gradients(context, x[rows], pairs[rows].masked_fill(is_silent[:, None], 0), taps)
        norms = row_norms([part for place in found.values() for part in place.gradients])
        if norms[is_silent].max() > 1e-6 * norms[~is_silent].max():
            raise UnavailableError(
                "The model's outputs depend on the rest of the batch, so an example has no boundary of "
                "its own. BatchNorm needs running statistics."
            )
