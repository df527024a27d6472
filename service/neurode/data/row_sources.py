"""The formats in which a request carries rows. `RowDecoder` accepts each of them."""

import re
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec

from neurode.arrays import F64
from neurode.data.coercion import require_columns
from neurode.data.io import parse_charset, read_csv_body
from neurode.data.io.plain_csv import PlainCsv, parse_plain_csv
from neurode.data.io.request_rows import RequestRows
from neurode.data.json_chunks import split_array
from neurode.data.parsing.text import clean_name
from neurode.data.schema import Feature, Schema
from neurode.errors import InvalidInput

JsonRows = msgspec.Raw | bytes
"""A JSON array of objects."""

_GENERATED_NAME = re.compile(r"column_\d+")
# Values stay raw, so that those of ignored keys are never parsed.
_decode_records = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode


@dataclass(frozen=True)
class CsvRows:
    body: bytes
    content_type: str
    skip_non_data: bool = False
    """Whether to skip totals, footnotes and the like. Otherwise they are rejected."""
    _cache: dict[bool, RequestRows] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def plain(self) -> PlainCsv | None:
        is_utf8 = parse_charset(self.content_type) in (None, "utf-8", "utf8")
        return parse_plain_csv(self.body) if is_utf8 else None

    def get_parsed_rows(self) -> RequestRows | None:
        """Return the result of `parse_rows`. After decoding, None means that `plain` sufficed."""
        return next(iter(self._cache.values()), None)

    def parse_rows(self, schema: Schema) -> RequestRows:
        """A model that was trained on a file with no header takes such a file too."""
        names = [*schema.feature_names, *schema.targets]
        has_header = not all(map(_GENERATED_NAME.fullmatch, names)) or b"column_" in self.body
        if has_header not in self._cache:
            self._cache[has_header] = read_csv_body(
                self.body, self.content_type, header=has_header, skip_non_data=self.skip_non_data
            )
        return self._cache[has_header]


class TensorRows:
    """Rows as tensors. Not an `ABC`, since that would slow down `isinstance` in each request."""

    max_row_count: int

    @abstractmethod
    def read_matrix(self, width: int) -> F64 | None:
        """Return a new array [rows, width], or None unless the input is one matrix of numbers."""

    @abstractmethod
    def read_columns(self, columns: list[Feature]) -> list[list[Any]]:
        """Return the JSON values of each of `columns`."""

    @abstractmethod
    def read_optional_column(self, name: str, row_count: int) -> list[Any]:
        """Return the JSON values of the tensor `name`, or nulls if there is none."""


RowSource = JsonRows | CsvRows | TensorRows


def read_raw_columns(
    source: RowSource, schema: Schema, names: list[str], row_count: int
) -> list[list[Any]]:
    """Return the uncoerced values of each of `names` in `source`, which has been decoded. An
    absent column is all None."""
    if isinstance(source, TensorRows):
        return [source.read_optional_column(name, row_count) for name in names]
    if isinstance(source, CsvRows):
        if source.get_parsed_rows() is None and (plain := source.plain):
            columns = dict(zip(plain.names, zip(*plain.rows, strict=True), strict=True))
            return [[cell or None for cell in columns.get(n, [""] * row_count)] for n in names]
        frame = source.parse_rows(schema).frame
        return [frame[name].to_list() if name in frame else [None] * row_count for name in names]
    return read_json_columns(source, names, optional=names)


def canonicalize_rows(rows: JsonRows) -> bytes:
    """Return `rows` with each key once, encoded as msgspec does. Invalid `rows` become null."""
    try:
        return msgspec.json.encode(_decode_records(rows))
    except msgspec.DecodeError, ValueError, RecursionError:
        return b"null"


def read_json_columns(
    rows: JsonRows, names: list[str], optional: Collection[str]
) -> list[list[Any]]:
    """Return the values of each of `names`, which every row must have unless `optional`."""
    expected, defaults, row_count = set(names), dict.fromkeys(optional, msgspec.Raw(b"null")), 0
    # Chunks are tuples of scalars, which the garbage collector stops traversing.
    column_chunks: list[list[tuple[Any, ...]]] = [[] for _ in names]
    try:
        for records in map(_decode_records, split_array(rows)):
            for index, record in enumerate(records):
                if not expected <= record.keys():
                    cleaned = {clean_name(key): value for key, value in record.items()}
                    records[index] = defaults | cleaned | record
                    require_columns(names, records[index], row_count + index)
            for name, chunks in zip(names, column_chunks, strict=True):
                values = b",".join(map(itemgetter(name), records))
                chunks.append(tuple(msgspec.json.decode(b"[%b]" % values)))
            row_count += len(records)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidInput(
            "bad_rows",
            "'rows' must be a JSON array of objects that map column names to values. "
            f"Numbers must be finite; null is a missing value. {error}.",
        ) from None
    return [[*chain.from_iterable(column_chunks.pop(0))] for _ in names]
