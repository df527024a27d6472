"""Finding the dialect of delimited text, and normalising text that Polars would misread.

Polars requires RFC 4180 quoting, pads short rows silently, and reports no line numbers.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from neurode.data.io.raw_table import Notes
from neurode.data.io.sample_rows import is_value
from neurode.data.parsing.text import quote_values
from neurode.errors import InvalidInput
from neurode.limits import check_limit, get_limits

csv.field_size_limit(2**26)  # a cell may hold an image

DELIMITERS = "\t;|,"
_DECIMAL_COLUMN = re.compile(rb"[^,;|\t\n]+\n(?:(?:-?[0-9.]+(?:,[0-9]+)?)?\r?\n)+[-0-9.,]*")


def detect_delimiter(data: bytes, row_count: int) -> str:
    """Return the delimiter that gives the most of the first `row_count` rows the same width.

    `csv.Sniffer` takes decimal commas for delimiters, and fails on a title row.
    """
    prefix = data[: 2**16]
    first_line = prefix.partition(b"\n")[0]
    candidates = [delimiter for delimiter in DELIMITERS if delimiter.encode() in prefix]
    if len(candidates) == 1 and candidates[0].encode() in first_line and b" " not in first_line:
        return candidates[0]
    if _DECIMAL_COLUMN.fullmatch(prefix):
        return ";"  # a single column, whose commas are decimal marks
    rows = {each: _list_consistent_rows(data, each, row_count) for each in candidates}
    best = max(rows, key=lambda delimiter: len(rows[delimiter]), default=",")
    best_rows = rows.get(best, [])
    if b" " in prefix and _is_space_separated(data, best, best_rows, row_count):
        return " "
    return best if best_rows or (len(candidates) == 1 and best.encode() in first_line) else ","


def _list_consistent_rows(data: bytes, delimiter: str, row_count: int) -> list[list[str]]:
    """Return the rows of the most common width above 1, unless most rows after the first of them
    have another width."""
    rows = [row for _, row in islice(iter_rows(data, delimiter), row_count) if row]
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1)
    width = max(widths, key=widths.__getitem__, default=0)
    indices = [index for index, row in enumerate(rows) if len(row) == width]
    if len(indices) < 2 or 3 * len(indices) < len(rows) - indices[0]:
        return []
    return [rows[index] for index in indices]


def _is_space_separated(
    data: bytes, other: str, other_rows: list[list[str]], row_count: int
) -> bool:
    """Whether spaces give a column of values, and more rows of one width than `other` gives.

    Sentences and padded cells have spaces too.
    """
    has_values = any(is_value(cell.strip()) for row in other_rows[-3:] for cell in row)
    if has_values and (other == "\t" or len(other_rows) == row_count):
        return False
    rows = _list_consistent_rows(data[: 2**20], " ", row_count)
    last_rows = rows[1:][-5:]
    if len(rows) < max(len(other_rows) + has_values, 3):
        return False
    if any(cell.strip(other) != cell for row in last_rows for cell in row):
        return False
    if all(is_value(" ".join(row)) for row in last_rows) and len(rows[0]) == 2:
        return False  # as in 1 234, or a date and a time
    value_count = sum(all(map(is_value, column)) for column in zip(*last_rows, strict=True))
    has_header = any(not any(map(is_value, row)) for row in rows[:20])
    return value_count > 0 if has_header else 2 * value_count >= len(rows[0])


def iter_rows(data: bytes, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's last line, and its cells."""

    def check_width(line: str) -> str:
        # Splitting a line of millions of cells would take too much memory.
        if len(line) > 2**20 and (width := line.count(delimiter)) > 100 * get_limits().columns:
            check_limit("columns", width, f"A row of {width:,} columns")
        return line

    lines = map(check_width, io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline=""))
    if delimiter == " ":
        lines = map(_strip_padding, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        detail = f"Line {reader.line_num:,} cannot be read ({error}). Look for an unclosed quote."
        raise InvalidInput("unreadable_file", detail) from None


def _strip_padding(line: str) -> str:
    return line.replace("\t", " ").strip() + "\n"


def split_blocks(data: bytes, start: int, block_bytes: int) -> Iterator[memoryview]:
    """Split `data[start:]` between rows, so that no call copies all of it or holds the GIL long."""
    while start < len(data):
        end = data.find(b"\n", start + block_bytes) + 1 or len(data)
        quote_count = data.count(b'"', start, end) if data.find(b'"', start, end) >= 0 else 0
        while quote_count % 2 and end < len(data):  # the line break is inside a quoted cell
            line_start, end = end, data.find(b"\n", end) + 1 or len(data)
            quote_count += data.count(b'"', line_start, end)
        yield memoryview(data)[start:end]
        start = end


def is_regular(block: memoryview, delimiter: str, width: int, *, allow_blank_lines: bool) -> bool:
    """Whether `block` has RFC 4180 quoting and `width` cells in every row.

    With `allow_blank_lines`, a line may also have no delimiter, like a blank line or a footnote.
    """
    separator = delimiter.encode()
    body = bytes(block) if block[-1] == ord("\n") else bytes(block) + b"\n"
    if delimiter == " " or (b"\r" in body and re.search(rb"\r[^\n]", body)):
        return False
    if b'"' in body and not _has_rfc_quoting(body, separator):
        return False
    structure = body.translate(None, bytes(set(range(256)) - set(separator + b'"\n')))
    structure = re.sub(rb'"[^"]*"', b"", structure.replace(b'""', b""))
    other_lines = structure.replace(separator * (width - 1) + b"\n", b"")
    return separator not in other_lines if allow_blank_lines else width > 1 and not other_lines


def _has_rfc_quoting(body: bytes, separator: bytes) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled. `body` ends with a newline."""
    codes = np.frombuffer(body, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    return not (
        len(quotes) % 2
        or codes[quotes[::2] - 1].tobytes().translate(None, separator + b'"\n')
        or codes[quotes[1::2] + 1].tobytes().translate(None, separator + b'"\r\n')
    )


def normalize_rows(
    data: bytes,
    header_line: int,
    delimiter: str,
    width: int,
    notes: Notes,
    *,
    allow_blank_lines: bool,
) -> bytes:
    """Write the rows after line `header_line` as RFC 4180 text, and report ragged rows.

    With `allow_blank_lines`, a run of blank lines becomes one empty row, which may mark a footer.
    """
    output = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    writer = csv.writer(output, delimiter=delimiter)
    short_lines, previous_line, follows_data = [], header_line, False
    for line, row in iter_rows(data, delimiter):
        if line <= header_line:
            continue
        if line > previous_line + 1 and _has_unclosed_quote(row, delimiter, width):
            detail = f"A quote opens on line {previous_line + 1:,} and is not closed. Close it."
            raise InvalidInput("unreadable_file", detail)
        previous_line = line
        if len(row) < 2 and not "".join(row).strip() and not (allow_blank_lines and follows_data):
            continue
        if len(row) > width and any(map(str.strip, row[width:])):
            raise InvalidInput(
                "ragged_rows",
                f"Line {line:,} has {len(row):,} cells ({quote_values(row)}), but the header has "
                f"{width:,}. Quote any cell that contains {delimiter!r}, or give "
                "'delimiter' or 'skip_rows'.",
            )
        if 1 < len(row) < width:
            short_lines.append(line)
        follows_data = any(row)
        writer.writerow(row[:width] if follows_data else [])
    if short_lines:
        numbers = ", ".join(map(str, short_lines[:5])) + " and others" * (len(short_lines) > 5)
        notes.add(f"Line {numbers}: fewer cells than the header, so the last columns are missing.")
    return output.detach().getvalue()


def _has_unclosed_quote(row: list[str], delimiter: str, width: int) -> bool:
    """Whether a multi-line cell contains lines that look like complete rows."""
    inner_lines = [line for cell in row for line in cell.splitlines()[1:]]
    row_count = sum(line.count(delimiter) >= width - 1 for line in inner_lines)
    return row_count > 0 and (len(row) != width or row[-1].endswith("\n") or row_count > 2)
