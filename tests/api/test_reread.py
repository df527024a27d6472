"""Reading a stored dataset's file again: to correct a column, and to match a model's types."""

import io

import polars as pl
import pytest

from tests.api.loans import FAST_PARAMS, assert_problem, generate_loans, train_loan_model

CSV = "zip;release;units;day\n02134;1.10;1;01/02/2024\n10001;1.1;3+;03/04/2024\n07302;2.50;2;\n"


def get_rows(api, dataset):
    return api.expect_success(api.get(f"/v1/datasets/{dataset}/rows"))["items"]


def reread_dataset(api, dataset, **options):
    return api.post(f"/v1/datasets/{dataset}/reread", params=options)


def test_a_corrected_column_gets_its_cells_back(each_api):
    api = each_api
    first = api.upload(CSV, types="zip:number", date_order="dmy")
    before = get_rows(api, first)
    assert [*before[1].values()] == [10001, 1.1, None, "2024-04-03"]
    response = reread_dataset(api, first, types="release:category,units:category")
    assert response.status_code == 201
    second = response.json()["id"]
    assert get_rows(api, first) == before
    api.expect_success(api.delete(f"/v1/datasets/{first}"))
    third = api.expect_success(reread_dataset(api, second, types="zip:text"))["id"]
    assert [[*row.values()] for row in get_rows(api, third)[:2]] == [
        ["02134", "1.10", "1", "2024-02-01"],
        ["10001", "1.1", "3+", "2024-04-03"],
    ]
    assert_problem(reread_dataset(api, first, types="zip:text"), 404, "dataset_not_found")


def test_a_rejected_or_repeated_correction_adds_no_dataset(api, name):
    dataset = api.upload(CSV, date_order="dmy")
    route, headers = f"/v1/datasets/{dataset}/reread?types=zip:text", {"Idempotency-Key": name}
    corrected = api.expect_success(api.post(route, headers=headers))
    assert api.post(route, headers=headers).json() == corrected
    assert "'zip'" in assert_problem(reread_dataset(api, dataset, types="zipp:text"), 422)
    assert "not a number" in assert_problem(reread_dataset(api, dataset, types="day:number"), 422)
    assert api.get("/v1/datasets?limit=1").json()["items"] == [corrected]


def test_a_dataset_from_the_prediction_log_is_converted_from_its_values(api, name):
    train_loan_model(api, name, features=["age"])
    route = f"/v1/models/{name}"
    api.expect_success(api.patch(route, json={"log_predictions": True}))
    [prediction] = api.predict(name, [{"age": 40}])
    labels = {"labels": [{"id": prediction["id"], "target": "yes"}]}
    api.expect_success(api.post(f"{route}/labels", json=labels))
    logged = api.expect_success(api.post(f"{route}/predictions/dataset", json={}))["id"]
    converted = api.expect_success(reread_dataset(api, logged, types="age:category"))
    assert get_rows(api, converted["id"]) == [{"age": "40", "repaid": "yes"}]
    assert_problem(reread_dataset(api, logged, decimal=","), 422, "no_source_file")


def test_jobs_read_a_dataset_with_the_training_types(api, name):
    """Left to itself, the second upload takes the months for dates, and 3+ for an invalid cell."""
    row = pl.int_range(pl.len())
    loans = generate_loans(100).select(
        "repaid",
        issued=pl.when(row % 2 == 0).then(pl.lit("Mar-14")).otherwise(pl.lit("Jun-15")),
        units=pl.when(row % 7 == 0).then(pl.lit("3+")).otherwise((row % 3).cast(pl.String)),
    )
    training, other = api.upload(loans, types="issued:category"), api.upload(loans[:7])
    job = api.run_job(
        model=name, dataset=training, test_dataset=other, target="repaid", params=FAST_PARAMS
    )
    scored = api.run_job(kind="score", model=name, dataset=other)
    result = pl.read_csv(io.StringIO(api.get(f"/v1/jobs/{scored['id']}/result").text))
    expected = [each["probabilities"]["yes"] for each in api.predict(name, loans[:7].to_dicts())]
    assert result["probability_yes"].to_list() == pytest.approx(expected)
    assert job["metrics"]["log_loss"] == pytest.approx(scored["metrics"]["log_loss"])
