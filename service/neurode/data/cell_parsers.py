"""Converts one JSON value to an entry of `Batch.features`, by the rules in `parsing`.

A parser raises `ValueError` for a value that `coerce_to_schema` must convert or reject.
"""

import math
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property, lru_cache, partial

from neurode.data.batch import UNSEEN
from neurode.data.parsing.categories import CategoryMatcher, format_cell
from neurode.data.parsing.cells import get_first_year, is_missing_word, list_foreign_symbols
from neurode.data.parsing.dates import parse_date
from neurode.data.parsing.numbers import normalize_number
from neurode.data.parsing.text import WHITESPACE
from neurode.data.schema import Feature
from neurode.data.table import ColumnFormat

type CellParser = Callable[[object], float]

_EPOCH, _DAY = datetime(1970, 1, 1), timedelta(days=1)
_MAX_CACHED_LENGTH = 40
_parse_date_cached = lru_cache(maxsize=2**14)(parse_date)


def create_cell_parser(column: Feature) -> CellParser:
    if column.type == "category":
        return _CategoryParser(column).parse_value
    return partial(_parse_number if column.type == "number" else _parse_days, column.spelling)


def _parse_number(column_format: ColumnFormat, value: object) -> float:
    if type(value) is int or type(value) is float:
        return float(value)
    cell = _strip_cell(value)
    number = cell.removesuffix(column_format.unit).rstrip()
    literal = normalize_number(number, column_format.decimal)
    if literal is None or list_foreign_symbols([number], column_format):
        return _parse_missing(column_format, cell)
    return float(literal)


def _parse_days(column_format: ColumnFormat, value: object) -> float:
    cell = _strip_cell(value)
    parse = _parse_date_cached if len(cell) <= _MAX_CACHED_LENGTH else parse_date
    timestamp = parse(cell, column_format.date_order, get_first_year(column_format))
    return _parse_missing(column_format, cell) if timestamp is None else (timestamp - _EPOCH) / _DAY


def _strip_cell(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"Expected a string, got {type(value).__name__}.")
    return value.strip(WHITESPACE)


def _parse_missing(column_format: ColumnFormat, cell: str) -> float:
    """A cell with a digit may be in another unit, a time or a day number."""
    if any(map(str.isdigit, cell)) or not is_missing_word(cell, column_format.missing_words):
        raise ValueError("The cell is not a missing-value marker.")
    return math.nan


class _CategoryParser:
    def __init__(self, column: Feature) -> None:
        self._column = column
        self._codes = {name: float(index) for index, name in enumerate(column.categories)}

    @cached_property
    def _matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self._column.categories)

    def parse_value(self, value: object) -> float:
        if isinstance(value, list | dict):
            raise ValueError(f"Expected a scalar, got {type(value).__name__}.")
        cell = format_cell(value).strip(WHITESPACE)
        if cell in self._codes:
            return self._codes[cell]
        if self._column.spelling.has_formatted_numbers and any(map(str.isdigit, cell)):
            raise ValueError("The cell may be a formatted number that equals a category.")
        category = self._matcher.match_category(cell)
        return math.nan if category is None else self._codes.get(category, UNSEEN)
