import io
import json
import re
from datetime import datetime, timedelta
from operator import itemgetter

import polars as pl
import pytest

from neurode.client.terminal import describe_progress
from neurode.parallel import count_allowed_cores
from tests.api.loans import (
    FAST_PARAMS,
    LONG_RUNNING_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    get_weights,
    train_loan_model,
)
from tests.support.waiting import wait_until


def test_a_job_needs_only_a_model_a_dataset_and_a_target(each_api, name):
    request = {"model": name, "dataset": each_api.upload(generate_loans()), "target": "repaid"}
    submitted = each_api.post("/v1/jobs", json=request)
    assert (submitted.status_code, submitted.json()["status"]) == (202, "queued")
    job = each_api.wait_for_job(submitted.json()["id"])
    assert (job["status"], job["version"], job["task"]) == ("succeeded", 1, "classification")
    assert job["metrics"]["auc"] > 0.95
    assert job["metrics"]["accuracy"] > job["metrics"]["baseline"]["accuracy"]
    assert each_api.get(f"/v1/jobs?model={name}").json()["items"] == [job]


def test_the_history_has_every_epoch_and_the_stream_ends_with_the_job(each_api, name):
    job = train_loan_model(each_api, name, validation=0)
    assert (job["progress"]["epoch"], job["stop_reason"]) == (15, "max_epochs")
    curve = each_api.get(f"/v1/jobs/{job['id']}/history").json()["items"]
    assert [point["epoch"] for point in curve] == list(range(1, 16))
    event, data, _ = each_api.get(f"/v1/jobs/{job['id']}/events").text.strip().split("\n")
    assert (event, json.loads(data.removeprefix("data: "))) == ("event: succeeded", job)


def test_reconnecting_after_the_final_event_gets_204(api, name):
    path = f"/v1/jobs/{train_loan_model(api, name)['id']}/events"
    fields = dict(line.split(": ", 1) for line in api.get(path).text.strip().split("\n"))
    assert api.get(path, headers={"Last-Event-ID": fields["id"]}).status_code == 204


def test_a_running_job_shows_progress_and_can_be_cancelled(each_api, name):
    request = {"model": name, "dataset": each_api.upload(generate_loans()), "target": "repaid"}
    endless = request | {"params": LONG_RUNNING_PARAMS, "validation": 0}
    job = each_api.expect_success(each_api.post("/v1/jobs", json=endless))["id"]
    wait_until(lambda: each_api.wait_for_job(job, 0.1)["progress"]["eta_seconds"])
    with each_api.stream("GET", f"/v1/jobs/{job}/events") as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: progress"
        assert next(lines).startswith("data: ")
        assert next(lines) == ""  # no id, so that a reconnect resumes the stream
        assert_problem(each_api.delete(f"/v1/jobs/{job}"), 409, "in_use")
        assert each_api.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
        assert "event: cancelled" in list(lines)
    next_job = each_api.run_job(**request, params=FAST_PARAMS)
    assert next_job["version"] == 1
    assert_problem(each_api.post(f"/v1/jobs/{next_job['id']}/cancel"), 409, "job_ended")
    each_api.expect_success(each_api.delete(f"/v1/jobs/{job}"))
    assert_problem(each_api.get(f"/v1/jobs/{job}"), 404, "job_not_found")


def test_a_queued_job_shows_its_position(each_api, name):
    request = {"model": name, "dataset": each_api.upload(generate_loans()), "target": "repaid"}
    request |= {"params": LONG_RUNNING_PARAMS, "validation": 0}
    running = each_api.expect_success(each_api.post("/v1/jobs", json=request))
    wait_until(lambda: each_api.wait_for_job(running["id"], 0)["status"] == "running")
    first, second = (
        each_api.expect_success(each_api.post("/v1/jobs", json=request)) for _ in range(2)
    )
    try:
        assert (first["queue_position"], second["queue_position"]) == (1, 2)
        listed = each_api.get(f"/v1/jobs?model={name}").json()["items"]
        assert [job["queue_position"] for job in listed] == [2, 1, None]
        assert each_api.post(f"/v1/jobs/{first['id']}/cancel").json()["queue_position"] is None
        assert "position 1 in the queue" in describe_progress(
            each_api.wait_for_job(second["id"], 0)
        )
    finally:
        for job in (second, first, running):
            each_api.post(f"/v1/jobs/{job['id']}/cancel")


def test_the_same_seed_gives_the_same_weights(api, name):
    for seed in (1, 1, 2):
        train_loan_model(api, name, seed=seed)
    assert get_weights(api, name, 1) == get_weights(api, name, 2) != get_weights(api, name, 3)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"targte": "repaid"}, "Did you mean 'target'"),
        ({"target": "repayed"}, "Did you mean 'repaid'"),
        ({"params": {"hiden": [4]}}, "Did you mean 'hidden'"),
        ({"algorithm": "mpl"}, "'mpl'"),
        ({"model": "../x"}, "'model'"),
        ({"model": ".."}, "'model'"),
        ({"kind": "trian"}, "'kind'"),
        ({"validation": 1}, "'validation'"),
    ],
)
def test_an_invalid_request_names_the_field_and_stores_nothing(api, name, overrides, expected):
    request = {
        "model": name,
        "dataset": api.upload(generate_loans(40)),
        "target": "repaid",
    } | overrides
    assert expected in assert_problem(api.post("/v1/jobs", json=request), 422)
    assert api.get(f"/v1/jobs?model={name}").json()["items"] == []
    assert_problem(api.get(f"/v1/models/{name}"), 404, "model_not_found")


