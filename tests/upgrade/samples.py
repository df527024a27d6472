"""Restoring a release's sample database."""

import lzma
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from neurode.store.database import Database


def restore_sample(release, database_url, directory):
    """The sample is a SQLite file. For Postgres, its rows go into that release's schema."""
    target = Database(database_url)
    path = target.path if target.is_sqlite else directory / "sample.db"
    path.write_bytes(lzma.decompress(Path(__file__).with_name(f"{release}.db.xz").read_bytes()))
    if target.is_sqlite:
        return
    source = sa.create_engine(f"sqlite:///{path}")
    with source.connect() as reader, target.write() as writer:
        config = Config(attributes={"connection": writer})
        config.set_main_option("script_location", str(Path(__file__).parents[2] / "migrations"))
        command.upgrade(config, reader.exec_driver_sql("SELECT * FROM alembic_version").scalar())
        _copy_tables(reader, writer)
    source.dispose()
    target.close()


def _copy_tables(reader, writer):
    metadata = sa.MetaData()
    metadata.reflect(writer, only=lambda name, _: name != "alembic_version")
    for table in metadata.sorted_tables:
        source_table = sa.Table(table.name, sa.MetaData(), autoload_with=reader)
        for row in reader.execute(source_table.select()).mappings():
            # SQL NULL and JSON null both read as None, and queries do not tell them apart.
            known = {name: value for name, value in row.items() if value is not None}
            writer.execute(table.insert(), known)
        if "serial" in table.c:
            sequence = sa.func.pg_get_serial_sequence(table.name, "serial")
            next_serial = sa.func.coalesce(sa.func.max(table.c.serial), 0) + 1
            writer.execute(sa.select(sa.func.setval(sequence, next_serial, False)))
