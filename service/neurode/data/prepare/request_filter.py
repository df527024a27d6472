"""The filter on the rows of a predict request, without the cost of building a frame."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from neurode.arrays import F64, Bools
from neurode.data.batch import UNSEEN, Batch
from neurode.data.coercion import coerce_to_schema
from neurode.data.prepare.filtering import find_excluded, list_filter_only_columns
from neurode.data.prepare.program import FILTER, Program, encode_series
from neurode.data.row_decoder import build_frame
from neurode.data.row_sources import RowSource, read_raw_columns
from neurode.data.schema import Feature, Schema

type ExclusionTest = Callable[[F64], Bools]
"""Maps `Batch.features` to [rows]: whether the filter excludes the row by its inputs alone."""


def build_exclusion_test(schema: Schema) -> ExclusionTest:
    if schema.prepare is None or schema.prepare.filter is None:
        return lambda inputs: np.zeros(len(inputs), bool)
    return RequestFilter(schema).find_excluded_inputs


class RequestFilter:
    """For a model that predicts each row alone."""

    def __init__(self, schema: Schema) -> None:
        assert schema.prepare is not None
        self._schema, self._optional_names = schema, list_filter_only_columns(schema)
        self._program = Program(schema.prepare, schema.prepare.columns, [FILTER])
        self._input_indices = {
            each.name: schema.sources.index(schema.feature_names.index(each.name))
            for each in self._program.sources
            if each.name not in self._optional_names
        }
        self._codes = {
            each.name: {text: float(code) for code, text in enumerate(each.categories)}
            for each in self._program.sources
        }

    def mark_rows(self, rows: Batch, sources: list[RowSource], counts: list[int]) -> Batch:
        """Return `rows`, which were decoded from `sources`, with their `skip_reasons`."""
        if not self._program.expressions or rows.skip_reasons is not None:
            return rows
        values = {name: rows.features[:, index] for name, index in self._input_indices.items()}
        # A category that the filter removed from the training rows is unseen in `rows`.
        unread = [
            each
            for each in self._program.sources
            if each.name not in values or (each.categories and UNSEEN in values[each.name])
        ]
        names, cells = [each.name for each in unread], [list[Any]() for _ in unread]
        for source, count in zip(sources, counts, strict=True) if unread else ():
            for index, part in enumerate(read_raw_columns(source, self._schema, names, count)):
                cells[index] += part
        for column, column_cells in zip(unread, cells, strict=True):
            read = self._encode_cells(column, column_cells)
            values[column.name] = np.fmax(read, values.get(column.name, np.nan))
        return replace(rows, skip_reasons=self._apply_filter(values, len(rows)).astype(np.int8))

    def find_excluded_inputs(self, inputs: F64) -> Bools:
        values = dict.fromkeys(self._optional_names, np.full(len(inputs), np.nan))
        values |= {name: inputs[:, index] for name, index in self._input_indices.items()}
        return self._apply_filter(values, len(inputs))

    def _apply_filter(self, sources: dict[str, F64], row_count: int) -> Bools:
        values = self._program.evaluate(sources, (row_count,))
        return find_excluded(self._program, values, self._optional_names)

    def _encode_cells(self, column: Feature, cells: list[Any]) -> F64:
        """Plain numbers and known categories skip Polars, which costs more than a prediction."""
        types, codes = set(map(type, cells)) - {type(None)}, self._codes[column.name]
        if types <= {str} and all(cell is None or cell in codes for cell in cells):
            return np.array(list(map(codes.get, cells)), np.float64)
        is_plain = column.type == "number" and types <= {int, float}
        if is_plain and all(abs(cell or 0) < 2**63 for cell in cells):
            missing = column.spelling.missing_codes
            return np.array([None if cell in missing else cell for cell in cells], np.float64)
        frame = coerce_to_schema(build_frame([column], [cells]), [column]).frame
        return encode_series(frame[column.name], column)
