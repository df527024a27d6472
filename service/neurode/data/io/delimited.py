"""Reading CSV and other delimited text."""

import io
import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain, islice

import polars as pl

from neurode.data.io.channel_list import parse_channel_list
from neurode.data.io.column_names import clean_names
from neurode.data.io.dialect import (
    detect_delimiter,
    is_regular,
    iter_rows,
    normalize_rows,
    split_blocks,
)
from neurode.data.io.encoding import convert_to_utf8
from neurode.data.io.header import SAMPLE_ROW_COUNT, Header, detect_header
from neurode.data.io.layout import drop_non_data
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import Notes, RawTable, build_no_rows_error, check_shape
from neurode.data.parsing.text import quote_values
from neurode.data.table import DecimalMark
from neurode.errors import InvalidInput

_CHECK_BLOCK_BYTES = 2**20  # small, as the check holds the GIL
_PARSE_BLOCK_BYTES = 2**24  # large, as each block adds chunks to every column
_CAST_SAMPLE_ROW_COUNT = 60
_NAMED_DELIMITERS = {"tab": "\t", "space": " "}
_AMBIGUOUS_MARKS: dict[str, tuple[DecimalMark, ...]] = {",": (), ";": (",", ".")}
_EXCEL_HINT = re.compile(rb'(?:\xef\xbb\xbf)?"?sep=([,;|\t])"?\r?\n')
_NON_WHITESPACE = re.compile(rb"\S")
_INTEGER = re.compile(r"-?[1-9][0-9]{0,17}|0")
_FLOAT = re.compile(r"-?(?!0[0-9])[0-9]{0,17}(?:\.[0-9]+|(?<=[0-9]))(?:[eE][-+]?[0-9]+)?")


def read_delimited(data: bytes, options: ReadOptions) -> RawTable:
    notes = Notes()
    frames, header, delimiter = parse_text(data, options, notes, is_request=False)
    first = next(frames)
    sample, frames = first.head(_CAST_SAMPLE_ROW_COUNT), chain([first], frames)
    del first  # frees its strings once they are cast
    allow_floats = not _may_group_with_points(sample, delimiter, options)
    # Casting the columns of unformatted numbers is much faster than type inference.
    sample = sample.drop(options.parse_types(), strict=False)
    integer_names = _find_matching_columns(sample, _INTEGER)
    float_names = _find_matching_columns(sample.drop(integer_names), _FLOAT) if allow_floats else []
    # Short integers take the most memory as strings, so they are cast block by block. If one block
    # of a column remains strings, `concat` casts the others back.
    frames = (f.with_columns(_cast_integers(f[name]) for name in integer_names) for f in frames)
    frame = pl.concat(frames, how="vertical_relaxed")
    for name in float_names:
        frame.replace_column(frame.get_column_index(name), _cast_floats(frame[name]))
    marks = _AMBIGUOUS_MARKS.get(delimiter, (",",))
    units = dict(zip(frame.columns, header.units, strict=True))
    return RawTable(drop_non_data(frame, header, notes), notes, marks, units=units)


def parse_text(
    data: bytes, options: ReadOptions, notes: Notes, *, is_request: bool
) -> tuple[Iterator[pl.DataFrame], Header, str]:
    """Return the data rows as blocks of strings, the header, and the delimiter."""
    data = convert_to_utf8(data, options.encoding, notes)
    if data.count(b"\r", 0, 2**16) > 2 * data.count(b"\n", 0, 2**16):  # classic Mac line endings
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if options.skip_rows is None and (channels := parse_channel_list(data, notes)):
        header = channels.header
        frames = _parse_rows(data, header, header.first_row, ",", notes, is_request=is_request)
        return map(channels.scale_rows, frames), header, ","
    delimiter = _NAMED_DELIMITERS.get(options.delimiter or "", options.delimiter)
    if hint := _EXCEL_HINT.match(data):
        data, delimiter = data[hint.end() - 1 :], delimiter or hint[1].decode()
    sample_size = SAMPLE_ROW_COUNT + (options.skip_rows or 0)
    delimiter = delimiter or detect_delimiter(data, sample_size)
    end_lines, sample = [0], []
    for line, row in islice(iter_rows(data, delimiter), sample_size):
        check_shape(len(row))
        end_lines.append(line)
        sample.append(row)
    header = detect_header(sample, options, notes, is_request=is_request)
    if delimiter == " " and options.delimiter is None:
        _check_name_count(header, sample)
    header_line = end_lines[header.first_row]
    frames = _parse_rows(data, header, header_line, delimiter, notes, is_request=is_request)
    return frames, header, delimiter


