"""Requests that are deep or large, and the size of what they get back."""

import json

import polars as pl
import pytest

from tests.api.loans import assert_problem, generate_applicants, train_loan_model

MODEL, WIDE_MODEL = "limits", "limits-wide"
PREDICT, OPTIMIZE = f"/v1/models/{MODEL}/predict", f"/v1/models/{MODEL}/optimize"
ROWS = generate_applicants(50)


@pytest.fixture(scope="module", autouse=True)
def train_models(api):
    train_loan_model(api, MODEL)
    table = pl.DataFrame({"x": range(2000), "y": [f"c{index // 4}" for index in range(2000)]})
    options = {"task": "classification", "features": ["x"], "params": {"hidden": [2], "epochs": 1}}
    api.train(WIDE_MODEL, table, target="y", **options)


def nest_arrays(depth):
    return json.loads("[" * depth + "]" * depth)


def build_tensors(rows):
    return [
        {
            "name": name,
            "datatype": "BYTES" if isinstance(value, str) else "FP64",
            "shape": [len(rows)],
            "data": [row[name] for row in rows],
        }
        for name, value in rows[0].items()
    ]


@pytest.mark.parametrize("row_count", [1, 50])
@pytest.mark.parametrize("route", ["predict", "learn", "infer"])
def test_nesting_in_an_ignored_key_is_rejected_only_over_the_limit(api, route, row_count):
    def post_nested(depth):
        # Brackets and escaped quotes in a string are not structure.
        extras = {"note": '\\"' + "]" * 50 + "\\", "text": "[" * 50, "tree": nest_arrays(depth - 3)}
        if route == "infer":
            first, *others = build_tensors(ROWS[:row_count])
            return api.post(f"/v2/models/{MODEL}/infer", json={"inputs": [first | extras, *others]})
        rows = [ROWS[0] | extras, *ROWS[1:row_count]]
        return api.post(f"/v1/models/{MODEL}/{route}", json={"rows": rows})

    api.expect_success(post_nested(32))
    for depth in (33, 40):
        response = post_nested(depth)
        assert (response.status_code, "NEURODE_MAX_NESTING" in response.text) == (413, True)


@pytest.mark.parametrize("path", ["/v1/jobs", PREDICT])
@pytest.mark.parametrize("depth", [40, 40_000])
def test_deep_nesting_is_rejected(api, path, depth):
    response = api.post(path, content='{"rows":' + "[" * depth + "]" * depth + "}")
    assert "NEURODE_MAX_NESTING" in assert_problem(response, 413, "limit_exceeded")


@pytest.mark.parametrize("path", [OPTIMIZE, "/v1/jobs", "/v1/keys", f"/v1/models/{MODEL}/verify"])
def test_too_many_json_values_are_rejected_before_validation(api, path):
    response = api.post(path, json={"points": [0] * 300_000})
    assert "NEURODE_MAX_JSON_VALUES" in assert_problem(response, 413, "limit_exceeded")


def test_validation_stops_at_the_first_invalid_point(api):
    detail = assert_problem(
        api.post(OPTIMIZE, json={"points": [0] * 250_000}), 422, "invalid_request"
    )
    assert "'points.0'" in detail
    assert "'points.1'" not in detail


def test_an_error_that_quotes_the_input_is_bounded(api):
    long_text = "x" * 500_000
    for path, body in [
        ("/v1/jobs", {"model": "m", "dataset": "d", long_text: 1}),
        (OPTIMIZE, {"bounds": {long_text: [2, 1]}, "objective": {"minimize": "y"}}),
        (PREDICT, {"rows": ROWS, long_text: 1}),
        (
            f"/v2/models/{MODEL}/infer",
            {"inputs": build_tensors(ROWS), "outputs": [{"name": long_text}]},
        ),
    ]:
        response = api.post(path, json=body)
        assert response.status_code == 422
        assert len(response.content) < 3_000


@pytest.mark.parametrize(
    ("route", "row_count"),
    [("predict", 8_001), ("predict?explain=true", 8_000), ("learn", 8_001), ("infer", 8_001)],
)
def test_rows_times_outputs_over_the_limit_point_to_score_jobs(api, route, row_count):
    rows = [{"x": 1, "y": "c0"}] * row_count
    if route == "infer":
        response = api.post(f"/v2/models/{WIDE_MODEL}/infer", json={"inputs": build_tensors(rows)})
    else:
        response = api.post(f"/v1/models/{WIDE_MODEL}/{route}", json={"rows": rows})
    assert response.status_code == 413
    assert "NEURODE_MAX_OUTPUT_VALUES" in response.text
    assert "score" in response.text
    assert api.expect_success(api.get(f"/v1/models/{WIDE_MODEL}"))["revision"] == 0


@pytest.mark.parametrize("last_row", [{}, {"salary": "$52,000"}, {"region": "atlantis"}])
def test_a_large_request_gets_the_predictions_of_a_small_one(api, last_row):
    rows = [*ROWS[:-1], ROWS[-1] | {"note": '"],[{'} | last_row]
    assert api.predict(MODEL, rows * 200) == api.predict(MODEL, rows) * 200


def test_errors_in_a_large_request_keep_their_code_and_row_index(api):
    rows = ROWS * 200
    assert "Row 10000" in assert_problem(api.post(PREDICT, json={"rows": [*rows, {"age": 1}]}), 422)
    response = api.post(PREDICT, json={"rows": [*rows, ROWS[0] | {"age": "old"}]})
    assert [value["row"] for value in response.json()["errors"]] == [10_000]
    trailing_comma = json.dumps({"rows": rows}).removesuffix("]}") + ",]}"
    assert_problem(api.post(PREDICT, content=trailing_comma), 422, "invalid_json")


def test_a_large_learn_request_equals_the_same_rows_in_parts(api, name):
    rows, predictions = [row | {"note": "x" * 600} for row in ROWS] * 200, {}
    for model, part_size in [(name, 10_000), (f"{name}-parts", 250)]:
        train_loan_model(api, model, seed=1)
        api.expect_success(api.patch(f"/v1/models/{model}", json={"tracking": "on"}))
        parts = [rows[start : start + part_size] for start in range(0, len(rows), part_size)]
        responses = [
            api.expect_success(api.post(f"/v1/models/{model}/learn", json={"rows": p}))
            for p in parts
        ]
        predictions[part_size] = [
            prediction for response in responses for prediction in response["predictions"]
        ]
    assert predictions[10_000] == predictions[250]


@pytest.mark.parametrize("first_salary", [52_000.5, None])
def test_large_tensors_get_the_outputs_of_small_ones(api, first_salary):
    def infer(rows):
        response = api.expect_success(
            api.post(f"/v2/models/{MODEL}/infer", json={"inputs": build_tensors(rows)})
        )
        return {tensor["name"]: tensor["data"] for tensor in response["outputs"]}

    rows = [ROWS[0] | {"salary": first_salary}, *ROWS[1:]]
    assert infer(rows * 800) == {name: data * 800 for name, data in infer(rows).items()}
