"""Finding a table's header: the rows of words above its columns of values.

Anything above the header is a preamble: titles, sections, settings or channel ids.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from neurode.data.io.column_names import compose_names, find_units_row
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import Notes, build_no_rows_error
from neurode.data.io.sample_rows import PROFILE_ROW_COUNT, BodyProfile, Row, profile_body
from neurode.data.io.units import is_unit, parse_name_unit
from neurode.data.parsing.text import quote_values
from neurode.errors import InvalidInput

SAMPLE_ROW_COUNT = 250
"""The number of leading rows that are searched for the header."""

_MAX_SETTINGS_ROWS = 3
"""A longer run of full rows of values is the table, not a block of settings above it."""
_MAX_ROWS_BELOW_NAMES = 4
_TIME_NAME = re.compile(r"^t\b|\b(?i:time|timestamp|zeit|temps|tiempo)\b")


@dataclass(frozen=True)
class Header:
    names: list[str]
    """A name may be empty or repeated."""
    units: list[str]
    first_row: int
    """The index in the sample of the first data row."""
    value_columns: set[int] = field(default_factory=set)
    rows: list[Row] = field(default_factory=list)
    preamble: list[Row] = field(default_factory=list)
    time_columns: list[int] = field(default_factory=list)
    """The indices of a time column that is repeated for each group of channels."""


def detect_header(
    sample: Sequence[Sequence[str]], options: ReadOptions, notes: Notes, *, is_request: bool = False
) -> Header:
    """An empty cell of `sample` is an empty string. If `is_request`, a row below the names is
    part of the header only if it has known units, since an invalid row must not be skipped."""
    rows = [Row(i, cells) for i, cells in enumerate(sample) if any(map(str.strip, cells))]
    rows = [row for row in rows if row.index >= (options.skip_rows or 0)]
    if not rows:
        raise build_no_rows_error()
    body = profile_body(rows[-PROFILE_ROW_COUNT:])
    start = names_index = 0
    if options.skip_rows is None:
        start = names_index = _find_first_wide_row(rows, body)
    if options.header is False:
        _note_preamble(rows[:start], notes)
        blanks = [""] * max(len(row.cells) for row in rows[start:])
        return Header(blanks, blanks, rows[start].index, body.value_columns)
    if options.skip_rows is None:
        start, names_index = _find_header_rows(rows, body, start)
    end = _find_header_end(rows, body, names_index, is_request=is_request)
    if options.header is None:
        _require_names(rows[names_index], rows[names_index + 1 : names_index + 4], body)
    _note_preamble(rows[:start], notes)
    names, units = compose_names(rows[start:end], names_index - start, body, notes)
    time_columns = _find_time_columns(rows[start:end], names_index - start, names)
    if _has_row_names(names, rows[end : end + 20]):
        names, units, time_columns = ["", *names], ["", *units], []
    elif names[0] == "#" and len(rows[-1].cells) == len(names) - 1:  # a header in a comment
        names, units, time_columns = names[1:], units[1:], []
    units = [unit or parse_name_unit(name) for name, unit in zip(names, units, strict=True)]
    separators = list(takewhile(Row.is_separator, rows[end:-1])) if len(names) > 1 else []
    first_row = (separators or rows[:end])[-1].index + 1
    header_rows = rows[start:end] + separators
    return Header(
        names, units, first_row, body.value_columns, header_rows, rows[:start], time_columns
    )


def _find_time_columns(rows: list[Row], names_index: int, names: list[str]) -> list[int]:
    """Return the first time column and those with the same cells, unless there are none."""
    labels = {
        column: [row.get_cell(column) for row in rows[names_index:]]
        for column, name in enumerate(names)
        if _TIME_NAME.search(name)
    }
    first = next(iter(labels.values()), None)
    columns = [column for column, cells in labels.items() if cells == first]
    return columns if len(columns) > 1 and columns[-1] < len(names) - 1 else []


def _note_preamble(rows: list[Row], notes: Notes) -> None:
    if titles := [row.list_filled()[0] for row in rows]:
        notes.add(f"Left out above the table: {quote_values(titles)}. To change, give 'skip_rows'.")


def _find_first_wide_row(rows: list[Row], body: BodyProfile) -> int:
    first = rows[0]
    if len(first.cells) > 1 and not first.cells[0] and len(first.filled) == body.width - 1:
        return 0  # a header with an unnamed index column
    wide = (i for i, row in enumerate(rows) if body.is_wide(row) and not row.is_separator())
    return next(wide, 0)


def _find_header_rows(rows: list[Row], body: BodyProfile, first: int) -> tuple[int, int]:
    """Return the indices of the header's first row and of its main row of names."""
    anchor, data_count = first, 0
    for index in range(first + 1, len(rows) - 1):
        row = rows[index]
        if body.is_data(row):
            data_count += body.is_wide(row) or not row.words
            if data_count > _MAX_SETTINGS_ROWS and body.is_data(rows[index - 1]):
                break
        elif body.is_labels(row) and _is_better_header(rows, body, index, anchor):
            anchor = index
    start, end = anchor, anchor + 1
    while start and _is_adjacent(rows, start) and _may_be_header_row(rows[start - 1]):
        start -= 1
    while end < len(rows) - 1 and _is_adjacent(rows, end) and body.is_labels(rows[end]):
        end += 1
    block = rows[start:end]
    names_index = start + _select_names_row(block, body)
    # Units above the names belong to the header, as do the group labels directly above them.
    return max(start, names_index - 2), names_index


def _is_adjacent(rows: list[Row], index: int) -> bool:
    return rows[index].index == rows[index - 1].index + 1


