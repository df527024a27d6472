"""The result of every format's reader, and the checks and errors that the readers share."""

from collections import defaultdict
from dataclasses import dataclass, field

import polars as pl

from neurode.data.parsing.text import quote_values
from neurode.data.table import ColumnType, DecimalMark
from neurode.errors import InvalidInput
from neurode.limits import check_limit

_MAX_NOTES = 100
_BYTES_PER_EMPTY_CELL = 32


class Notes:
    """Messages about changes made while reading. Columns with the same message are grouped."""

    def __init__(self) -> None:
        self._columns_by_note: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, note: str, column: str | None = None) -> None:
        self._columns_by_note[note] += [] if column is None else [column]

    def to_list(self) -> list[str]:
        notes = [
            f"{'Columns' if len(columns) > 1 else 'Column'} {quote_values(columns, 10)}: {note}"
            if columns
            else note
            for note, columns in self._columns_by_note.items()
        ]
        excess = len(notes) - _MAX_NOTES
        return notes if excess <= 0 else [*notes[:_MAX_NOTES], f"There are {excess:,} more notes."]


@dataclass(frozen=True)
class RawTable:
    """Named columns before type inference: strings, unless the reader already knows the dtype."""

    frame: pl.DataFrame
    notes: Notes
    ambiguous_marks: tuple[DecimalMark, ...] = ()
    """The marks that may be either a decimal mark or a thousands separator in this file."""
    types: dict[str, ColumnType] = field(default_factory=dict)
    """The column types that the format determines."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit that the file states for each column, or an empty string."""


def check_shape(column_count: int, empty_cell_count: int = 0) -> None:
    """A few bytes can describe a huge sparse table, so empty cells count towards the size limit."""
    check_limit("columns", column_count, f"A table of {column_count:,} columns")
    subject = (
        f"A table with {empty_cell_count:,} empty cells, at {_BYTES_PER_EMPTY_CELL} bytes each,"
    )
    check_limit("upload_bytes", empty_cell_count * _BYTES_PER_EMPTY_CELL, subject)


def check_decompressed_size(byte_count: float) -> None:
    check_limit("upload_bytes", int(byte_count), "The decompressed file")


def build_format_error(format_name: str, error: BaseException) -> InvalidInput:
    reason = str(error).strip().split("\n")[0][:200]
    return InvalidInput(
        "unreadable_file",
        f"The file cannot be read as {format_name} ({reason}). It may be truncated, or its "
        "extension may not match its format. Save it again, or correct 'name'.",
    )


def build_no_rows_error() -> InvalidInput:
    return InvalidInput(
        "no_rows", "The file is empty or has no data rows. Send a header and at least one row."
    )
