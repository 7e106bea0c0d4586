"""Training, and the Celery jobs that run it."""
