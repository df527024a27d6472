"""What jobs show after their dataset or model is deleted."""

import polars as pl

from tests.api.loans import assert_problem, generate_loans, train_loan_model


def test_deleting_a_dataset_erases_results_and_errors(each_api, name):
    api = each_api
    trained = train_loan_model(api, name)
    valid = api.upload(generate_loans().with_columns(note=pl.lit("SECRET")))
    invalid = api.upload(generate_loans().with_columns(salary=pl.lit("SECRET")))
    scored, failed = (api.run_job(kind="score", model=name, dataset=d) for d in (valid, invalid))
    assert "SECRET" in api.get(f"/v1/jobs/{scored['id']}/result").text
    assert "SECRET" in str(failed["error"])

    for dataset in (valid, invalid, trained["dataset"]):
        api.expect_success(api.delete(f"/v1/datasets/{dataset}"))
    assert "deleted" in assert_problem(api.get(f"/v1/jobs/{scored['id']}/result"), 409, "no_result")
    assert "SECRET" not in api.get("/v1/jobs", params={"model": name}).text
    assert api.wait_for_job(failed["id"])["error"]["code"] == failed["error"]["code"]
    assert api.wait_for_job(trained["id"]) == trained


def test_deleting_a_model_erases_its_jobs_details(each_api, name):
    api = each_api
    trained = train_loan_model(api, name)
    scored = api.run_job(kind="score", model=name, dataset=trained["dataset"])
    api.expect_success(api.delete(f"/v1/models/{name}"))
    assert_problem(api.get(f"/v1/jobs/{scored['id']}/result"), 409, "no_result")
    job = api.wait_for_job(trained["id"])
    assert (job["status"], job["metrics"]) == ("succeeded", None)
    assert job["request"].keys() <= {"kind", "model", "dataset"}
