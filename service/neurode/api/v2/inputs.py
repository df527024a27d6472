"""Parses an inference request, and presents its tensors to `RowDecoder`."""

import base64
import struct
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from neurode.api.auth import Headers
from neurode.api.bodies import decode_json_body
from neurode.api.routing import MAX_INLINE_BYTES
from neurode.api.v2.schemas import DATATYPES, DTYPES, JSON_LENGTH_HEADER, InferenceRequest, Tensor
from neurode.arrays import F64
from neurode.data.coercion import require_columns
from neurode.data.json_chunks import detach_arrays, iterate_slices, split_array
from neurode.data.row_sources import TensorRows
from neurode.data.schema import Feature
from neurode.errors import InvalidInput

_LENGTH_PREFIX = struct.Struct("<I")
_SHAPE = '{"inputs": [{"name", "shape", "datatype", "data"}, ...]}'
_decode_json = msgspec.json.Decoder(InferenceRequest).decode


def parse_request(headers: Headers, body: bytes) -> InferenceRequest:
    json_length = headers.get(JSON_LENGTH_HEADER)
    if json_length is None:
        return decode_json_body(body, _decode_request, _SHAPE)
    if not (json_length.isdigit() and len(json_length) < 12 and int(json_length) <= len(body)):
        raise _build_error(
            "Inference-Header-Content-Length must be the length of the body's JSON, "
            f"got '{json_length.decode('latin-1')}' for a body of {len(body)} bytes."
        )
    offset = int(json_length)
    request = decode_json_body(body[:offset], _decode_request, _SHAPE)
    for tensor in request.inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is not None:
            tensor.data = memoryview(body)[offset : offset + size]
            offset += size
    if offset != len(body):
        raise _build_error(
            f"The JSON and each binary_data_size must add up to {len(body)} bytes, got {offset}."
        )
    return request


def _decode_request(body: bytes) -> InferenceRequest:
    if len(body) <= MAX_INLINE_BYTES:
        return _decode_json(body)
    remainder, arrays = detach_arrays(body, "data", depth=4)
    request = _decode_json(remainder)
    for tensor in request.inputs:
        if isinstance(tensor.data, str) and tensor.data in arrays:
            _decode_large_data(tensor, arrays[tensor.data])
    return request


def _decode_large_data(tensor: Tensor, data: msgspec.Raw) -> None:
    """Floats become a binary tensor, so that their objects never all exist at once."""
    if tensor.datatype in ("FP16", "FP32", "FP64"):
        with suppress(msgspec.ValidationError, OverflowError):
            chunks = map(msgspec.json.decode, split_array(data))
            packed = b"".join([_pack_numbers(_flatten(tensor, each)) for each in chunks])
            tensor.datatype, tensor.data = "FP64", memoryview(packed)
            return
    tensor.data = [value for chunk in split_array(data) for value in msgspec.json.decode(chunk)]


class InputTensors(TensorRows):
    def __init__(self, tensors: list[Tensor], body_size: int) -> None:
        self._tensors = tensors
        self.max_row_count = min(max([tensor.shape[0] for tensor in tensors]), body_size)

    def read_matrix(self, width: int) -> F64 | None:
        tensor = self._tensors[0]
        row_count = tensor.shape[0]
        is_numeric = tensor.datatype in DTYPES and tensor.datatype != "BOOL"
        if len(self._tensors) > 1 or tensor.width != width or not (row_count and is_numeric):
            return None
        if isinstance(tensor.data, memoryview):
            return _unpack_numbers(tensor).astype(np.float64).reshape(row_count, width)
        try:
            packed = _pack_numbers(_read_values(tensor))
        except msgspec.ValidationError, OverflowError:
            return None
        return np.ndarray((row_count, width), np.float64, bytearray(packed))

    def read_columns(self, columns: list[Feature]) -> list[list[Any]]:
        first, width = self._tensors[0], len(columns)
        is_named = first.width == 1 and (width > 1 or first.name == columns[0].name)
        if len(self._tensors) == 1 and not is_named:
            if any(column.type != "number" for column in columns):
                raise _build_error(
                    "Not all of this model's inputs are numbers, so send each as a tensor of shape "
                    "[rows, 1] under its own name. The model's metadata lists them."
                )
            if first.width != width:
                raise _build_error(
                    f"'{first.name}' must have the shape [rows, {width}], got {first.shape}. "
                    "The model's metadata gives the column order."
                )
            values = _read_values(first)
            return [values[index::width] for index in range(width)]
        by_name = {tensor.name: tensor for tensor in self._tensors}
        if len(by_name) < len(self._tensors):
            name = next(each.name for each in self._tensors if by_name[each.name] is not each)
            raise _build_error(f"Input names must be unique, got '{name}' more than once.")
        require_columns([column.name for column in columns], by_name)
        row_count = by_name[columns[0].name].shape[0]
        return [_read_column(by_name[each.name], row_count, each.type) for each in columns]

    def read_optional_column(self, name: str, row_count: int) -> list[Any]:
        for tensor in self._tensors:
            if tensor.name == name and (tensor.width == 1 or len(self._tensors) > 1):
                return _read_column(tensor, row_count, "category")
        return [None] * row_count


