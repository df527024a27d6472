"""Rows of words among a table's data: marker lines, repeated headers, and other tables' headers."""

import polars as pl

from neurode.data.io.header import Header
from neurode.data.io.raw_table import Notes
from neurode.data.io.sample_rows import Row, is_value, is_word
from neurode.data.parsing.text import list_distinct, quote_values
from neurode.errors import InvalidInput

_MAX_EXAMINED_ROWS = 200


def find_empty_rows(body: pl.DataFrame) -> pl.Series:
    is_empty = pl.repeat(True, body.height, eager=True)
    for series in sorted(body, key=lambda series: series.dtype == pl.String):  # cheapest first
        if series.dtype == pl.String:
            is_empty &= ~series.str.contains(r"\S").fill_null(False)
        else:
            is_empty &= series.is_null()
        if not is_empty.any():
            break
    return is_empty


def find_repeated_headers(body: pl.DataFrame, header: Header, notes: Notes) -> list[int]:
    """Concatenated files repeat the header, and may repeat the preamble above it."""
    indices: set[int] = set()
    # A row of numbers in the header may equal a data row.
    for row in (row for row in header.rows if row.words and body.width > 1):
        repeats = _find_equal_rows(body, row)
        indices.update(repeats)
        if row is header.rows[0]:
            for index in repeats[:_MAX_EXAMINED_ROWS]:
                indices.update(_find_repeated_preamble(body, header, index))
    if indices:
        notes.add(f"Rows that repeat the header were left out: {len(indices):,}.")
    return list(indices)


def _find_equal_rows(body: pl.DataFrame, row: Row) -> list[int]:
    columns = list(enumerate(body))
    if any(series.dtype != pl.String and column in row.words for column, series in columns):
        return []
    is_equal = pl.repeat(True, body.height, eager=True)
    for column, series in sorted(columns, key=lambda pair: pair[0] not in row.words):
        is_equal &= series.cast(pl.String).fill_null("").str.strip_chars() == row.get_cell(column)
        if not is_equal.any():
            break
    return is_equal.arg_true().to_list()


def _get_row(body: pl.DataFrame, index: int) -> Row:
    return Row(index, ["" if cell is None else str(cell) for cell in body.row(index)])


def _find_repeated_preamble(body: pl.DataFrame, header: Header, end: int) -> range:
    """Its dates and settings may have changed, but not which of its cells are filled."""
    indices = range(max(end - len(header.preamble), 0), end)
    for index, original in zip(indices, header.preamble, strict=False):
        row = _get_row(body, index)
        is_data = not row.words & header.value_columns and len(row.filled) > 1
        if row.filled != original.filled or (
            is_data and row.list_filled() != original.list_filled()
        ):
            return range(0)
    return indices


def find_marker_lines(body: pl.DataFrame, notes: Notes) -> list[int]:
    """Find the rows whose only cell is a remark in the first column, such as MARK 001."""
    first = body.to_series(0)
    if body.width < 2 or first.dtype != pl.String:
        return []
    is_alone = find_empty_rows(body[:, 1:])
    if not is_alone.any():
        return []
    others = first.filter(~is_alone).drop_nulls().head(_MAX_EXAMINED_ROWS).str.strip_chars()
    has_words = 2 * sum(map(is_word, others)) > len(others)
    markers = [
        cell
        for cell in list_distinct(first.filter(is_alone))
        if cell.startswith(("#", "[")) or not (has_words or is_value(cell.strip()))
        if is_word(cell.strip()) and cell.strip() not in others
    ]
    if not markers:
        return []
    notes.add(f"Lines with only a remark were left out: {quote_values(markers)}.")
    return (is_alone & first.is_in(markers)).arg_true().to_list()


def reject_second_table(body: pl.DataFrame, header: Header) -> None:
    """The rows below another header would be stored under the wrong names."""
    columns = header.value_columns
    texts = [s for i, s in enumerate(body) if i in columns and s.dtype == pl.String]
    if not header.rows or len(texts) < 3 or 2 * len(texts) <= len(columns):
        return
    indices = pl.int_range(body.height - 1, eager=True)
    for series in texts:
        cells = series.gather(indices)
        indices = indices.filter(~cells.str.contains(r"^\W*\d").fill_null(False))
    for index in indices.head(_MAX_EXAMINED_ROWS):
        row = _get_row(body, index)
        labels = {row.cells[column] for column in row.words & columns}
        if not row.values and len(labels) >= 3 and 2 * len(labels) > len(columns):
            raise InvalidInput(
                "several_tables",
                f"Row {index} below the header ({quote_values(row.list_filled())}) is the header "
                "of another table. Send each table in its own file, or give 'skip_rows' to read "
                "the last one.",
            )
