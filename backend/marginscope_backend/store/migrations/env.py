"""Alembic's entry point. The caller supplies the connection and owns the transaction."""

from alembic import context

from marginscope_backend.store.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
