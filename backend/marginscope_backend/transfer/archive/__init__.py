"""Whole runs in one zip file, for another server. `records` defines the format."""
