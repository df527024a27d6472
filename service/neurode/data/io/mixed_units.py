"""Rejecting a column whose cells are in units that cannot be converted to one."""

import polars as pl

from neurode.data.parsing import units
from neurode.data.parsing.numbers import ParsedNumbers
from neurode.data.parsing.text import quote_value, quote_values
from neurode.errors import InvalidInput


def reject_mixed_units(text: pl.Series, parsed: ParsedNumbers, unit: str) -> None:
    """`parsed` holds `text` as read in `unit`, which is empty if most cells have none."""
    currencies = units.list_currencies(parsed.formatted_examples)
    if not units.are_same_currency(currencies):
        raise _build_error(text.name, f"the currencies {quote_values(currencies)}")
    unread = units.list_units(text.filter(parsed.values.is_null()))
    if others := [name for name in unread if units.find_unit(name) != units.find_unit(unit)]:
        rest = quote_value(unit) if unit else "numbers with no unit"
        raise _build_error(text.name, f"{quote_values(others)} and {rest}")
    if unit and units.list_converted_units(text, unit):
        has_no_unit = (units.strip_any_unit(text, unit) == text) & (parsed.values != 0)
        if has_no_unit.any():
            cell = quote_value(text.filter(has_no_unit)[0])
            raise _build_error(text.name, f"several units and {cell}, which has none")


def _build_error(name: str, mixture: str) -> InvalidInput:
    return InvalidInput(
        "mixed_units",
        f"Column '{name}' mixes {mixture}, so its values cannot be compared. Write them in one "
        "unit, or give the column's type in 'types'.",
    )
