"""Densities, summaries and bounds: numbers in, numbers out."""
