"""Measuring a model inside a user's own training loop, and reporting to a server."""

from marginscope.tracking.tracker import TrackedRun, track

__all__ = ["TrackedRun", "track"]
