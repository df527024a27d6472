"""The part of a request that its shadow version reads, which is queued until it is scored."""

from collections.abc import Iterator
from typing import Any

import msgspec
import polars as pl

from neurode.data.conforming import conform_request
from neurode.data.json_chunks import split_array
from neurode.data.parsing.text import clean_name
from neurode.data.prepare.filtering import list_filter_only_columns
from neurode.data.row_sources import CsvRows, RowSource, TensorRows
from neurode.data.schema import Schema
from neurode.errors import InvalidInput, NeurodeError
from neurode.monitoring.log_entries import CountedSources, NewEntries
from neurode.store import prediction_log, shadow_queue
from neurode.store.database import Connection
from neurode.store.versions import Version

# Values stay raw, so that one which only the shadow version reads cannot fail the request.
_decode_records = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode
_decode_record = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode


def build_queued_rows(
    shadow: Version, served_schema: Schema, sources: CountedSources, entries: NewEntries
) -> Iterator[dict[str, Any]]:
    """Yield a row of `shadow_queue` for each of `entries`, which were built from `sources`."""
    start, origin = 0, {"model": shadow.model, "version": shadow.version}
    for source, row_count in sources:
        served, failure = entries[start : start + row_count], None
        try:
            records = _select_columns(shadow.input_schema, served_schema, source, served)
            rows = list(map(_encode, records))
        except InvalidInput as error:
            rows, failure = [b"{}"] * row_count, describe_error(error)
        for entry, row in zip(served, rows, strict=True):
            yield origin | {"entry": entry["id"], "row": row, "error": failure}
        start += row_count


def describe_error(error: NeurodeError) -> dict[str, str]:
    return {"code": error.code, "detail": error.detail}


def _select_columns(
    schema: Schema, served_schema: Schema, source: RowSource, entries: NewEntries
) -> Iterator[dict[str, Any]]:
    """A column that the request lacks stays absent, which is an error and not a missing value."""
    names = [column.name for column in schema.get_columns(targets=False)]
    names += list_filter_only_columns(schema)
    if isinstance(source, CsvRows):
        parsed = source.parse_rows(served_schema)
        frame = conform_request(parsed.frame, parsed.units, schema, targets=False)
        present = pl.DataFrame([frame[name] for name in names if name in frame])
        yield from present.iter_rows(named=True) if present.width else [{}] * len(entries)
    elif isinstance(source, TensorRows):
        # A matrix has no column names, so the served version's inputs supply them.
        unread = [name for name in names if name not in entries[0]["inputs"]]
        columns = {name: source.read_optional_column(name, len(entries)) for name in unread}
        columns = {n: values for n, values in columns.items() if values.count(None) < len(values)}
        for index, entry in enumerate(entries):
            yield entry["inputs"] | {name: values[index] for name, values in columns.items()}
    else:
        expected = set(names)
        for records in map(_decode_records, split_array(source)):
            for record in records:
                if not expected <= record.keys():
                    record |= {clean_name(key): value for key, value in record.items()} | record
                yield {name: record[name] for name in names if name in record}


def find_shadow_inputs(connection: Connection, entry_ids: list[str]) -> dict[str, dict[str, Any]]:
    """Return the columns that the shadow version reads, scored or not, by served entry's id."""
    queued = shadow_queue.find_rows(connection, entry_ids)
    inputs = {entry_id: _decode_record(row) for entry_id, row in queued.items()}
    return inputs | prediction_log.find_shadow_inputs(connection, entry_ids)
