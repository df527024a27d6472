"""Real servers on real databases. Tests marked `postgres` require NEURODE_TEST_POSTGRES."""

import os
import secrets
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from tests.support.server import Server

ADMIN_KEY = "a-key-for-tests"
POSTGRES_URL = os.environ.get("NEURODE_TEST_POSTGRES")
DATABASES = ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"postgres_url", "postgres_server"} & set(item.fixturenames):
            item.add_marker(pytest.mark.postgres)
        if item.get_closest_marker("postgres") and not POSTGRES_URL:
            item.add_marker(pytest.mark.skip(reason="NEURODE_TEST_POSTGRES is not set"))


def pytest_configure(config):
    config.addinivalue_line("markers", "postgres: needs a Postgres server")


@contextmanager
def create_database(kind, directory):
    if kind == "sqlite":
        yield f"sqlite:///{directory / 'neurode.db'}"
        return
    url, name = sa.make_url(POSTGRES_URL), f"test_{secrets.token_hex(6)}"
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    yield url.set(database=name).render_as_string(hide_password=False)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture(params=DATABASES)
def database_url(request, tmp_path):
    """An empty database of each kind."""
    with create_database(request.param, tmp_path) as url:
        yield url


@pytest.fixture
def postgres_url(tmp_path):
    with create_database("postgres", tmp_path) as url:
        yield url


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by all tests, on SQLite, with no key."""
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture(scope="session")
def keyed_server(tmp_path_factory):
    """A server with two API processes, an admin key, low limits and one CORS origin."""
    settings = {
        "admin_key": ADMIN_KEY,
        "cors_origins": "https://app.example",
        "max_upload_bytes": 200_000,
        "max_request_bytes": 100_000,
        "max_queued_jobs": 5,
        "cached_versions": 4,
    }
    with Server(tmp_path_factory.mktemp("keyed"), workers=2, **settings) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("postgres")
    with (
        create_database("postgres", directory) as url,
        Server(directory, database_url=url) as server,
    ):
        yield server


@pytest.fixture(scope="session")
def api(server):
    return server.api


@pytest.fixture(params=DATABASES)
def each_api(request):
    """`api`, on each database in turn."""
    return request.getfixturevalue("server" if request.param == "sqlite" else "postgres_server").api


@pytest.fixture
def name():
    """A model name that no other test uses."""
    return f"model-{secrets.token_hex(4)}"
