"""A small CSV body with one header row and full rows, which needs no layout analysis."""

import csv
from typing import NamedTuple

from neurode.data.io.column_names import find_units_row
from neurode.data.io.dialect import DELIMITERS
from neurode.data.io.layout import is_total_label
from neurode.data.io.sample_rows import Row
from neurode.limits import get_limits

_MAX_BYTES = 2**18  # Polars is faster above this


class PlainCsv(NamedTuple):
    names: list[str]
    rows: list[list[str]]


def parse_plain_csv(body: bytes) -> PlainCsv | None:
    """Return None unless `body` is such a table in UTF-8, with no units or totals. Rows may still
    be empty or hold a remark, so the caller must check that each holds data."""
    if len(body) > _MAX_BYTES or b"\0" in body:  # UTF-16 has NUL bytes
        return None
    try:
        lines = body.decode().removeprefix("\ufeff").rstrip("\r\n").split("\n")
        delimiter = max(DELIMITERS, key=lines[0].count)
        header, *rows = csv.reader(lines, delimiter=delimiter, strict=True)
    except UnicodeDecodeError, csv.Error:
        return None
    names = list(map(str.strip, header))
    is_plain = (
        len(rows) == len(lines) - 1 > 0  # otherwise a cell spans lines
        and 1 < len(names) == len(set(names)) <= get_limits().columns
        and set(map(len, rows)) == {len(names)}
        and not (b'"' in body and b' "' in body)  # a padded quote is not RFC 4180
        and header not in rows
    )
    return PlainCsv(names, rows) if is_plain and not _has_units_or_totals(names, rows) else None


def _has_units_or_totals(names: list[str], rows: list[list[str]]) -> bool:
    if len(rows) < 2:
        return False
    first, last_cells = Row(1, rows[0]), Row(len(rows), rows[-1]).list_filled()
    if not (first.filled and last_cells):
        return True
    may_be_units = len(first.values) <= len(first.words)  # much cheaper than the full test
    has_units = may_be_units and find_units_row([Row(0, names), first]) is not None
    return has_units or is_total_label(last_cells[0])
