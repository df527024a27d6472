"""Reading a file: its format's reader returns a `RawTable`, and `infer_table` types the columns."""

import gzip
import io
import tempfile
import zlib
from pathlib import Path

import polars as pl

from neurode.data.io.archive import read_archive
from neurode.data.io.arff import read_arff
from neurode.data.io.column_names import clean_names
from neurode.data.io.delimited import read_delimited
from neurode.data.io.formats import (
    GZIP_SIGNATURE,
    SIGNATURE_BYTES,
    detect_format,
    reject_unsupported_format,
)
from neurode.data.io.json_file import read_json
from neurode.data.io.mdf import read_mdf
from neurode.data.io.options import ReadOptions
from neurode.data.io.parquet import read_parquet
from neurode.data.io.raw_table import Notes, RawTable, build_format_error, check_decompressed_size
from neurode.data.io.request_rows import RequestRows, read_request_rows
from neurode.data.io.type_inference import infer_table
from neurode.data.io.workbook import read_workbook
from neurode.data.parsing.text import quote_values
from neurode.data.table import Table
from neurode.errors import InvalidInput
from neurode.limits import check_limit

__all__ = [
    "ReadOptions",
    "infer_table_from_frame",
    "is_compressed",
    "parse_charset",
    "read_csv_body",
    "read_table",
]

_MIN_PROSE_LINE_COUNT = 3


def read_table(
    path: Path, name: str, content_type: str | None = None, options: ReadOptions | None = None
) -> Table:
    """Read the file at `path`. `name` and `content_type` help to detect its format."""
    options = options or ReadOptions()
    check_limit("upload_bytes", path.stat().st_size, "The file")
    table = infer_table(_read_raw_table(path, name, content_type, options), options)
    if not options.types:
        _reject_single_text_column(table)
    return table


def read_csv_body(
    body: bytes, content_type: str, *, header: bool = True, skip_non_data: bool = False
) -> RequestRows:
    """Read a request's CSV body into string columns, for `coerce_to_schema`."""
    options = ReadOptions.model_construct(header=header, encoding=parse_charset(content_type))
    return read_request_rows(body, options, skip_non_data=skip_non_data)


def parse_charset(content_type: str) -> str | None:
    return content_type.lower().partition("charset=")[2].split(";")[0].strip('" ') or None


def infer_table_from_frame(frame: pl.DataFrame) -> Table:
    notes = Notes()
    frame = frame.rename(dict(zip(frame.columns, clean_names(frame.columns, notes), strict=True)))
    return infer_table(RawTable(frame, notes), ReadOptions())


def is_compressed(path: Path, name: str, content_type: str | None) -> bool:
    """Whether `read_table` may expand the file, whose size then does not bound memory."""
    with path.open("rb") as file:
        prefix = file.read(SIGNATURE_BYTES)
    file_format = detect_format(prefix, name, content_type)
    return prefix.startswith(GZIP_SIGNATURE) or file_format not in ("csv", "json")


def _read_raw_table(
    path: Path, name: str, content_type: str | None, options: ReadOptions
) -> RawTable:
    data = path.read_bytes()
    if data.startswith(GZIP_SIGNATURE):
        data = _decompress_gzip(data)
    reject_unsupported_format(data)
    match detect_format(data, name, content_type):
        case "zip":
            return read_archive(data, options)
        case "parquet":
            return read_parquet(data)
        case "workbook":
            return read_workbook(data, options)
        case "mdf":
            return read_mdf(data)
        case "arff":
            return read_arff(data, options)
        case "json":
            return read_json(data, options)
        case _:
            return read_delimited(data, options)


def _reject_single_text_column(table: Table) -> None:
    """One column of distinct strings is prose, or a table whose delimiter was not found."""
    if table.frame.width > 1 or table.columns[0].type not in ("category", "text"):
        return
    cells = table.frame.to_series().drop_nulls()
    has_separators = 2 * cells.str.contains(r"[^\w.-]").sum() > len(cells)
    is_prose = has_separators and 2 * cells.n_unique() > len(cells) >= _MIN_PROSE_LINE_COUNT
    if is_prose or table.columns[0].type == "text":
        raise InvalidInput(
            "not_a_table",
            f"The file has one column of text ({quote_values([cells.name, *cells.head(2)])}), so "
            "it is not a table. If its lines have several cells, give 'delimiter', and quote any "
            "cell that contains it. If it is one column, give its type in 'types'.",
        )


def _decompress_gzip(data: bytes) -> bytes:
    """Use a temporary file, so that a decompression bomb is rejected before it takes memory."""
    try:
        with gzip.open(io.BytesIO(data)) as source, tempfile.TemporaryFile() as output:
            while chunk := source.read(2**20):
                output.write(chunk)
                check_decompressed_size(output.tell())
            output.seek(0)
            return output.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise build_format_error("gzip", error) from None
