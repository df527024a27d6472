import json
import time

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.api import loans

LOANS, NUMBERS = "v2-loans", "v2-numbers"
COLUMNS, TARGETS = ["salary", "age"], ["loan", "commission"]


@pytest.fixture(scope="module")
def client(server, api):
    loans.train_loan_model(api, LOANS)
    api.expect_success(
        api.post(f"/v1/models/{LOANS}/versions", json={"policy": {"threshold": 0.4}})
    )
    loans.train_loan_model(api, NUMBERS, target=TARGETS, features=COLUMNS)
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def build_tensor(name, array, **options):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, **options)


def test_tritonclient_gets_the_predictions_of_v1(api, client):
    rows = loans.generate_applicants(20)
    rows[0]["salary"], rows[1]["region"], rows[2]["region"] = None, "the moon", None
    inputs = []
    for metadata in client.get_model_metadata(LOANS)["inputs"]:
        cells = [[row[metadata["name"]]] for row in rows]
        if metadata["datatype"] == "BYTES":
            array = np.array([[cell or ""] for [cell] in cells], object)
        else:
            array = np.array(cells, np.float32)
        inputs.append(build_tensor(metadata["name"], array))
    result, predictions = (
        client.infer(LOANS, inputs[::-1], request_id="7"),
        api.predict(LOANS, rows),
    )
    probabilities = [[*prediction["probabilities"].values()] for prediction in predictions]
    assert result.as_numpy("probabilities").tolist() == probabilities
    assert result.get_output("probabilities")["parameters"] == {"binary_data_size": 20 * 2 * 8}
    for field in ("label", "decision"):
        assert result.as_numpy(field).astype(str).tolist() == [
            [each[field]] for each in predictions
        ]
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("7", "2")

    selected = client.infer(LOANS, inputs, "1", [triton.InferRequestedOutput("warnings")])
    assert selected.as_numpy("label") is None
    warnings = [json.loads(text) for [text] in selected.as_numpy("warnings")]
    assert predictions[0]["warnings"].pop()["code"] == "referred"  # version 1 has no policy
    assert warnings == [prediction.get("warnings", []) for prediction in predictions]


def test_tritonclient_reads_health_metadata_and_errors(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["name"] == "neurode"
    assert client.is_model_ready(LOANS) and client.is_model_ready(LOANS, "1")
    assert not client.is_model_ready(LOANS, "9") and not client.is_model_ready("absent")
    metadata = client.get_model_metadata(LOANS)
    assert (metadata["versions"], metadata["classes"]) == (["1", "2"], ["no", "yes"])
    shapes = {output["name"]: output["shape"][1] for output in metadata["outputs"]}
    assert shapes == {"label": 1, "probabilities": 2, "decision": 1, "warnings": 1}
    with pytest.raises(InferenceServerException, match="infinity"):
        client.infer(NUMBERS, [build_tensor("x", np.array([[1, np.inf]], np.float32))])


def predict_with_v1(api, table):
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in table]
    predictions = api.predict(NUMBERS, rows)
    return {name: [prediction["values"][name] for prediction in predictions] for name in TARGETS}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_binary_matrix_input(api, client, dtype):
    table = [[50_000, 30], [90_000, 61], [70_000, 45 if dtype is np.int32 else None]]
    result = client.infer(NUMBERS, [build_tensor("anything", np.array(table, dtype))])
    assert {name: result.as_numpy(name)[:, 0].tolist() for name in TARGETS} == predict_with_v1(
        api, table
    )


def post_infer(api, model=NUMBERS, extra=(), **overrides):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2, 2], "data": [1, 2, 3, 4]} | overrides
    return api.post(f"/v2/models/{model}/infer", json={"inputs": [tensor], **dict(extra)})


@pytest.mark.parametrize("last", [45.5, None, "45.5"])
@pytest.mark.parametrize("nested", [False, True])
def test_json_data_is_flat_or_nested(api, client, last, nested):
    table = [[50_000.1, 30], [90_000, last]]
    response = api.expect_success(post_infer(api, data=table if nested else [*table[0], *table[1]]))
    assert {output["name"]: output["data"] for output in response["outputs"]} == predict_with_v1(
        api, table
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"data": [1, 2, 3]}, "do not fill"),
        ({"data": [[1], [2, 3, 4]]}, "do not fill"),
        ({"shape": [10**30, 2]}, "do not fill"),
        ({"shape": [1, 4]}, "[rows, 2]"),
        ({"shape": [0, 2], "data": []}, "no rows"),
        ({"shape": [-2, -2]}, "shape"),
        ({"data": [1, 2, 3, "four"]}, "age"),
        ({"data": [1, 2, 3, 10**400]}, "age"),
        ({"data": None}, "needs 'data'"),
        ({"datatype": "FLOAT"}, "FP32"),
        ({"name": "salery", "shape": [4, 1]}, "Did you mean 'salary'"),
        ({"model": LOANS}, "under its own name"),
        ({"extra": {"outputs": [{"name": "lone"}]}}, "Did you mean 'loan'"),
    ],
)
def test_invalid_request_gets_an_actionable_error(api, client, overrides, expected):
    response = post_infer(api, **overrides)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/json")
    assert expected in response.json()["error"]


@pytest.mark.parametrize(
    ("datatype", "size", "data"),
    [
        ("FP32", 4, bytes(4)),
        ("FP32", 8, bytes(7)),
        ("FP32", 8, bytes(9)),
        ("BYTES", 9, b"\0\0\0\0\xff\xff\xff\xff1"),
        ("BYTES", 9, b"\0\0\0\0\x01\0\0\0\xff"),
    ],
)
def test_binary_data_of_the_wrong_size_is_rejected(api, client, datatype, size, data):
    tensor = {"name": "x", "datatype": datatype, "shape": [1, 2]}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": size}}]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    response = api.post(f"/v2/models/{NUMBERS}/infer", content=head + data, headers=headers)
    assert response.status_code == 422


def test_model_scoped_predict_key_can_use_v2(keyed_server, name):
    admin = keyed_server.api
    loans.train_loan_model(admin, name, target=TARGETS, features=COLUMNS)
    key = admin.expect_success(
        admin.post("/v1/keys", json={"scopes": ["predict"], "models": [name]})
    )["key"]
    time.sleep(0.25)
    with keyed_server.create_client(key) as app:
        for path in ("", "/ready", "/versions/1", "/versions/1/ready"):
            assert app.get(f"/v2/models/{name}{path}").status_code == 200
            assert app.get(f"/v2/models/another{path}").status_code == 403
        assert post_infer(app, name).status_code == 200
        assert post_infer(app, "another").status_code == 403


def test_v2_requests_are_logged(api, client, name):
    loans.train_loan_model(api, name, target=TARGETS, features=COLUMNS)
    column = api.expect_success(api.patch(f"/v1/models/{name}", json={"log_predictions": True}))[
        "reference_column"
    ]
    named = [build_tensor(each, np.array([[40]], np.float32)) for each in COLUMNS]
    for inputs, reference in [
        ([build_tensor("x", np.array([[40, 40]], np.float32))], None),
        ([*named, build_tensor(column, np.array(["case 7"], object))], "case 7"),
    ]:
        [[logged]] = client.infer(name, inputs).as_numpy("id").astype(str)
        entry = api.expect_success(api.get(f"/v1/models/{name}/predictions/{logged}"))
        assert (entry["inputs"], entry["reference"]) == ({"salary": 40, "age": 40}, reference)
