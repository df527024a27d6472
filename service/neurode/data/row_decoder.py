"""The one decoder from a request's rows, in any format, to the arrays that a model reads."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import polars as pl

from neurode.arrays import F64, Ints
from neurode.data.batch import UNSEEN, Batch, concatenate_batches
from neurode.data.binding import bind_frame
from neurode.data.coercion import reject_cells
from neurode.data.conforming import conform_request
from neurode.data.io.plain_csv import PlainCsv
from neurode.data.io.request_rows import RequestRows
from neurode.data.io.units import parse_name_unit
from neurode.data.json_chunks import check_json_depth, iterate_slices, split_array
from neurode.data.parsing.categories import format_cell
from neurode.data.parsing.numbers import format_without_decimal_mark
from neurode.data.row_sources import (
    CsvRows,
    JsonRows,
    RowSource,
    TensorRows,
    canonicalize_rows,
    read_json_columns,
)
from neurode.data.scalar_rows import (
    CompleteBatch,
    ScalarRowReader,
    count_min_row_bytes,
    create_scalar_reader,
)
from neurode.data.schema import Feature, Schema
from neurode.errors import BadCell, InvalidInput
from neurode.kernels.unknown_inputs import mask_unknown_inputs

_CHUNK_BYTES = 2**19
_UNSEEN_MESSAGE = "Training never saw this category, so the answer is less certain."
_MISSING_MESSAGE = "Training had no missing value here, so the answer is less certain."
_GAP_MESSAGE = "In training, a gap here held the last value. Send that value instead of null."


class RowDecoder:
    """Tries the `ScalarRowReader` fast path, and falls back to `coerce_to_schema`."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._columns = schema.get_columns(targets=False)
        self.column_count = len(self._columns)
        self.min_row_bytes = count_min_row_bytes(self._columns)
        self._feature_reader = create_scalar_reader(schema, targets=False)
        self._is_numeric = all(column.type == "number" for column in self._columns)
        self._has_training_units = all(
            parse_name_unit(column.name) in ("", column.unit) for column in schema.get_columns(True)
        )
        self._filled_inputs = [i for i, c in enumerate(self._columns) if c.spelling.forward_fill]
        self._unseen_codes = list_unseen_codes(schema)
        self._may_be_missing = np.array([each.missing for each in schema.inputs], bool)
        # A row to learn needs only one of several targets, unless a window reads them.
        has_partial_targets = len(schema.targets) > 1 and schema.window is None
        self._optional_targets = schema.targets if has_partial_targets else []

    @cached_property
    def _example_reader(self) -> ScalarRowReader | None:
        return create_scalar_reader(self.schema, targets=True)

    def decode_rows(self, source: RowSource, *, targets: bool) -> Batch:
        reader = self._example_reader if targets else self._feature_reader
        if isinstance(source, CsvRows):
            batch = reader and source.plain and self._read_plain_csv(reader, source.plain)
            return batch or self._decode_csv(source.parse_rows(self.schema), targets=targets)
        if isinstance(source, TensorRows):
            assert not targets
            return self._decode_tensors(source)
        if reader and (batch := _read_json(reader, source)):
            return batch
        check_json_depth(bytes(source), outer_depth=1)
        columns = self.schema.get_columns(targets)
        optional = self._optional_targets if targets else []
        values = read_json_columns(source, [column.name for column in columns], optional)
        return self._decode_frame(build_frame(columns, values), targets=targets)

    def decode_all(self, sources: list[RowSource]) -> tuple[Batch, list[int]]:
        """Decode small requests for a row-wise model into one batch. Also return row counts."""
        arrays = [source for source in sources if isinstance(source, msgspec.Raw)]
        reader = self._feature_reader
        if reader and len(arrays) == len(sources) and (result := reader.read_arrays(arrays)):
            return result
        batches = [self.decode_rows(source, targets=False) for source in sources]
        return _merge_batches(batches), list(map(len, batches))

    def _read_plain_csv(self, reader: ScalarRowReader, plain: PlainCsv) -> Batch | None:
        """Return None if `_decode_csv` may skip a row, convert a unit or fill a gap."""
        batch = self._has_training_units and _read_tuples(reader, plain.names, plain.rows)
        if not batch or (type(batch) is CompleteBatch and self.column_count > 1):
            return batch or None
        is_unknown = np.isnan(batch.features) | (batch.features == UNSEEN)
        # Empty rows, remarks and footnotes have at most one cell that is a valid input.
        has_data = is_unknown.sum(axis=1).max() <= self.column_count - 2
        has_gaps = self._filled_inputs and is_unknown[:, self._filled_inputs].any()
        return batch if has_data and not has_gaps else None

    def _decode_csv(self, rows: RequestRows, *, targets: bool) -> Batch:
        """Errors count the skipped rows too."""
        try:
            frame = conform_request(rows.frame, rows.units, self.schema, targets=targets)
            return self._decode_frame(frame, targets=targets)
        except InvalidInput as error:
            if rows.row_indices is None:
                raise
            cells = [replace(cell, row=rows.row_indices[cell.row]) for cell in error.cells]
            if error.code == "bad_cells":
                reject_cells(cells)
            raise InvalidInput(error.code, error.detail, cells) from None

    def _decode_tensors(self, source: TensorRows) -> Batch:
        width, reader = self.column_count, self._feature_reader
        if reader and self._is_numeric and (matrix := source.read_matrix(width)) is not None:
            reader.mask_missing_codes(matrix)
            return Batch(matrix)
        values = source.read_columns(self._columns)
        batches = []
        for part in iterate_slices(len(values[0]), width):
            rows = zip(*[column[part] for column in values], strict=True)
            if not (reader and (batch := _read_tuples(reader, reader.names, rows))):
                break
            batches.append(batch)
        if batches and sum(map(len, batches)) == len(values[0]):
            return _merge_batches(batches)
        return self._decode_frame(build_frame(self._columns, values), targets=False)

    def _decode_frame(self, frame: pl.DataFrame, *, targets: bool) -> Batch:
        if frame.is_empty():
            raise InvalidInput("no_rows", "The request has no rows. Send at least one.")
        if targets:
            absent = [name for name in self._optional_targets if name not in frame]
            frame = frame.with_columns(pl.lit(None, pl.Float64).alias(name) for name in absent)
        return self._bind_frame(frame, targets=targets)

    def _bind_frame(self, frame: pl.DataFrame, *, targets: bool) -> Batch:
        return bind_frame(self.schema, frame, targets=targets)

    def find_warnings(self, batch: Batch) -> dict[int, list[dict[str, str]]]:
        """Report unseen categories and unexpected missing values, by index in the response."""
        if type(batch) is CompleteBatch:
            return {}
        schema, features, mask = self.schema, batch.features, np.empty(batch.features.shape, bool)
        if not mask_unknown_inputs(features, self._unseen_codes, self._may_be_missing, mask):
            return {}
        rows, inputs = mask.nonzero()
        indices = self.locate_predictions(batch, rows)
        warnings: dict[int, list[dict[str, str]]] = {}
        for index, input_index, is_new in zip(
            indices.tolist(), inputs.tolist(), (features[mask] == UNSEEN).tolist(), strict=True
        ):
            feature = schema.features[schema.sources[input_index]]
            missing_message = _GAP_MESSAGE if feature.spelling.forward_fill else _MISSING_MESSAGE
            warning = {
                "column": feature.name,
                "code": "unseen_category" if is_new else "missing_value",
                "message": _UNSEEN_MESSAGE if is_new else missing_message,
            }
            if warning not in warnings.setdefault(index, []):
                warnings[index].append(warning)
        return warnings

    def locate_predictions(self, batch: Batch, rows: Ints) -> Ints:
        """Return the index in the response of the prediction that each of `rows` belongs to."""
        if self.schema.predicts_per == "sequence":
            return np.searchsorted(batch.offsets, rows, side="right") - 1
        if batch.source_indices is None:
            return rows
        return np.argsort(np.argsort(batch.source_indices, stable=True))[rows]


