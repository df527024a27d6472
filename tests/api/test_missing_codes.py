"""A model reads a sentinel value as missing wherever it reads rows."""

import polars as pl

from tests.api.loans import FAST_PARAMS, generate_loans, post_learn
from tests.interop.onnx_runtime import assert_onnx_predictions


def test_a_code_equals_null_in_every_interface(api, name):
    age = pl.when(pl.int_range(pl.len()) % 7 > 0).then("age").otherwise(999)
    loans = generate_loans().select("salary", "repaid", age=age)
    job = api.train(name, loans, target="repaid", params=FAST_PARAMS)
    assert "999 in 'age'" in " ".join(job["notes"])
    rows = [{"salary": 50_000, "age": age, "repaid": "yes"} for age in (999, None, 40)]
    coded, null, known = predictions = api.predict(name, rows)
    assert coded == null != known
    coded, null, _ = api.predict(name, rows, explain=True)
    assert coded == null
    route = f"/v1/models/{name}"
    csv = api.post(f"{route}/predict", content="salary,age\n50000,999\n").json()
    assert csv["predictions"] == predictions[:1]
    tensor = {"name": "x", "datatype": "FP64", "shape": [1, 2], "data": [50_000, 999]}
    outputs = api.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}).json()["outputs"]
    assert outputs[1]["data"] == list(predictions[1]["probabilities"].values())
    graph = api.get(f"{route}/versions/1/weights?format=onnx").content
    assert_onnx_predictions(graph, rows, predictions)
    learned = api.expect_success(post_learn(api, name, rows[:1]))["predictions"]
    assert learned[0]["probabilities"] == predictions[1]["probabilities"]