def test_invalid_rows_fail_the_job_with_the_cause(api, name):
    job = api.run_job(model=name, dataset=api.upload("x,y\n1,a\n2,a\n3,a\n"), target="y")
    assert (job["status"], job["version"]) == ("failed", None)
    assert "'y'" in job["error"]["detail"]


@pytest.mark.parametrize("kind", ["train", "cross_validate"])
def test_a_job_that_cannot_fit_in_memory_fails_at_once_with_the_estimate(api, name, kind):
    # 1,000,000 rows of 8,109 lagged values are 65 GB for each copy.
    table = pl.select((pl.int_range(10**6) % 7).alias(column) for column in "abcdefghiy")
    table.write_parquet(file := io.BytesIO())
    dataset = api.upload(file.getvalue(), "table.parquet")
    job = api.run_job(kind=kind, model=name, dataset=dataset, target="y", window={"lags": 900})
    assert (job["status"], job["error"]["code"]) == ("failed", "out_of_memory")
    assert re.search(r"needs about \d{3},\d{3} MB .* has [\d,]+ MB", job["error"]["detail"])


def test_a_repeated_submission_makes_one_job(each_api, name):
    request = {"model": name, "dataset": each_api.upload(generate_loans()), "target": "repaid"}

    def submit_job(**overrides):
        return each_api.post(
            "/v1/jobs", json=request | overrides, headers={"Idempotency-Key": name}
        )

    assert submit_job(params=FAST_PARAMS).json() == submit_job(params=FAST_PARAMS).json()
    assert_problem(submit_job(seed=1), 409, "idempotency_key_reused")
    assert len(each_api.get(f"/v1/jobs?model={name}").json()["items"]) == 1


def test_retraining_keeps_the_safeguards(api, name):
    train_loan_model(api, name, ignore=["age"], monotone={"loan": "increasing"}, positive="no")
    api.expect_success(api.post(f"/v1/models/{name}/versions", json={"policy": {"threshold": 0.3}}))
    notes = " ".join(train_loan_model(api, name)["notes"])
    assert all(
        safeguard in notes for safeguard in ("'ignore'", "'monotone'", "'positive'", "policy")
    )
    version = api.get(f"/v1/models/{name}/versions/3").json()
    assert "age" not in [feature["name"] for feature in version["input_schema"]["features"]]
    assert version["policy"]["threshold"] == 0.3


def test_training_continues_from_a_version(api, name):
    train_loan_model(api, name)
    job = api.train(name, generate_loans(seed=1), **{"from": 1}, params={"epochs": 0})
    version = api.get(f"/v1/models/{name}/versions/{job['version']}").json()
    assert version["parent"] == {"model": name, "version": 1, "revision": 0}
    assert get_weights(api, name, 2) == get_weights(api, name, 1)


def test_a_test_dataset_gives_the_metrics_and_does_not_affect_training(api, name):
    metrics = train_loan_model(api, name, test_dataset=api.upload(generate_loans(77, seed=1)))[
        "metrics"
    ]
    assert (metrics["measured_on"], metrics["rows"], metrics["steered"]) == ("test", 77, False)
    train_loan_model(api, name, test_dataset=api.upload(generate_loans(50, seed=2)))
    assert get_weights(api, name, 1) == get_weights(api, name, 2)


def test_cross_validation_scores_each_fold_and_publishes_nothing(api, name):
    job = train_loan_model(api, name, kind="cross_validate", folds=3)
    assert len(job["metrics"]["folds"]) == 3
    assert job["metrics"]["spread"]["accuracy"] < job["metrics"]["mean"]["accuracy"]
    assert api.get(f"/v1/models/{name}").status_code == 404


def test_a_search_with_one_worker_publishes_its_best_trial(each_api, name):
    job = train_loan_model(
        each_api, name, kind="search", budget={"trials": 3}, params={"epochs": 5}
    )
    errors = [trial["error"] for trial in job["leaderboard"]]
    assert sorted(trial["trial"] for trial in job["leaderboard"]) == [0, 1, 2]
    assert errors == sorted(errors)
    version = each_api.get(f"/v1/models/{name}/versions/1").json()
    assert version["spec"]["params"] == job["leaderboard"][0]["params"]
    assert version["metrics"]["steered"] is True


