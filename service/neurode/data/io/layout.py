"""Separating a table's data from the rows and columns among it that are not data."""

import re
from functools import partial

import polars as pl

from neurode.data.io.column_names import clean_names
from neurode.data.io.header import SAMPLE_ROW_COUNT, Header, detect_header
from neurode.data.io.label_rows import (
    find_empty_rows,
    find_marker_lines,
    find_repeated_headers,
    reject_second_table,
)
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import Notes, RawTable, build_no_rows_error
from neurode.data.io.sample_rows import is_value
from neurode.data.io.time_alignment import merge_time_columns
from neurode.data.parsing.text import quote_value

_TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)
_MAX_FOOTER_ROWS = 10


def extract_table(grid: pl.DataFrame, options: ReadOptions, notes: Notes) -> RawTable:
    """Return the table in `grid`, which holds a whole sheet as strings."""
    sample = grid.head(SAMPLE_ROW_COUNT + (options.skip_rows or 0)).fill_null("").rows()
    header = detect_header(sample, options, notes)
    body = grid[header.first_row :, : len(header.names)]
    body.columns = clean_names(header.names, notes)
    units = dict(zip(body.columns, header.units, strict=True))
    return RawTable(drop_non_data(body, header, notes), notes, units=units)


def drop_non_data(body: pl.DataFrame, header: Header, notes: Notes) -> pl.DataFrame:
    """Drop footers, empty rows, repeated headers, marker lines and redundant columns."""
    body, _ = select_data_rows(body, header, notes)
    return drop_redundant_columns(body, header, notes)


def select_data_rows(
    body: pl.DataFrame, header: Header, notes: Notes
) -> tuple[pl.DataFrame, pl.Series]:
    """Return the data rows, and their indices in `body`."""
    is_empty = find_empty_rows(body)
    end = _find_data_end(body, is_empty, notes)
    body, is_empty = body[:end], is_empty[:end]
    indices = (~is_empty).arg_true()
    if is_empty.any():
        notes.add(f"Empty rows were left out: {is_empty.sum():,}.")
        body = body.filter(~is_empty)
    for find_rows in (partial(find_repeated_headers, header=header), find_marker_lines):
        if rows := find_rows(body, notes=notes):
            is_kept = ~pl.int_range(body.height, eager=True).is_in(rows)
            body, indices = body.filter(is_kept), indices.filter(is_kept)
    if body.is_empty():
        raise build_no_rows_error()
    reject_second_table(body, header)
    return body, indices


def drop_redundant_columns(body: pl.DataFrame, header: Header, notes: Notes) -> pl.DataFrame:
    """Drop filler columns, and align the channels that have their own time columns."""
    time_names = [body.columns[column] for column in header.time_columns]
    body = _drop_filler_columns(body, header.names, notes)
    return merge_time_columns(body, time_names, notes) if time_names else body


def is_total_label(cell: str) -> bool:
    return _TOTAL_LABEL.fullmatch(cell.strip()) is not None


def _find_data_end(body: pl.DataFrame, is_empty: pl.Series, notes: Notes) -> int:
    """Return the index at which the trailing empty rows, totals and footnotes start."""
    indices = (~is_empty).arg_true()
    if len(indices) == 0:
        return 0
    end: int = indices[-1] + 1
    for index in reversed(indices[1:].tail(_MAX_FOOTER_ROWS).to_list()):
        cells = [(i, cell) for i, cell in enumerate(body.row(index)) if cell not in (None, "")]
        column, label = cells[0]
        if not isinstance(label, str) or is_value(label.strip()):
            break
        above = body.to_series(column)[:index].drop_nulls()
        is_total = is_total_label(label) and index > 1 and label not in above
        follows_gap = is_empty[max(index - 3, 0) : index].any()
        is_marked = follows_gap or label.startswith(("#", "```", "*"))
        is_footnote = (
            len(cells) == 1
            and column == 0
            and body.width > 1
            and (is_marked or all(is_value(cell.strip()) for cell in above.head(5)))
        )
        if not (is_total or is_footnote):
            break
        notes.add(f"The row below the table that starts with {quote_value(label)} was left out.")
        end = indices.filter(indices < index)[-1] + 1
    return end


def _drop_filler_columns(body: pl.DataFrame, header: list[str], notes: Notes) -> pl.DataFrame:
    """Drop the unnamed columns that are empty or hold row numbers."""
    for index, name in enumerate(body.columns):
        if header[index] not in ("", "Unnamed: 0"):
            continue
        if find_empty_rows(body[name].to_frame()).all():
            body = body.drop(name)
        elif index == 0 and any(header) and _is_row_index(body[name]):
            notes.add("The first column has no name and only numbers the rows, so it was left out.")
            body = body.drop(name)
        elif not header[index]:
            notes.add("the file gave no name.", name)
    return body


def _is_row_index(series: pl.Series) -> bool:
    numbers = series.cast(pl.String).cast(pl.Int64, strict=False)
    return numbers.null_count() == 0 and numbers[0] in (0, 1) and bool((numbers.diff() == 1).all())
