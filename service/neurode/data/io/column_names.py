"""Turning a header's rows into one name and one unit for each column."""

from collections import Counter
from collections.abc import Sequence

from neurode.data.io.raw_table import Notes
from neurode.data.io.sample_rows import BodyProfile, Row
from neurode.data.io.units import is_name_like, is_unit, parse_unit
from neurode.data.parsing.text import clean_name, quote_value, quote_values
from neurode.errors import InvalidInput


def find_units_row(rows: Sequence[Row]) -> int | None:
    """Return the index of the row with the largest share of known units, if it is large enough."""
    if len(rows) < 2:
        return None
    units = [list(filter(is_unit, row.list_filled())) for row in rows]
    shares = [len(each) / len(row.filled) for each, row in zip(units, rows, strict=True)]
    index = max(reversed(range(len(rows))), key=shares.__getitem__)
    may_be_names = all(map(is_name_like, units[index]))
    if index == 0:
        is_units = shares[0] == 1 and not may_be_names and max(shares[1:]) <= 0.7
    elif may_be_names:
        is_units = shares[index] == 1 and rows[index].filled <= rows[0].filled
    else:
        is_units = shares[index] == 1 or (shares[index] >= 0.3 and len(units[index]) > 1)
    return index if is_units and len(rows[index].values) <= len(rows[index].words) else None


def compose_names(
    rows: list[Row], names_index: int, body: BodyProfile, notes: Notes
) -> tuple[list[str], list[str]]:
    """Return the names and units. Rows between the names and the units continue the names. The
    other rows only complete a name that is empty or repeated."""
    main_row = rows[names_index]
    if len(rows) == 1:
        return main_row.cells, [""] * len(main_row.cells)
    units_index = _select_units_row(rows, names_index, body)
    units_row = Row(0, []) if units_index is None else rows[units_index]
    labels = {i: row for i, row in enumerate(rows) if i != units_index and row.words}
    end = units_index if units_index is not None and units_index > names_index else len(rows)
    name_rows = [main_row, *(row for i, row in labels.items() if names_index < i < end)]
    group_rows = [_merge_group_ids(row) for i, row in labels.items() if i < names_index]
    alias_rows = [row for i, row in labels.items() if i > end]
    width = max(len(main_row.cells), *(max(row.filled) + 1 for row in rows[names_index:]))
    names = [_join_parts([row.get_cell(i) for row in name_rows]) for i in range(width)]
    names = _rejoin_split_names(names, units_row, body)
    units = [parse_unit(units_row.get_cell(column)) for column in range(len(names))]
    for column, name in enumerate(names):
        if units[column] == name and not is_unit(name):  # a cell that is merged across the rows
            units[column] = ""
        if not main_row.get_cell(column) and not is_unit(units[column]):  # as in TIME above STAMP
            name, units[column] = _join_parts([name, units[column]]), ""
        others = (row.get_cell(column) for row in (*reversed(group_rows), *alias_rows))
        names[column] = name or next(filter(None, others), "")
    for row in reversed(group_rows):
        names = _prefix_repeated_names(names, row)
    if units_index is not None:
        notes.add(f"The row of units is not data: {quote_values(units_row.list_filled())}.")
    if len(labels) > 1:
        first_cells = [row.list_filled()[0] for row in labels.values()]
        notes.add(f"The header has several rows, which start with {quote_values(first_cells)}.")
    return names, units


def _select_units_row(rows: list[Row], names_index: int, body: BodyProfile) -> int | None:
    """Below names that are complete and distinct, even a row of unknown words is the units."""
    index = find_units_row(rows)
    if index is not None and index != names_index:
        return index
    names = rows[names_index]
    is_complete = body.value_columns <= names.filled
    is_distinct = len(set(names.list_filled())) == len(names.filled)
    return names_index + 1 if is_complete and is_distinct and names is not rows[-1] else None


def _merge_group_ids(row: Row) -> Row:
    """In `Group A:,003`, the second cell belongs to the label and not to its own column."""
    previous_cells = ["", *row.cells]
    pairs = zip(previous_cells, row.cells, strict=False)
    return Row(row.index, ["" if before.endswith(":") else c.rstrip(":") for before, c in pairs])


def _join_parts(parts: list[str]) -> str:
    return " ".join(dict.fromkeys(filter(None, parts)))


def _rejoin_split_names(names: list[str], units_row: Row, body: BodyProfile) -> list[str]:
    """Some loggers do not quote a name such as Sensor (1,2), which shifts the later names."""
    width = len(units_row.cells)
    if not any(names[width:]) or max(body.filled_columns) + 1 != width:
        return names
    joined = names[:1]
    for name in names[1:]:
        if joined[-1].count("(") > joined[-1].count(")"):
            joined[-1] += f",{name}"
        else:
            joined.append(name)
    if len(joined) != width:
        raise InvalidInput(
            "ragged_rows",
            f"The header has {len(names):,} names, but the units and the rows have {width:,} "
            "cells. Quote any name that contains the delimiter.",
        )
    return joined


def _prefix_repeated_names(names: list[str], group_row: Row) -> list[str]:
    """A group's label is in its first column only, as in a merged cell."""
    counts, label, prefixed = Counter(names), "", []
    for column, name in enumerate(names):
        label = group_row.get_cell(column) or label
        is_repeated = name and counts[name] > 1
        prefixed.append(_join_parts([label, name]) if is_repeated else name)
    return prefixed


def clean_names(header: Sequence[str], notes: Notes) -> list[str]:
    """Return unique, non-empty column names. The first of a duplicated name keeps it."""
    cleaned = [clean_name(name) for name in header]
    used_names, counts = set(cleaned), Counter[str]()
    names = []
    for number, (original, name) in enumerate(zip(header, cleaned, strict=True), 1):
        counts[name] += 1
        if not name or counts[name] > 1:
            name = f"{name}_{counts[name]}" if name else f"column_{number}"
            while name in used_names:
                name += "_"
            used_names.add(name)
        if original.strip() and name != original.strip():
            notes.add(
                f"Column {number}, {quote_value(original)}, is now called {quote_value(name)}."
            )
        names.append(name)
    return names
