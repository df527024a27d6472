"""Lookup tables in the DCM 2.0 calibration data format, which INCA and CANape import."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator
from itertools import count

from neurode.analysis.optimize.tables import LookupTable, format_numbers
from neurode.arrays import F64
from neurode.data.schema import Schema

LABEL_PATTERN = r"^[A-Za-z_][A-Za-z0-9_.\[\]]{0,99}$"
_MAX_TEXT_LENGTH = 100
"""With its keyword, a text or a list of numbers then stays within 132 columns."""


def encode_dcm(tables: list[LookupTable], schema: Schema, label: str | None) -> bytes:
    """Return ASCII. `label` names a single table, in place of an identifier made from its name."""
    units = {feature.name: feature.unit or "" for feature in (*schema.written, *schema.features)}
    lines, labels = ["* Written by Neurode", "", "KONSERVIERUNG_FORMAT 2.0"], set[str]()
    for table in tables:
        base_label = unique_label = label or _build_identifier(table.name)
        if unique_label in labels:
            unique_label = next(n for i in count(2) if (n := f"{base_label}_{i}") not in labels)
        labels.add(unique_label)
        lines += ["", *_format_table(table, unique_label, units)]
    return "".join(f"{line}\r\n" for line in lines).encode("ascii")


def _format_table(table: LookupTable, label: str, units: dict[str, str]) -> Iterator[str]:
    across, *down = table.axes
    if table.filled_count:
        yield f"* {table.filled_count} of {table.values.size} cells are filled, not solved"
    sizes = " ".join(str(len(axis.breakpoints)) for axis in table.axes)
    yield f"{'KENNFELD' if down else 'KENNLINIE'} {label} {sizes}"
    yield f"   LANGNAME {_quote_text(table.name)}"
    for letter, axis in zip("XY", table.axes, strict=False):
        yield f"   EINHEIT_{letter} {_quote_text(units.get(axis.name, ''))}"
    yield f"   EINHEIT_W {_quote_text(units.get(table.name, ''))}"
    yield from _format_values("ST/X", across.breakpoints)
    for index, row in enumerate(table.values):
        if down:
            yield from _format_values("ST/Y", down[0].breakpoints[[index]])
        yield from _format_values("WERT", row)
    yield "END"


def _format_values(keyword: str, values: F64) -> list[str]:
    """A long list continues on lines that repeat the keyword."""
    text = " ".join(format_numbers(values))
    lines = textwrap.wrap(text, _MAX_TEXT_LENGTH, break_long_words=False, break_on_hyphens=False)
    return [f"   {keyword} {line}" for line in lines]


def _convert_to_ascii(text: str) -> str:
    """Remove accents. Another character outside ASCII becomes a question mark."""
    decomposed = unicodedata.normalize("NFKD", text.replace("°", "deg"))
    letters = "".join(each for each in decomposed if not unicodedata.combining(each))
    return letters.encode("ascii", "replace").decode()[:_MAX_TEXT_LENGTH]


def _build_identifier(name: str) -> str:
    """Return a C identifier."""
    identifier = re.sub(r"\W+", "_", _convert_to_ascii(name)).strip("_") or "map"
    return f"_{identifier}" if identifier[0].isdigit() else identifier


def _quote_text(text: str) -> str:
    """The format has no escapes, so quotes, backslashes and control characters become spaces."""
    return '"' + re.sub(r'["\\\x00-\x1f\x7f]', " ", _convert_to_ascii(text)) + '"'
