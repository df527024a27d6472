"""The input and output files of `neurode predict`, `neurode learn` and `neurode label`."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import ValidationError

from neurode.cli.session import Session
from neurode.data.coercion import require_columns
from neurode.data.conforming import conform_table, find_type_overrides
from neurode.data.csv_output import encode_csv
from neurode.data.io import ReadOptions, read_table
from neurode.data.parsing.categories import format_cell
from neurode.data.prepare.rows import list_required_columns
from neurode.data.schema import Feature, Schema
from neurode.data.table import Table
from neurode.errors import Forbidden, InvalidInput

_LABELS_PER_REQUEST = 10_000
_AMBIGUITIES = {
    "ambiguous_date": ("date_order", "date"),
    "ambiguous_decimal": ("decimal", "number"),
}
"""By error code: the read option that resolves the ambiguity, and the column type it concerns."""


def read_rows(
    session: Session, file: Path, options: dict[str, str], model: str, version: str | None
) -> pl.DataFrame:
    """Read `file` as an upload, then conform it to the model's training file."""
    read_options = _parse_read_options(options)
    schema = Schema(features=[], task="unsupervised")
    with suppress(Forbidden):  # a key that may predict but not read
        schema = Schema.model_validate(session.client.version(model, version)["input_schema"])
    table = _read_as_trained(file, read_options, schema.raw_columns)
    conformed = conform_table(table, schema)
    session.print_notes(*table.notes, *conformed.notes)
    return conformed.frame


def read_labels(
    session: Session, file: Path, options: dict[str, str], model: str
) -> Iterator[tuple[dict[str, Any], ...]]:
    """Yield the labels of each request. A row with no outcome yet is skipped."""
    reference = session.client.model(model)["reference_column"]
    schema = Schema.model_validate(session.client.version(model)["input_schema"])
    if not schema.targets:
        raise InvalidInput("no_target", "An unsupervised model has no target to label.")
    keys = [Feature(name=name, type="category") for name in (reference, "id")]
    table = _read_as_trained(file, _parse_read_options(options), keys + schema.written)
    frame = conform_table(table, schema.replace_features([])).frame
    field, key = (
        ("id", "id") if "id" in frame and reference not in frame else ("reference", reference)
    )
    target_schema = schema.replace_features([]).omit_steps("resample")
    names = list_required_columns(target_schema, frame.columns, targets=True)
    require_columns([key, *names], frame.columns)
    frame = frame.filter(pl.any_horizontal(frame[name].is_not_null() for name in names))
    rows = zip(frame[key], frame[names].iter_rows(named=True), strict=True)
    labels = (
        {field: None if value is None else format_cell(value), "target": target}
        for value, target in rows
    )
    return batched(labels, _LABELS_PER_REQUEST, strict=False)


def _parse_read_options(options: dict[str, str]) -> ReadOptions:
    try:
        return ReadOptions.model_validate(options)
    except ValidationError as error:
        first = error.errors()[0]
        detail = f"--read {first['loc'][0]}={first['input']}: {first['msg']}."
        raise InvalidInput("invalid_request", detail) from None


def _read_as_trained(file: Path, options: ReadOptions, features: list[Feature]) -> Table:
    """`features` resolve ambiguous dates and decimals, and override inferred types."""
    try:
        table = read_table(file, file.name, options=options)
    except InvalidInput as error:
        option, column_type = _AMBIGUITIES.get(error.code, (None, None))
        if option is None or getattr(options, option):
            raise
        formats = {getattr(each.spelling, option) for each in features if each.type == column_type}
        if len(formats) != 1 or None in formats:
            raise
        return _read_as_trained(file, options.model_copy(update={option: formats.pop()}), features)
    types = find_type_overrides(table.columns, features)
    return read_table(file, file.name, options=options.add_types(types)) if types else table


def write_rows(frame: pl.DataFrame, file: Path, extension: str) -> None:
    match extension:
        case ".parquet":
            frame.write_parquet(file)
        case ".json":
            frame.write_json(file)
        case _:
            file.write_bytes(encode_csv(frame, header=True))
