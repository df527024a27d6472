import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from neurode.errors import Conflict
from neurode.store import blobs, idempotency, jobs, models, prediction_log, sqlite_file, tables
from neurode.store.database import Database
from neurode.store.migration import migrate_database


@pytest.fixture
def database(database_url):
    opened = Database(database_url)
    migrate_database(opened)
    yield opened
    opened.close()


def count_rows(database, table):
    with database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_the_migrations_build_the_declared_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_database_from_a_later_release_is_rejected(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Conflict, match="newer release"):
        migrate_database(database)


def test_a_blob_is_committed_whole_or_deleted(database):
    data = random.Random(0).randbytes(2 * blobs.CHUNK_BYTES + 1)
    kept, _abandoned = blobs.stage_blob(database, data), blobs.stage_blob(database, data)
    with database.write() as connection:
        kept.commit(connection)
    blobs.delete_expired(database)
    assert count_rows(database, tables.chunks) == 3 + 2
    with database.write() as connection:
        staged = tables.blobs.update().where(tables.blobs.c.expires_at.is_not(None))
        connection.execute(staged.values(expires_at=tables.get_utc_now() - timedelta(seconds=1)))
    blobs.delete_expired(database)
    assert (count_rows(database, tables.blobs), count_rows(database, tables.chunks)) == (1, 3)
    assert b"".join(blobs.read_chunks(database, kept.id)) == data


def test_writers_in_many_connections_are_serialised(database, database_url):
    def write(_):
        own = Database(database_url)
        for _ in range(10):
            with own.write() as connection:
                connection.scalar(sa.select(sa.func.count()).select_from(tables.blobs))
                blobs.write_blob(connection, b"x")
        own.close()

    with ThreadPoolExecutor(6) as writers:
        list(writers.map(write, range(6)))
    assert count_rows(database, tables.blobs) == 60


def test_a_staged_blob_is_deleted_when_its_job_ends(database):
    with database.write() as connection:
        job = jobs.add_job(connection, kind="score", model="m", dataset="d", request={})
    kept, _staged = (blobs.StagedBlob(database, [b"a", b"b"], job.id) for _ in range(2))
    with database.write() as connection:
        kept.commit(connection)
    blobs.delete_expired(database)
    assert count_rows(database, tables.blobs) == 2
    with database.write() as connection:
        jobs.end_job(connection, job, "cancelled")
    blobs.delete_expired(database)
    assert count_rows(database, tables.blobs) == 1
    assert b"".join(blobs.read_chunks(database, kept.id)) == b"ab"


def test_a_response_stored_by_revision_0002_replays_until_its_resource_is_deleted(database_url):
    database, body = Database(database_url), b'{"id": "d1"}'
    with database.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parents[2] / "migrations"))
        command.upgrade(config, "0002")
        idempotency.add_responses(
            connection, [(idempotency.RequestKey("datasets", "k", "digest"), body)]
        )
    migrate_database(database)
    request = idempotency.RequestKey(
        "datasets", idempotency.build_scoped_key("admin", "k"), "digest"
    )
    with database.write() as connection:
        assert idempotency.execute_once(connection, request, lambda: b'{"id": "d2"}') == body
        idempotency.delete_for_resource(connection, "d1")
    assert count_rows(database, tables.responses) == 0
    database.close()


def test_an_idempotency_key_expires_after_24_hours(database):
    def execute(key, resource_id):
        request = idempotency.RequestKey("jobs", key, "digest")
        with database.write() as connection:
            body = idempotency.execute_once(
                connection, request, lambda: b'{"id": "%d"}' % resource_id
            )
        return int(json.loads(body)["id"])

    ages = {"recent": timedelta(hours=23, minutes=59), "expired": timedelta(hours=24, minutes=1)}
    for key, age in ages.items():
        assert execute(key, 1) == 1
        with database.write() as connection:
            update = tables.responses.update().filter_by(key=key)
            connection.execute(update.values(created_at=tables.get_utc_now() - age))
    idempotency.delete_expired(database)
    assert [execute(key, 2) for key in ages] == [1, 2]


def test_erasure_leaves_no_copy_in_rebalanced_pages(tmp_path):
    database, generator = Database(f"sqlite:///{tmp_path / 'neurode.db'}"), random.Random(0)
    migrate_database(database)
    references = [f"REF{generator.getrandbits(48):012x}" for _ in range(10_000)]
    common = {"model": "m", "version": 1, "revision": 0, "inputs": {}, "answer": {}}
    entries = [common | {"id": str(i), "reference": text} for i, text in enumerate(references)]
    with database.write() as connection:
        models.create_if_absent(connection, "m")
        prediction_log.add_entries(connection, entries)
    erased = generator.sample(range(len(references)), 5000)
    with database.write() as connection:
        prediction_log.delete_entries(connection, [index + 1 for index in erased])
    sqlite_file.rewrite_file(database)
    sqlite_file.purge_deleted_data(database)
    database.close()
    on_disk = re.findall("REF[0-9a-f]{12}", database.path.read_text("latin-1"))
    assert set(on_disk) == set(references) - {references[index] for index in erased}
