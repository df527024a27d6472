import json
import math

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

from tests.api.loans import assert_problem, generate_applicants, get_weights, train_loan_model

MODEL = "predict-loans"
ROUTE = f"/v1/models/{MODEL}/predict"
ROW = generate_applicants(1)[0]
JSON_HEADERS = {"content-type": "application/json"}


@pytest.fixture(scope="module", autouse=True)
def train_model(api):
    train_loan_model(api, MODEL)


def test_response_identifies_model_version_and_revision(api):
    response = api.expect_success(api.post(ROUTE, json={"rows": [ROW]}))
    (prediction,) = response.pop("predictions")
    assert response == {"model": MODEL, "version": 1, "revision": 0}
    assert sum(prediction["probabilities"].values()) == pytest.approx(1)
    assert prediction["probabilities"][prediction["label"]] > 0.5


def test_key_order_and_body_format_do_not_change_predictions(api):
    expected = api.predict(MODEL, [ROW])
    assert api.predict(MODEL, [dict(reversed(ROW.items())) | {"note": ["extra"]}]) == expected
    assert (
        api.predict(MODEL, [ROW | {"age": str(ROW["age"]), "loan": float(ROW["loan"])}]) == expected
    )
    csv = pl.DataFrame([ROW]).write_csv()
    for content_type in ("text/csv", "application/x-www-form-urlencoded"):
        headers = {"content-type": content_type}
        assert api.post(ROUTE, content=csv, headers=headers).json()["predictions"] == expected
    assert api.post(ROUTE, content=json.dumps({"rows": [ROW]})).json()["predictions"] == expected


def test_out_of_distribution_values_get_warnings(api):
    rows = [ROW | {"region": "atlantis"}, ROW | {"region": None}, ROW | {"salary": 1e35}]
    predictions = api.predict(MODEL, rows)
    warnings = [(a["warnings"][0]["column"], a["warnings"][0]["code"]) for a in predictions]
    assert warnings[:2] == [("region", "unseen_category"), ("region", "missing_value")]
    assert warnings[2][0] == "salary"
    assert all(math.isfinite(prediction["probabilities"]["yes"]) for prediction in predictions)


def test_errors_name_the_misspelt_or_invalid_column(api):
    misspelt = {("salery" if key == "salary" else key): value for key, value in ROW.items()}
    assert "'salary'" in assert_problem(api.post(ROUTE, json={"rows": [misspelt]}), 422)
    (cell,) = api.post(ROUTE, json={"rows": [ROW, ROW | {"age": "old"}]}).json()["errors"]
    assert (cell["row"], cell["column"]) == (1, "age")


@pytest.mark.parametrize("number", ["NaN", "Infinity", "1e999"])
def test_non_finite_number_is_rejected(api, number):
    body = json.dumps({"rows": [ROW | {"age": "?"}]}).replace('"?"', number)
    assert "finite" in assert_problem(api.post(ROUTE, content=body, headers=JSON_HEADERS), 422)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"{}", b'{"rows": 1}', b'{"rows": []}', b'{"rows": [1]}', b"\xff\xfe{"],
)
def test_malformed_body_is_rejected(api, body):
    assert assert_problem(api.post(ROUTE, content=body, headers=JSON_HEADERS), 422)


def test_errors_name_the_unknown_field_or_parameter(api):
    assert "lexicn" in assert_problem(api.post(ROUTE, json={"rows": [ROW], "lexicn": []}), 422)
    response = api.post(f"{ROUTE}?verison=1", json={"rows": [ROW]})
    assert "Did you mean 'version'" in assert_problem(response, 422, "invalid_request")


def test_unknown_model_version_or_route_is_404(api):
    assert_problem(
        api.post("/v1/models/nobody/predict", json={"rows": [ROW]}), 404, "model_not_found"
    )
    for version in ("2", "staging", "9" * 30):
        assert_problem(
            api.post(f"{ROUTE}?version={version}", json={"rows": [ROW]}), 404, "version_not_found"
        )
    assert_problem(api.get("/v1/nothing"), 404, "not_found")


def test_unsupported_method_gets_an_allow_header(api):
    assert api.put(f"/v1/models/{MODEL}").headers["allow"] == "GET, PATCH, DELETE"


def test_contributions_sum_to_the_prediction(api):
    positive = api.get(f"/v1/models/{MODEL}/versions/1").json()["input_schema"]["positive"]
    (prediction,) = api.predict(MODEL, [ROW], explain=True)
    total = prediction["baseline"] + sum(prediction["contributions"].values())
    assert total == pytest.approx(prediction["probabilities"][positive], abs=1e-5)


def test_json_and_safetensors_weights_are_equal(api):
    packed = api.get(f"/v1/models/{MODEL}/versions/1/weights?format=safetensors").content
    first = np.array(get_weights(api, MODEL, 1)["layers"][0]["weights"], np.float32)
    assert np.array_equal(safetensors.numpy.load(packed)["layers.0.weights"], first)


def test_multi_target_values_are_keyed_by_name(api, name):
    x = np.random.default_rng(0).random(200)
    table = pl.DataFrame({"x": x, "zeta": 1000 + x, "alpha": -x})
    api.train(name, table, target=["zeta", "alpha"], params={"hidden": [8]})
    (prediction,) = api.predict(name, [{"x": 0.5}], interval=0.9)
    assert prediction["values"] == pytest.approx({"zeta": 1000.5, "alpha": -0.5}, abs=0.05)
    low, high = prediction["intervals"]["zeta"]
    assert low < prediction["values"]["zeta"] < high


def test_monitor_counts_traffic_and_detects_drift(each_api, name):
    train_loan_model(each_api, name)

    def get_monitor():
        return each_api.expect_success(each_api.get(f"/v1/models/{name}/monitor"))

    each_api.predict(name, generate_applicants(5), record=False)
    assert (get_monitor()["traffic"]["rows"], get_monitor()["drift"]["status"]) == (
        0,
        "too_few_rows",
    )
    each_api.predict(name, generate_applicants(500))
    assert (get_monitor()["traffic"]["rows"], get_monitor()["drift"]["status"]) == (500, "stable")
    each_api.predict(name, [row | {"age": row["age"] + 40} for row in generate_applicants(1000)])
    assert (get_monitor()["traffic"]["requests"], get_monitor()["drift"]["drifted"][0]) == (
        2,
        "age",
    )
