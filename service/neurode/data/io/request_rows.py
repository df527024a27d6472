"""Reading a request's CSV body, whose predictions the caller must be able to match to its rows.

A row's index counts the lines below the header that are not blank, from 0.
"""

from dataclasses import dataclass

import polars as pl

from neurode.data.io.delimited import parse_text
from neurode.data.io.label_rows import find_empty_rows
from neurode.data.io.layout import drop_redundant_columns, select_data_rows
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import Notes
from neurode.data.parsing.text import quote_values
from neurode.errors import InvalidInput


@dataclass(frozen=True)
class RequestRows:
    frame: pl.DataFrame
    """The data rows, as strings."""
    units: dict[str, str]
    """The unit that the header states for each column, or an empty string."""
    skipped_rows: list[int]
    """The indices of the rows that are not data."""
    row_indices: list[int] | None
    """The index of each row of `frame`. None if no row was skipped, or if channels were aligned."""


def read_request_rows(data: bytes, options: ReadOptions, *, skip_non_data: bool) -> RequestRows:
    """A row that an upload would drop is skipped if `skip_non_data`, and otherwise rejected."""
    notes = Notes()
    frames, header, _ = parse_text(data, options, notes, is_request=False)
    frame, skipped_rows, row_indices = pl.concat(frames), [], None
    units = dict(zip(frame.columns, header.units, strict=True))
    kept, indices = select_data_rows(frame, header, notes)
    if kept.height < frame.height or notes.to_list():
        is_kept = pl.int_range(frame.height, eager=True).is_in(indices.implode())
        is_kept = is_kept.filter(~find_empty_rows(frame))
        # Only this second parse omits blank lines, and keeps a first row of unknown units.
        frames, request_header, _ = parse_text(data, options, Notes(), is_request=True)
        frame = pl.concat(frames)
        if request_header.first_row != header.first_row:
            raise _build_non_data_error(frame, 0)
        is_empty = find_empty_rows(frame)
        is_data = (~is_empty).scatter((~is_empty).arg_true(), is_kept)
        if not skip_non_data and not is_data.all():
            raise _build_non_data_error(frame, (~is_data).arg_true()[0])
        if not header.time_columns:
            is_data |= _find_empty_data_rows(is_empty, is_data)
        frame, skipped_rows = frame.filter(is_data), (~is_data).arg_true().to_list()
        row_indices = is_data.arg_true().to_list() if skipped_rows else None
    if header.time_columns:
        aligned = drop_redundant_columns(frame, header, Notes()).cast(pl.String)
        frame, row_indices = aligned, row_indices if aligned.height == frame.height else None
    return RequestRows(frame, units, skipped_rows, row_indices)


def _find_empty_data_rows(is_empty: pl.Series, is_data: pl.Series) -> pl.Series:
    """Mask the empty rows with data below and no other skipped row adjacent. They are how CSV
    writers store a row whose values are all missing."""
    filled = is_data.set(is_empty, None)
    has_data_above = filled.forward_fill().fill_null(True)
    return is_empty & has_data_above & filled.backward_fill().fill_null(False)


def _build_non_data_error(frame: pl.DataFrame, row: int) -> InvalidInput:
    return InvalidInput(
        "bad_rows",
        f"Row {row} ({quote_values([cell or '' for cell in frame.row(row)])}) is not data: it "
        "is empty or holds units, totals, a footnote or the header. Remove it, or if it is "
        "data, send the rows as JSON.",
    )