def _may_be_header_row(row: Row) -> bool:
    """Exclude titles, comments, and settings such as `Author:,Ann`."""
    is_setting = row.cells[0].endswith(":") or row.cells[0].startswith("#")
    is_title = row.filled == {0} or row.is_separator()
    return not (is_title or is_setting) and 4 * len(row.values) < len(row.words)


def _is_better_header(rows: list[Row], body: BodyProfile, index: int, current: int) -> bool:
    """Whether the row of labels at `index` is the header, rather than the row at `current`."""
    row, header, columns = rows[index], rows[current], body.value_columns
    labels = {row.cells[column] for column in row.words & columns}
    if 2 * len(row.words & columns) <= len(columns):
        return False
    if row.is_separator() or row.cells == header.cells:
        return False
    covers_body = len(header.filled) >= len(row.filled) and columns <= header.filled
    if not covers_body or header.cells[0].endswith(":"):
        return True
    if not header.values and find_units_row([header, row]) == 1:
        return False
    has_data = any(body.is_data(other) for other in rows[current + 1 : index])
    if header.values and not has_data:  # a row of ids, or a title with a date
        return True
    is_distinct = len(labels) == len(row.words & columns)
    if not is_distinct or not (has_data or not _is_adjacent(rows, index)):
        return False
    return len(labels) >= 3 or (not _is_adjacent(rows, index) and columns <= row.words)


def _select_names_row(block: list[Row], body: BodyProfile) -> int:
    """Select the first row that labels every column, or else the last of the fullest rows."""
    units_index = find_units_row(block)
    indices = [index for index in range(len(block)) if index != units_index]
    indices = [index for index in indices if not block[index].is_separator()] or indices
    if units_index is not None:
        indices = [i for i in indices if i < units_index] or indices
        indices = [i for i in indices if not block[i].has_ids()] or indices
    candidates = [index for index in indices if body.filled_columns <= block[index].filled]
    if units_index is not None:  # a long name may continue in the next row
        candidates += [
            index
            for index in indices
            if body.is_wide(block[index]) and not any(c.endswith(":") for c in block[index].cells)
        ]
    fullest = max(reversed(indices), key=lambda index: len(block[index].filled))
    return candidates[0] if candidates else fullest


def _find_header_end(
    rows: list[Row], body: BodyProfile, names_index: int, *, is_request: bool
) -> int:
    """Return the index after the units, ids and continued names below the row of names."""
    names, start = rows[names_index], names_index + 1
    candidates = rows[start : min(start + _MAX_ROWS_BELOW_NAMES, len(rows) - 1)]
    below: list[Row] = []
    for row, next_row in zip(candidates, rows[start + 1 :], strict=False):
        is_ids = not below and all(map(str.isdecimal, row.list_filled())) and not next_row.values
        is_blank = set(row.cells) <= {"", "-"}  # no column has a unit
        if is_ids and find_units_row([names, next_row]) == 1 and len(next_row.filled) > 1:
            below.append(row)
        elif row.is_separator() or not (is_blank or _is_labels_or_units(row, body)):
            break
        else:
            below.append(row)
    has_units = find_units_row([names, *below]) not in (None, 0)
    has_units &= any(row.words for row in below)
    if has_units and all(body.is_labels(row) or not row.words for row in below[1:]):
        return start + len(below)
    if not below or len(rows) - start < 3:
        return start
    row = below[0]
    labels = [row.cells[column] for column in row.words & body.value_columns]
    if (row.words - names.filled) & body.value_columns:  # it names a column that has no name yet
        return start + 1
    if is_request:
        return start
    is_repeated_word = len(set(labels)) == 1 and not is_unit(labels[0])
    has_text = bool(row.words - body.value_columns)
    return start + (not has_text or (len(labels) > 1 and not is_repeated_word))


def _is_labels_or_units(row: Row, body: BodyProfile) -> bool:
    """1 is a unit too, which makes a row of units look like data."""
    cells = row.list_filled()
    return body.is_labels(row) or (
        len(row.words & body.value_columns) > 1 and all(map(is_unit, cells))
    )


def _require_names(names: Row, rows_below: list[Row], body: BodyProfile) -> None:
    if not names.values:
        return
    has_labels_below = rows_below and body.is_labels(rows_below[0]) and body.is_wide(rows_below[0])
    if has_labels_below and not names.words:
        raise InvalidInput(
            "ambiguous_header",
            f"The header ({quote_values(names.cells)}) is all numbers, above a row of words "
            f"({quote_values(rows_below[0].cells)}). If that row has the column names, give "
            f"skip_rows={rows_below[0].index}.",
        )
    if names.cells == [str(index) for index in range(len(names.cells))]:
        return
    columns = set[int]().union(*(row.values for row in rows_below))
    columns = columns.difference(*(row.words for row in rows_below))
    values = [names.cells[column] for column in names.values & columns]
    word_count = len(names.words & columns)
    has_repeats = len(set(values)) < len(values)
    if len(values) > 3 * word_count and (has_repeats or not word_count):
        raise InvalidInput(
            "ambiguous_header",
            f"The first row ({quote_values(names.cells)}) looks like data, not column names. "
            "Give header=false if the file has no header, or header=true if this is it.",
        )


def _has_row_names(names: list[str], data_rows: list[Row]) -> bool:
    """R's write.table numbers the rows, and omits that column from the header."""
    return len(data_rows) > 1 and all(
        len(row.cells) == len(names) + 1 and row.cells[-1] and row.cells[0] == str(number)
        for number, row in enumerate(data_rows, 1)
    )
