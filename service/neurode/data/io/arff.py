"""Reading Weka's ARFF. SciPy's reader supports neither string attributes nor sparse rows."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched

import polars as pl

from neurode.data.io.column_names import clean_names
from neurode.data.io.encoding import convert_to_utf8
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import Notes, RawTable, build_no_rows_error, check_shape
from neurode.data.parsing.text import quote_value
from neurode.data.table import ColumnType
from neurode.errors import InvalidInput

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]++)\s*(\S.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*+((?:\d++\s++)?(?:{_QUOTED})|[^,\t%]*+) *+([,\t]|%.*|$)")
_SPARSE_CELL = re.compile(r"(\d{1,9})\s+(.+)")
_ESCAPE = re.compile(r"\\(.)")
_ESCAPED_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_DATE_FIELDS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'": ""}
_BATCH_ROW_COUNT = 10_000

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class _Attribute:
    name: str
    type: ColumnType | None
    """None for a string, which may be a category or text."""
    default: str | None = None
    """The value that a sparse row omits."""
    date_format: str = ""


def read_arff(data: bytes, options: ReadOptions) -> RawTable:
    notes = Notes()
    text = io.TextIOWrapper(io.BytesIO(convert_to_utf8(data, options.encoding, notes)), "utf-8-sig")
    stripped = enumerate(map(str.strip, text), 1)
    lines = ((number, line) for number, line in stripped if line and line[0] != "%")
    attributes = _parse_attributes(lines)
    names = clean_names([attribute.name for attribute in attributes], notes)
    frames, cell_count = [], 0
    for batch in batched(lines, max(1, _BATCH_ROW_COUNT * 10 // len(names)), strict=False):
        cell_count += len(batch) * len(names)
        check_shape(len(names), cell_count - len(data))  # sparse rows are padded
        rows = [_parse_row(number, line, attributes) for number, line in batch]
        frames.append(pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row"))
    if not frames:
        raise build_no_rows_error()
    frame, pairs = pl.concat(frames), list(zip(names, attributes, strict=True))
    frame = frame.with_columns(
        _parse_dates(frame[name], each.date_format) for name, each in pairs if each.date_format
    )
    return RawTable(frame, notes, types={name: each.type for name, each in pairs if each.type})


def _build_line_error(number: int, line: str, problem: str) -> InvalidInput:
    detail = f"Line {number:,} of the ARFF file ({quote_value(line)}) {problem}."
    return InvalidInput("unreadable_file", detail)


def _parse_attributes(lines: Lines) -> list[_Attribute]:
    """Consume `lines` up to and including @data."""
    attributes: list[_Attribute] = []
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if match := _ATTRIBUTE.fullmatch(line):
            attributes.append(_parse_attribute(number, line, _unquote(match[1]) or "", match[2]))
            check_shape(len(attributes))
        elif not line.lower().startswith("@relation"):
            raise _build_line_error(number, line, "is not an @attribute with a name and a type")
    raise build_no_rows_error()


def _parse_attribute(number: int, line: str, name: str, declaration: str) -> _Attribute:
    if declaration.startswith("{"):
        first_value = _CELL.match(declaration[1:].rpartition("}")[0])
        return _Attribute(name, "category", first_value and _unquote(first_value[1]))
    keyword, *arguments = declaration.split(maxsplit=1)
    match keyword.lower():
        case "numeric" | "real" | "integer":
            return _Attribute(name, "number", "0")
        case "string":
            return _Attribute(name, None)
        case "date":
            return _Attribute(name, "date", date_format=_unquote("".join(arguments)) or "")
    raise _build_line_error(number, line, "has a type other than numeric, nominal, string or date")


def _parse_row(number: int, line: str, attributes: list[_Attribute]) -> list[str | None]:
    if line.startswith("{"):
        row = [attribute.default for attribute in attributes]
        for cell in filter(None, _split_cells(number, line[1:].rpartition("}")[0])):
            match = _SPARSE_CELL.fullmatch(cell)
            if match is None or int(match[1]) >= len(row):
                raise _build_line_error(number, line, "has a cell with no attribute's index")
            row[int(match[1])] = _unquote(match[2])
        return row
    cells = _split_cells(number, line)
    if len(cells) == 1 < len(attributes):
        cells = re.findall(rf"{_QUOTED}|\S+", line)
    if len(cells) == len(attributes) + 1 and cells[-1][:1] in ("", "{"):  # {5} is the row's weight
        cells.pop()
    if len(cells) != len(attributes):
        problem = f"has {len(cells):,} values, but there are {len(attributes):,} attributes"
        raise _build_line_error(number, line, problem)
    return list(map(_unquote, cells))


def _split_cells(number: int, line: str) -> list[str]:
    """Return the cells, with their quotes."""
    if not any(char in line for char in "'\"%\t"):
        return list(map(str.strip, line.split(",")))
    cells, offset = [], 0
    while match := _CELL.match(line, offset):
        cells.append(match[1].strip())
        if match[2] not in (",", "\t"):
            return cells
        offset = match.end()
    raise _build_line_error(number, line, "has text after a closing quote")


def _unquote(cell: str) -> str | None:
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return _ESCAPE.sub(lambda match: _ESCAPED_CHARACTERS.get(match[1], match[1]), cell[1:-1])
    return None if cell == "?" else cell


def _parse_dates(text: pl.Series, java_format: str) -> pl.Series:
    """Return `text` itself, for the general date parser, unless every cell has `java_format`."""
    pattern = re.sub("|".join(_DATE_FIELDS), lambda match: _DATE_FIELDS[match[0]], java_format)
    try:
        return text.str.to_datetime(pattern, time_unit="us") if "%Y" in pattern else text
    except pl.exceptions.PolarsError:
        return text
