"""Claims queued jobs when Celery wakes it, and runs each in a supervised child process."""
