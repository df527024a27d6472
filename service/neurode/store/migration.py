"""Schema migration. It is safe for several processes to run it at once."""

import time
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from neurode.errors import Conflict
from neurode.store.connection_settings import add_plugin
from neurode.store.database import Connection, Database, build_privilege_error
from neurode.store.sqlite_file import prepare_file

_PACKAGE = Path(__file__).parents[1]
_IN_WHEEL = _PACKAGE / "migrations"
_SCRIPTS = _IN_WHEEL if _IN_WHEEL.is_dir() else _PACKAGE.parents[1] / "migrations"
_ADVISORY_LOCK = 0x6E6575726F6465
_QUEUE_ADVISORY_LOCK = _ADVISORY_LOCK + 1
_BATCH_PAUSE_SECONDS = 0.1  # SQLite's waiting writers poll at this interval


class MigrationIncomplete(Exception):
    """Raised by a migration to have its batch committed, and to be run again."""


def migrate_database(database: Database) -> None:
    if database.is_sqlite:
        prepare_file(database)
    while True:
        with database.write() as connection, suppress(MigrationIncomplete):
            if not database.is_sqlite:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
                _check_queue_privilege(connection)
            if _read_revision(connection) != _find_head_revision():
                _upgrade(connection)
            return
        time.sleep(_BATCH_PAUSE_SECONDS)


def _read_revision(connection: Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _find_head_revision() -> str:
    """From the files' names, as importing Alembic would slow every start."""
    return max(script.name.partition("_")[0] for script in _SCRIPTS.glob("versions/[0-9]*.py"))


def _upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        detail = "A newer release of Neurode wrote this database. Upgrade Neurode."
        raise Conflict("newer_database", detail) from error


def _check_queue_privilege(connection: Connection) -> None:
    """An API process migrates DBOS's schema in the background, too late to fail its start."""
    role, name, is_allowed = connection.exec_driver_sql(
        "SELECT current_user, current_database(), to_regnamespace('dbos') IS NOT NULL "
        "OR has_database_privilege(current_database(), 'CREATE')"
    ).one()
    if not is_allowed:
        quote = connection.dialect.identifier_preparer.quote
        raise build_privilege_error(
            "it cannot create the job queue's schema 'dbos' without "
            f"GRANT CREATE ON DATABASE {quote(name)} TO {quote(role)}"
        )


def migrate_queue(database: Database) -> None:
    from dbos import DBOS

    url = add_plugin(database.url).render_as_string(hide_password=False)
    if database.is_sqlite:
        database.ping()
        DBOS.migrate(url)
        return
    # DBOS's own lock belongs to a session, which clients share under transaction pooling. This one
    # is polled and has no parameters, as CREATE INDEX CONCURRENTLY waits for every open snapshot.
    try_lock = f"SELECT pg_try_advisory_xact_lock({_QUEUE_ADVISORY_LOCK})"
    while True:
        with database.write() as connection:
            if connection.exec_driver_sql(try_lock).scalar():
                DBOS.migrate(url)
                return
        time.sleep(0.05)
