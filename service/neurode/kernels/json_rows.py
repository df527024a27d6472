"""Parsing JSON arrays of flat objects into a matrix, with no Python object for a cell.

A *token* is a key or a scalar as it is written, with its quotes. `text` is a pointer to bytes
that end with `TERMINATOR`, so no scan needs a bounds check.
"""

from typing import Any

import numpy as np

from neurode.arrays import F64, Ints
from neurode.kernels.compile import inline, kernel
from neurode.kernels.decimal_numbers import read_number
from neurode.kernels.simd.intrinsics import get_pointer

SEPARATOR = b"\0"
"""Ends each array. Valid JSON has no such byte."""
TERMINATOR = bytes(8)
"""Follows the last separator, as tokens are compared 8 bytes at a time."""
KEYS = -1
"""The group of the keys in a token table. Any other group is the index of a column."""
MISSING = -2
"""The value of a token that stands for NaN."""
FAILURE = -1

_QUOTE, _BACKSLASH, _COMMA, _COLON, _POINT, _SPACE = b'"\\,:. '
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_WHITESPACE_BITS = sum(1 << byte for byte in b" \t\n\r")
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_CASE_BIT = 0x20  # maps [ to { and ] to }
_GROUP, _START, _LENGTH, _VALUE = range(4)
_NOT_FOUND = -1
_MAX_IGNORED_KEYS = 64  # more only miss the cache of the previous row's keys

_TokenTable = tuple[Any, Any, int]
"""Pointers to the results of `build_token_table`, and the number of slots."""


def build_token_table(values: dict[tuple[int, bytes], int]) -> tuple[np.ndarray, Ints]:
    """Map a group and a token to an index or `MISSING`. Return the bytes of the tokens, and an
    open-addressing hash table [slots, 4] of each one's group, start, length and value."""
    slots, start = np.zeros((4 << len(values).bit_length(), 4), np.int64), 0
    for (group, token), value in values.items():
        slot = _hash_token.py_func(token, 0, len(token), group)  # type: ignore[attr-defined]
        while slots[slot % len(slots), _LENGTH]:
            slot += 1
        slots[slot % len(slots)] = group, start, len(token), value
        start += len(token)
    return np.frombuffer(bytearray().join([*(t for _, t in values), TERMINATOR]), np.uint8), slots


@inline
def _hash_token(text: Any, start: int, end: int, group: int) -> int:
    digest = group
    for index in range(start, end):
        digest = (digest * 33 + text[index]) & 0xFFFFFFFF
    return (digest * 0x2545F491) >> 24


@inline
def _load_word(text: Any, start: int) -> int:
    """The 8 bytes from `start`, little-endian. LLVM makes this one load."""
    word = 0
    for offset in range(8):
        word |= int(np.int64(text[start + offset])) << (8 * offset)
    return word


@inline
def _are_equal(left: Any, right: Any, length: int) -> bool:
    """It stops at the first difference, so only one of the two needs to have `length` bytes."""
    offset = 0
    while length - offset > 8:
        if _load_word(left, offset) != _load_word(right, offset):
            return False
        offset += 8
    return (_load_word(left, offset) ^ _load_word(right, offset)) << 8 * (offset + 8 - length) == 0


@inline
def _find_token(text: Any, start: int, end: int, group: int, table: _TokenTable) -> int:
    tokens, slots, slot_count = table
    slot = _hash_token(text, start, end, group)
    while True:
        entry = slots + 4 * (slot & (slot_count - 1))
        if not entry[_LENGTH]:
            return _NOT_FOUND
        is_candidate = entry[_GROUP] == group and entry[_LENGTH] == end - start
        if is_candidate and _are_equal(text + start, tokens + entry[_START], end - start):
            return int(entry[_VALUE])
        slot += 1


@inline
def _skip_whitespace(text: Any, index: int) -> int:
    while text[index] <= _SPACE and _WHITESPACE_BITS >> text[index] & 1:
        index += 1
    return index


@inline
def _scan_string(text: Any, start: int) -> tuple[int, bool]:
    """Return the end of the string at `start`, or `FAILURE`, and whether it has an escape."""
    index, has_escape = start + 1, False
    while text[index] != _QUOTE:
        if text[index] == _BACKSLASH:
            index, has_escape = index + 1, True
        if text[index] < _SPACE:
            return FAILURE, has_escape
        index += 1
    return index + 1, has_escape


@inline
def _scan_value(text: Any, start: int) -> tuple[int, bool]:
    """Return the end of the value at `start`, or `FAILURE`, and whether it is unchecked: escapes,
    arrays and objects are skipped without a check of their syntax."""
    word = _load_word(text, start)
    if text[start] == _QUOTE:
        return _scan_string(text, start)
    if word & 0xFFFFFFFF == _NULL or word & 0xFFFFFFFF == _TRUE:
        return start + 4, False
    if word & 0xFFFFFFFFFF == _FALSE:
        return start + 5, False
    if text[start] | _CASE_BIT != _OPEN_OBJECT:
        end = read_number(text, start, _POINT)[1]
        return end if end > start else FAILURE, False
    index, depth = start + 1, 1
    while depth and index != FAILURE and text[index]:
        byte = text[index]
        depth += (byte | _CASE_BIT == _OPEN_OBJECT) - (byte | _CASE_BIT == _CLOSE_OBJECT)
        index = _scan_string(text, index)[0] if byte == _QUOTE else index + 1
    return FAILURE if depth else index, True


