"""JSON, CSV, tensors, the CLI and the prediction log decode the same rows in the same way."""

import json

import pytest
from typer.testing import CliRunner

from neurode.cli import app
from tests.api.loans import train_loan_model

FEATURES = {"numeric": ["salary", "age"], "mixed": ["region", "salary", "age"]}
HEADER = "region,salary,age,repaid"


@pytest.fixture(scope="module", params=["numeric", "mixed", "numeric-logged", "mixed-logged"])
def model(request, api):
    name, (features, _, is_logged) = f"formats-{request.param}", request.param.partition("-")
    train_loan_model(api, name, features=FEATURES[features])
    api.expect_success(api.patch(f"/v1/models/{name}", json={"log_predictions": bool(is_logged)}))
    return name


def predict_in_each_format(server, model, rows, directory):
    """Return, by format, each row's probability of "yes", or the error message."""
    api, names = server.api, FEATURES[model.split("-")[1]]
    table = [[row[name] for name in names] for row in rows]
    lines = [["" if v is None else json.dumps(v).strip('"') for v in row] for row in table]
    file = directory / "rows.csv"
    file.write_text("\n".join(map(",".join, [names, *lines])))

    def post_v1(**request):
        body = api.post(f"/v1/models/{model}/predict", **request).json()
        return body.get("detail") or [each["probabilities"]["yes"] for each in body["predictions"]]

    def post_v2(inputs):
        body = api.post(f"/v2/models/{model}/infer", json={"inputs": inputs}).json()
        return body.get("error") or body["outputs"][1]["data"][1::2]

    def build_tensor(name, shape, data):
        datatype = "BYTES" if name == "region" else "FP64"
        return {"name": name, "datatype": datatype, "shape": shape, "data": data}

    arguments = ["predict", model, str(file), "--json", "--url", server.url]
    output = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    results = {
        "json": post_v1(json={"rows": rows}),
        "csv": post_v1(content=file.read_bytes(), headers={"content-type": "text/csv"}),
        "tensors": post_v2([build_tensor(n, [len(rows)], [r[n] for r in rows]) for n in names]),
        "cli": output["detail"] if "detail" in output else [r["probability_yes"] for r in output],
    }
    if "region" not in names:
        results["matrix"] = post_v2([build_tensor("x", [len(rows), len(names)], table)])
    return results


def test_all_formats_give_the_same_predictions(server, api, model, tmp_path):
    table = [
        ("zone_2", 52000.5, 41),
        (None, None, 35),
        ("ZONE_1", "$90000", "N/A"),
        ("atlantis", "7e4", 30),
    ]
    rows = [dict(zip(FEATURES["mixed"], row, strict=True)) for row in table]
    results = predict_in_each_format(server, model, rows, tmp_path)
    assert len(set(results["json"])) == len(rows)
    assert results == dict.fromkeys(results, results["json"])
    if model.endswith("logged"):
        entries = api.expect_success(api.get(f"/v1/models/{model}/predictions"))["items"][::-1]
        inputs = [entry["inputs"] for entry in entries]
        assert inputs == inputs[: len(rows)] * len(results)
        replayed = api.predict(model, inputs[: len(rows)], record=False)
        assert [each["probabilities"]["yes"] for each in replayed] == results["json"]


@pytest.mark.parametrize("age", [True, "old", "12%"])
def test_all_formats_reject_the_same_values(server, model, tmp_path, age):
    rows = [{"region": "zone_2", "salary": 50_000, "age": each} for each in [*range(20, 60), age]]
    results = predict_in_each_format(server, model, rows, tmp_path)
    assert "Row 40, column 'age'" in results["json"]
    del results["cli"]  # it reads the file as an upload, which infers the column's type first
    assert results == dict.fromkeys(results, results["json"])


@pytest.fixture(scope="module")
def csv_model(api):
    train_loan_model(api, "formats-csv", features=FEATURES["mixed"])
    return "formats-csv"


@pytest.mark.parametrize("command", ["predict", "learn"])
@pytest.mark.parametrize(
    ("index", "line"),
    [(2, ",,,"), (2, HEADER), (4, "Total,200000,160,yes"), (4, "\nSource")],
)
def test_the_cli_drops_a_non_data_row_and_a_csv_body_reports_it(
    server, api, csv_model, tmp_path, command, index, line
):
    lines = [f"zone_2,50000,{age},yes" for age in range(38, 42)]
    file = tmp_path / "rows.csv"
    file.write_text("\n".join([HEADER, *lines[:index], line, *lines[index:]]))
    arguments = [command, csv_model, str(file), "--json", "--url", server.url]
    output = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert (output["rows"] if command == "learn" else len(output)) == len(lines)
    response = api.post(f"/v1/models/{csv_model}/{command}", content=file.read_bytes())
    if command == "learn":
        assert response.status_code == 422
        assert response.json()["detail"].startswith(f"Row {index} (")
    elif line == ",,,":  # a row of missing values
        assert "skipped_rows" not in response.json()
        assert len(response.json()["predictions"]) == len(lines) + 1
    else:
        assert response.json()["skipped_rows"] == [index]
        rows = [prediction["row"] for prediction in response.json()["predictions"]]
        assert rows == [row for row in range(len(lines) + 1) if row != index]


def test_a_boolean_in_a_large_matrix_is_rejected(api, name):
    train_loan_model(api, name, features=FEATURES["numeric"])
    data = [50_000.5, 40.5] * 80_000 + [50_000.5, True]
    tensor = {"name": "x", "datatype": "FP64", "shape": [80_001, 2], "data": data}
    response = api.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]})
    assert "Row 80000, column 'age'" in response.json()["error"]


@pytest.mark.parametrize(
    ("suffix", "code"),
    [
        ("]}", None),
        ('], "lexicon": ["a"]}', None),
        ('], "other": ["a"]}', "invalid_request"),
        (",]}", "invalid_json"),
        ("]\0[]}", "invalid_json"),
        (
            ', {"region": "a", "salary": 1, "age": 1, "z": ' + "[" * 30 + "]" * 30 + "}]}",
            "limit_exceeded",
        ),
    ],
)
def test_a_long_body_is_checked_as_a_short_one_is(api, csv_model, suffix, code):
    row = json.dumps({"region": "zone_2", "salary": 50_000, "age": 40})
    for row_count in (1, 100):
        body = '{"rows": [' + ",".join([row] * row_count) + suffix
        headers = {"content-type": "application/json"}
        response = api.post(f"/v1/models/{csv_model}/predict", content=body, headers=headers)
        assert response.json().get("code") == code
        assert code or len(response.json()["predictions"]) == row_count
