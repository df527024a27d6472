"""The settings of connections, both Neurode's and those that DBOS opens."""

import pytest
import sqlalchemy as sa

from neurode.store.database import Database
from neurode.store.migration import migrate_database, migrate_queue


def collect_from_connections(url, read_setting):
    """`read_setting` of each connection that Neurode's and DBOS's migrations use."""
    values, database = set(), Database(url)

    def record(connection, *_):
        values.add(read_setting(connection))

    sa.event.listen(sa.pool.Pool, "checkout", record)
    try:
        migrate_database(database)
        migrate_queue(database)
    finally:
        sa.event.remove(sa.pool.Pool, "checkout", record)
        database.close()
    return values


@pytest.mark.parametrize("pragma", ["fullfsync", "secure_delete"])
def test_every_sqlite_connection_has_the_pragma(tmp_path, pragma):
    def read_pragma(connection):
        return connection.execute(f"PRAGMA {pragma}").fetchone()[0]

    assert collect_from_connections(f"sqlite:///{tmp_path / 'neurode.db'}", read_pragma) == {1}


@pytest.mark.parametrize(
    ("query", "expected"),
    [({}, ("3", "10000")), ({"connect_timeout": "17", "tcp_user_timeout": "500"}, ("17", "500"))],
)
def test_every_postgres_connection_has_timeouts_that_the_url_overrides(
    postgres_url, query, expected
):
    def read_timeouts(connection):
        parameters = connection.info.get_parameters()
        return parameters.get("connect_timeout"), parameters.get("tcp_user_timeout")

    url = sa.make_url(postgres_url).update_query_dict(query).render_as_string(False)
    assert collect_from_connections(url, read_timeouts) == {expected}


@pytest.mark.parametrize(
    ("options", "expected"),
    [("-c work_mem=8MB", "30s"), ("-c work_mem=8MB -c idle_in_transaction_session_timeout=0", "0")],
)
def test_url_options_are_kept_and_override_the_idle_timeout(postgres_url, options, expected):
    url = sa.make_url(postgres_url).update_query_dict({"options": options})
    database = Database(url.render_as_string(False))
    for begin in (database.read, database.write):
        with begin() as connection:
            show = connection.exec_driver_sql
            assert show("SHOW work_mem").scalar() == "8MB"
            assert show("SHOW idle_in_transaction_session_timeout").scalar() == expected
    database.close()
