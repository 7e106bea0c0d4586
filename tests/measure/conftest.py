import pytest
import torch

from marginscope.measures.registry import CUSTOM


@pytest.fixture(autouse=True)
def seeded_and_without_custom_measures():
    registered = dict(CUSTOM)
    CUSTOM.clear()
    torch.manual_seed(0)
    yield
    CUSTOM.clear()
    CUSTOM.update(registered)