@inline
def _read_key(text: Any, start: int, table: _TokenTable, is_canonical: bool, key: Any) -> bool:
    """Update `key`, the start, length and column of the previous row's key at this position, to
    the key at `start`. Rows usually repeat their keys, which saves the lookup. False is failure."""
    if key[0] >= 0 and _are_equal(text + start, text + key[0], key[1]):
        return True
    end, has_escape = _scan_string(text, start)
    if text[start] != _QUOTE or end == FAILURE:
        return False
    key[0], key[1], key[2] = start, end - start, _find_token(text, start, end, KEYS, table)
    return key[2] != _NOT_FOUND or is_canonical or not has_escape


@inline
def _read_cell(
    text: Any, start: int, column: int, decimal_mark: int, table: _TokenTable
) -> tuple[float, int, int]:
    """Return the cell's value, its end or `FAILURE`, and its value in `table`: 0 for a number."""
    if decimal_mark:
        is_quoted = text[start] == _QUOTE
        value, end = read_number(text, start + is_quoted, decimal_mark if is_quoted else _POINT)
        if value == value and (not is_quoted or text[end] == _QUOTE):
            return value, end + is_quoted, 0
    end = _scan_value(text, start)[0]
    code = _find_token(text, start, end, column, table)
    return np.nan if code < 0 else float(code), end, code


@kernel
def parse_rows(
    source: bytes,
    is_canonical: bool,
    tokens: np.ndarray,
    slots: Ints,
    decimal_marks: Ints,
    matrix: F64,
    records: Ints,
) -> tuple[int, int, bool]:
    """Parse the non-empty arrays of `source` into `matrix` [at least their rows, columns].

    The token table maps keys to columns, and a column's tokens to values. `decimal_marks`
    [columns] is 0 unless the column holds numbers, which may be quoted. Any other cell is
    *deferred* to the caller, who must check its syntax.

    `records` [arrays + 3 * matrix.size] gets each array's row count from its start, and from its
    end backwards the index in `matrix.flat`, the start and the end of each deferred cell.

    Return the number of arrays, the number of deferred cells, and whether a cell is missing. The
    first is `FAILURE` if the JSON is malformed, if a row lacks or repeats a column, or if an
    ignored key or value has an escape or is nested. The last is allowed if `is_canonical`, which
    means that `source` is valid JSON whose keys msgspec encoded.
    """
    text, cells = get_pointer(np.frombuffer(source, np.uint8)), get_pointer(matrix)
    table, width = (get_pointer(tokens), get_pointer(slots), len(slots)), matrix.shape[1]
    marks, failure = get_pointer(decimal_marks), (FAILURE, 0, False)
    # The last row that had each column, then the `key` of `_read_key` for each position in a row.
    position_count = width + _MAX_IGNORED_KEYS
    scratch = np.full(width + 3 * position_count, -1, np.int64)
    last_rows = get_pointer(scratch)
    index = row = array_count = deferred_count = 0
    has_missing = False
    while index < len(source) - len(TERMINATOR):
        index, first_row, delimiter = _skip_whitespace(text, index), row, _OPEN_ARRAY
        while text[index] == delimiter:
            index, delimiter = _skip_whitespace(text, index + 1), _OPEN_OBJECT
            position = column_count = 0
            while text[index] == delimiter:
                index, delimiter = _skip_whitespace(text, index + 1), _COMMA
                key = last_rows + (width + 3 * min(position, position_count - 1))
                if not _read_key(text, index, table, is_canonical, key):
                    return failure
                index, column = _skip_whitespace(text, index + key[1]), key[2]
                if text[index] != _COLON:
                    return failure
                start, position = _skip_whitespace(text, index + 1), position + 1
                if column == _NOT_FOUND:
                    end, is_unchecked = _scan_value(text, start)
                    end = FAILURE if is_unchecked and not is_canonical else end
                elif last_rows[column] == row or row == len(matrix):
                    return failure
                else:
                    last_rows[column], column_count = row, column_count + 1
                    value, end, code = _read_cell(text, start, column, marks[column], table)
                    cells[row * width + column] = value
                    has_missing |= code == MISSING
                    if code == _NOT_FOUND:
                        deferred_count += 1
                        record = get_pointer(records) + (len(records) - 3 * deferred_count)
                        record[0], record[1], record[2] = row * width + column, start, end
                if end == FAILURE:
                    return failure
                index = _skip_whitespace(text, end)
            if text[index] != _CLOSE_OBJECT or column_count != width:
                return failure
            index, row = _skip_whitespace(text, index + 1), row + 1
        if text[index] != _CLOSE_ARRAY or row == first_row:
            return failure
        index = _skip_whitespace(text, index + 1)
        if text[index] or array_count == len(records) - 3 * matrix.size:
            return failure
        records[array_count], array_count, index = row - first_row, array_count + 1, index + 1
    scratch[0] = 0  # keeps `scratch` alive while its pointer is in use
    return array_count, deferred_count, has_missing
