"""Reading JSON and JSON Lines, in the common layouts of exported tables."""

import json
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any

import polars as pl

from neurode.data.io.column_names import clean_names
from neurode.data.io.encoding import convert_to_utf8
from neurode.data.io.layout import extract_table
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import (
    Notes,
    RawTable,
    build_format_error,
    build_no_rows_error,
    check_shape,
)
from neurode.data.parsing.categories import format_cell
from neurode.errors import InvalidInput
from neurode.limits import check_limit, get_limits


def read_json(data: bytes, options: ReadOptions) -> RawTable:
    notes = Notes()
    try:
        text = convert_to_utf8(data, options.encoding, notes).decode("utf-8-sig")
        documents = list(_iter_documents(text))
        rows = _extract_rows(documents[0], notes) if len(documents) == 1 else documents
        if not rows:
            raise build_no_rows_error()
        if all(isinstance(row, list) for row in rows):
            return extract_table(_build_grid(rows), options, notes)
        return RawTable(_build_frame(rows, notes), notes)
    except RecursionError as error:
        _check_depth(get_limits().nesting + 1)
        raise build_format_error("JSON", error) from None
    except ValueError as error:
        raise build_format_error("JSON", error) from None


def _iter_documents(text: str) -> Iterator[Any]:
    # Unlike msgspec, the json module accepts the NaN that Python programs write.
    decoder, offset = json.JSONDecoder(), 0
    while offset < len(text):
        if text[offset].isspace():
            offset += 1
        else:
            document, offset = decoder.raw_decode(text, offset)
            yield document


def _extract_rows(document: Any, notes: Notes) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):
        return [document["columns"], *document["data"]]
    values = list(document.values())
    table_keys = [
        key
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(table_keys) == 1:
        if len(document) > 1:
            notes.add(f"The rows under '{table_keys[0]}' were read, and the other keys left out.")
        return list(document[table_keys[0]])
    if table_keys:
        detail = f"The JSON contains several tables ({', '.join(table_keys[:5])}). Send only one."
        raise InvalidInput("unreadable_file", detail)
    if all(isinstance(value, dict) and "0" in value for value in values):  # pandas' default layout
        values = [[value.get(key) for key in values[0]] for value in values]
    if all(isinstance(value, list) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [document]


def _build_grid(rows: list[list[Any]]) -> pl.DataFrame:
    width = max(map(len, rows))
    check_shape(width, len(rows) * width - sum(map(len, rows)))
    columns = enumerate(zip_longest(*rows))
    return pl.DataFrame([pl.Series(str(i), map(_format_cell, c), pl.String) for i, c in columns])


def _build_frame(rows: list[Any], notes: Notes) -> pl.DataFrame:
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            detail = f"Row {index} is not a JSON object. Send an object of column values per row."
            raise InvalidInput("unreadable_file", detail)
        if dict in map(type, row.values()):
            rows[index] = dict(_flatten_object(row, "", 1))
            notes.add("Nested objects became columns, with a dot between the names.")
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    check_shape(len(keys), len(rows) * len(keys) - sum(map(len, rows)))
    pairs = zip(clean_names(keys, notes), keys, strict=True)
    return pl.DataFrame([_build_series(name, [r.get(key) for r in rows]) for name, key in pairs])


def _flatten_object(row: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    _check_depth(depth)
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flatten_object(value, f"{prefix}{key}.", depth + 1)
        else:
            yield prefix + key, value


def _build_series(name: str, values: list[Any]) -> pl.Series:
    types = set(map(type, values)) - {type(None)}
    if types <= {int, float} and all(type(v) is not int or abs(v) < 2**63 for v in values):
        return pl.Series(name, values, dtype=pl.Int64 if types == {int} else pl.Float64)
    return pl.Series(name, values if types == {str} else map(_format_cell, values), dtype=pl.String)


def _format_cell(value: Any) -> str | None:
    if not isinstance(value, list | dict):
        return None if value is None else format_cell(value)
    level, depth = [value], 0
    while level:
        depth += 1
        _check_depth(depth)
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for item in chain.from_iterable(children) if isinstance(item, list | dict)]
    return json.dumps(value, ensure_ascii=False)


def _check_depth(depth: int) -> None:
    check_limit("nesting", depth, "The depth of the JSON")
