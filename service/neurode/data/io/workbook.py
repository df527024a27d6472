"""Reading Excel and OpenDocument workbooks.

Calamine allocates every cell of a sheet's bounding box, and copies a shared string into each cell
that uses it. Only the process's memory limit bounds those allocations.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from itertools import batched
from typing import Any

import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    PasswordError,
    SheetVisibleEnum,
)

from neurode.data.io.layout import extract_table
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import (
    Notes,
    RawTable,
    build_format_error,
    build_no_rows_error,
    check_decompressed_size,
    check_shape,
)
from neurode.data.io.xlsx_formulas import find_unevaluated_formulas
from neurode.data.parsing.text import quote_value, quote_values
from neurode.errors import InvalidInput, TooLarge

_FORMAT_NAME = "an Excel or OpenDocument workbook without a password"
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")
_BATCH_ROW_COUNT = 1000
_SERIAL_EPOCH = datetime(1899, 12, 31)
_MAX_SERIAL_DURATION = date(1900, 2, 28)


def read_workbook(data: bytes, options: ReadOptions) -> RawTable:
    notes = Notes()
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
            name = _select_sheet(workbook, options.sheet, notes)
            try:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            except MergedCellsNotSupported:  # OpenDocument
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows = _read_rows(sheet)
    except (CalamineError, OSError, OverflowError, ValueError) as error:
        if isinstance(error, PasswordError) or _ENCRYPTED_STREAM_NAME in data:
            detail = "The workbook is protected by a password. Save a copy without one."
            raise InvalidInput("unreadable_file", detail) from None
        if str(error).startswith("Cell limit exceeded"):
            detail = f"A sheet's used range is too large ({error}). Delete any stray cells."
            raise TooLarge("out_of_memory", detail) from None
        raise build_format_error(_FORMAT_NAME, error) from None
    except BaseException as error:
        # Calamine panics on an impossible cell address. The exception's class is not importable.
        if type(error).__name__ != "PanicException":
            raise
        raise build_format_error(_FORMAT_NAME, error) from None
    _clear_unevaluated_formulas(rows, data, sheet, notes)
    _fill_merged_cells(rows, sheet)
    columns = enumerate(zip(*rows, strict=True))
    grid = pl.DataFrame([pl.Series(str(i), _format_cells(c), pl.String) for i, c in columns])
    check_decompressed_size(grid.estimated_size())
    return extract_table(grid, options, notes)


def _select_sheet(workbook: CalamineWorkbook, requested: str | None, notes: Notes) -> str:
    names = workbook.sheet_names
    if requested is not None:
        names_by_key = {str(number): name for number, name in enumerate(names, 1)}
        names_by_key |= {name.casefold(): name for name in names}
        if requested.casefold() not in names_by_key:
            choices = quote_values(names, 20)
            detail = f"There is no sheet {quote_value(requested)}. Give one of {choices}."
            raise InvalidInput("unknown_sheet", detail)
        return names_by_key[requested.casefold()]
    if len(names) == 1:
        return names[0]
    widths = {}
    for metadata in workbook.sheets_metadata:
        if metadata.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            if sheet.height > 1:
                widths[metadata.name] = sheet.width
    candidates = [name for name, width in widths.items() if width > 1] or list(widths)
    if not candidates:
        raise build_no_rows_error()
    if len(candidates) > 1:
        detail = f"The workbook has tables on {quote_values(candidates, 20)}. Give 'sheet'."
        raise InvalidInput("ambiguous_sheet", detail)
    notes.add(f"Sheet {quote_value(candidates[0])} was read. To read another, give 'sheet'.")
    return candidates[0]


def _read_rows(sheet: CalamineSheet) -> list[list[Any]]:
    """Return the rows from the sheet's first row and first used column. An error cell is None."""
    rows: list[list[Any]] = []
    if sheet.start is None:
        return rows
    empty_count = 0
    for batch in batched(sheet.iter_rows(empty_as_none=True), _BATCH_ROW_COUNT, strict=False):
        empty_count += sum(row.count(None) for row in batch)
        check_shape(sheet.width, empty_count)
        rows += batch
    return rows


def _clear_unevaluated_formulas(
    rows: list[list[Any]], data: bytes, sheet: CalamineSheet, notes: Notes
) -> None:
    first_column = sheet.start[1] if sheet.start else 0
    cells = find_unevaluated_formulas(data, sheet.name)
    for cell in cells:
        if cell.row < len(rows) and 0 <= cell.column - first_column < sheet.width:
            rows[cell.row][cell.column - first_column] = None
    if cells:
        addresses = quote_values([cell.address for cell in cells])
        notes.add(
            f"The formulas in {addresses} have no stored value, so they were read as missing. "
            "To compute them, open the workbook in Excel or LibreOffice and save it."
        )


def _fill_merged_cells(rows: list[list[Any]], sheet: CalamineSheet) -> None:
    """Only the first cell of a merged range stores the value, which applies to each of its rows."""
    first_column = sheet.start[1] if sheet.start else 0
    with suppress(MergedCellsNotSupported):
        ends_by_column: dict[int, int] = {}
        for (top, left), (bottom, _) in sorted(sheet.merged_cell_ranges):
            column = left - first_column
            if 0 <= column < sheet.width and ends_by_column.get(column, -1) < top < len(rows):
                ends_by_column[column] = bottom  # a range that overlaps this one is invalid
                for row in rows[top + 1 : bottom + 1]:
                    row[column] = rows[top][column] if row[column] is None else row[column]


def _format_cells(cells: Sequence[Any]) -> list[str | None]:
    types = set(map(type, cells))
    if datetime in types or {date, time} <= types:
        # With the format h:mm, a duration of a day or more is a date in January 1900.
        days = (c.toordinal() for c in cells if isinstance(c, date))
        if max(days) <= _MAX_SERIAL_DURATION.toordinal():
            cells = [_convert_to_duration(c) if isinstance(c, date) else c for c in cells]
    return list(map(_format_cell, cells))


def _convert_to_duration(day: date) -> timedelta:
    return datetime.fromisoformat(day.isoformat()) - _SERIAL_EPOCH


def _format_cell(cell: Any) -> str | None:
    match cell:
        case float():
            return repr(cell).removesuffix(".0")
        case str() | None:
            return cell
        case bool():
            return str(cell).lower()
        case timedelta():
            minutes, rest = divmod(abs(cell), timedelta(minutes=1))
            seconds = f"{rest.total_seconds():09.6f}".removesuffix(".000000")
            return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds}"
        case _:
            return str(cell)
