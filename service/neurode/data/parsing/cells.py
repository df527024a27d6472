"""Reading cells in a known `ColumnFormat`, so that no cell depends on another.

An upload infers the format and a request takes the model's. Both then call these functions.
"""

import hashlib
from collections.abc import Collection
from dataclasses import replace

import polars as pl

from neurode.data.parsing import dates, numbers, units
from neurode.data.parsing.centuries import POSIX_FIRST_YEAR
from neurode.data.parsing.day_numbers import convert_day_numbers
from neurode.data.parsing.durations import parse_durations
from neurode.data.parsing.text import MISSING_MARKERS, list_distinct
from neurode.data.table import MAX_MISSING_WORDS, ColumnFormat

_ANY_WORD = "*"
_MAX_WORD_LENGTH = 40


def read_numbers(text: pl.Series, column_format: ColumnFormat) -> numbers.ParsedNumbers:
    """An invalid cell becomes null."""
    unit, decimal = column_format.unit, column_format.decimal
    parsed = numbers.parse_numbers(units.strip_unit(text, unit), decimal)
    if parsed.values.count() == text.count() or not (unit or column_format.clock):
        return parsed
    rows = (parsed.values.is_null() & text.is_not_null()).arg_true()
    if column_format.clock:
        converted = parse_durations(text.gather(rows), column_format.clock)
    else:
        converted = units.parse_quantities(text.gather(rows), unit, decimal)
    is_integral = ((converted == converted.floor()) & (converted.abs() < 2**53)).all()
    dtype = parsed.values.dtype if is_integral else pl.Float64
    values = parsed.values.cast(dtype).clone().scatter(rows, converted.cast(dtype))
    return replace(parsed, values=values)


def read_dates(text: pl.Series, column_format: ColumnFormat) -> pl.Series:
    """Return Date, or Datetime if any cell has a time of day. An invalid cell becomes null."""
    order, first_year = column_format.date_order, get_first_year(column_format)
    if not column_format.day_numbers:
        return dates.parse_dates(text, order, first_year)
    timestamps = convert_day_numbers(numbers.parse_numbers(text, column_format.decimal).values)
    written = dates.parse_dates(text.set(timestamps.is_not_null(), None), order, first_year)
    return dates.narrow_to_date(timestamps.fill_null(written.cast(timestamps.dtype)))


def get_first_year(column_format: ColumnFormat) -> int:
    return column_format.first_year or POSIX_FIRST_YEAR


def list_foreign_symbols(cells: list[str], column_format: ColumnFormat) -> list[str]:
    """Return the percent sign and the currencies in the numbers `cells` that contradict
    `column_format`."""
    symbols = ["%"] if not column_format.percent and "%" in "".join(cells) else []
    if currency := column_format.currency:
        for symbol in units.list_currencies(cells):
            if symbol != currency and not units.are_same_currency([symbol, currency]):
                symbols.append(symbol)
    return symbols


def is_missing_word(cell: str, missing_words: Collection[str]) -> bool:
    """Whether `cell`, which failed to parse, is a missing-value marker or among a format's
    `missing_words`."""
    word = cell.lower()
    if word in MISSING_MARKERS or not missing_words:
        return word in MISSING_MARKERS
    return any(each in missing_words for each in (_ANY_WORD, word, _hash_word(word)))


def find_unparsed(
    text: pl.Series, parsed: pl.Series, missing_words: list[str] | None = None
) -> pl.Series:
    """Mask the cells that failed to parse, except those that `is_missing_word` accepts."""
    words = set(missing_words or ())
    if parsed.null_count() == text.null_count() or _ANY_WORD in words:
        return pl.repeat(False, len(text), eager=True)
    is_unparsed = parsed.is_null() & text.is_not_null()
    cells = list_distinct(text.filter(is_unparsed))
    markers = [cell for cell in cells if is_missing_word(cell, words)]
    return is_unparsed & ~text.is_in(markers) if markers else is_unparsed


def list_missing_words(invalid: pl.Series) -> list[str]:
    """Return the `missing_words` that accept the cells `invalid`. They are stored with a model,
    so a cell that occurs once, which may identify a person, is hashed."""
    counts = invalid.alias("cell").value_counts()
    if counts.height > MAX_MISSING_WORDS:
        return [_ANY_WORD]
    words = {
        cell.lower()
        if count > 1 and len(cell) <= _MAX_WORD_LENGTH and cell != _ANY_WORD
        else _hash_word(cell.lower())
        for cell, count in counts.iter_rows()
    }
    return sorted(words)


def _hash_word(word: str) -> str:
    return "sha256:" + hashlib.sha256(word.encode()).hexdigest()[:8]