def list_unseen_codes(schema: Schema) -> F64:
    """[inputs]: `UNSEEN` for a category, and otherwise NaN, which equals nothing."""
    return np.array([UNSEEN if each.type == "category" else np.nan for each in schema.inputs])


def warm_up_decoder() -> None:
    decoder = RowDecoder(Schema(features=[Feature(name="x", type="number")], task="unsupervised"))
    decoder.find_warnings(decoder.decode_rows(b'[{"x": null}]', targets=False))


def _read_json(reader: ScalarRowReader, rows: JsonRows) -> Batch | None:
    """A chunk bounds the reader's memory, and the time for which it holds the GIL."""
    batches = []
    for chunk in split_array(rows, _CHUNK_BYTES):
        if (result := reader.read_arrays([chunk])) is None:
            check_json_depth(bytes(chunk), outer_depth=1)
            result = reader.read_arrays([canonicalize_rows(chunk)], is_canonical=True)
        if result is None:
            return None
        batches.append(result[0])
    return _merge_batches(batches)


def _read_tuples(
    reader: ScalarRowReader, names: list[str], rows: Iterable[Sequence[Any]]
) -> Batch | None:
    records = list(map(dict, map(zip, repeat(names), rows)))
    result = reader.read_arrays([msgspec.json.encode(records)], is_canonical=True)
    return result[0] if result else None


def _merge_batches(batches: list[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else concatenate_batches(batches)


def build_frame(columns: list[Feature], values: list[list[Any]]) -> pl.DataFrame:
    """Empties `values`, so that each column's objects are freed once its series is built."""
    series = []
    for column in columns:
        cells = values.pop(0)
        if not {list, dict}.isdisjoint(map(type, cells)):
            message = "A value must be a number or a string, not an array or an object."
            rows = [row for row, cell in enumerate(cells) if isinstance(cell, list | dict)]
            reject_cells([BadCell(row, column.name, message) for row in rows])
        series.append(build_series(column.name, cells, is_number=column.type == "number"))
    return pl.DataFrame(series)


def build_series(name: str, values: list[Any], *, is_number: bool) -> pl.Series:
    """Convert JSON scalars to a numeric or string series for `coerce_to_schema`."""
    types = set(map(type, values)) - {type(None)}
    if is_number and types <= {int, float} and all(abs(value or 0) < 2**63 for value in values):
        return pl.Series(name, values, pl.Float64 if float in types else pl.Int64)
    if is_number:
        values = [
            format_without_decimal_mark(value) if type(value) is float else value
            for value in values
        ]
    texts = [None if each is None else format_cell(each) for each in values]
    return pl.Series(name, texts, pl.String)