def _read_column(tensor: Tensor, row_count: int, column_type: str) -> list[Any]:
    if (tensor.shape[0], tensor.width) != (row_count, 1):
        detail = f"'{tensor.name}' must have the shape [{row_count}, 1], got {tensor.shape}."
        raise _build_error(detail)
    return _read_values(tensor, is_image=column_type == "image")


def _read_values(tensor: Tensor, *, is_image: bool = False) -> list[Any]:
    """Return the tensor's elements as JSON values, in row-major order."""
    if tensor.datatype not in DATATYPES:
        raise _build_error(
            f"The datatype of '{tensor.name}' must be one of {', '.join(DATATYPES)}, "
            f"got '{tensor.datatype}'."
        )
    if isinstance(tensor.data, list):
        values = _flatten(tensor, tensor.data)
    elif not isinstance(tensor.data, memoryview):
        raise _build_error(f"'{tensor.name}' needs 'data', an array, or its bytes after the JSON.")
    elif tensor.datatype == "BYTES":
        values = _unpack_strings(tensor, is_image=is_image)
    else:
        numbers, values = _unpack_numbers(tensor), []
        for chunk in map(numbers.__getitem__, iterate_slices(len(numbers))):
            values += np.where(np.isnan(chunk), np.array(None), chunk).tolist()
    if len(values) != tensor.shape[0] * tensor.width:
        raise _build_size_error(tensor)
    return values


def _flatten(tensor: Tensor, data: list[Any]) -> list[Any]:
    if not data or type(data[0]) is not list:
        return data
    if any(type(row) is not list or len(row) != tensor.width for row in data):
        raise _build_size_error(tensor)
    return list(chain.from_iterable(data))


def _pack_numbers(values: list[Any]) -> bytes:
    """As float64. Raises `ValidationError` at a null, a string or a boolean."""
    return struct.pack(f"{len(values)}d", *msgspec.convert(values, list[float]))


def _unpack_numbers(tensor: Tensor) -> np.ndarray:
    dtype = DTYPES[tensor.datatype]
    if len(tensor.data) != tensor.shape[0] * tensor.width * dtype.itemsize:
        raise _build_size_error(tensor)
    numbers = np.frombuffer(tensor.data, dtype)
    if np.isinf(numbers).any():
        raise _build_error(f"'{tensor.name}' holds an infinity. Send NaN for a missing value.")
    return numbers


def _unpack_strings(tensor: Tensor, *, is_image: bool) -> list[str]:
    data, offset, strings = tensor.data, 0, []
    while (start := offset + _LENGTH_PREFIX.size) <= len(data):
        offset = start + _LENGTH_PREFIX.unpack_from(data, offset)[0]
        try:
            strings.append(str(data[start:offset], "utf-8"))
        except UnicodeDecodeError:
            if not is_image:
                raise _build_error(f"'{tensor.name}' must be text in UTF-8.") from None
            # The image file itself: neither PNG nor JPEG is valid UTF-8.
            strings.append(base64.b64encode(data[start:offset]).decode())
    if offset != len(data):
        raise _build_size_error(tensor)
    return strings


def _build_size_error(tensor: Tensor) -> InvalidInput:
    return _build_error(f"The data of '{tensor.name}' do not fill its shape, {tensor.shape}.")


def _build_error(detail: str) -> InvalidInput:
    return InvalidInput("invalid_request", detail)
