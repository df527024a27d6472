"""Parsing a file's string columns as numbers or dates, and rejecting ambiguous values."""

from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Any

import polars as pl

from neurode.data.coercion import list_bad_cells, reject_cells
from neurode.data.io.mixed_units import reject_mixed_units
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import RawTable
from neurode.data.parsing import centuries, dates, numbers, units, zones
from neurode.data.parsing.cells import find_unparsed, list_missing_words, read_dates, read_numbers
from neurode.data.parsing.text import (
    ALWAYS_MISSING,
    MAYBE_MISSING,
    contains_any,
    list_distinct,
    quote_value,
    quote_values,
)
from neurode.data.table import ClockFormat, ColumnFormat, ColumnType, DateOrder, DecimalMark
from neurode.errors import InvalidInput

_LOW_CARDINALITY = 20


@dataclass
class TypedColumn:
    series: pl.Series
    type: ColumnType
    format: ColumnFormat = field(default_factory=ColumnFormat)


@dataclass(frozen=True)
class TypeGuess:
    """A string column, and the type that was declared for it or that a sample suggests."""

    text: pl.Series
    type: ColumnType | None
    is_declared: bool = False
    unit: str = ""
    clock: ClockFormat | None = None
    has_day_numbers: bool = False

    @cached_property
    def unitless_text(self) -> pl.Series:
        return units.strip_any_unit(self.text, self.unit) if self.unit else self.text


