"""Finding the formulas of an xlsx sheet that have no stored value, which Calamine does not report.

Libraries that write xlsx do not compute formulas. They store no value, or store 0 and ask the
spreadsheet program to recompute the workbook when it is opened.
"""

import io
import posixpath
import re
from functools import reduce
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

_FORMULA_CELL = re.compile(
    rb'<c r="(?P<letters>[A-Z]{1,3})(?P<number>[1-9]\d{0,6})"(?P<attributes>[^<>]*)>\s*'
    rb"<f\b(?:[^<>]*/>|[^<>]*>[^<]*</f>)\s*(?:<v\b[^<>]*>(?P<value>[^<]*))?"
)


class Cell(NamedTuple):
    address: str
    row: int
    column: int


def find_unevaluated_formulas(data: bytes, sheet_name: str) -> list[Cell]:
    """`data` is a workbook in any format. Rows and columns count from 0."""
    if not data.startswith(b"PK"):
        return []
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            sheet = archive.read(_find_sheet_path(archive, workbook, sheet_name))
    except KeyError, ElementTree.ParseError:
        return []
    is_stale = any(
        each.get("fullCalcOnLoad") in ("1", "true") for each in workbook.iterfind("{*}calcPr")
    )
    candidates, computed_columns = [], set()
    for match in _FORMULA_CELL.finditer(sheet):
        value = (match["value"] or b"").strip()
        if (value == b"0" and is_stale) or not (value or b't="str"' in match["attributes"]):
            candidates.append((match["letters"], match["number"], value))
        else:
            computed_columns.add(match["letters"])
    return [
        _parse_address(letters, number)
        for letters, number, value in candidates
        if not (value and letters in computed_columns)  # a 0 among other results is a result
    ]


def _find_sheet_path(archive: ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str:
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {each.get("Id"): each.get("Target", "") for each in relationships}
    ids = {
        sheet.get("name"): value
        for sheet in workbook.iterfind("{*}sheets/{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    return posixpath.join("/xl", targets[ids[sheet_name]]).removeprefix("/")


def _parse_address(letters: bytes, number: bytes) -> Cell:
    column = reduce(lambda total, letter: 26 * total + letter - ord("A") + 1, letters, 0)
    return Cell((letters + number).decode(), int(number) - 1, column - 1)
