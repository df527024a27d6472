"""Units that are written in the cells, as in 36 months, and conversion between them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from neurode.data.parsing.numbers import CURRENCY, parse_numbers
from neurode.data.parsing.text import list_distinct
from neurode.data.table import DecimalMark


class Unit(NamedTuple):
    """A value in the dimension's base unit is `scale * (value + offset)`."""

    dimension: str
    scale: float
    offset: float = 0.0


# A month has no fixed number of days, so calendar periods are a dimension of their own.
_SCALES: dict[str, dict[str, float]] = {
    "period": {
        "month months mo mos mon mth mths monat monate": 1,
        "quarter quarters": 3,
        "year years yr yrs jahr jahre": 12,
    },
    "time": {
        "ms msec": 1e-3,
        "s sec secs second seconds": 1,
        "min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "day days": 86_400,
        "wk wks week weeks": 604_800,
    },
    "length": {
        "mm": 1e-3,
        "cm": 1e-2,
        "m": 1,
        "km": 1e3,
        "in inch inches": 0.0254,
        "ft foot feet": 0.3048,
        "mi mile miles": 1609.344,
    },
    "area": {"m2 m² sqm": 1, "ft2 ft² sqft": 0.09290304, "acre acres": 4046.8564224},
    "volume": {"ml cc": 1e-3, "l L litre litres liter liters": 1},
    "mass": {"mg": 1e-6, "g": 1e-3, "kg": 1, "lb lbs": 0.45359237, "oz": 0.028349523125},
    "pressure": {
        "pa": 1,
        "hpa mbar": 100,
        "kpa": 1e3,
        "bar": 1e5,
        "mpa": 1e6,
        "psi": 6894.757293168,
        "inhg": 3386.389,
    },
    "speed": {"km/h kph kmh": 1, "mph": 1.609344, "m/s": 3.6},
    "power": {"W": 1, "kw": 1e3, "hp bhp": 745.699871582, "ps": 735.49875},
    "torque": {"nm n·m": 1, "lb-ft lb·ft ft-lb ft·lb lbft": 1.355817948331},
    "mass flow": {"g/s": 1, "kg/h": 1 / 3.6, "lb/min": 453.59237 / 60},
    "rotation": {"rpm": 1},
    "voltage": {"mv": 1e-3, "V": 1},
}
_UNITS = {
    name: Unit(dimension, scale)
    for dimension, scales in _SCALES.items()
    for names, scale in scales.items()
    for name in names.split()
} | {"°c": Unit("temperature", 1), "°f": Unit("temperature", 5 / 9, -32)}
_QUANTITY = r"^([-+]?[0-9][0-9.,]*)(\s?)((?:°|[^\W\d])[^\s\d]{0,9}[23]?)$"
_SIGNIFICANT_DIGITS = 12  # drops the rounding error of a conversion
_CURRENCY_CODES = {
    "$": "USD CAD AUD",
    "US$": "USD",
    "C$": "CAD",
    "CA$": "CAD",
    "A$": "AUD",
    "AU$": "AUD",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY CNY",
    "₹": "INR",
    "zł": "PLN",
    "kr": "SEK NOK DKK",
    "kr.": "SEK NOK DKK",
}


def find_unit(name: str) -> Unit | None:
    """A single letter is case-sensitive, as M may mean a million."""
    return _UNITS.get(name.lower() if len(name) > 1 else name)


def extract_unit(cell: str) -> str:
    """Return the suffix of a cell such as 12 kg, or an empty string."""
    match = re.fullmatch(_QUANTITY, cell)
    if match is None or re.fullmatch(CURRENCY, unit := match[3]):
        return ""
    # Without a space only a well-known unit counts, as 3a and 4a are more likely codes.
    return unit if match[2] or unit == "°" or (len(unit) > 1 and find_unit(unit)) else ""


def detect_unit(distinct_cells: list[str], cells: Iterable[str]) -> str:
    """Return the most frequent unit of `cells` if most `distinct_cells` have a unit. If they have
    several, each must be well known."""
    units = list(filter(None, map(extract_unit, distinct_cells)))
    if 2 * len(units) <= len(distinct_cells):
        return ""
    if len(set(units)) == 1:
        return units[0]
    counts = Counter(unit for unit in map(extract_unit, cells) if unit in units) or Counter(units)
    return counts.most_common(1)[0][0] if all(map(find_unit, units)) else ""


def strip_unit(text: pl.Series, unit: str) -> pl.Series:
    return text.str.strip_suffix(unit).str.strip_chars_end() if unit else text


def find_other_cells(text: pl.Series, unit: str) -> pl.Series:
    """Return the indices of the cells that are not a literal with an optional `unit`. There are
    usually few, so this saves matching a pattern in every cell."""
    literals = strip_unit(text, unit).cast(pl.Float64, strict=False)
    return (literals.is_null() & text.is_not_null()).arg_true()


def strip_any_unit(text: pl.Series, unit: str) -> pl.Series:
    """`unit` is the most frequent one."""
    rows, stripped = find_other_cells(text, unit), strip_unit(text, unit)
    numbers = text.gather(rows).str.extract(_QUANTITY, 1).fill_null(stripped.gather(rows))
    return stripped.clone().scatter(rows, numbers)


def list_converted_units(text: pl.Series, unit: str) -> list[str]:
    """Return the units in `text` that convert to `unit`, other than its synonyms."""
    target = find_unit(unit)
    return [
        name
        for name in list_units(text.gather(find_other_cells(text, unit)))
        if target and (source := find_unit(name)) and source != target
        if source.dimension == target.dimension
    ]


def list_units(text: pl.Series) -> list[str]:
    """Return the well-known units that follow a number in `text`."""
    patterns = list_distinct(text.str.replace(r"[0-9][0-9.,]*", "1"))
    return [unit for unit in dict.fromkeys(map(extract_unit, patterns)) if find_unit(unit)]


def convert_values(values: pl.Series, source: str, target: str) -> pl.Series | None:
    """Return None unless the units `source` and `target` have the same dimension."""
    old, new = find_unit(source), find_unit(target)
    if old is None or new is None or old.dimension != new.dimension:
        return None
    values = values.cast(pl.Float64)
    if old == new:
        return values
    converted = (values + old.offset) * (old.scale / new.scale) - new.offset
    converted = converted.set(converted.is_infinite(), None)
    return converted.round_sig_figs(_SIGNIFICANT_DIGITS)


def parse_quantities(text: pl.Series, unit: str, decimal: DecimalMark) -> pl.Series:
    """Convert cells such as 5 years to `unit`. A cell with no convertible unit becomes null."""
    values = parse_numbers(text.str.extract(_QUANTITY, 1), decimal).values
    suffixes = text.str.extract(_QUANTITY, 3)
    result = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for source in list_units(text):
        rows = (suffixes == source).arg_true()
        if (converted := convert_values(values.gather(rows), source, unit)) is not None:
            result.scatter(rows, converted)
    return result.alias(text.name)


def list_currencies(cells: Iterable[str]) -> list[str]:
    matches = (re.search(CURRENCY, cell) for cell in cells)
    return list(dict.fromkeys(match[0] for match in matches if match))


def are_same_currency(symbols: Iterable[str]) -> bool:
    """Whether `symbols`, such as $ and USD, can all stand for one currency."""
    codes = [set(_CURRENCY_CODES.get(symbol, symbol).split()) for symbol in symbols]
    return not codes or bool(set.intersection(*codes))
