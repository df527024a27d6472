"""Parsing formatted numbers: 1,234.5, 1.234,5, (12), $5, 12%."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice

import polars as pl

from neurode.data.parsing.text import FULL_WIDTH_TO_ASCII, contains_any
from neurode.data.table import DecimalMark

LEADING_ZERO = r"^0[0-9]+$"
"""Matches an identifier, such as a postcode, which is not a quantity."""

CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₫฿¢]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|kr\.?|zł)"
)
_FORMATTED_NUMBER = re.compile(
    rf"(?P<before>(?:[-+(\s]|{CURRENCY}){{0,6}})"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]{0,400}[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]{1,4})?"
    rf"(?P<after>(?:[-)%\s]|{CURRENCY}){{0,6}})"
)
_TO_ASCII = str.maketrans("\u2212\u2013\u2019\xa0\u202f\u2009", "--'   ") | FULL_WIDTH_TO_ASCII
_NOT_A_SIGN = re.compile(r"[^-+()]")
_SIGNS = {("", ""): "", ("+", ""): "", ("-", ""): "-", ("", "-"): "-", ("(", ")"): "-"}


def _compile_digits_pattern(mark: str, separators: str) -> re.Pattern[str]:
    # Groups of two before the last group of three are the Indian format: 12,34,567.
    groups = r"(?:(?:\d{3}(?P=s))*|(?<=,)(?:\d\d,)*)\d{3}"
    grouped = rf"[1-9]\d{{0,2}}(?P<s>[{separators}]){groups}"
    return re.compile(rf"(?P<whole>\d*|{grouped})(?:[{mark}](?P<fraction>\d*))?")


_DIGITS = {".": _compile_digits_pattern(".", ",' "), ",": _compile_digits_pattern(",", ".' ")}
_OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}
_AMBIGUOUS_NUMBER = r"^[^0-9.,]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9.,]*$"
_MAX_EVIDENCE_CELLS = 50
_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class ParsedNumbers:
    """Both series are null where a cell is not a number."""

    values: pl.Series
    """Int64 when every cell is an integer literal in range, else Float64."""
    normalized: pl.Series
    """Each cell as `normalize_number` returns it."""
    formatted_examples: list[str]
    """One cell for each format that a cast cannot parse, such as $1."""

    @property
    def has_percent(self) -> bool:
        return any("%" in example for example in self.formatted_examples)


def normalize_number(text: str, decimal: DecimalMark) -> str | None:
    """Return `text` as a numeric literal, or None. `decimal` only disambiguates, as in 1,234."""
    return _normalize_with_mark(text, decimal) or _normalize_with_mark(text, _OTHER_MARK[decimal])


def _normalize_with_mark(text: str, decimal: DecimalMark) -> str | None:
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    parts = _FORMATTED_NUMBER.fullmatch(text)
    if parts is None:
        return None
    sign = _SIGNS.get((_NOT_A_SIGN.sub("", parts["before"]), _NOT_A_SIGN.sub("", parts["after"])))
    digits = _DIGITS[decimal].fullmatch(parts["digits"])
    if sign is None or digits is None:
        return None
    whole = digits["whole"].replace(digits["s"], "") if digits["s"] else digits["whole"]
    fraction = f".{digits['fraction']}" if digits["fraction"] else ""
    normalized = f"{sign}{whole}{fraction}{parts['exponent'] or ''}"
    return normalized if math.isfinite(float(normalized)) else None


def format_without_decimal_mark(number: float) -> str:
    """Format 1.234 as 1234e-3, which parses the same with either decimal mark."""
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def has_leading_zeros(text: pl.Series) -> bool:
    is_candidate = (text >= "00") & (text < "0:")  # the colon follows 9
    return is_candidate.any() and text.filter(is_candidate).str.contains(LEADING_ZERO).any()


def detect_decimal_marks(text: pl.Series) -> set[DecimalMark]:
    """Return each decimal mark that some cell requires."""
    marks: set[DecimalMark] = set()
    for cell in islice(_iter_unambiguous_cells(text), _MAX_EVIDENCE_CELLS):
        if cell.count(".") + cell.count(",") > 1 or not any(mark in cell for mark in marks):
            valid_marks = [mark for mark in _OTHER_MARK if _normalize_with_mark(cell, mark)]
            marks.update(valid_marks if len(valid_marks) == 1 else [])
    return marks


def _iter_unambiguous_cells(text: pl.Series) -> Iterator[str]:
    """Yield the first cells lazily, as they usually make a search of the rest unnecessary."""
    for cell in filter(None, text.head(_SAMPLE_SIZE).to_list()):
        if ("." in cell or "," in cell) and not re.match(_AMBIGUOUS_NUMBER, cell):
            yield cell
    rest = text.slice(_SAMPLE_SIZE)
    if contains_any(rest, ".,"):
        is_unambiguous = rest.str.contains("[.,]") & ~rest.str.contains(_AMBIGUOUS_NUMBER)
        yield from rest.filter(is_unambiguous).head(_MAX_EVIDENCE_CELLS)


def find_ambiguous_number(text: pl.Series) -> str | None:
    """Return the first cell, such as 1,234, whose value depends on the decimal mark."""
    cells = text.filter(text.str.contains(_AMBIGUOUS_NUMBER)).head(50)
    return next((cell for cell in cells if normalize_number(cell, ".")), None)


def parse_numbers(text: pl.Series, decimal: DecimalMark) -> ParsedNumbers:
    """Cast the column, and normalise only the cells that the cast rejects."""
    normalized = _replace_decimal_mark(text, decimal)
    floats = normalized.cast(pl.Float64, strict=False)
    formatted_examples: list[str] = []
    if floats.null_count() > text.null_count() or not math.isfinite(floats.sum()):
        rows = (~floats.is_finite().fill_null(text.is_null())).arg_true()
        rewritten, formatted_examples = _normalize_cells(text.gather(rows), decimal)
        normalized = normalized.clone().scatter(rows, rewritten)
        floats = floats.scatter(rows, rewritten.cast(pl.Float64))
    for cells in (normalized.head(_SAMPLE_SIZE), normalized):
        integers = cells.cast(pl.Int64, strict=False)
        if integers.null_count() > cells.null_count():
            return ParsedNumbers(floats, normalized, formatted_examples)
    return ParsedNumbers(integers, normalized, formatted_examples)


def _replace_decimal_mark(text: pl.Series, decimal: DecimalMark) -> pl.Series:
    """Replace a decimal comma with a point, and an existing point with `_`, which fails a cast."""
    if decimal == ",":
        for mark, replacement in ((".", "_"), (",", ".")):
            if contains_any(text, mark):
                text = text.str.replace(mark, replacement, literal=True)
    return text


def _normalize_cells(cells: pl.Series, decimal: DecimalMark) -> tuple[pl.Series, list[str]]:
    """Apply `normalize_number` to each cell. Also return examples of the valid cells."""
    if cells.n_unique() <= _SAMPLE_SIZE:
        return _normalize_distinct(cells, decimal)
    # Cells that differ only in their digits parse alike. If dropping all but the sign, digits
    # and mark is what `normalize_number` does to $1,111.10, it is also right for $2,345.60.
    patterns = cells.str.replace_many(list("23456789"), ["1"] * 8)
    examples = patterns.unique(maintain_order=True)
    expected, formatted_examples = _normalize_distinct(examples, decimal)
    is_simple = (expected == _strip_symbols(examples, decimal)) & (examples.str.len_bytes() < 100)
    rows = (~patterns.is_in(examples.filter(is_simple).implode())).arg_true()
    others, _ = _normalize_distinct(cells.gather(rows), decimal)
    return _strip_symbols(cells, decimal).scatter(rows, others), formatted_examples


def _normalize_distinct(cells: pl.Series, decimal: DecimalMark) -> tuple[pl.Series, list[str]]:
    strings = cells.to_list()
    normalized = {cell: normalize_number(cell, decimal) for cell in dict.fromkeys(strings)}
    valid = [cell for cell, number in normalized.items() if number]
    return pl.Series([normalized[cell] for cell in strings], dtype=pl.String), valid


def _strip_symbols(cells: pl.Series, decimal: DecimalMark) -> pl.Series:
    return _replace_decimal_mark(cells.str.replace_all(f"[^-0-9{decimal}]+", ""), decimal)