class ValueParser:
    """A column with an ambiguous decimal mark or date order takes that of the other columns."""

    def __init__(
        self, guesses: list[TypeGuess], table: RawTable, options: ReadOptions, has_floats: bool
    ) -> None:
        self._notes, self._options = table.notes, options
        self._ambiguous_marks = "".join(table.ambiguous_marks)
        self._marks = {
            guess.text.name: numbers.detect_decimal_marks(guess.unitless_text)
            for guess in guesses
            if guess.type == "number"
        }
        self._orders = {
            g.text.name: dates.detect_date_orders(g.text) for g in guesses if g.type == "date"
        }
        self._file_marks = set[DecimalMark]().union(*self._marks.values())
        if has_floats:
            self._file_marks.add(".")
        self.decimal_mark = self._choose_decimal_mark(self._file_marks)
        self.missing_markers = set(ALWAYS_MISSING)

    def parse_column(self, guess: TypeGuess) -> TypedColumn | None:
        """Return None if the column is categorical, contrary to `guess`."""
        column = self._parse_numbers(guess) if guess.type == "number" else self._parse_dates(guess)
        text = guess.text
        if column is None or column.series.null_count() <= text.null_count():
            return column
        is_invalid = find_unparsed(text, column.series)
        if markers := list_distinct(text.filter(column.series.is_null() & ~is_invalid)):
            self.missing_markers |= MAYBE_MISSING.intersection(map(str.lower, markers))
            self._notes.add(f"{quote_values(sorted(markers))} was read as missing.", text.name)
        if invalid_count := int(is_invalid.sum()):
            rows = is_invalid.arg_true().head(5)
            cells = ", ".join(f"{quote_value(text[row])} in row {row}" for row in rows)
            cells += f" and {invalid_count - 5:,} more" if invalid_count > 5 else ""
            note = f"not a {column.type}, so read as missing: {cells} (rows count from 0)."
            self._notes.add(note, text.name)
            column.format.missing_words = list_missing_words(text.filter(is_invalid))
        return column

    def _choose_decimal_mark(self, marks: set[DecimalMark]) -> DecimalMark:
        return self._options.decimal or ("," if marks == {","} else ".")

    def _parse_numbers(self, guess: TypeGuess) -> TypedColumn | None:
        text = guess.unitless_text
        name = text.name
        if not guess.is_declared and numbers.has_leading_zeros(text):
            self._notes.add("kept as written, since values start with a zero as codes do.", name)
            return None
        marks = self._marks[name] or self._file_marks
        decimal = self._choose_decimal_mark(marks)
        column_format = ColumnFormat(decimal=decimal, unit=guess.unit, clock=guess.clock)
        parsed = read_numbers(guess.text, column_format)
        is_confirmed = _confirms_guess(guess, parsed.values)
        if not guess.is_declared and (is_confirmed or parsed.values.n_unique() > _LOW_CARDINALITY):
            reject_mixed_units(guess.text, parsed, guess.unit)
        if not is_confirmed:
            return None
        if not guess.is_declared and _overflows_int64(parsed):
            self._notes.add("kept as written, since numbers this long would be rounded.", name)
            return None
        if self._options.decimal is None and len(marks) != 1:
            self._reject_ambiguous_numbers(text, has_both_marks=len(self._marks[name]) > 1)
        if parsed.formatted_examples:
            self._note_dropped_symbols(parsed, text)
        if guess.clock:
            two_fields = f" Two fields are {guess.clock}." * _has_two_fields(text)
            self._notes.add(f"times were read as seconds, so 0:01:30 is 90.{two_fields}", name)
        if decimal == "," and contains_any(text, ".,"):
            self._notes.add("read with a decimal comma.", name)
        if guess.unit:
            self._note_units(guess.text, guess.unit)
        values = parsed.values if parsed.values.count() else parsed.values.cast(pl.Float64)
        currencies = units.list_currencies(parsed.formatted_examples)
        if currencies and units.are_same_currency(currencies):
            column_format.currency = max(currencies, key=len)
        column_format.percent = parsed.has_percent
        return TypedColumn(values, "number", column_format)

    def _note_units(self, text: pl.Series, unit: str) -> None:
        if converted := units.list_converted_units(text, unit):
            note = f"values in {quote_values(converted)} were converted to {quote_value(unit)}."
            self._notes.add(note, text.name)
        self._notes.add(f"the unit {quote_value(unit)} was dropped.", text.name)

    def _reject_ambiguous_numbers(self, text: pl.Series, *, has_both_marks: bool) -> None:
        marks = ".," if has_both_marks else self._ambiguous_marks
        cell = contains_any(text, marks) and numbers.find_ambiguous_number(text)
        if cell and any(mark in cell for mark in marks):
            with_point, with_comma = (numbers.normalize_number(cell, mark) for mark in (".", ","))
            raise InvalidInput(
                "ambiguous_decimal",
                f"In column '{text.name}', {quote_value(cell)} is {with_point} with a "
                f"decimal point but {with_comma} with a decimal comma. "
                "Give decimal=. or decimal=, to select the decimal mark.",
            )

    def _note_dropped_symbols(self, parsed: numbers.ParsedNumbers, text: pl.Series) -> None:
        if currencies := units.list_currencies(parsed.formatted_examples):
            self._notes.add(
                f"{quote_values(currencies)} was dropped, and no amount converted.", text.name
            )
        magnitude = parsed.values.abs()
        if text.filter(magnitude >= 1000).str.contains(r"^[^0-9]*[0-9]{1,3}[.,'\s][0-9]{2}").any():
            self._notes.add("thousands separators were dropped.", text.name)
        if parsed.has_percent:
            is_fraction = ~text.str.contains("%", literal=True) & (magnitude > 0) & (magnitude < 1)
            problem = "has no percent sign, though others in its column do. Write them all one way."
            reject_cells(list_bad_cells(text, is_fraction, problem))
            self._notes.add("percent signs were dropped, so 12% is 12.", text.name)

    def _parse_dates(self, guess: TypeGuess) -> TypedColumn | None:
        text = guess.text
        orders = self._orders[text.name] or set[DateOrder]().union(*self._orders.values())
        order = self._options.date_order or (next(iter(orders)) if len(orders) == 1 else None)
        column_format = ColumnFormat(date_order=order, day_numbers=guess.has_day_numbers)
        values = read_dates(text, column_format)
        for cell in list_distinct(text.filter(values.is_null()))[:100]:
            if dates.is_date(cell):
                raise InvalidInput(
                    "ambiguous_date",
                    f"In column '{text.name}', the order of day and month in {quote_value(cell)} "
                    + (f"does not match {order}. " if order else "is ambiguous. ")
                    + "Write all dates one way, and give date_order=dmy or date_order=mdy.",
                )
        if not _confirms_guess(guess, values):
            return None
        values = self._resolve_century(text, values, column_format)
        self._note_ambiguous_zones(text)
        if guess.has_day_numbers:
            note = "read as a spreadsheet's day numbers, so 45322 is 2024-01-31."
            self._notes.add(f"{note} To keep numbers, give the column in 'types'.", text.name)
        if order and not all(
            s.str.contains(r"^\d{4}|[A-Za-z]{3}").all() for s in (text[:20], text)
        ):
            self._notes.add(f"dates were read in the order {order}.", text.name)
        return TypedColumn(values, "date", column_format)

    def _resolve_century(
        self, text: pl.Series, values: pl.Series, column_format: ColumnFormat
    ) -> pl.Series:
        """Set the century in `column_format`, and return the dates as it then reads them."""
        is_short, years = centuries.has_short_year(text) & values.is_not_null(), values.dt.year()
        short_years = (years.filter(is_short).unique() % 100).to_list()
        column_format.first_year = first_year = self._options.first_year or (
            centuries.choose_first_year(
                text.name, short_years, years.drop_nulls().unique().to_list(), date.today().year
            )
        )
        if not short_years:
            return values
        column_format.short_years = is_short.sum() == values.count()
        expanded = [centuries.expand_year(year, first_year) for year in short_years]
        period = " to ".join(map(str, sorted({min(expanded), max(expanded)})))
        note = f"two-digit years were read as {period}. To change, give 'first_year'."
        self._notes.add(note, text.name)
        is_unchanged = set(expanded) == set(years.filter(is_short).unique())
        return values if is_unchanged else read_dates(text, column_format)

    def _note_ambiguous_zones(self, text: pl.Series) -> None:
        if not contains_any(text, "Ss"):
            return
        pattern = rf"(?i)[ 0-9]({'|'.join(zones.AMBIGUOUS_ZONES)})\b"
        for name in list_distinct(text.filter(text.str.contains(pattern)).str.extract(pattern)):
            self._notes.add(f"{name} was read as {zones.find_zone(name.lower())}.", text.name)


