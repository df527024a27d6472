"""The fast path of `RowDecoder`: rows of numbers, categories and dates, without Polars.

A kernel reads plain numbers and known categories, and `cell_parsers` the other cells. The reader
never rejects input. It returns None, and `coerce_to_schema` then converts or rejects the rows.
"""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
import numpy as np

from neurode.arrays import F64, Ints
from neurode.data.batch import UNSEEN, Batch
from neurode.data.cell_parsers import create_cell_parser
from neurode.data.row_sources import JsonRows
from neurode.data.schema import Feature, Schema
from neurode.kernels.json_rows import (
    KEYS,
    MISSING,
    SEPARATOR,
    TERMINATOR,
    build_token_table,
    parse_rows,
)

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_MIN_CELL_BYTES = len(b'"":0,')


class CompleteBatch(Batch):
    """Has no missing value and no unseen category, so it needs no scan for warnings."""


def create_scalar_reader(schema: Schema, *, targets: bool) -> ScalarRowReader | None:
    """Return None unless a row's columns map one to one to its features and then its targets."""
    columns = schema.get_columns(targets)
    names = [feature.name for feature in schema.features] + (schema.targets if targets else [])
    is_supported = (
        names
        and not (schema.sequence or schema.window)
        and [column.name for column in columns] == names
        and all(column.type in ("number", "date") or column.categories for column in columns)
    )
    return ScalarRowReader(schema, columns) if is_supported else None


def count_min_row_bytes(columns: list[Feature]) -> int:
    """A lower bound on the size of a row as a JSON object."""
    return 1 + sum(len(column.name) + _MIN_CELL_BYTES for column in columns)


class ScalarRowReader:
    def __init__(self, schema: Schema, columns: list[Feature]) -> None:
        self.names = [column.name for column in columns]
        self._min_row_bytes = count_min_row_bytes(columns)
        self._feature_count, self._has_classes = len(schema.features), bool(schema.classes)
        self._parsers = list(map(create_cell_parser, columns))
        marks = [ord(each.spelling.decimal) * (each.type == "number") for each in columns]
        tokens = build_token_table(dict(self._iterate_tokens(columns)))
        self._kernel_arguments = *tokens, np.array(marks, np.int64)
        codes = [(i, code) for i, c in enumerate(columns) for code in c.spelling.missing_codes]
        self._code_columns = np.array([index for index, _ in codes], np.int64)
        self._missing_codes = np.array([code for _, code in codes])

    def read_arrays(
        self, arrays: Sequence[JsonRows], *, is_canonical: bool = False
    ) -> tuple[Batch, list[int]] | None:
        """Return `arrays` as one batch, and the row count of each. A result implies that they are
        valid JSON. Unless `is_canonical`, as `parse_rows` defines it, they are also not nested."""
        text, width = SEPARATOR.join([*arrays, TERMINATOR]), len(self.names)
        matrix = np.empty((len(text) // self._min_row_bytes, width))
        records = np.empty(len(arrays) + 3 * matrix.size, np.int64)
        array_count, deferred_count, has_unknown = parse_rows(
            text, is_canonical, *self._kernel_arguments, matrix, records
        )
        if array_count != len(arrays):
            return None
        row_counts = records[:array_count].tolist()
        matrix = matrix[: sum(row_counts)]
        if deferred_count:
            try:
                has_unknown |= self._parse_deferred(text, records[-3 * deferred_count :], matrix)
            except msgspec.DecodeError, ValueError, OverflowError, RecursionError:
                return None
        has_unknown |= self.mask_missing_codes(matrix)
        batch_type, feature_count = Batch if has_unknown else CompleteBatch, self._feature_count
        if width == feature_count:
            return batch_type(matrix), row_counts
        targets = matrix[:, feature_count:].copy()
        if np.isnan(targets).any() or (self._has_classes and UNSEEN in targets):
            return None
        return batch_type(matrix[:, :feature_count].copy(), targets), row_counts

    def mask_missing_codes(self, matrix: F64) -> bool:
        """Replace each column's missing codes with NaN, and return whether there were any."""
        if not len(self._missing_codes):
            return False
        rows, indices = (matrix.take(self._code_columns, axis=1) == self._missing_codes).nonzero()
        if len(rows):
            matrix[rows, self._code_columns[indices]] = np.nan
        return len(rows) > 0

    def _parse_deferred(self, text: bytes, records: Ints, matrix: F64) -> bool:
        """Write the cells of `records` to `matrix`. Return whether one may be missing or unseen."""
        parsers, cells, fields = self._parsers, matrix.ravel(), iter(records.tolist())
        values: dict[tuple[int, bytes], float] = {}
        for index, start, end in zip(fields, fields, fields, strict=True):
            key = column, token = index % len(parsers), text[start:end]
            if (value := values.get(key)) is None:
                value = values[key] = parsers[column](_decode(token))
            cells[index] = value
        return any(value == UNSEEN or math.isnan(value) for value in values.values())

    def _iterate_tokens(self, columns: list[Feature]) -> Iterator[tuple[tuple[int, bytes], int]]:
        """Yield the kernel's token table: the keys, and the parsers' results for usual cells."""
        for index, column in enumerate(columns):
            yield from (((KEYS, token), index) for token in _list_encodings(column.name))
            yield (index, b"null"), MISSING
            tokens = [b'""', b"true", b"false"] if column.categories else [b'""']
            for category in column.categories:
                tokens += _list_encodings(category)
                tokens += [category.encode()] if category.isdecimal() else []
            for token in tokens:
                with suppress(msgspec.DecodeError, ValueError):
                    value = self._parsers[index](_decode(token))
                    if value != UNSEEN:
                        yield (index, token), MISSING if math.isnan(value) else int(value)


def _list_encodings(text: str) -> list[bytes]:
    """Return `text` as a JSON string in UTF-8, and in ASCII."""
    return [_encode(text)] if text.isascii() else [_encode(text), json.dumps(text).encode()]
