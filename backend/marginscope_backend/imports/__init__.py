"""Uploads on their way in: received into scratch files, and read in the background."""