def _has_two_fields(text: pl.Series) -> bool:
    return text.str.contains(r"^[^:]*:[0-9]+$").any()


def _confirms_guess(guess: TypeGuess, values: pl.Series) -> bool:
    """Whether the cells that did not parse into `values` are errors, rather than categories."""
    text, valid_count = guess.text, values.count()
    if valid_count == text.count():
        return True
    is_invalid = find_unparsed(text, values)
    invalid = text.filter(is_invalid)
    if guess.is_declared:
        if valid_count == 0:
            reject_cells(
                list_bad_cells(text, is_invalid, f"is not a {guess.type}, as 'types' says.")
            )
        return True
    if valid_count == 0:
        may_be_category = text.str.to_lowercase().is_in([*MAYBE_MISSING, "none"]).any()
        return invalid.is_empty() and not may_be_category
    if len(invalid) >= valid_count:
        return False
    if len(invalid) <= 1:
        return True
    if values.n_unique() <= _LOW_CARDINALITY:
        # Among few distinct values, as in 0, 1, 2 and 3+, a repeated label is a category.
        return 100 * len(invalid) <= valid_count and invalid.is_unique().all()
    return 20 * len(invalid) <= valid_count or invalid.n_unique() <= 5


def _overflows_int64(parsed: numbers.ParsedNumbers) -> bool:
    """Whether every cell is an integer and some are too long for Int64, as with ids."""
    if parsed.values.dtype != pl.Float64:
        return False
    bounds: list[Any] = [parsed.values.min(), parsed.values.max()]
    return max(map(abs, bounds)) >= 2**63 and parsed.normalized.str.contains(r"^[-+]?\d+$").all()
