"""Alembic runs this on the connection that `Database` hands it, inside one transaction."""

from alembic import context

from trapwatch_hub.schema import metadata

context.configure(context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
