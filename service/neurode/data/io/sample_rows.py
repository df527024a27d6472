"""Classifying the cells of a file's leading rows, which shows where its header is."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from neurode.data.parsing.dates import is_date
from neurode.data.parsing.numbers import normalize_number
from neurode.data.parsing.text import MISSING_MARKERS

_DIGITS = re.compile(r"\d+")
_PLAIN_VALUE = re.compile(r"-?\d+(?:\.\d*)?|\d+(?::\d\d){1,2}(?:[.,]\d+)?")
_SECTION_TITLE = re.compile(r"\[[^\W\d][\w ]{3,}\]")
_RULE = re.compile(r"[-=_ +]{3,}")
PROFILE_ROW_COUNT = 12
"""The number of rows that `profile_body` needs."""


def is_value(cell: str) -> bool:
    """Whether `cell` is a number, a date or a time."""
    return bool(
        _PLAIN_VALUE.fullmatch(cell)
        or (_DIGITS.search(cell) and (normalize_number(cell, ".") or is_date(cell)))
    )


def is_word(cell: str) -> bool:
    """Whether `cell` is neither missing nor a value."""
    return cell.lower() not in MISSING_MARKERS and not is_value(cell)


class Row:
    """A row's stripped cells, and the indices of the columns that hold each kind of cell.

    They are computed lazily, as most rows of a sample are never examined.
    """

    def __init__(self, index: int, cells: Sequence[str]) -> None:
        self.index = index
        self._raw_cells = cells

    @cached_property
    def cells(self) -> list[str]:
        return list(map(str.strip, self._raw_cells))

    @cached_property
    def filled(self) -> set[int]:
        return {column for column, cell in enumerate(self.cells) if cell}

    @cached_property
    def values(self) -> set[int]:
        return {column for column in self.filled if is_value(self.cells[column])}

    @cached_property
    def words(self) -> set[int]:
        others = self.filled - self.values
        return {column for column in others if self.cells[column].lower() not in MISSING_MARKERS}

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def list_filled(self) -> list[str]:
        return list(filter(None, self.cells))

    def has_ids(self) -> bool:
        """Whether many cells differ only in their digits, as in Field 1 and Field 2."""
        patterns = Counter(_DIGITS.sub("0", cell) for cell in self.cells if _DIGITS.search(cell))
        count = max(patterns.values(), default=0)
        return count > 1 and 3 * count > len(self.filled)

    def is_separator(self) -> bool:
        """Whether the row is a section title such as [Data], or a rule of dashes."""
        if self.filled == {0} and _SECTION_TITLE.fullmatch(self.cells[0]):
            return True
        return all(map(_RULE.fullmatch, filter(None, self.cells)))


@dataclass(frozen=True)
class BodyProfile:
    """What the last rows of a sample, which are data if any are, show about the table."""

    width: int
    """The number of filled cells in a full row."""
    filled_columns: set[int]
    value_columns: set[int]
    """The columns that hold more values than words."""
    cells: set[tuple[int, str]]
    """The column and text of each word in a row of data."""

    def is_wide(self, row: Row) -> bool:
        return 2 * len(row.filled) > self.width

    def is_data(self, row: Row) -> bool:
        return len(row.values & self.value_columns) > len(row.words & self.value_columns)

    def is_labels(self, row: Row) -> bool:
        """Whether `row` has words above values, and almost no values, as a header's rows do."""
        words = row.words & self.value_columns
        recurring_count = sum((column, row.cells[column]) in self.cells for column in words)
        return 2 * recurring_count < len(words) and 4 * len(row.values) < len(row.words)


def profile_body(last_rows: Sequence[Row]) -> BodyProfile:
    rows = list(last_rows)
    # In a short file, the last rows include footnotes, the header and its preamble.
    while len(rows) > 2 and len(rows[-1].filled) == 1 and not rows[-1].values:
        rows.pop()
    if any(row.values for row in rows):
        last = next(row for row in reversed(rows) if row.values)
        start = next(
            index
            for index, row in enumerate(rows)
            if row.values and 2 * len(row.cells) > len(last.cells) and _is_like(row, last)
        )
        rows = rows[start:]
    balance = Counter[int]()
    for row in rows:
        balance.update(row.values)
        balance.subtract(row.words if row.values else ())
    word_rows = [row for row in rows if not row.values and len(row.filled) > 1]
    if 2 * len(word_rows) > len(rows):  # a few numbers in a table of text
        balance.clear()
    # The 80th percentile, as an unquoted delimiter may have widened the widest row.
    width = sorted(len(row.filled) for row in rows)[len(rows) * 4 // 5]
    value_columns = {column for column, count in balance.items() if count > 0}
    data_rows = [row for row in rows if row.values or width == 1]
    return BodyProfile(
        width,
        set[int]().union(*(row.filled for row in data_rows or rows)),
        value_columns,
        {(column, row.cells[column]) for row in data_rows for column in row.words},
    )


def _is_like(row: Row, other: Row) -> bool:
    """Whether most columns that are filled in both rows hold the same kind of cell."""
    same_count = len(row.values & other.values) + len(row.words & other.words)
    return same_count > len(row.values & other.words) + len(row.words & other.values)
