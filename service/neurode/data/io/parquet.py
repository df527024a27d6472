"""Reading Parquet. Only the process's memory limit bounds what decompression allocates."""

import os
import re

import polars as pl

from neurode.data.io.arrow_types import flatten_column
from neurode.data.io.column_names import clean_names
from neurode.data.io.raw_table import (
    Notes,
    RawTable,
    build_format_error,
    check_decompressed_size,
    check_shape,
)

# Polars otherwise panics on a time zone that is an offset, such as +05:30.
os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def read_parquet(data: bytes) -> RawTable:
    notes = Notes()
    try:
        scan = pl.scan_parquet(data)
        schema = scan.collect_schema()
        check_shape(len(schema))
        # A run of equal values takes no space in the file, but 8 bytes per value in memory.
        check_decompressed_size(8 * len(schema) * scan.select(pl.len()).collect().item())
        frame = scan.collect()
        # Dictionary encoding stores a long value once for all of its rows.
        strings = frame.with_columns(pl.selectors.by_dtype(pl.Categorical, pl.Enum).cast(pl.String))
        sizes = strings.select(pl.col(pl.String, pl.Binary).cast(pl.Binary).bin.size())
        check_decompressed_size(sum(int(size.cast(pl.Int64).sum()) for size in sizes))
        columns = [
            column
            for series in frame
            if not (_PANDAS_INDEX.fullmatch(series.name) and series.dtype.is_integer())
            for column in flatten_column(series, notes)
        ]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise build_format_error("Parquet", error) from None
    names = clean_names([_PANDAS_INDEX.sub("index", column.name) for column in columns], notes)
    return RawTable(pl.DataFrame(dict(zip(names, columns, strict=True))), notes)
