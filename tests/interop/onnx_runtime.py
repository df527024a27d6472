"""Running an exported graph with ONNX Runtime."""

import os
import sys
from datetime import datetime, timedelta

import numpy as np
import onnx
import pytest

UNIX_EPOCH = datetime(1970, 1, 1)


def create_session(graph):
    onnx.checker.check_model(graph, full_check=True)
    if sys.version_info >= (3, 15) and not os.environ.get("CI"):
        pytest.skip("onnxruntime has no build for Python 3.15")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options)


def create_tensor(tensor_type, values):
    if tensor_type == "tensor(string)":
        return np.array([[value or ""] for value in values], object)
    if tensor_type == "tensor(double)":
        values = [
            value and (datetime.fromisoformat(value) - UNIX_EPOCH) / timedelta(1)
            for value in values
        ]
    return np.array(values, np.float64 if tensor_type == "tensor(double)" else np.float32)[:, None]


def assert_onnx_predictions(graph, rows, predictions):
    session = create_session(graph)
    feed = {
        i.name: create_tensor(i.type, [row[i.name] for row in rows]) for i in session.get_inputs()
    }
    outputs = dict(
        zip([o.name for o in session.get_outputs()], session.run(None, feed), strict=True)
    )
    predictions = [prediction.get("values", prediction) for prediction in predictions]
    assert outputs.keys() == predictions[0].keys() - {"warnings", "row"}
    for name, tensor in outputs.items():
        values = [prediction[name] for prediction in predictions]
        expected = np.array([[*c.values()] if isinstance(c, dict) else c for c in values])
        if tensor.dtype == object:
            assert tensor[:, 0].tolist() == values
        else:
            np.testing.assert_allclose(
                tensor, expected.reshape(len(predictions), -1), rtol=1e-5, atol=1e-4
            )