def _check_name_count(header: Header, sample: list[list[str]]) -> None:
    """With spaces between cells, a space in a name would shift the later names."""
    names = list(filter(None, header.names))
    if 0 < (width := max(map(len, sample[header.first_row :]), default=0)) < len(names):
        raise InvalidInput(
            "ragged_rows",
            f"Spaces separate {len(names):,} names ({quote_values(names)}), but only {width:,} "
            "cells in a row. Quote any name that contains a space.",
        )


def _parse_rows(
    data: bytes, header: Header, header_line: int, delimiter: str, notes: Notes, *, is_request: bool
) -> Iterator[pl.DataFrame]:
    """Return the rows after line `header_line` as blocks of strings."""
    names = clean_names(header.names, notes)
    width = len(names)
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    offset = sum(len(line.encode()) for line in islice(lines, header_line))
    offset = offset or len(BOM_UTF8) * data.startswith(BOM_UTF8)
    if not _NON_WHITESPACE.search(data, offset):
        raise build_no_rows_error()
    starts = range(0, len(data), _CHECK_BLOCK_BYTES)
    line_count = sum(data.count(b"\n", start, start + _CHECK_BLOCK_BYTES) for start in starts)
    check_shape(width, line_count * width - len(data))  # short rows are padded
    blocks = split_blocks(data, offset, _CHECK_BLOCK_BYTES)
    if not all(is_regular(b, delimiter, width, allow_blank_lines=not is_request) for b in blocks):
        data = normalize_rows(
            data, header_line, delimiter, width, notes, allow_blank_lines=not is_request
        )
        offset = 0
    # Polars takes the width from the first line, and would decompress text that starts with "x^".
    dummy_row = delimiter.encode() * (width - 1) + b"\n"
    schema = dict.fromkeys(names, pl.String)
    return (
        pl.read_csv(dummy_row + block, has_header=False, separator=delimiter, schema=schema)[1:]
        for block in list(split_blocks(data, offset, _PARSE_BLOCK_BYTES)) or [memoryview(b"")]
    )


def _may_group_with_points(sample: pl.DataFrame, delimiter: str, options: ReadOptions) -> bool:
    """Whether 1.234 may be a thousands group in this file."""
    if options.decimal:
        return options.decimal == ","
    cells = "".join(f"{cell}\n" for row in sample.iter_rows() for cell in row)
    has_decimal_point = re.search(r"(?m)^[^.\n]*\.(?![0-9]{3}$)[0-9]+$", cells)  # not in a date
    return (delimiter == ";" and not has_decimal_point) or bool(re.search(r"\d,\d", cells))


def _find_matching_columns(sample: pl.DataFrame, pattern: re.Pattern[str]) -> list[str]:
    return [s.name for s in sample if s.count() and all(map(pattern.fullmatch, s.drop_nulls()))]


def _cast_integers(text: pl.Series) -> pl.Series:
    """Cast only if casting back restores every cell, which excludes 007 and +7."""
    values = text.cast(pl.Int64, strict=False)
    has_prefix = (text < "1") & (text != "0")  # a sign or a zero
    is_lossless = not has_prefix.any() or (
        values.filter(has_prefix).cast(pl.String).equals(text.filter(has_prefix))
    )
    return values if is_lossless and values.null_count() == text.null_count() else text


def _cast_floats(text: pl.Series) -> pl.Series:
    values = text.cast(pl.Float64, strict=False)
    return values if math.isfinite(values.sum()) and values.count() == text.count() else text
