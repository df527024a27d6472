"""Scans of JSON text that allocate no objects. They do not validate it; the decoder does."""

import numpy as np

from neurode.kernels.compile import inline, kernel

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
# Setting this bit maps [ to { and ] to }, so one comparison matches either.
_CASE_BIT = 0x20
_OPEN, _CLOSE = b"{}"
_OPEN_ARRAY, _CLOSE_ARRAY = b"[]"
_BLOCK_BYTES = 64


@inline
def _find_string_end(text: np.ndarray, start: int) -> int:
    """The index of the quote that closes the string whose opening quote is at `start`."""
    index = start + 1
    while index < len(text) and text[index] != _QUOTE:
        index += 2 if text[index] == _BACKSLASH else 1
    return index


@kernel
def measure_depth(text: np.ndarray) -> int:
    """The maximum nesting depth. Most blocks have no bracket or escape, and take one SIMD pass."""
    depth = max_depth = 0
    in_string = is_escaped = False
    for start in range(0, len(text), _BLOCK_BYTES):
        end = min(start + _BLOCK_BYTES, len(text))
        has_structure, has_odd_quotes = is_escaped, False
        for index in range(start, end):
            byte = text[np.uint64(index)]
            has_structure |= (byte | _CASE_BIT == _OPEN) | (byte | _CASE_BIT == _CLOSE)
            has_structure |= byte == _BACKSLASH
            has_odd_quotes ^= byte == _QUOTE
        if not has_structure:
            in_string ^= has_odd_quotes
            continue
        for index in range(start, end):
            byte = text[np.uint64(index)]
            if is_escaped or byte == _BACKSLASH:
                is_escaped = not is_escaped
                continue
            in_string ^= byte == _QUOTE
            if byte | _CASE_BIT == _OPEN and not in_string:
                depth += 1
                max_depth = max(max_depth, depth)
            elif byte | _CASE_BIT == _CLOSE and not in_string:
                depth -= 1
    return max_depth


@kernel
def count_values(text: np.ndarray) -> int:
    """An empty array or object counts twice."""
    value_count, index = 1, 0
    while index < len(text):
        byte = text[np.uint64(index)]
        if byte == _QUOTE:
            index = _find_string_end(text, index)
        elif byte == _COMMA or byte | _CASE_BIT == _OPEN:
            value_count += 1
        index += 1
    return value_count


@kernel
def find_large_arrays(text: np.ndarray, array_depth: int, min_bytes: int) -> np.ndarray:
    """[arrays, 2]: the start and end of each array at `array_depth` of `min_bytes` or more."""
    spans = np.empty((len(text) // min_bytes, 2), np.int64)
    depth = index = span_count = 0
    start = len(text)
    while index < len(text):
        byte = text[np.uint64(index)]
        if byte == _QUOTE:
            index = _find_string_end(text, index)
        elif byte | _CASE_BIT == _OPEN:
            depth += 1
            if depth == array_depth:
                start = index if byte == _OPEN_ARRAY else len(text)
        elif byte | _CASE_BIT == _CLOSE:
            if depth == array_depth and byte == _CLOSE_ARRAY and index + 1 - start >= min_bytes:
                spans[span_count, 0], spans[span_count, 1] = start, index + 1
                span_count += 1
            depth -= 1
        index += 1
    return spans[:span_count]


@kernel
def find_chunk_end(text: np.ndarray, start: int, min_bytes: int) -> int:
    """The index of the first comma between array elements that is `min_bytes` or more after
    `start`, or else of the last byte. An element begins at `start`."""
    depth, index = 0, start
    while index < len(text):
        byte = text[np.uint64(index)]
        if byte == _QUOTE:
            index = _find_string_end(text, index)
        elif byte | _CASE_BIT == _OPEN:
            depth += 1
        elif byte | _CASE_BIT == _CLOSE:
            depth -= 1
        elif byte == _COMMA and depth == 0 and index - start >= min_bytes:
            return index
        index += 1
    return len(text) - 1
