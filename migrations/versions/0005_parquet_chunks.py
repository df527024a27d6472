"""Convert each dataset chunk from the bit-packed format to Parquet, keeping its rows.

A packed chunk holds the length of a JSON header, the header, the bit planes of each packed numeric
column, and a Parquet file of the remaining columns.

Each call converts one batch. A backlog table lists the remaining chunks and changes in the same
transaction as they do, so the conversion resumes after a kill.
"""

import io
import json

import numpy as np
import polars as pl
import sqlalchemy as sa
from alembic import op

from neurode.store.migration import MigrationIncomplete

revision = "0005"
down_revision = "0004"

BATCH_CHUNK_COUNT = 8  # about 4 MiB each

chunks = sa.table("chunks", *map(sa.column, ("blob", "position", "data")))
backlog = sa.table("packed_chunks", *map(sa.column, ("blob", "position")))


def upgrade() -> None:
    connection = op.get_bind()
    if not sa.inspect(connection).has_table(backlog.name):
        op.execute(
            "CREATE TABLE packed_chunks AS "
            "SELECT blob, position FROM chunks WHERE blob IN (SELECT blob FROM datasets)"
        )
    keys = connection.execute(sa.select(backlog).limit(BATCH_CHUNK_COUNT)).mappings().all()
    for key in keys:
        packed = connection.execute(sa.select(chunks.c.data).filter_by(**key)).scalar_one()
        parquet = io.BytesIO()
        decode_chunk(packed).write_parquet(parquet, compression="lz4", statistics=False)
        connection.execute(chunks.update().filter_by(**key).values(data=parquet.getvalue()))
        connection.execute(backlog.delete().filter_by(**key))
    if len(keys) == BATCH_CHUNK_COUNT:
        raise MigrationIncomplete
    op.drop_table(backlog.name)


def decode_chunk(data: bytes) -> pl.DataFrame:
    file = io.BytesIO(data)
    header = json.loads(file.read(int.from_bytes(file.read(4))))
    columns = {
        name: read_column(file, header["rows"], *packing)
        for name, packing in header["columns"].items()
        if packing is not None
    }
    if parquet := file.read():
        columns |= pl.read_parquet(parquet).to_dict()
    return pl.DataFrame({name: columns[name] for name in header["columns"]})


def read_column(
    file: io.BytesIO,
    row_count: int,
    scale: float | None,
    base: int,
    bit_count: int,
    has_nulls: bool,
) -> pl.Series:
    """A value is `(code + base) / scale`, or the integer `code + base` if `scale` is None.

    The codes are stored as one plane per whole byte, lowest first, then one per remaining bit.
    With `has_nulls`, code 0 is null.
    """
    codes = np.zeros(row_count, np.int64)
    whole_byte_bits = bit_count - bit_count % 8
    for shift in range(0, whole_byte_bits, 8):
        codes |= np.frombuffer(file.read(row_count), np.uint8).astype(np.int64) << shift
    for shift in range(whole_byte_bits, bit_count):
        plane = np.frombuffer(file.read((row_count + 7) // 8), np.uint8)
        codes |= np.unpackbits(plane, count=row_count).astype(np.int64) << shift
    series = pl.Series(codes + base if scale is None else (codes + base) / scale)
    return series.scatter(np.flatnonzero(codes == 0), None) if has_nulls else series
