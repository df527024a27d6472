"""Checking, decoding and encoding large JSON.

msgspec holds the GIL for a whole call, so a large array is handled in chunks. Other threads, and
so the event loop, run between them.
"""

import re
import secrets
from collections.abc import Buffer, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import Any

import msgspec
import numpy as np

from neurode.kernels.json_scan import count_values, find_chunk_end, find_large_arrays, measure_depth
from neurode.limits import check_limit, get_limits

CHUNK_BYTES = 2**18
CHUNK_VALUES = 2**14
ARRAY_PLACEHOLDER = msgspec.Raw(b"\0")
"""For `encode_with_arrays`. Encoded JSON holds no other NUL byte."""

_MAX_KEY_BYTES = 64
_encode = msgspec.json.Encoder().encode


def warm_up_json_kernels() -> None:
    text = _view_bytes(b"[]")
    measure_depth(text)
    count_values(text)
    find_large_arrays(text, 1, 1)
    find_chunk_end(text, 1, 1)


def _view_bytes(text: Buffer) -> np.ndarray:
    """Read-only whatever `text` is, so that each kernel has one compiled signature."""
    return np.frombuffer(memoryview(text).toreadonly(), np.uint8)


def check_json_depth(text: bytes, outer_depth: int = 0) -> None:
    """Reject JSON that exceeds the nesting limit, even in a key that the decoder would skip.
    `outer_depth` is the number of arrays and objects that enclose `text`."""
    # The depth is at most the number of opening brackets. `replace` finds them faster than `count`.
    size, limit = len(text), get_limits().nesting - outer_depth
    if size > 2**11 or size - len(text.replace(b"[", b"").replace(b"{", b"")) > limit:
        depth = outer_depth + measure_depth(_view_bytes(text))
        check_limit("nesting", depth, "The depth of the JSON")


def check_json_size(text: bytes) -> None:
    """Reject JSON that exceeds the limit on nesting or on the number of values."""
    check_json_depth(text)
    check_limit("json_values", count_values(_view_bytes(text)), "The request")


def detach_arrays(text: bytes, key: str, depth: int) -> tuple[bytes, dict[str, msgspec.Raw]]:
    """`text` with a unique string in place of each large array that is under `key` at `depth`,
    and those arrays by their strings."""
    view, parts, arrays, position = memoryview(text), list[Buffer](), {}, 0
    key_pattern = re.compile(rb'[{,\s]"%b"\s*:\s*\Z' % key.encode())
    for start, end in find_large_arrays(_view_bytes(text), depth, CHUNK_BYTES).tolist():
        if key_pattern.search(text, max(start - _MAX_KEY_BYTES, 0), start):
            token = secrets.token_hex(16)
            arrays[token] = msgspec.Raw(view[start:end])
            parts += view[position:start], _encode(token)
            position = end
    return b"".join([*parts, view[position:]]) if arrays else text, arrays


def split_array(
    array: msgspec.Raw | bytes, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[msgspec.Raw | bytes]:
    """JSON arrays of about `chunk_bytes` that together hold the elements of `array`."""
    view = memoryview(array)
    if len(view) <= chunk_bytes or view[0] != ord("["):
        yield array
        return
    text, start = _view_bytes(array), 1
    while start < len(view):
        end = find_chunk_end(text, start, chunk_bytes)
        chunk = b"".join([b"[", view[start:end], b"]"])
        if start > 1 and not chunk[1:-1].strip():
            raise msgspec.DecodeError("JSON is malformed: trailing comma in array")
        yield chunk
        start = end + 1


def iterate_slices(length: int, values_per_item: int = 1) -> Iterator[slice]:
    """Split `length` items into slices of about `CHUNK_VALUES` values."""
    step = max(CHUNK_VALUES // values_per_item, 1)
    return (slice(start, start + step) for start in range(0, length, step))


def encode_array(chunks: Iterable[Sequence[Any]]) -> list[bytes]:
    """The parts of one JSON array that holds the elements of the non-empty `chunks`."""
    parts = [part for chunk in chunks for part in (b",", _encode(chunk)[1:-1])]
    return [b"[", *parts[1:], b"]"]


def encode_with_arrays(document: Any, arrays: Iterable[list[bytes]]) -> bytes:
    """Encode `document`, with a result of `encode_array` for each `ARRAY_PLACEHOLDER`."""
    segments = ([segment] for segment in _encode(document).split(b"\0"))
    pairs = zip_longest(segments, arrays, fillvalue=list[bytes]())
    # A large join of bytes releases the GIL.
    return b"".join(chain.from_iterable(chain.from_iterable(pairs)))
