"""Settings that a new version inherits, and leakage from its parent."""

import numpy as np
import polars as pl
import pytest

from tests.api.loans import (
    FAST_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    train_loan_model,
)

MONOTONE = {"monotone": {"loan": "increasing"}}


def get_latest_version(api, name):
    return api.expect_success(api.get(f"/v1/models/{name}/versions/latest"))


def get_feature_names(api, name):
    return [
        feature["name"] for feature in get_latest_version(api, name)["input_schema"]["features"]
    ]


def test_the_positive_class_stays_when_it_is_no_longer_the_rarer(api, name):
    train_loan_model(api, name, **MONOTONE)
    mostly_bad = generate_loans(900).filter((pl.col("repaid") == "no") | (pl.col("age") < 30))
    api.train(name, mostly_bad, target="repaid", params=FAST_PARAMS)
    schema = get_latest_version(api, name)["input_schema"]
    assert (schema["positive"], schema["baseline"][0] > 0.5) == ("no", True)


@pytest.mark.parametrize(
    "role", [{"group": "region"}, {"split": {"column": "region", "test": "zone_1"}}]
)
def test_a_split_or_group_column_never_becomes_a_feature(api, name, role):
    train_loan_model(api, name, **role)
    assert "'region'" in " ".join(train_loan_model(api, name)["notes"])
    assert "region" not in get_feature_names(api, name)
    assert get_latest_version(api, name)["spec"]["group"] == role.get("group")


def test_an_ignored_column_stays_ignored_after_it_was_the_target(api, name):
    train_loan_model(api, name, ignore=["age"])
    train_loan_model(api, name, target="age", replace=True)
    train_loan_model(api, name)
    assert "age" not in get_feature_names(api, name)


def test_a_child_of_a_refitted_version_has_no_validation_metrics(api, name):
    first = train_loan_model(api, name, split={"by": "time"})
    assert (first["metrics"]["measured_on"], first["progress"]["phase"]) == ("validation", "refit")
    pruned = api.run_job(kind="prune", model=name, params={"rounds": 1})
    continued = api.run_job(
        model=name, dataset=first["dataset"], params={"epochs": 1}, **{"from": 1}
    )
    assert pruned["metrics"]["measured_on"] == continued["metrics"]["measured_on"] == "training"


def test_a_refitted_version_sees_no_drift_in_its_own_training_rows(api, name):
    x, is_late = np.random.default_rng(0).normal(size=500), np.arange(500) >= 400
    rows = pl.DataFrame({"x": x, "fuel": np.where(is_late, "new", "old"), "y": x + 5 * is_late})
    api.train(name, rows, target="y", algorithm="delta", split={"by": "time"})
    api.predict(name, rows.to_dicts())
    drift = api.expect_success(api.get(f"/v1/models/{name}/monitor"))["drift"]
    assert drift["score"]["y"]["status"] == "stable"


@pytest.mark.parametrize("kind", ["prune", "rules"])
def test_a_derived_model_keeps_its_sources_safeguards(api, name, kind):
    feature_names = ["salary", "commission", "loan"]
    train_loan_model(api, name, features=feature_names, params={"hidden": [8]}, **MONOTONE)
    api.expect_success(api.post(f"/v1/models/{name}/versions", json={"policy": {"threshold": 0.3}}))
    derived = api.run_job(kind=kind, model=name)["model"]
    assert "decision" in api.predict(derived, generate_applicants(1))[0]
    train_loan_model(api, derived)
    assert get_feature_names(api, derived) == feature_names
    assert get_latest_version(api, derived)["spec"]["monotone"] == MONOTONE["monotone"]


def test_the_parents_training_rows_are_not_reported_as_validation(api, name):
    request = {
        "model": name,
        "dataset": train_loan_model(api, name)["dataset"],
        "params": {"epochs": 2},
    }
    assert api.run_job(**request, **{"from": 1})["metrics"]["measured_on"] == "validation"
    other_rows = api.run_job(**request, **{"from": 1}, seed=1)
    assert other_rows["metrics"]["measured_on"] == "training"
    assert "test_dataset" in other_rows["notes"][-1]


@pytest.mark.parametrize("overrides", [{"monotone": {}}, {"algorithm": "delta"}])
def test_a_warm_start_cannot_change_the_algorithm_or_drop_constraints(api, name, overrides):
    request = {
        "model": name,
        "dataset": train_loan_model(api, name, **MONOTONE)["dataset"],
        "from": 1,
    }
    assert assert_problem(
        api.post("/v1/jobs", json=request | overrides), 422, "differs_from_parent"
    )


def test_every_trial_of_a_monotone_search_can_run(api, name):
    job = train_loan_model(
        api, name, kind="search", budget={"trials": 5}, params={"epochs": 1}, **MONOTONE
    )
    assert {trial["status"] for trial in job["leaderboard"]} == {"succeeded"}


def test_a_warm_start_and_retraining_keep_the_window(api, name):
    train_loan_model(api, name, window={"lags": 2})
    assert "window" not in " ".join(train_loan_model(api, name, **{"from": 1})["notes"])
    assert get_latest_version(api, name)["input_schema"]["window"]["lags"] == 2
    train_loan_model(api, name)
    assert get_latest_version(api, name)["input_schema"]["window"]["lags"] == 2
    train_loan_model(api, name, window=None)
    assert get_latest_version(api, name)["input_schema"]["window"] is None
