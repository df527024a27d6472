"""Coerces rows from any source to the column types and formats of a model's schema."""

import base64
import binascii
import math
from collections.abc import Collection

import polars as pl

from neurode.data.images import validate_image
from neurode.data.missing_codes import mask_missing_codes
from neurode.data.parsing import dates
from neurode.data.parsing.categories import CategoryMatcher, format_cell
from neurode.data.parsing.cells import find_unparsed, list_foreign_symbols, read_dates, read_numbers
from neurode.data.parsing.text import (
    MAX_NAME_LENGTH,
    list_distinct,
    quote_value,
    quote_values,
    strip_cells,
)
from neurode.data.schema import Feature
from neurode.data.table import Column, ColumnFormat, Table
from neurode.errors import MAX_LISTED_CELLS, BadCell, InvalidInput, suggest_name

_MAX_COMPARED_NAMES = 200

Coerced = tuple[pl.Series, list[BadCell]]


def coerce_to_schema(frame: pl.DataFrame, columns: list[Feature]) -> Table:
    """Select and convert `columns` of `frame`, which holds raw text or inferred types. Each
    cell is read in its column's training format, whatever the other rows hold."""
    require_columns([column.name for column in columns], frame.columns)
    coerced, errors = [], []
    for column in columns:
        series = _prepare_series(frame[column.name], column)
        if column.type == "number":
            series, cells = _coerce_numbers(series, column.spelling)
            series = mask_missing_codes(series, column.spelling.missing_codes)
        elif column.type == "date":
            series, cells = _coerce_dates(series, column.spelling)
        elif column.type == "image":
            series, cells = _coerce_images(series)
        else:
            series, cells = _coerce_categories(series, column)
        coerced.append(series)
        errors += cells
    reject_cells(errors)
    return Table(pl.DataFrame(coerced), list(map(describe_column, coerced, columns, strict=True)))


def describe_column(series: pl.Series, column: Column | Feature) -> Column:
    missing = series.null_count()
    return Column(
        name=column.name,
        type=column.type,
        unit=column.unit,
        missing=missing,
        spelling=column.spelling,
    )


def require_columns(expected: list[str], actual: Collection[str], row: int | None = None) -> None:
    """Raise unless `actual`, the columns of a table or of one `row`, includes `expected`."""
    present = set(actual)
    missing = [name for name in expected if name not in present]
    if not missing:
        return
    first = missing[:MAX_LISTED_CELLS]
    unknown = sorted(present.difference(expected))[:_MAX_COMPARED_NAMES]
    subject = "The rows lack" if row is None else f"Row {row} lacks"
    detail = f"{subject} {quote_values(missing, MAX_LISTED_CELLS, max_length=MAX_NAME_LENGTH)}."
    for name in first:
        if typo := next((key for key in unknown if suggest_name(key, [name])), None):
            suggestion = suggest_name(typo, first)
            detail += f" {quote_value(typo)} is not a column of the model.{suggestion}"
            break
    raise InvalidInput(
        "missing_column",
        f"{detail} Send every column that the model reads, with null for a missing value.",
        [BadCell(row or 0, name, "This column is absent.") for name in first],
    )


def reject_cells(cells: list[BadCell]) -> None:
    if cells:
        cells = sorted(cells, key=lambda cell: cell.row)
        first = cells[0]
        more = " Other cells are wrong too." if len(cells) > 1 else ""
        detail = f"Row {first.row}, column '{first.column}': {first.message}{more}"
        raise InvalidInput("bad_cells", detail, cells)


def list_bad_cells(series: pl.Series, is_bad: pl.Series, problem: str) -> list[BadCell]:
    """List the first cells where `is_bad`. Each message is the value followed by `problem`."""
    if not is_bad.any():
        return []
    rows = is_bad.arg_true().head(MAX_LISTED_CELLS)
    return [BadCell(row, series.name, f"{quote_value(series[row])} {problem}") for row in rows]


def _prepare_series(series: pl.Series, column: Feature) -> pl.Series:
    if series.dtype == pl.Binary and column.type != "image":
        try:
            series = series.cast(pl.String)
        except pl.exceptions.PolarsError:
            detail = f"Column '{column.name}' holds bytes, where the model reads a {column.type}."
            raise InvalidInput("bad_cells", detail) from None
    return strip_cells(series) if series.dtype == pl.String else series


