"""Measure a model on its data."""

from marginscope.measuring.comparing import comparison_norm
from marginscope.measuring.reporting import measure

__all__ = ["comparison_norm", "measure"]