def test_a_search_stops_starting_trials_after_budget_seconds(api, name):
    budget = {"seconds": 1.5, "trials": 1000}
    job = train_loan_model(api, name, kind="search", budget=budget, params={"epochs": 5})
    first_trial, *later_trials = (
        api.wait_for_job(entry["job"])
        for entry in sorted(job["leaderboard"], key=itemgetter("trial"))
    )
    deadline = datetime.fromisoformat(job["started_at"]) + timedelta(seconds=1.5)
    assert job["version"] == 1
    assert datetime.fromisoformat(job["finished_at"]) >= deadline
    assert "max_seconds" not in first_trial["request"]["params"]
    for trial in later_trials:
        # Each of the 3 folds gets a share of the time that remained when the trial was proposed.
        assert 0 < trial["request"]["params"]["max_seconds"] <= 1.5 / 3
    for trial in later_trials[:-1]:
        assert datetime.fromisoformat(trial["finished_at"]) < deadline


def test_a_search_with_an_expired_budget_runs_only_the_default_trial(api, name):
    job = train_loan_model(api, name, kind="search", budget={"seconds": 1e-6}, params={"epochs": 5})
    assert job["version"] == 1
    assert [(t["trial"], t["params"]) for t in job["leaderboard"]] == [(0, {"epochs": 5})]


def test_a_score_job_keeps_identifiers_as_text_and_agrees_with_predict(each_api, name):
    train_loan_model(each_api, name)
    rows = generate_loans(40, seed=3).with_columns(customer=pl.format("=cmd{}", pl.int_range(40)))
    job = each_api.run_job(kind="score", model=name, dataset=each_api.upload(rows))
    scored = pl.read_csv(io.BytesIO(each_api.get(f"/v1/jobs/{job['id']}/result").content))
    assert scored["customer"][1] == "'=cmd1"
    predictions = each_api.predict(name, rows.to_dicts())
    assert scored["probability_yes"].to_list() == [a["probabilities"]["yes"] for a in predictions]
    assert job["metrics"]["accuracy"] == (scored["label"] == scored["repaid"]).mean()
    unlabelled = each_api.upload(rows.drop("repaid"))
    assert each_api.run_job(kind="score", model=name, dataset=unlabelled)["metrics"] is None


def test_a_score_job_names_a_missing_column_at_once(api, name):
    train_loan_model(api, name)
    dataset = api.upload(pl.DataFrame(generate_applicants()).drop("loan"))
    response = api.post("/v1/jobs", json={"kind": "score", "model": name, "dataset": dataset})
    assert "'loan'" in assert_problem(response, 422)


def test_every_algorithm_is_listed_with_its_parameters(api):
    listed = {
        algorithm["name"]: algorithm for algorithm in api.get("/v1/algorithms").json()["items"]
    }
    assert len(listed) == 9
    assert "hidden" in listed["mlp"]["params"]["properties"]


def test_a_score_job_audits_a_policy_by_a_column_that_is_not_a_feature(api, name):
    train_loan_model(api, name, ignore=["region"], positive="no")
    api.expect_success(api.post(f"/v1/models/{name}/versions", json={"policy": {"threshold": 0.4}}))
    job = api.run_job(
        kind="score", model=name, dataset=api.upload(generate_loans()), audit=["region"]
    )
    scored = pl.read_csv(io.BytesIO(api.get(f"/v1/jobs/{job['id']}/result").content))
    for group in job["metrics"]["decisions"]["region"]:
        decisions = scored.filter(region=group["group"])["decision"]
        assert group["approval_rate"] == pytest.approx((decisions == "approve").mean())
    assert len(job["metrics"]["groups"]["region"]) == 9


def test_an_invalid_target_still_gives_predictions(api, name):
    train_loan_model(api, name)
    rows = pl.DataFrame(generate_applicants()).with_columns(
        repaid=pl.Series(["yes", "maybe", "no"])
    )
    job = api.run_job(kind="score", model=name, dataset=api.upload(rows))
    assert (job["metrics"], "no metrics" in job["notes"][0]) == (None, True)
    assert len(api.get(f"/v1/jobs/{job['id']}/result").text.splitlines()) == 4


@pytest.mark.skipif(count_allowed_cores() < 2, reason="one core runs one job at a time")
def test_a_short_job_waits_only_for_an_earlier_job_of_its_own_model(each_api, name):
    request = {"dataset": each_api.upload(generate_loans()), "target": "repaid", "validation": 0}
    long_job, successor = (
        each_api.expect_success(
            each_api.post("/v1/jobs", json=request | {"model": name, "params": params})
        )
        for params in (LONG_RUNNING_PARAMS, FAST_PARAMS)
    )
    try:
        other = each_api.run_job(**request, model=f"{name}-other", params=FAST_PARAMS)
        assert other["status"] == "succeeded"
        statuses = [each_api.wait_for_job(job["id"], 0)["status"] for job in (long_job, successor)]
        assert statuses == ["running", "queued"]
    finally:
        each_api.post(f"/v1/jobs/{long_job['id']}/cancel")
    assert each_api.wait_for_job(successor["id"])["version"] == 1
