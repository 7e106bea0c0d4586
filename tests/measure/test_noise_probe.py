"""The noise probe, on a classifier whose flip rates are known."""

import pytest
import torch
from torch import nn

from marginscope.measures.noise_probe import noise_probe

OFFSET, SCALE = 0.4, 0.2


def probe(pixels, threshold, **options):
    """The model says whether the one pixel exceeds the threshold."""
    model = nn.Linear(1, 1)
    model.weight.data[:], model.bias.data[:] = 1, -(threshold - OFFSET) / SCALE
    x = (torch.tensor(pixels)[:, None] - OFFSET) / SCALE
    result = noise_probe(model, x, model(x).detach()[:, 0].numpy(), OFFSET, SCALE, **options)
    return result["noise_flips_low_margin"], result["noise_flips_high_margin"]


def test_the_noise_is_uniform_in_pixel_units_on_the_hundred_at_each_end():
    low, high = probe([0.6] * 100 + [0.58] * 300 + [0.55] * 100, threshold=0.5)
    assert (low.value, high.value) == pytest.approx((1 / 3, 1 / 6), abs=0.015)


def test_pixels_are_clipped():
    assert [measure.value for measure in probe([0.02, 0.05], threshold=-0.01)] == [0, 0]


def test_the_seed_decides_the_draws():
    first, again, other = (probe([0.55] * 20, 0.5, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_inputs_that_are_no_pixels_get_a_reason():
    assert all("not pixels" in measure.reason for measure in probe([3.0, 0.5], 0.5))
