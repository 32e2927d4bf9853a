"""Alembic runs this, on the connection that `archive/database.py` gives it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="archive_version")
context.run_migrations()
