"""Building prediction log entries from the rows of requests."""

import math
from datetime import datetime, timedelta
from typing import Any

import msgspec

from neurode.data.batch import Batch
from neurode.data.coercion import reject_cells
from neurode.data.parsing.categories import format_cell
from neurode.data.prepare.filtering import list_filter_only_columns
from neurode.data.row_sources import RowSource, read_raw_columns
from neurode.data.schema import Feature, Schema
from neurode.errors import BadCell, TooLarge
from neurode.registry.model_format import ServableModel
from neurode.registry.model_settings import check_loggable
from neurode.store.models import ModelRecord
from neurode.store.prediction_log import generate_entry_id

NewEntries = list[dict[str, Any]]
CountedSources = list[tuple[RowSource, int]]
"""The rows of consecutive requests, each with its row count."""

MAX_REFERENCE_LENGTH = 200
MAX_EXPLAINED_ROWS = 50
"""The entries of a larger request are *bulk*: a listing omits their deferred reasons."""
_MAX_LOGGED_ROWS = 50_000  # they are one transaction, which blocks other writers
_EPOCH = datetime(1970, 1, 1)


def build_entries(
    model: ModelRecord, servable: ServableModel, sources: CountedSources, rows: Batch
) -> NewEntries:
    """Build an entry, without its prediction, for each of `rows`, as decoded from `sources`."""
    schema, version = servable.model.schema, servable.version.record.version
    check_loggable(schema, version)
    if len(rows) > _MAX_LOGGED_ROWS:
        detail = f"A logged model takes at most {_MAX_LOGGED_ROWS:,} rows, got {len(rows):,}."
        raise TooLarge("limit_exceeded", f"{detail} Split the request.")
    inputs, raw = read_inputs(schema, sources, rows, [model.reference_column, *model.audit_columns])
    references = _parse_texts(model.reference_column, raw[model.reference_column])
    audit = {name: _parse_audit_values(name, raw[name]) for name in model.audit_columns}
    is_bulk = [count > MAX_EXPLAINED_ROWS for _, count in sources for _ in range(count)]
    return [
        {
            "id": generate_entry_id(),
            "model": model.name,
            "version": version,
            "revision": servable.revision,
            "reference": references[index],
            "inputs": row,
            "audit": {name: values[index] for name, values in audit.items()} or None,
            "is_bulk": is_bulk[index],
        }
        for index, row in enumerate(inputs)
    ]


def read_inputs(
    schema: Schema, sources: CountedSources, rows: Batch, extra_names: list[str]
) -> tuple[list[dict[str, Any]], dict[str, list[Any]]]:
    """Return each row's `inputs`, and uncoerced columns that include `extra_names`."""
    # Categories are logged as sent, since an unseen one has no code.
    categories = [feature.name for feature in schema.features if feature.type == "category"]
    optional = list_filter_only_columns(schema)
    raw: dict[str, list[Any]] = {name: [] for name in extra_names + categories + optional}
    for source, row_count in _merge_json_sources(sources):
        parts = read_raw_columns(source, schema, list(raw), row_count)
        for values, part in zip(raw.values(), parts, strict=True):
            values += part
    columns = [
        raw[feature.name]
        if feature.type == "category"
        else [_format_value(feature, v) for v in values]
        for feature, values in zip(schema.features, rows.features.T.tolist(), strict=True)
    ]
    names = schema.feature_names
    inputs = [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
    for name in optional:  # retraining applies the filter again
        for row, cell in zip(inputs, raw[name], strict=True):
            if cell is not None and name not in schema.targets:
                row[name] = cell
    return inputs, raw


def _merge_json_sources(sources: CountedSources) -> CountedSources:
    """Most of the cost of reading a small request is fixed, so a batch pays it once."""
    arrays = [source for source, _ in sources if isinstance(source, msgspec.Raw)]
    if len(sources) == 1 or len(arrays) < len(sources):
        return sources
    merged = b"[%b]" % b",".join([bytes(array).strip()[1:-1] for array in arrays])
    return [(merged, sum(row_count for _, row_count in sources))]


def _format_value(feature: Feature, value: float) -> float | str | None:
    """Log the parsed number or date, since text such as 1,234 is ambiguous outside its request."""
    if math.isnan(value):
        return None
    if feature.type == "date":
        timestamp = _EPOCH + timedelta(milliseconds=round(value * 86_400_000))
        return timestamp.isoformat().removesuffix("T00:00:00")
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _parse_texts(column: str, values: list[Any]) -> list[str | None]:
    texts = [None if value is None else normalize_reference(value) or None for value in values]
    message = f"The value must be a number, or at most {MAX_REFERENCE_LENGTH} non-NUL characters."
    reject_cells(
        [
            BadCell(row, column, message)
            for row, (value, text) in enumerate(zip(values, texts, strict=True))
            if text
            and (isinstance(value, list | dict) or len(text) > MAX_REFERENCE_LENGTH or "\0" in text)
        ]
    )
    return texts


def _parse_audit_values(column: str, values: list[Any]) -> list[Any]:
    """Text is trimmed, and other scalars keep their JSON type."""
    pairs = zip(values, _parse_texts(column, values), strict=True)
    return [text if isinstance(value, str) else value for value, text in pairs]


def normalize_reference(value: object) -> str:
    """Normalise a reference, so that 17 in JSON equals 17 in CSV."""
    return format_cell(value).strip()
