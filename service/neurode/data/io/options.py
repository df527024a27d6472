"""Options for reading a file. The fields are flat, so that they fit a query string."""

import re
from typing import Literal, cast, get_args

from pydantic import Field, field_validator

from neurode.data.parsing.text import clean_name, quote_value
from neurode.data.table import ColumnType, DateOrder, DecimalMark
from neurode.strict import Strict

_TYPE_SUFFIX = re.compile(rf":\s*({'|'.join(get_args(ColumnType))})\s*(?:,|$)")


def format_types(types: dict[str, ColumnType]) -> str:
    return ",".join(f"{name}:{column_type}" for name, column_type in types.items())


class ReadOptions(Strict):
    """Options that disambiguate a file. Each is detected from the file when omitted."""

    header: bool | None = None
    """Whether the first row of the table names the columns."""
    skip_rows: int | None = Field(default=None, ge=0, le=1000)
    """The number of rows above the table, including empty ones."""
    sheet: str | None = Field(default=None, max_length=200)
    """The name of a workbook's sheet, or its position counting from 1."""
    date_order: DateOrder | None = None
    """The order of day, month and year in dates such as 01/02/2024."""
    first_year: int | None = Field(default=None, ge=1, le=9900)
    """Two-digit years stand for the 100 years from this one on."""
    decimal: DecimalMark | None = None
    """The decimal mark."""
    delimiter: Literal[",", ";", "|", ":", "\t", " ", "tab", "space"] | None = None
    """The character between the cells of a row."""
    encoding: str | None = Field(default=None, max_length=40)
    """The text encoding, such as cp1250 or shift_jis. UTF-8 and UTF-16 need none."""
    types: str | None = Field(default=None, max_length=20_000)
    """Column types, such as zip:category,when:date. Such a category is taken exactly as written."""

    @field_validator("types")
    @classmethod
    def _check_types(cls, types: str | None) -> str | None:
        if types and _TYPE_SUFFIX.split(types)[-1].strip():
            raise ValueError(
                "write column:type pairs with commas between them, such as zip:category,when:date; "
                f"the types are {', '.join(get_args(ColumnType))}; received {quote_value(types)}"
            )
        return types

    def merge_options(self, changes: ReadOptions) -> ReadOptions:
        """Return a copy with the options that `changes` sets. `types` merges by column."""
        types = format_types(self.parse_types() | changes.parse_types()) or None
        return self.model_copy(update=changes.model_dump(exclude_none=True) | {"types": types})

    def add_types(self, types: dict[str, ColumnType]) -> ReadOptions:
        return self.merge_options(ReadOptions.model_construct(types=format_types(types)))

    def parse_types(self) -> dict[str, ColumnType]:
        parts = _TYPE_SUFFIX.split(self.types or "")
        pairs = zip(parts[::2], parts[1::2], strict=False)
        return {clean_name(name): cast(ColumnType, type_name) for name, type_name in pairs}
