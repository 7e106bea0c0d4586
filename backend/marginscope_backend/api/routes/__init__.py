"""One router per resource. Each module here is mounted under /api/v1."""
