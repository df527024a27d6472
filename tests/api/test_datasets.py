import gzip

import numpy as np
import polars as pl

from tests.api.loans import (
    LONG_RUNNING_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    train_loan_model,
)
from tests.data.exports import SECTIONED_LOG


def test_a_table_is_typed_and_read_back_exactly(each_api):
    csv = "id,rate,job\n9007199254740993,0.1,Sales\n2,,\n"
    response = each_api.post("/v1/datasets?name=t.csv", content=csv)
    assert response.status_code == 201
    dataset = response.json()
    columns = [(c["name"], c["type"], c["missing"]) for c in dataset["columns"]]
    assert columns == [("id", "number", 0), ("rate", "number", 1), ("job", "category", 1)]
    assert each_api.get(f"/v1/datasets/{dataset['id']}").json() == dataset
    assert dataset["created_at"].endswith("Z")
    assert each_api.get(f"/v1/datasets/{dataset['id']}/rows").json()["items"] == [
        {"id": 9007199254740993, "rate": 0.1, "job": "Sales"},
        {"id": 2, "rate": None, "job": None},
    ]
    assert each_api.get(f"/v1/datasets/{dataset['id']}/profile").json()["columns"][1]["max"] == 0.1
    assert all(column["distinct"] for column in dataset["columns"])


def test_a_logger_export_keeps_its_units(api):
    dataset = api.post("/v1/datasets", content=SECTIONED_LOG).json()
    assert [column["unit"] for column in dataset["columns"]] == ["s", "rpm", "kPa", "°"]


def test_a_form_names_the_dataset_and_a_path_stays_a_name(api):
    file = ("../../loans.csv.gz", gzip.compress(b"a,b\n1,2\n3,4\n"))
    dataset = api.expect_success(api.post("/v1/datasets", files={"file": file}))
    assert (dataset["name"], dataset["rows"]) == ("../../loans.csv.gz", 2)


def test_a_large_file_is_stored_in_chunks_and_pages_across_them(each_api):
    frame = pl.DataFrame(np.random.default_rng(0).integers(10**6, size=(150_000, 9)))
    dataset = each_api.upload(frame.with_row_index("row"))
    for start in range(100_000, 110_000, 5000):
        paging = {"limit": 5000, "cursor": start}
        page = each_api.get(f"/v1/datasets/{dataset}/rows", params=paging).json()
        assert [row["row"] for row in page["items"]] == list(range(start, start + 5000))
    last = each_api.get(f"/v1/datasets/{dataset}/rows?cursor=149999").json()
    assert (len(last["items"]), last["next"]) == (1, None)


def test_a_large_file_is_rejected_with_the_same_error_as_a_small_one(api):
    response = api.post("/v1/datasets?name=x.parquet", content=b"x" * 9_000_000)
    small = api.post("/v1/datasets?name=x.parquet", content=b"x" * 100)
    assert assert_problem(response, 422, small.json()["code"])


def test_datasets_are_listed_newest_first_a_page_at_a_time(each_api):
    dataset_ids = [each_api.upload(f"a,b\n{n},2\n") for n in range(3)]
    first = each_api.get("/v1/datasets?limit=2").json()
    second = each_api.get(f"/v1/datasets?limit=1&cursor={first['next']}").json()
    assert [item["id"] for item in first["items"] + second["items"]] == dataset_ids[::-1]


def test_a_rejected_upload_changes_nothing(api):
    before = api.get("/v1/datasets").json()
    assert api.post("/v1/datasets", content=b"").status_code == 422
    response = api.post("/v1/datasets?nmae=a.csv", content=b"a\n1\n")
    assert "'nmae'" in assert_problem(response, 422, "invalid_request")
    assert_problem(api.post("/v1/datasets", files={"other": b"a\n1\n"}), 422, "invalid_form")
    assert api.get("/v1/datasets").json() == before


def test_an_option_disambiguates_an_ambiguous_file(api):
    csv = "day,amount\n01/02/2024,1\n03/04/2024,2\n"
    assert "date_order" in api.post("/v1/datasets", content=csv).json()["detail"]
    rows = api.get(f"/v1/datasets/{api.upload(csv, date_order='dmy')}/rows").json()["items"]
    assert rows[0]["day"] == "2024-02-01"


def test_a_repeated_upload_makes_one_dataset(each_api, name):
    def post_file(content):
        return each_api.post("/v1/datasets", content=content, headers={"Idempotency-Key": name})

    assert post_file("a,b\n1,2\n").json() == post_file("a,b\n1,2\n").json()
    assert_problem(post_file("a,b\n1,3\n"), 409, "idempotency_key_reused")


def test_deleting_a_dataset_leaves_its_versions_working(each_api, name):
    dataset = train_loan_model(each_api, name)["dataset"]
    assert each_api.delete(f"/v1/datasets/{dataset}").status_code == 204
    assert_problem(each_api.get(f"/v1/datasets/{dataset}"), 404, "dataset_not_found")
    assert len(each_api.predict(name, generate_applicants())) == 3


def test_a_dataset_that_a_job_needs_stays(api, name):
    dataset = api.upload(generate_loans())
    request = {"model": name, "dataset": dataset, "target": "repaid", "validation": 0}
    job = api.expect_success(api.post("/v1/jobs", json=request | {"params": LONG_RUNNING_PARAMS}))[
        "id"
    ]
    assert job in assert_problem(api.delete(f"/v1/datasets/{dataset}"), 409, "in_use")
    assert job in assert_problem(api.delete(f"/v1/models/{name}"), 409, "in_use")
    api.expect_success(api.post(f"/v1/jobs/{job}/cancel"))
    api.expect_success(api.delete(f"/v1/datasets/{dataset}"))


def test_a_nul_in_an_id_is_no_server_error(each_api):
    assert each_api.get("/v1/datasets/a%00b").status_code in (404, 422)
