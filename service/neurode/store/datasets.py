"""Datasets. A dataset's blob starts with one Parquet file of consecutive rows for each of
`part_starts`. The chunks of the uploaded file follow, so they are deleted with the rows."""

import io
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

import polars as pl
import sqlalchemy as sa
from pydantic import Field

from neurode.data.profile import profile_table
from neurode.data.table import Column, Table
from neurode.errors import NotFound
from neurode.store import blobs, erasure, idempotency
from neurode.store.database import Connection, Database, request_purge
from neurode.store.pagination import Page, Paging, Record, read_page
from neurode.store.tables import datasets, generate_id

_MAX_DECODED_CHUNK_BYTES = 8 * blobs.CHUNK_BYTES
_SELECT_WITHOUT_PROFILE = sa.select(*(column for column in datasets.c if column.name != "profile"))


class Dataset(Record):
    id: str
    name: str
    rows: int
    columns: list[Column]
    notes: list[str]
    """Observations and changes made while the file was read."""
    created_at: datetime
    part_starts: list[int] = Field(exclude=True)
    blob: str = Field(exclude=True)


@dataclass(frozen=True)
class StagedDataset:
    """A dataset whose chunks are written, but which is invisible until it is committed."""

    values: dict[str, Any]
    blob: blobs.StagedBlob

    def commit(self, connection: Connection) -> Dataset:
        connection.execute(datasets.insert(), {**self.values, "blob": self.blob.commit(connection)})
        return get_dataset(connection, self.values["id"])


def stage_dataset(
    database: Database, name: str, table: Table, source_chunks: Iterable[bytes] = ()
) -> StagedDataset:
    profiles = profile_table(table)
    blob, chunk_starts = blobs.StagedBlob(database), []
    for start, chunk in _encode_chunks(table.frame):
        chunk_starts.append(start)
        blob.append_chunk(chunk)
    for chunk in source_chunks:
        blob.append_chunk(chunk)
    values = {
        "id": generate_id(),
        "name": name,
        "rows": table.frame.height,
        "columns": [
            column.model_dump(mode="json") | {"distinct": column_profile.distinct}
            for column, column_profile in zip(table.columns, profiles, strict=True)
        ],
        "notes": table.notes,
        "profile": [column_profile.model_dump(mode="json") for column_profile in profiles],
        "part_starts": chunk_starts,
    }
    return StagedDataset(values, blob)


def _encode_chunks(frame: pl.DataFrame) -> Iterator[tuple[int, bytes]]:
    """Yield each chunk's first row index and bytes. Its size sets the next chunk's row count."""
    bytes_per_row = max(1, frame.estimated_size()) / max(1, frame.height)
    max_row_count = _MAX_DECODED_CHUNK_BYTES / bytes_per_row
    start, row_count = 0, math.ceil(blobs.CHUNK_BYTES / bytes_per_row)
    while start < frame.height:
        file = io.BytesIO()
        frame.slice(start, row_count).write_parquet(file, compression="lz4", statistics=False)
        chunk = file.getvalue()
        yield start, chunk
        start += row_count
        row_count = math.ceil(min(row_count * blobs.CHUNK_BYTES / len(chunk), max_row_count))


def get_dataset(connection: Connection, dataset_id: str, *, lock: bool = False) -> Dataset:
    query = _SELECT_WITHOUT_PROFILE.where(datasets.c.id == dataset_id)
    row = connection.execute(query.with_for_update() if lock else query).first()
    if row is None:
        raise NotFound(
            "dataset_not_found",
            f"There is no dataset '{dataset_id}'. Use the id from the upload's response, "
            "or find it in GET /v1/datasets.",
        )
    return Dataset.model_validate(row)


def list_datasets(connection: Connection, paging: Paging) -> Page[Dataset]:
    return read_page(connection, _SELECT_WITHOUT_PROFILE, datasets.c.serial, paging, Dataset)


def get_profile(connection: Connection, dataset: Dataset) -> list[dict[str, Any]]:
    query = sa.select(datasets.c.profile).filter_by(id=dataset.id)
    return list(connection.execute(query).scalar_one())


def delete_dataset(connection: Connection, dataset: Dataset) -> None:
    connection.execute(datasets.delete().filter_by(id=dataset.id))
    blobs.discard_blobs(connection, dataset.blob)
    idempotency.delete_for_resource(connection, dataset.id)
    erasure.erase_dataset_from_jobs(connection, dataset.id)
    request_purge(connection, rewrite=True)


def iter_chunks(
    database: Database, dataset: Dataset, start_index: int = 0
) -> Iterator[pl.DataFrame]:
    chunks = blobs.read_chunks(database, dataset.blob, start_index)
    return map(pl.read_parquet, islice(chunks, len(dataset.part_starts) - start_index))


def iter_source_chunks(database: Database, dataset: Dataset) -> Iterator[bytes]:
    """Yield the `source_chunks` that the dataset was staged with."""
    return blobs.read_chunks(database, dataset.blob, len(dataset.part_starts))


def load_table(database: Database, dataset: Dataset) -> Table:
    return Table(pl.concat(iter_chunks(database, dataset)), dataset.columns)


def read_rows(database: Database, dataset: Dataset, start: int, row_count: int) -> pl.DataFrame:
    chunk_index = bisect_right(dataset.part_starts, start) - 1
    offset = start - dataset.part_starts[chunk_index]
    frames = []
    for frame in iter_chunks(database, dataset, chunk_index):
        frames.append(frame)
        if sum(map(len, frames)) >= offset + row_count:
            break
    return pl.concat(frames).slice(offset, row_count)
