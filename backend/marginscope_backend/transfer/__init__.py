"""Runs on their way in and out: logits from elsewhere, CSV tables, weights and archives."""
