"""The protocol's inference request and response, for run time and for the OpenAPI document."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

JSON_LENGTH_HEADER = b"inference-header-content-length"
DTYPES: dict[str, np.dtype[Any]] = {"BOOL": np.dtype(bool)} | {
    f"{name}{8 * size}": np.dtype(f"<{kind}{size}")
    for name, kind in (("FP", "f"), ("INT", "i"), ("UINT", "u"))
    for size in (1, 2, 4, 8)
    if (name, size) != ("FP", 1)
}
DATATYPES = ["BYTES", *DTYPES]

Size = Annotated[int, Meta(ge=0)]
_DATA = Meta(
    description="Row-major, flat or nested. Null is a missing value. Absent in a binary tensor.",
    extra_json_schema={"type": ["array", "null"], "items": {}},
)


class TensorParameters(Struct, omit_defaults=True, gc=False):
    binary_data_size: Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False


class Tensor(Struct, omit_defaults=True, gc=False):
    name: str
    datatype: Annotated[str, Meta(extra_json_schema={"enum": DATATYPES})]
    shape: Annotated[list[Size], Meta(min_length=1, max_length=2)]
    # A list; or a memoryview in a binary input, and an ndarray in a numeric output.
    data: Annotated[Any, _DATA] = None
    parameters: TensorParameters | None = None

    @property
    def width(self) -> int:
        return self.shape[1] if len(self.shape) == 2 else 1


class RequestedOutput(Struct, gc=False):
    name: str
    parameters: TensorParameters | None = None


class InferenceRequest(Struct, gc=False):
    """`inputs` has a [rows, 1] tensor for each column, or one [rows, columns] tensor if all are
    numbers. `outputs` defaults to all but `warnings`. Unknown fields are ignored."""

    inputs: Annotated[list[Tensor], Meta(min_length=1)]
    id: str | None = None
    outputs: list[RequestedOutput] | None = None
    parameters: TensorParameters | None = None

    def is_binary_output(self, name: str) -> bool:
        for output in self.outputs or ():
            is_binary = output.parameters.binary_data if output.parameters else None
            if output.name == name and is_binary is not None:
                return is_binary
        return self.parameters is not None and self.parameters.binary_data_output


class InferenceReply(Struct, omit_defaults=True, gc=False):
    model_name: str
    model_version: str
    parameters: dict[str, int]
    outputs: list[Tensor]
    id: str | None = None
