"""Inferring each column's type and format, and converting its cells."""

import polars as pl

from neurode.data.coercion import coerce_to_schema
from neurode.data.io.dtypes import normalize_dtype
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import Notes, RawTable, build_no_rows_error, check_shape
from neurode.data.io.value_parser import TypedColumn, TypeGuess, ValueParser
from neurode.data.parsing import dates, day_numbers, durations, numbers, units
from neurode.data.parsing.categories import map_variant_spellings
from neurode.data.parsing.text import (
    MISSING_MARKERS,
    list_distinct,
    quote_value,
    quote_values,
    strip_cells,
)
from neurode.data.schema import Feature
from neurode.data.table import Column, ColumnFormat, ColumnType, Table
from neurode.errors import InvalidInput, suggest_name
from neurode.limits import get_limits

_SAMPLE_SIZE = 30


def infer_table(table: RawTable, options: ReadOptions) -> Table:
    """Empties `table.frame`, so that each column's strings are freed once they are parsed."""
    frame, names, notes = table.frame, table.frame.columns, table.notes
    check_shape(frame.width)
    if frame.is_empty():
        raise build_no_rows_error()
    for name in options.parse_types().keys() - set(names):
        detail = f"'types' names {quote_value(name)}, which is not a column."
        raise InvalidInput("unknown_column", detail + suggest_name(name, names))
    declared_types = table.types | options.parse_types()
    typed, guesses = {}, {}
    has_floats = pl.Float64 in frame.dtypes
    for name in names:
        series = normalize_dtype(frame.drop_in_place(name))
        stored_type, declared_type = _get_stored_type(series), declared_types.get(name)
        is_day_number = (stored_type, declared_type) == ("number", None) and (
            day_numbers.are_day_numbers(series, is_declared=False)
        )
        if "image" in (stored_type, declared_type):
            images = coerce_to_schema(series.to_frame(), [Feature(name=name, type="image")])
            typed[name] = TypedColumn(images.frame[:, 0], "image")
        elif stored_type and declared_type in (None, stored_type) and not is_day_number:
            typed[name] = TypedColumn(series, stored_type)
        else:
            guesses[name] = _guess_type(strip_cells(series.cast(pl.String)), declared_type, notes)

    parser = ValueParser(list(guesses.values()), table, options, has_floats)
    for column in typed.values():
        # The file's decimal mark applies when a later request sends "1.200".
        column.format = ColumnFormat(decimal=parser.decimal_mark)
    # Numbers and dates go first, as they show which markers this file uses for a missing value.
    for name in list(guesses):
        guess = guesses[name]
        if guess.type in ("number", "date") and (parsed := parser.parse_column(guess)):
            typed[name] = parsed
            del guesses[name]
    for name, guess in guesses.items():
        typed[name] = _parse_strings(guess, parser.missing_markers, notes)
    columns = [_describe_column(typed[name], table.units.get(name), notes) for name in names]
    frame = pl.DataFrame([typed[name].series for name in names])
    return Table(frame, columns, notes.to_list())


def _get_stored_type(series: pl.Series) -> ColumnType | None:
    dtype = series.dtype
    if dtype == pl.String:
        return None
    return "number" if dtype.is_numeric() else "image" if dtype == pl.Binary else "date"


def _guess_type(text: pl.Series, declared_type: ColumnType | None, notes: Notes) -> TypeGuess:
    is_declared = declared_type is not None
    if declared_type in ("category", "text"):
        return TypeGuess(text, declared_type, is_declared)
    cells = text.drop_nulls()
    strided = cells.gather_every(len(cells) // 500 + 1)
    sample = _sample_cells(strided) or _sample_cells(cells)
    with_digits = [cell for cell in sample if any(map(str.isdigit, cell))]
    number_count = sum(1 for cell in with_digits if numbers.normalize_number(cell, "."))
    may_be_date = declared_type == "date" or (
        not is_declared and day_numbers.is_date_name(text.name)
    )
    if may_be_date and number_count and not numbers.has_leading_zeros(text):
        values = numbers.parse_numbers(text, ".").values.alias(text.name)
        if day_numbers.are_day_numbers(values, is_declared=is_declared):
            return TypeGuess(text, "date", is_declared, has_day_numbers=True)
    if declared_type == "date":
        return TypeGuess(text, "date", is_declared)
    duration_count = sum(durations.is_duration(cell, text.name) for cell in with_digits)
    if 2 * duration_count > len(sample) or (is_declared and ":" in "".join(with_digits)):
        return TypeGuess(text, "number", is_declared, clock=durations.detect_clock_format(text))
    unit = units.detect_unit(sample, strided)
    if is_declared or unit or 3 * number_count >= len(sample):
        return TypeGuess(text, "number", is_declared, unit)
    month_count = sum(map(dates.is_month, with_digits))
    if month_count and dates.may_be_days_of_month(list_distinct(cells)):
        note = f"{quote_value(cells[0])} may have a day or a year, so it was kept as written."
        notes.add(f"{note} If it has a year, give the column as a date in 'types'.", text.name)
        return TypeGuess(text, None)
    date_count = month_count + sum(map(dates.is_date, with_digits))
    return TypeGuess(text, "date" if 2 * date_count > len(sample) else None)


def _sample_cells(text: pl.Series) -> list[str]:
    cells = text.unique(maintain_order=True).head(500).to_list()
    cells = [cell for cell in cells if cell.lower() not in MISSING_MARKERS]
    return cells[:: len(cells) // _SAMPLE_SIZE + 1]


def _parse_strings(guess: TypeGuess, missing_markers: set[str], notes: Notes) -> TypedColumn:
    """Type a column as a category or as text."""
    text, name = guess.text, guess.text.name
    if guess.is_declared:
        return TypedColumn(text, "text" if guess.type == "text" else "category")
    counts = text.alias("cell").value_counts().drop_nulls()
    is_missing = counts["cell"].str.to_lowercase().is_in(list(missing_markers))
    replacements: dict[str, str | None] = dict.fromkeys(counts["cell"].filter(is_missing))
    if replacements:
        notes.add(f"{quote_values(sorted(replacements))} was read as missing.", name)
    counts = counts.filter(~is_missing)
    is_text = counts.height > max(50, counts["count"].sum() / 2)
    if not is_text and counts.height > (limit := get_limits().categories):
        is_text = True
        notes.add(f"more than {limit:,} different values (NEURODE_MAX_CATEGORIES), so text.", name)
    if not is_text and map_variant_spellings(frequency := dict(counts.iter_rows())):
        # Again in file order, so that the first spelling wins a tie.
        merged = map_variant_spellings(
            {c: frequency[c] for c in list_distinct(text) if c in frequency}
        )
        pairs = [
            f"{quote_value(variant)} as {quote_value(target)}" for variant, target in merged.items()
        ]
        suffix = " and others" if len(pairs) > 5 else ""
        advice = "To keep them apart, give the column as a category in 'types'."
        notes.add(f"read {', '.join(pairs[:5])}{suffix}. {advice}", name)
        replacements |= merged
    series = text.replace(replacements) if replacements else text
    return TypedColumn(series, "text" if is_text else "category")


def _describe_column(column: TypedColumn, header_unit: str | None, notes: Notes) -> Column:
    name, null_count = column.series.name, column.series.null_count()
    if null_count == len(column.series):
        notes.add("there are no values.", name)
    unit = column.format.unit or "%" * column.format.percent or header_unit
    return Column(
        name=name,
        type=column.type,
        unit=unit if unit and column.type == "number" else None,
        missing=null_count,
        spelling=column.format,
    )
