"""Torch models built from specs."""

from marginscope.models.building import build_model

__all__ = ["build_model"]
