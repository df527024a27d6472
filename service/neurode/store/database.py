"""Transactions on SQLite and Postgres."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from neurode.errors import InvalidInput, Unavailable
from neurode.store.connection_settings import add_plugin

Connection = sa.Connection
Select = sa.Select[*tuple[Any, ...]]

_PRIVILEGE_SQLSTATES = {"42501", "3F000"}  # insufficient_privilege, invalid_schema_name


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parse_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = sa.create_engine(
            add_plugin(self.url),
            hide_parameters=True,
            pool_size=5,
            max_overflow=15,
            pool_pre_ping=not self.is_sqlite,
        )
        # SQLite makes waiting writers sleep and retry; within one process they can queue instead.
        self.write_lock = threading.Lock() if self.is_sqlite else nullcontext()
        # Set at first, as an earlier process may have stopped between a deletion and its purge.
        self.needs_purge = threading.Event()
        self.needs_purge.set()
        self.needs_rewrite = threading.Event()

    @property
    def path(self) -> Path:
        """The SQLite file."""
        return Path(self.url.database or "")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A read-only transaction on one snapshot."""
        with _translate_errors(), self.engine.connect() as connection:
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else snapshot)
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Commits when the block ends. Blocks must not nest."""
        with self.write_lock, _translate_errors(), self.engine.begin() as connection:
            if self.is_sqlite:
                # A deferred transaction that upgrades its lock fails without waiting.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            needs_rewrite = connection.info.pop("needs_rewrite", False)
            needs_purge = connection.info.pop("needs_purge", False)
        if needs_rewrite:
            self.needs_rewrite.set()
        if needs_purge:
            self.needs_purge.set()

    def execute_poll_query(self, query: Select) -> list[tuple[Any, ...]]:
        """For polling, in a third of the time of `read`. Pass the same query object each time."""
        dialect = self.engine.dialect
        try:
            with closing(self.engine.raw_connection()) as connection:
                cursor = connection.cursor()
                cursor.execute(_compile_query(query, dialect))
                return list(cursor.fetchall())
        except (dialect.loaded_dbapi.Error, sa.exc.TimeoutError) as error:
            raise _build_unavailable_error() from error

    def ping(self) -> None:
        with self.read() as connection:
            connection.execute(sa.select(1))

    def close(self) -> None:
        self.engine.dispose()


def request_purge(connection: Connection, *, rewrite: bool = False) -> None:
    """Once this transaction commits, what it deleted is purged from SQLite's files.
    `rewrite` also rewrites the file, which costs too much for routine deletions."""
    connection.info["needs_purge"] = True
    if rewrite:
        connection.info["needs_rewrite"] = True


def insert_if_absent(connection: Connection, table: sa.Table, **values: object) -> bool:
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    statement = insert(table).values(values).on_conflict_do_nothing()
    return connection.execute(statement.returning(*table.primary_key)).first() is not None


@lru_cache(maxsize=256)
def _compile_query(query: Select, dialect: sa.Dialect) -> str:
    return str(query.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))


def _parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        url = sa.URL.create("unknown")
    if url.get_backend_name() in {"postgres", "postgresql"}:
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in {None, "", ":memory:"}:
        return url
    raise InvalidInput(
        "bad_database_url",
        "NEURODE_DATABASE_URL must be sqlite:////path/to/file.db or postgresql://user@host/name.",
    )


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except sa.exc.DataError as error:
        detail = "A name or id holds a character that cannot be stored, such as NUL."
        raise InvalidInput("unstorable_value", detail) from error
    except sa.exc.TimeoutError as error:
        raise Unavailable("database_unavailable", "The database is busy. Try again.") from error
    except sa.exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) in _PRIVILEGE_SQLSTATES:
            raise build_privilege_error(str(error.orig).partition("\n")[0]) from None
        # SQLite raises the base class for a corrupt file, or one that is not a database.
        is_corrupt = type(error) is sa.exc.DatabaseError
        is_outage = isinstance(error, sa.exc.OperationalError) or error.connection_invalidated
        if not (is_corrupt or is_outage):
            raise
        raise _build_unavailable_error() from error


def build_privilege_error(cause: str) -> Unavailable:
    return Unavailable(
        "database_permission_denied",
        f"The Postgres role lacks a privilege: {cause}. It needs CREATE on the database and on "
        "the first schema in its search_path, and must own the tables that Neurode created.",
    )


def _build_unavailable_error() -> Unavailable:
    detail = "The database cannot be reached, or its disk is full. Try again shortly."
    return Unavailable("database_unavailable", detail)
