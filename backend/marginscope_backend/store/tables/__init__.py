"""The schema. Importing this package puts every table into `metadata`."""

from marginscope_backend.store.tables import datasets, jobs, runs, snapshots
from marginscope_backend.store.tables.base import metadata

__all__ = ["datasets", "jobs", "metadata", "runs", "snapshots"]
