"""A dataset in memory: typed columns, and the notes from reading them."""

from dataclasses import dataclass, field
from operator import not_
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, Field, FiniteFloat

ColumnType = Literal["number", "category", "date", "text", "image"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
ClockFormat = Literal["hh:mm", "mm:ss"]

MAX_MISSING_WORDS = 1000
MAX_MISSING_CODES = 20

LOG_COLUMN = "(dataset)"
"""In a table of several datasets: the id of each row's dataset."""
# Preparation adds these to a frame. No file has such a name, as readers strip white space.
ROW_COLUMN = " row"
"""Each row's index before preparation."""
RUN_COLUMN = " run"
"""Numbers the stretches of consecutive rows. A window never spans two."""
SKIP_COLUMN = " skip"
"""Each row's `SkipReason`."""
HIDDEN_COLUMNS = (ROW_COLUMN, RUN_COLUMN, SKIP_COLUMN)


def _define_optional(default: object, **constraints: Any) -> Any:
    """A field that few columns need, so it is serialized only if it is set."""
    return Field(default, exclude_if=not_, **constraints)


class ColumnFormat(BaseModel):
    """A column's format in the file. Later requests may use the same format."""

    decimal: DecimalMark = "."
    date_order: DateOrder | None = None
    percent: bool = False
    """Whether the numbers had percent signs. 12% is then stored as 12."""
    unit: str = ""
    """The suffix of the numbers, such as kg."""
    currency: str = _define_optional("")
    """The currency symbol or code that the numbers had."""
    clock: ClockFormat | None = _define_optional(None)
    """Set if times such as 0:01:30 were read as seconds. It is the meaning of two fields."""
    first_year: int | None = _define_optional(None, ge=1, le=9900)
    """Two-digit years stand for the 100 years from this one on. The default is 1969."""
    short_years: bool = _define_optional(False)
    """Whether every date had a two-digit year."""
    day_numbers: bool = _define_optional(False)
    """Whether the dates were a spreadsheet's day numbers, such as 45322."""
    missing_words: list[str] = _define_optional([], max_length=MAX_MISSING_WORDS)
    """Invalid cells that were read as missing, in lower case or hashed. `*` is any."""
    missing_codes: list[FiniteFloat] = _define_optional([], max_length=MAX_MISSING_CODES)
    """Numbers that stand for a missing value, such as 9999. Training sets this."""
    forward_fill: bool = _define_optional(False)
    """Whether a gap in a log holds the previous value. Training sets this."""

    @property
    def has_plain_numbers(self) -> bool:
        """Whether the cells held nothing but their numbers."""
        return not (self.unit or self.percent or self.currency or self.clock or self.missing_words)

    @property
    def has_formatted_numbers(self) -> bool:
        """Whether a cell may differ from its number's literal."""
        return not self.has_plain_numbers or self.decimal == ","


class Column(BaseModel):
    name: str
    type: ColumnType
    unit: str | None = None
    """The unit of a number, if the file's header or cells state one."""
    missing: int
    distinct: int | None = None
    """The number of distinct values. Computed when a dataset is stored."""
    spelling: ColumnFormat = ColumnFormat()
    logged: bool = _define_optional(False)
    """Whether the rows come from a prepared model's prediction log, and so are aligned already."""


@dataclass(frozen=True)
class Table:
    """In `frame` a missing cell is null, never NaN.

    A number is Int64 when the file wrote every value as an integer, else Float64. A category or
    text is String, a date is Date or Datetime (UTC, naive), and an image is the file's bytes.
    """

    frame: pl.DataFrame
    columns: list[Column]
    notes: list[str] = field(default_factory=list)

    def get_column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)
