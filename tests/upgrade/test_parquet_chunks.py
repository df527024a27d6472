"""Migration 0005, which converts bit-packed dataset chunks to Parquet."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa

from neurode.data.profile import profile_table
from neurode.store import datasets, tables
from neurode.store.database import Database
from neurode.store.migration import migrate_database
from tests.support.server import SOURCE_DIRECTORY
from tests.upgrade.samples import restore_sample

KILL_AT_TENTH_CHUNK = """
import itertools, os, signal, sys
import sqlalchemy as sa
from neurode.store.database import Database
from neurode.store.migration import migrate_database

database, counter = Database(sys.argv[1]), itertools.count(1)

@sa.event.listens_for(database.engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if statement.startswith("UPDATE chunks") and next(counter) == 10:
        os.kill(os.getpid(), signal.SIGKILL)

migrate_database(database)
"""
# Written by 0.1.0. The sample database has no packed nulls, negative numbers or 41-bit codes.
PACKED_CHUNK = (
    b'\x00\x00\x00`{"rows":3,"columns":{"rate":[100.0,-126,17,true],"id":[null,-4,41,true],'
    b'"bit":[null,0,1,false]}}'
    b"\x01\x00 \x00\x00\x12 \x04\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80\xa0"
)
PACKED_ROWS = [(-1.25, 2**40, 1), (None, None, 0), (700.5, -3, 1)]


@pytest.fixture
def database(database_url, tmp_path):
    restore_sample("0.1.0", database_url, tmp_path)
    with closing(Database(database_url)) as database:
        yield database


def list_dataset_ids(database):
    with database.read() as connection:
        return connection.scalars(sa.select(tables.datasets.c.id)).all()


def assert_datasets_match_stored_profiles(database):
    """0.1.0 computed each profile from the rows before it packed them."""
    dataset_ids = list_dataset_ids(database)
    assert len(dataset_ids) == 12
    for dataset_id in dataset_ids:
        with database.read() as connection:
            assert not sa.inspect(connection).has_table("packed_chunks")
            dataset = datasets.get_dataset(connection, dataset_id)
            stored_profiles = datasets.get_profile(connection, dataset)
        table = datasets.load_table(database, dataset)
        assert table.frame.height == dataset.rows
        for actual, expected in zip(profile_table(table), stored_profiles, strict=True):
            if actual.type == "number":
                expected |= {key: pytest.approx(expected[key]) for key in ("mean", "quartiles")}
            assert actual.model_dump(mode="json") == {"unit": None} | expected


def test_a_killed_migration_resumes_after_its_last_batch(database, database_url):
    command = [sys.executable, "-c", KILL_AT_TENTH_CHUNK, database_url]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(SOURCE_DIRECTORY)})
    assert result.returncode == -signal.SIGKILL
    with database.read() as connection:
        chunks = connection.scalars(sa.select(tables.chunks.c.data)).all()
    assert sum(chunk.startswith(b"PAR1") for chunk in chunks) == 8

    migrate_database(database)
    assert_datasets_match_stored_profiles(database)


def test_concurrent_migrations_convert_each_chunk_once(database, database_url):
    script = "import sys; from neurode.store import database as d, migration as m; "
    script += "m.migrate_database(d.Database(sys.argv[1]))"
    command, env = (
        [sys.executable, "-c", script, database_url],
        {"PYTHONPATH": str(SOURCE_DIRECTORY)},
    )
    processes = [subprocess.Popen(command, env=os.environ | env) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert_datasets_match_stored_profiles(database)


def test_every_chunk_of_a_dataset_keeps_its_exact_values(database):
    dataset_id = list_dataset_ids(database)[0]
    with database.write() as connection:
        blob = datasets.get_dataset(connection, dataset_id).blob
        connection.execute(tables.chunks.delete().filter_by(blob=blob))
        chunks = [{"blob": blob, "position": index, "data": PACKED_CHUNK} for index in range(5)]
        connection.execute(tables.chunks.insert(), chunks)
        part_starts = [index * len(PACKED_ROWS) for index in range(5)]
        connection.execute(
            tables.datasets.update().filter_by(id=dataset_id).values(part_starts=part_starts)
        )

    migrate_database(database)
    with database.read() as connection:
        dataset = datasets.get_dataset(connection, dataset_id)
    assert [frame.rows() for frame in datasets.iter_chunks(database, dataset)] == [PACKED_ROWS] * 5
