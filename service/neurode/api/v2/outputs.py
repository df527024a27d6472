"""Encodes an `InferenceResult` as the protocol's output tensors."""

from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from neurode.algorithms.base import Prediction, PredictOptions
from neurode.api.auth import Headers
from neurode.api.v2.schemas import (
    DTYPES,
    JSON_LENGTH_HEADER,
    InferenceReply,
    InferenceRequest,
    Tensor,
    TensorParameters,
)
from neurode.arrays import Floats
from neurode.data.batch import Batch
from neurode.data.json_chunks import (
    ARRAY_PLACEHOLDER,
    CHUNK_VALUES,
    encode_array,
    encode_with_arrays,
    iterate_slices,
)
from neurode.errors import InvalidInput, suggest_name
from neurode.inference.result import InferenceResult
from neurode.registry.model_format import LoadedVersion, ServableModel

_FIELD_DATATYPES = {
    **dict.fromkeys(["label", "decision", "text", "id", "detail"], "BYTES"),
    **dict.fromkeys(["probabilities", "outputs", "distance", "confidence"], "FP64"),
    **dict.fromkeys(["cluster", "row"], "INT64"),
    "usable": "BOOL",
}
"""The fields of a prediction that become outputs, besides `values` and `warnings`."""
_encode = msgspec.json.Encoder(enc_hook=np.ndarray.tolist).encode
_has_only_outputs_cache: WeakKeyDictionary[LoadedVersion, bool] = WeakKeyDictionary()


def encode_response(
    request: InferenceRequest, result: InferenceResult, part: slice
) -> bytes | tuple[bytes, Headers]:
    servable, names = result.servable, [output.name for output in request.outputs or ()]
    has_warnings = "warnings" in names
    needs_predictions = result.is_logged or has_warnings
    if result.outputs is None or needs_predictions or not _has_only_outputs(servable):
        tensors = _convert_predictions(result.predictions[part], has_warnings=has_warnings)
    else:
        tensors = _convert_outputs(result, result.outputs[part], part)
    if names:
        tensors = _select_tensors(tensors, names)
    binary = [_detach_binary(each) for each in tensors if request.is_binary_output(each.name)]
    version, parameters = str(result.version_number), {"revision": servable.revision}
    response = InferenceReply(result.model_name, version, parameters, tensors, request.id)
    if (part.stop - part.start) * result.output_count <= CHUNK_VALUES:
        json = _encode(response)
    else:
        arrays = [_detach_json(tensor) for tensor in tensors if tensor.data is not None]
        json = encode_with_arrays(response, arrays)
    if not binary:
        return json
    headers = {b"content-type": b"application/octet-stream", JSON_LENGTH_HEADER: b"%d" % len(json)}
    return b"".join([json, *binary]), headers


def list_outputs(servable: ServableModel, *, is_logged: bool) -> list[Tensor]:
    """Return a one-row example of every output that the version can produce."""
    prediction = _predict_dummy_row(servable)
    if servable.model.schema.window is not None:
        prediction["row"] = 0
    if servable.version.record.policy is not None:
        prediction["decision"] = ""
    if is_logged:
        prediction["id"] = ""
    return _convert_predictions([prediction], has_warnings=True)


def _convert_predictions(predictions: list[Prediction], *, has_warnings: bool) -> list[Tensor]:
    tensors: dict[str, Tensor] = {}  # a target's name takes precedence over a field's
    row_count = len(predictions)
    for field, first in (predictions[0] if predictions else {}).items():
        if field == "values":
            for name in first:
                data = [prediction[field][name] for prediction in predictions]
                tensors[name] = Tensor(name, "FP64", [row_count, 1], data)
        elif datatype := _FIELD_DATATYPES.get(field):
            data, width = [prediction[field] for prediction in predictions], 1
            if isinstance(first, dict | list):
                rows = map(dict.values, data) if isinstance(first, dict) else data
                data, width = [*chain.from_iterable(rows)], len(first)
            tensors.setdefault(field, Tensor(field, datatype, [row_count, width], data))
    if has_warnings:
        data = [_encode(prediction.get("warnings", [])).decode() for prediction in predictions]
        tensors.setdefault("warnings", Tensor("warnings", "BYTES", [row_count, 1], data))
    return list(tensors.values())


def _convert_outputs(result: InferenceResult, outputs: Floats, part: slice) -> list[Tensor]:
    """Equivalent to `_convert_predictions`, without a dict for each row."""
    schema, policy = result.servable.model.schema, result.servable.version.record.policy
    shape = [len(outputs), 1]
    if schema.task == "regression":
        columns = zip(schema.targets, outputs.T, strict=True)
        tensors = [Tensor(name, "FP64", shape, values) for name, values in columns]
    else:
        labels = [schema.classes[index] for index in outputs.argmax(axis=1).tolist()]
        probabilities = Tensor("probabilities", "FP64", [*outputs.shape], outputs.ravel())
        tensors = [Tensor("label", "BYTES", shape, labels), probabilities]
    if policy is not None:
        mask = result.unreliable_mask
        decisions = policy.compute_decisions(schema, outputs, None if mask is None else mask[part])
        tensors.append(Tensor("decision", "BYTES", shape, decisions))
    return tensors


def _has_only_outputs(servable: ServableModel) -> bool:
    """Whether `Model.compute_outputs` determines every output tensor of this version."""
    version = servable.version
    if (result := _has_only_outputs_cache.get(version)) is None:
        extra_fields = {"confidence", "rule"}
        result = version.reads_plain_rows and extra_fields.isdisjoint(_predict_dummy_row(servable))
        _has_only_outputs_cache[version] = result
    return result


def _predict_dummy_row(servable: ServableModel) -> Prediction:
    schema = servable.model.schema
    if schema.task == "transcription":
        return {"text": "", "confidence": 0.0}
    offsets = np.array([0, 1]) if schema.sequence else None
    rows = Batch(np.zeros((1, len(schema.inputs))), sequence_offsets=offsets)
    return servable.model.predict(rows, PredictOptions())[0]


def _select_tensors(tensors: list[Tensor], names: list[str]) -> list[Tensor]:
    by_name = {tensor.name: tensor for tensor in tensors}
    for name in names:
        if name not in by_name:
            detail = f"This model has no output '{name}'.{suggest_name(name, by_name)}"
            raise InvalidInput("unknown_output", f"{detail} Its metadata lists them.")
    return [by_name[name] for name in dict.fromkeys(names)]


def _detach_binary(tensor: Tensor) -> bytes:
    """Return the tensor's data in binary, and replace it with `binary_data_size`."""
    data, tensor.data = tensor.data, None
    if tensor.datatype == "BYTES":
        packed = b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, data))
    else:
        packed = np.array(data, DTYPES[tensor.datatype]).tobytes()
    tensor.parameters = TensorParameters(binary_data_size=len(packed))
    return packed


def _detach_json(tensor: Tensor) -> list[bytes]:
    """Return the tensor's data as from `encode_array`, and replace it with a placeholder."""
    data: Any = tensor.data
    tensor.data = ARRAY_PLACEHOLDER
    chunks = (data[part] for part in iterate_slices(len(data)))
    return encode_array(chunks if isinstance(data, list) else map(np.ndarray.tolist, chunks))
