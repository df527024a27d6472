"""The settings of every database connection, including those that DBOS opens."""

import sqlite3
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import plugins

_SQLITE_PRAGMAS = (
    "busy_timeout = 30000",
    "page_size = 8192",  # for a new file; larger ones suit chunks but slow every small commit
    "synchronous = FULL",  # an acknowledged write survives a power cut
    "fullfsync = ON",  # on macOS, plain fsync does not flush the drive's cache
    "foreign_keys = ON",
    "secure_delete = ON",  # deleted rows are overwritten with zeros
    "journal_size_limit = 67108864",
)
_POSTGRES_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000"}
_IDLE_TIMEOUT = "idle_in_transaction_session_timeout"


class ConnectionPlugin(sa.engine.CreateEnginePlugin):
    """A plugin is named in the URL, so it also reaches the engine that `DBOS.migrate` creates."""

    def update_url(self, url: sa.URL) -> sa.URL:
        if url.get_backend_name() == "sqlite":
            return url
        return url.set(query={**_POSTGRES_DEFAULTS, **url.query})

    def engine_created(self, engine: sa.Engine) -> None:
        if engine.dialect.name == "sqlite":
            sa.event.listen(engine, "connect", lambda connection, _: set_pragmas(connection))
        else:
            sa.event.listen(engine, "connect", _configure_postgres_connection)
            sa.event.listen(engine, "begin", _set_idle_timeout)


plugins.register("neurode", __name__, ConnectionPlugin.__name__)


def add_plugin(url: sa.URL) -> sa.URL:
    return url.update_query_dict({"plugin": "neurode"}, append=True)


def set_pragmas(connection: sqlite3.Connection) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgres_connection(connection: Any, record: sa.pool.ConnectionPoolEntry) -> None:
    # Under transaction pooling, the next transaction may run in a session that lacks the statement.
    connection.prepare_threshold = None
    # Any other source is the operator's: the URL, the role, the database or postgresql.conf.
    query = "SELECT source IN ('default', 'session') FROM pg_settings WHERE name = %s"
    (record.info["needs_idle_timeout"],) = connection.execute(query, [_IDLE_TIMEOUT]).fetchone()
    connection.rollback()


def _set_idle_timeout(connection: sa.Connection) -> None:
    """A frozen process must not keep its locks. PgBouncer refuses this as a startup option."""
    if connection.info["needs_idle_timeout"]:
        connection.exec_driver_sql(f"SET LOCAL {_IDLE_TIMEOUT} = '30s'")
