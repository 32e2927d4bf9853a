"""The connection to SQLite or PostgreSQL. Every outage leaves here as `store_unavailable`."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from reach_routing.common.errors import ArchiveUnavailable, ReachError, not_installed
from reach_tasks.archive import tables

_LOCK_WAIT_S, _CONNECT_S = 5, 2
#: Any number, as long as every writer uses it.
_WRITERS_LOCK = 0x7265616368
#: A writer that freezes with the lock is cut off after this long.
_FROZEN_WRITER_S = 30
_migrating = threading.Lock()


class Database:
    def __init__(self, url: str) -> None:
        parsed = _parsed(url)
        self.is_sqlite = parsed.drivername == "sqlite"
        self.address = parsed.database if self.is_sqlite else f"{parsed.host or ''}/{parsed.database or ''}"
        self._engine = _sqlite(parsed) if self.is_sqlite else _postgresql(parsed)
        self._is_migrated = False
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=lambda: self._engine.dispose(close=False))

    def identity(self) -> str:
        """The archive's unique id, by which a wrong or emptied database is noticed. Creates the tables if need be."""
        with self.reading(None) as connection:
            return str(connection.scalar(select(tables.identity.c.id)))

    @contextmanager
    def reading(self, identity: str | None) -> Iterator[Connection]:
        with self._connected(identity) as connection:
            yield connection

    @contextmanager
    def writing(self, identity: str | None) -> Iterator[Connection]:
        """A transaction. Writers take turns, in every process."""
        with self._connected(identity) as connection:
            self._lock(connection)
            yield connection
            connection.commit()

    def truncate_log(self) -> None:
        """Empties SQLite's write-ahead log, which still holds the pages from before a delete."""
        if self.is_sqlite:
            with self._connected(None) as connection:
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise self._unavailable("a long query is holding its log")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _connected(self, identity: str | None) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                if not self._is_migrated:
                    self._migrate(connection)
                if identity and connection.scalar(select(tables.identity.c.id)) != identity:
                    advice = "correct REACH_ARCHIVE_URL or restore it; `reach archive detach` gives it up"
                    raise self._unavailable(f"it is not the one that has this Redis's tasks; {advice}")
                yield connection
        except (DBAPIError, self._engine.dialect.loaded_dbapi.Error, PoolTimeout, OSError) as error:
            self._is_migrated = False
            # SQLAlchemy's own message, and the driver's later lines, may quote a task's data.
            raise self._unavailable(str(getattr(error, "orig", error)).partition("\n")[0]) from None

    def _unavailable(self, cause: str) -> ArchiveUnavailable:
        return ArchiveUnavailable(message=f"the archive at {self.address} cannot be used: {cause}")

    def _lock(self, connection: Connection) -> None:
        if self.is_sqlite:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.exec_driver_sql(
                f"SET LOCAL lock_timeout = '{_LOCK_WAIT_S}s';"
                f"SET LOCAL idle_in_transaction_session_timeout = '{_FROZEN_WRITER_S}s';"
                f"SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
            )

    def _migrate(self, connection: Connection) -> None:
        has_tables = inspect(connection).has_table("archive_version")
        if not has_tables or connection.scalar(text("SELECT version_num FROM archive_version")) != tables.REVISION:
            from alembic import command, config, util

            options = config.Config(attributes={"connection": connection})
            options.set_main_option("script_location", f"{__package__}:migrations")
            with _migrating:  # Alembic keeps its context in globals
                if self.is_sqlite:
                    connection.exec_driver_sql("PRAGMA page_size = 1024")  # each row is padded by a page
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                self._lock(connection)
                try:
                    command.upgrade(options, "head")
                except util.CommandError:
                    raise self._unavailable("its tables are from a later release; upgrade this process") from None
                connection.commit()
        self._is_migrated = True


def _parsed(url: str) -> URL:
    try:
        parsed = make_url(url)
        if parsed.drivername in ("postgresql", "postgres"):
            return parsed
        if parsed.drivername == "sqlite" and parsed.database not in (None, "", ":memory:"):
            return parsed
    except (ArgumentError, ValueError):
        pass
    raise ReachError("invalid_settings", "REACH_ARCHIVE_URL: should be sqlite:///PATH or postgresql://USER@HOST/NAME")


def _sqlite(url: URL) -> Engine:
    """With no pool, since an open connection would go on writing to a file that has been moved or removed."""
    path = Path(url.database or "").absolute()
    options = {"timeout": _LOCK_WAIT_S, "isolation_level": None}
    engine = create_engine(url.set(database=str(path)), poolclass=NullPool, connect_args=options)

    @event.listens_for(engine, "do_connect")
    def keep_private(*_: Any) -> None:
        if not path.exists():
            path.touch(0o600)

    @event.listens_for(engine, "connect")
    def overwrite_what_is_deleted(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA secure_delete = ON")

    return engine


def _postgresql(url: URL) -> Engine:
    defaults = {"connect_timeout": str(_CONNECT_S), "tcp_user_timeout": "10000", "keepalives_idle": "5"}
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg", query=defaults | dict(url.query)),
            # A prepared statement's plan could not tell a rare label from a common one.
            connect_args={"prepare_threshold": None},
            pool_pre_ping=True,
            pool_timeout=_LOCK_WAIT_S,
        )
    except ImportError as error:
        raise not_installed("An archive in PostgreSQL", "postgres", error.name) from None
