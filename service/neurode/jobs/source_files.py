"""The uploaded file that is stored with a dataset, so that it can be read again without loss."""

from collections.abc import Iterator, Sequence
from compression import zstd
from pathlib import Path

from neurode.data.concatenation import concatenate_logs
from neurode.data.conforming import find_type_overrides
from neurode.data.io import ReadOptions, read_table
from neurode.data.io.raw_table import Notes, RawTable
from neurode.data.io.type_inference import infer_table
from neurode.data.schema import Feature
from neurode.data.table import Column, Table
from neurode.errors import InvalidInput, suggest_name
from neurode.jobs.dataset_lists import DatasetList
from neurode.locked_directories import create_locked_path
from neurode.store import blobs, datasets
from neurode.store.database import Database
from neurode.store.datasets import Dataset
from neurode.strict import Strict

_NO_FILE = "This dataset has no stored file, as it came from release 0.1.0 or the prediction log"


class FileSource(Strict):
    """The arguments that `read_table` had for a file."""

    name: str
    content_type: str | None
    options: ReadOptions


def pack_source(source: FileSource, path: Path) -> Iterator[bytes]:
    """Yield `source` as JSON, then the file at `path` in compressed chunks."""
    yield source.model_dump_json(exclude_defaults=True).encode()
    with path.open("rb") as file:
        while chunk := file.read(blobs.CHUNK_BYTES):
            yield zstd.compress(chunk, level=1)


def restore_source(database: Database, dataset: Dataset, path: Path) -> FileSource | None:
    """Write the dataset's file to `path`. Return None if none is stored."""
    chunks = datasets.iter_source_chunks(database, dataset)
    if (header := next(chunks, None)) is None:
        return None
    with path.open("wb") as file:
        file.writelines(map(zstd.decompress, chunks))
    return FileSource.model_validate_json(header)


def reread_as_trained(
    database: Database, dataset: Dataset, training_columns: Sequence[Column | Feature]
) -> Table | None:
    """Return the dataset with the training types, or None if its stored values will do."""
    if isinstance(dataset, DatasetList):
        columns = [*dataset.columns, *training_columns]
        return concatenate_logs(
            {p.id: load_as_trained(database, p, columns) for p in dataset.parts}
        )
    if not (types := find_type_overrides(dataset.columns, training_columns)):
        return None
    with create_locked_path("upload") as path:
        if (source := restore_source(database, dataset, path)) is None:
            return None
        table = read_table(path, source.name, source.content_type, source.options.add_types(types))
    return table if table.frame.height == dataset.rows else None


def load_as_trained(
    database: Database, dataset: Dataset, training_columns: Sequence[Column | Feature]
) -> Table:
    table = reread_as_trained(database, dataset, training_columns)
    return table or datasets.load_table(database, dataset)


def retype_stored_values(database: Database, dataset: Dataset, options: ReadOptions) -> Table:
    """For a dataset with no file: convert the columns in `options.types` from their values."""
    types, names = options.parse_types(), [column.name for column in dataset.columns]
    if not types:
        raise InvalidInput("no_source_file", f"{_NO_FILE}, so only its 'types' can change.")
    for name in types.keys() - set(names):
        detail = f"'types' names '{name}', which is not a column.{suggest_name(name, names)}"
        raise InvalidInput("unknown_column", detail)
    table, notes = datasets.load_table(database, dataset), Notes()
    notes.add(f"{_NO_FILE}. Its stored values were converted, so missing cells stay missing.")
    changed = infer_table(RawTable(table.frame[list(types)], notes), options)
    columns = [changed.get_column(c.name) if c.name in types else c for c in table.columns]
    return Table(table.frame.with_columns(changed.frame), columns, changed.notes)
