"""The v1 predict and learn responses, for run time and for the OpenAPI document."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta

from neurode.analysis.policy import Decision
from neurode.data.json_chunks import (
    ARRAY_PLACEHOLDER,
    CHUNK_VALUES,
    encode_array,
    encode_with_arrays,
)
from neurode.data.row_sources import CsvRows
from neurode.inference.result import InferenceResult
from neurode.learning.report import GuardStatus

_encode = msgspec.json.Encoder().encode
_WARNING_CODES = (
    "`unseen_category`, `missing_value`, `outside_range`, `outside_data`, `referred`, "
    "`excluded_by_filter` or `no_delayed_value`."
)
_ROW_DESCRIPTION = "The index of a window's last row, or with `skipped_rows`, of the predicted row."
_SKIPPED_DESCRIPTION = (
    "The rows of a CSV body that are not data, such as totals, and so have no prediction. Indices "
    "count the lines below the header that are not blank, from 0. Absent if there are none."
)


class PredictionWarning(TypedDict):
    column: str | None
    code: Annotated[str, Meta(description=_WARNING_CODES)]
    message: str


class PredictionReason(TypedDict):
    column: str
    code: str
    message: str
    contribution: float


class Prediction(TypedDict, total=False):
    """Its fields depend on the model and on the request."""

    id: Annotated[str, Meta(description="The prediction log entry's id, for `POST /labels`.")]
    label: str
    probabilities: dict[str, float]
    values: Annotated[dict[str, float], Meta(description="Regression: each target's value.")]
    intervals: Annotated[dict[str, list[float]], Meta(description="Each target's [low, high].")]
    decision: Annotated[Decision, Meta(description="Present if the version has a policy.")]
    baseline: Annotated[float | dict[str, float], Meta(description="By target, if several.")]
    contributions: Annotated[
        dict[str, float | dict[str, float]], Meta(description="By target if several, then column.")
    ]
    reasons: list[PredictionReason]
    warnings: list[PredictionWarning]
    cluster: int
    distance: float
    outputs: Annotated[list[float], Meta(description="Hebbian learning: each unit's output.")]
    text: str
    confidence: float
    words: Annotated[list[dict[str, Any]], Meta(description="Text, confidence and position.")]
    stages: Annotated[dict[str, str], Meta(description="Each preprocessed image, in base64.")]
    rule: Annotated[int | None, Meta(description="The matching rule; null for the default rule.")]
    row: Annotated[int, Meta(description=_ROW_DESCRIPTION)]


class RowsResponse(msgspec.Struct, gc=False):
    model: str
    version: int
    revision: Annotated[int, Meta(description="The rows learned online on top of the version.")]
    predictions: list[Prediction]


class Predictions(RowsResponse):
    skipped_rows: Annotated[list[int], Meta(description=_SKIPPED_DESCRIPTION)] = []


class Learned(RowsResponse):
    """`predictions` holds each row's prediction from just before it was learned."""

    served: Annotated[bool, Meta(description="Whether predict with no `version` uses this model.")]
    guard: Annotated[GuardStatus, Meta(description="Whether the update guard holds rows, and why.")]


def encode_predictions(result: InferenceResult, part: slice) -> bytes:
    response = RowsResponse(result.model_name, result.version_number, result.servable.revision, [])
    if (part.stop - part.start) * result.output_count > CHUNK_VALUES:
        return encode_in_chunks(response, result.iterate_chunks(part))
    predictions: list[Any] = result.predictions[part]
    response.predictions = predictions
    return _encode(response)


def encode_csv_predictions(source: CsvRows, result: InferenceResult, part: slice) -> bytes:
    """Like `encode_predictions`, but reports skipped rows. `part` must be all of `result`."""
    schema = result.servable.model.schema
    rows, revision = source.get_parsed_rows(), result.servable.revision
    if rows is None or not rows.skipped_rows:
        return encode_predictions(result, part)
    response = Predictions(
        result.model_name, result.version_number, revision, [], rows.skipped_rows
    )
    chunks = result.iterate_chunks(part)
    if rows.row_indices is not None and schema.predicts_per != "sequence":
        chunks = _add_row_indices(chunks, rows.row_indices)
    return encode_in_chunks(response, chunks)


def _add_row_indices(chunks: Iterable[list[Any]], row_indices: list[int]) -> Iterator[list[Any]]:
    """A window's prediction already has a `row`, which does not count the skipped rows."""
    positions = count()
    for chunk in chunks:
        yield [each | {"row": row_indices[each.get("row", next(positions))]} for each in chunk]


def encode_in_chunks(response: msgspec.Struct, chunks: Iterable[list[Any]]) -> bytes:
    """Encode `response` with the concatenation of `chunks` as its `predictions`."""
    document = msgspec.structs.replace(response, predictions=ARRAY_PLACEHOLDER)
    return encode_with_arrays(document, [encode_array(chunks)])
