"""Predict reads a CSV body as the upload read the training file."""

import numpy as np
import pytest

PARAMS = {"hidden": [4], "epochs": 5}
PRESSURES = (60 + 30 * np.sin(np.arange(120) / 15)).round(1)
ROWS = [
    {"time": index / 10, "rpm": 2000 + 9 * index, "map": PRESSURES[index - index % 4]}
    for index in range(len(PRESSURES))
]
HEADER = ["time,rpm,map,pulse", "s,rpm,kPa,ms"]
LINES = [
    f"{row['time']},{row['rpm']},{'' if index % 4 else row['map']},{PRESSURES[index] / 10:.2f}"
    for index, row in enumerate(ROWS)
]
LOG = ["Logger 2.1", *HEADER, *LINES[:50], "", "MARK 1", *LINES[50:90], *HEADER, *LINES[90:]]
LOG += [",,,", "Total,1,2,3"]
SKIPPED_ROWS = [50, 91, 92, 123, 124]
DATA_ROWS = [row for row in range(125) if row not in SKIPPED_ROWS]


def train_on_log(api, name, **fields):
    dataset = api.expect_success(api.post("/v1/datasets?name=log.csv", content="\n".join(LOG)))
    fields |= {"target": "pulse", "features": ["rpm", "map"], "params": PARAMS}
    job = api.run_job(model=name, dataset=dataset["id"], **fields)
    assert job["status"] == "succeeded", job


def post_lines(api, name, lines):
    return api.post(f"/v1/models/{name}/predict", content="\n".join(lines)).json()


def list_values(predictions):
    return [prediction["values"]["pulse"] for prediction in predictions]


@pytest.fixture(scope="module")
def model(api):
    train_on_log(api, "csv-bodies")
    return "csv-bodies"


def test_the_training_log_skips_its_non_data_rows_and_fills_its_gaps(api, model):
    response = post_lines(api, model, LOG)
    assert response["skipped_rows"] == SKIPPED_ROWS
    assert [prediction["row"] for prediction in response["predictions"]] == DATA_ROWS
    assert list_values(response["predictions"]) == list_values(api.predict(model, ROWS))


def test_an_error_counts_the_skipped_rows(api, model):
    response = post_lines(api, model, [*LOG[:-2], "12.0,fast,60,6"])
    assert response["detail"].startswith("Row 123, column 'rpm'")
    assert response["errors"][0]["row"] == 123


@pytest.mark.parametrize("cell", ["0.5", "0.5 bar"])
def test_a_unit_in_the_header_is_converted(api, model, cell):
    response = post_lines(api, model, ["rpm,map", "rpm,bar", *[f"2500,{cell}"] * 3])
    expected = api.predict(model, [{"rpm": 2500, "map": 50}] * 3)
    assert list_values(response["predictions"]) == pytest.approx(list_values(expected))


def test_a_unit_that_does_not_convert_is_rejected(api, model):
    response = post_lines(api, model, ["rpm,map", "rpm,V", *["2500,4"] * 3])
    assert response["code"] == "mixed_units"


def test_a_window_counts_the_skipped_rows(api, name):
    train_on_log(api, name, window={"order": "time", "lags": 2})
    predictions = post_lines(api, name, LOG)["predictions"]
    assert [prediction["row"] for prediction in predictions] == DATA_ROWS[2:]


def test_a_model_from_a_file_with_no_header_takes_that_file(api, name):
    lines = [f"|{row['rpm']}|{row['map']}|{index % 7 / 2}" for index, row in enumerate(ROWS)]
    dataset = api.upload("\n".join(lines), header="false")
    api.run_job(model=name, dataset=dataset, target="column_4", params=PARAMS)
    expected = api.predict(name, [{"column_2": row["rpm"], "column_3": row["map"]} for row in ROWS])
    for header in ([], ["|column_2|column_3|column_4"]):
        assert post_lines(api, name, header + lines)["predictions"] == expected