def _coerce_numbers(series: pl.Series, column_format: ColumnFormat) -> Coerced:
    if series.dtype == pl.Float64 and math.isfinite(series.sum()):
        return series, []
    if series.dtype.is_integer():
        return series if series.dtype == pl.Int64 else series.cast(pl.Float64), []
    if series.dtype.is_numeric() or series.dtype in (pl.Null, pl.Boolean):
        series = series.cast(pl.Float64)
        errors = list_bad_cells(series, series.is_infinite(), "is not a finite number.")
        return series.fill_nan(None), errors
    text, errors = series.cast(pl.String), []
    read = read_numbers(text, column_format)
    if read.values.null_count() > text.null_count():
        unit = f" in {quote_value(column_format.unit)}" if column_format.unit else ""
        is_invalid = find_unparsed(text, read.values, column_format.missing_words)
        errors += list_bad_cells(
            text, is_invalid, f"is not a number{unit}. Send a number, or null."
        )
    for symbol in list_foreign_symbols(read.formatted_examples, column_format):
        is_foreign, currency = text.str.contains(symbol, literal=True), column_format.currency
        problem = f"is not in {quote_value(currency)}, as the training data was. Convert it."
        if symbol == "%":
            is_foreign &= read.values.is_not_null()
            problem = (
                "has a percent sign, which the training data did not. Send it in the same units."
            )
        errors += list_bad_cells(text, is_foreign, problem)
    return read.values, errors


def _coerce_dates(series: pl.Series, column_format: ColumnFormat) -> Coerced:
    if series.dtype in (pl.Date, pl.Datetime):
        return series, []
    text, order = series.cast(pl.String), column_format.date_order
    parsed = read_dates(text, column_format)
    if order is None and parsed.count() < text.count():
        parsed = _read_in_only_valid_order(text, parsed, column_format)
    expected = f"a date in the training data's order, {order}" if order else "an unambiguous date"
    problem = f"is not {expected}. Send it as year-month-day, such as 2024-01-31."
    is_invalid = find_unparsed(text, parsed, column_format.missing_words)
    return parsed, list_bad_cells(text, is_invalid, problem)


def _read_in_only_valid_order(
    text: pl.Series, parsed: pl.Series, column_format: ColumnFormat
) -> pl.Series:
    """Fill the nulls of `parsed` with the dates that have one meaning, such as 31/01/2024."""
    dtype = pl.Datetime("us")
    day_first, month_first = (
        read_dates(text, column_format.model_copy(update={"date_order": order})).cast(dtype)
        for order in ("dmy", "mdy")
    )
    is_ambiguous = (day_first != month_first).fill_null(False)
    unambiguous = day_first.fill_null(month_first).set(is_ambiguous, None)
    return dates.narrow_to_date(parsed.cast(dtype).fill_null(unambiguous))


def _coerce_categories(series: pl.Series, column: Feature) -> Coerced:
    if series.dtype.is_float():
        series = series.fill_nan(None)
        texts = {value: format_cell(value) for value in series.drop_nulls().unique()}
        series = series.replace_strict(texts, default=None, return_dtype=pl.String)
    text = series.cast(pl.String)
    if not column.categories:  # an id or a transcription, which is kept verbatim
        return text, []
    unknown = set(list_distinct(text)).difference(column.categories)
    if unknown:
        matcher = CategoryMatcher(column.categories)
        matches = {cell: matcher.match_category(cell) for cell in unknown}
        if column.spelling.has_formatted_numbers:
            matches |= _match_formatted_numbers(list(unknown), matcher, column.spelling)
        text = text.replace(matches)
    return text, []


def _match_formatted_numbers(
    cells: list[str], matcher: CategoryMatcher, column_format: ColumnFormat
) -> dict[str, str | None]:
    """For classes that were a column of numbers, such as 36 months and 60 months."""
    text = pl.Series(cells, dtype=pl.String)
    values = read_numbers(text, column_format).values
    is_invalid = find_unparsed(text, values, column_format.missing_words)
    return {
        cell: None if value is None else matcher.match_category(format_cell(value))
        for cell, value in zip(text.filter(~is_invalid), values.filter(~is_invalid), strict=True)
    }


def _coerce_images(series: pl.Series) -> Coerced:
    images, errors = [], []
    for row, cell in enumerate(series):
        try:
            images.append(_decode_image(cell))
        except InvalidInput as error:
            errors.append(BadCell(row, series.name, error.detail))
    return pl.Series(series.name, images, dtype=pl.Binary), errors


def _decode_image(cell: object) -> bytes:
    if isinstance(cell, str):
        encoded = cell.partition(",")[2] if cell.startswith("data:") else cell
        try:
            cell = base64.b64decode("".join(encoded.split()), validate=True)
        except binascii.Error, ValueError:
            cell = None
    if not isinstance(cell, bytes):
        raise InvalidInput("bad_image", "This is not an image. Send a PNG or JPEG file in base64.")
    validate_image(cell)
    return cell
