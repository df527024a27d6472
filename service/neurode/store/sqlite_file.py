"""SQLite's files: their mode, their free pages, backups, and the write-ahead log (WAL)."""

import logging
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from neurode.errors import InvalidInput
from neurode.store.connection_settings import set_pragmas
from neurode.store.database import Database

log = logging.getLogger(__name__)

_INCREMENTAL = 2  # a value of PRAGMA auto_vacuum
_PAGES_PER_TRANSACTION = 1024
_RETRY_SECONDS = 0.05
# A truncating checkpoint blocks writers while it waits for readers.
_PURGE_TIMEOUT_MS = 100
_SHUTDOWN_TIMEOUT_MS = 2000
_MAX_REWRITE_BYTES = 64 * 2**20  # VACUUM blocks writers until it ends


def _create_private_file(path: Path) -> None:
    """SQLite gives the -wal and -shm files the mode of the database."""
    # An existing file is not opened: closing it would release this process's SQLite locks.
    path.resolve().touch(mode=0o600, exist_ok=False)


def prepare_file(database: Database) -> None:
    """Create the file if it is absent, and enable the WAL and incremental vacuum."""
    with suppress(OSError):  # the file exists, or `ping` reports that it cannot be opened
        database.path.parent.mkdir(parents=True, exist_ok=True)
        _create_private_file(database.path)
    database.ping()
    while True:
        try:
            # No busy timeout: after a wait, another process may have done the work already.
            with closing(_connect(database, timeout_ms=0)) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
                _enable_incremental_vacuum(connection)
            return
        except sqlite3.OperationalError as error:
            if not _is_busy(error):
                raise
            time.sleep(_RETRY_SECONDS)


def _enable_incremental_vacuum(connection: sqlite3.Connection) -> None:
    if _get_pragma(connection, "auto_vacuum") == _INCREMENTAL:
        return
    try:
        connection.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
    except sqlite3.OperationalError as error:
        if _is_busy(error):
            raise
        log.warning(f"VACUUM failed: {error}. The database file cannot shrink until a restart.")


def purge_deleted_data(database: Database) -> None:
    """After a deletion, release free pages and truncate the WAL, which holds old page images."""
    if not (database.is_sqlite and database.needs_purge.is_set()):
        return
    database.needs_purge.clear()
    is_purged = False
    try:
        # If the database is busy or the disk is full, the next call tries again.
        with (
            suppress(sqlite3.OperationalError),
            closing(_connect(database, _PURGE_TIMEOUT_MS)) as connection,
        ):
            free_page_count = _get_pragma(connection, "freelist_count")
            for _ in range(0, free_page_count, _PAGES_PER_TRANSACTION):
                with database.write_lock:
                    connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_TRANSACTION})")
                time.sleep(_RETRY_SECONDS)  # other processes poll for the write lock
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")  # does not block writers
            with database.write_lock:
                is_purged = _truncate_wal(connection)
    finally:
        if not is_purged:
            database.needs_purge.set()


def rewrite_file(database: Database) -> None:
    """Rebalancing a B-tree can leave a row's copy in a page's unused bytes, where `secure_delete`
    does not reach it. Only VACUUM removes those copies."""
    if not (database.is_sqlite and database.needs_rewrite.is_set()):
        return
    database.needs_rewrite.clear()
    try:
        with closing(_connect(database, _PURGE_TIMEOUT_MS)) as connection:
            free_page_count = _get_pragma(connection, "freelist_count")
            used_page_count = _get_pragma(connection, "page_count") - free_page_count
            if used_page_count * _get_pragma(connection, "page_size") <= _MAX_REWRITE_BYTES:
                connection.execute("PRAGMA temp_store = MEMORY")
                with database.write_lock:
                    connection.execute("VACUUM")
                database.needs_purge.set()
    except sqlite3.OperationalError:
        database.needs_rewrite.set()  # busy, or the disk is full


def merge_wal(database: Database) -> None:
    """Move the WAL into the main file. Closing the last connection deletes -wal and -shm."""
    if not (database.is_sqlite and database.path.is_file()):
        return
    try:
        with closing(_connect(database, _SHUTDOWN_TIMEOUT_MS)) as connection:
            _truncate_wal(connection)
    except sqlite3.DatabaseError as error:
        log.error(f"Cannot merge {database.path}-wal into the database file: {error}")


def create_backup(database: Database, destination: Path) -> None:
    if not database.is_sqlite:
        raise InvalidInput("not_sqlite", "Back up Postgres with pg_dump; see docs/operations.md.")
    if not database.path.is_file():
        raise InvalidInput("no_database", f"There is no database at {database.url.database}.")
    if destination.exists() or not destination.parent.is_dir():
        detail = f"{destination} must be a new file in an existing directory."
        raise InvalidInput("bad_path", detail)
    try:
        _create_private_file(destination)
    except OSError as error:
        raise InvalidInput("bad_path", f"Cannot create {destination}: {error.strerror}.") from error
    try:
        with database.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(destination),))
    except BaseException:
        destination.unlink()  # an incomplete file must not be mistaken for a backup
        raise
    finally:
        database.close()


def _connect(database: Database, timeout_ms: int) -> sqlite3.Connection:
    connection = sqlite3.connect(database.path, autocommit=True)
    set_pragmas(connection)
    connection.execute(f"PRAGMA busy_timeout = {timeout_ms}")
    return connection


def _truncate_wal(connection: sqlite3.Connection) -> bool:
    """False if another connection prevented it."""
    return _get_pragma(connection, "wal_checkpoint(TRUNCATE)") == 0


def _get_pragma(connection: sqlite3.Connection, pragma: str) -> int:
    return int(connection.execute(f"PRAGMA {pragma}").fetchall()[0][0])


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")
