"""The v1 request bodies that carry rows: JSON, CSV, or a multipart form."""

import asyncio
import base64
import re
from collections.abc import AsyncGenerator, Callable
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from neurode.algorithms.base import PredictOptions
from neurode.api.fast_path import RequestContext
from neurode.api.routing import MAX_INLINE_BYTES, build_invalid_json_error
from neurode.data.json_chunks import (
    CHUNK_BYTES,
    check_json_depth,
    detach_arrays,
    encode_array,
    split_array,
)
from neurode.data.row_sources import CsvRows, JsonRows
from neurode.errors import InvalidInput
from neurode.limits import check_limit

ParsedBody = tuple[JsonRows | CsvRows, PredictOptions | None]

_SHAPE = '{"rows": [{"column": value, ...}]}, or CSV'
_ROWS = Meta(
    description="Values by column name, in the dataset's units and formats. Null is a missing "
    "value and an image is base64. Other keys are ignored.",
    extra_json_schema={"type": "array", "items": {"type": "object"}, "minItems": 1},
)
_MIN_UNCHECKED_BYTES = 2**11
_ROWS_START = re.compile(rb'\{[ \t\r\n]*"rows"[ \t\r\n]*:[ \t\r\n]*\[')
_ROWS_END = re.compile(rb"\][ \t\r\n]*\}[ \t\r\n]*\Z")


class RowsRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    rows: Annotated[msgspec.Raw, _ROWS]
    lexicon: Annotated[list[str] | None, Meta(description="Handwriting: the allowed words.")] = None
    stages: Annotated[bool, Meta(description="Handwriting: return preprocessed images.")] = False


_decode_request = msgspec.json.Decoder(RowsRequest).decode


def slice_unchecked_rows(context: RequestContext) -> msgspec.Raw | None:
    """Return the rows of a body that starts and ends as {"rows": [...]} does. They are the rows
    that `parse_body` returns if `RowDecoder` accepts them, as it checks their syntax and depth."""
    body = context.body
    if not _MIN_UNCHECKED_BYTES < len(body) <= MAX_INLINE_BYTES:
        return None
    start, end = _ROWS_START.match(body), _ROWS_END.search(body, len(body) - 16)
    if not (start and end and b"json" in context.headers.get(b"content-type", b"")):
        return None
    return msgspec.Raw(memoryview(body)[start.end() - 1 : end.start() + 1])


async def parse_body(context: RequestContext) -> ParsedBody:
    body, content_type = context.body, context.headers.get(b"content-type", b"")
    if content_type != b"application/json":
        if content_type.startswith(b"multipart/form-data"):
            return await _parse_form(context)
        # curl's default content type is a form, so otherwise detect the format from the first byte.
        if b"json" not in content_type and (
            b"csv" in content_type or body[:100].lstrip()[:1] not in (b"{", b"[", b"")
        ):
            return CsvRows(body, content_type.decode("latin-1")), None
    if len(body) > MAX_INLINE_BYTES:
        request = await asyncio.to_thread(decode_json_body, body, _decode_large_request, _SHAPE)
    else:
        request = decode_json_body(body, _decode_request, _SHAPE)
    if request.lexicon is None and not request.stages:
        return request.rows, None
    return request.rows, PredictOptions(lexicon=request.lexicon, stages=request.stages)


def decode_json_body[Body](body: bytes, decode: Callable[[bytes], Body], shape: str) -> Body:
    """Decode a v1 or v2 body. `shape` shows the expected JSON in error messages."""
    try:
        check_json_depth(body)
        return decode(body)
    except msgspec.ValidationError as error:
        raise InvalidInput("invalid_request", f"{error}. Send {shape}.") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise build_invalid_json_error(error) from None


def _decode_large_request(body: bytes) -> RowsRequest:
    remainder, arrays = detach_arrays(body, "rows", depth=2)
    request = _decode_request(remainder)
    for token, array in arrays.items():
        if request.rows == msgspec.Raw(f'"{token}"'):
            request.rows = array
            for chunk in split_array(array):
                msgspec.json.decode(chunk, type=msgspec.Raw)  # checks the syntax
    return request


async def _parse_form(context: RequestContext) -> ParsedBody:
    """Each image is a row, under its part's name. Text parts are repeated in every row."""

    async def stream_body() -> AsyncGenerator[bytes]:
        for start in range(0, len(context.body), CHUNK_BYTES):
            yield context.body[start : start + CHUNK_BYTES]
            await asyncio.sleep(0)

    parser = MultiPartParser(Headers(raw=list(context.headers.items())), stream_body())
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise InvalidInput("invalid_form", f"The multipart form is malformed: {error}") from None
    parts = form.multi_items()
    texts = {name: part for name, part in parts if isinstance(part, str)}
    files = [
        (name, part, await part.read()) for name, part in parts if isinstance(part, UploadFile)
    ]
    await form.close()
    if len(files) == 1 and (files[0][1].filename or "").lower().endswith((".csv", ".tsv")):
        return CsvRows(files[0][2], "text/csv"), None
    lexicon = texts.pop("lexicon").splitlines() if "lexicon" in texts else None
    options = PredictOptions(lexicon=lexicon, stages=texts.pop("stages", "") == "true")
    expanded_size = len(files) * sum(len(name) + len(text) for name, text in texts.items())
    check_limit("request_bytes", expanded_size, "The form, with its text parts in every row,")
    rows = ([texts | {name: base64.b64encode(data).decode()}] for name, _, data in files)
    return await asyncio.to_thread(lambda: b"".join(encode_array(rows))), options
