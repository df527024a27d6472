"""What a retrained version inherits, and when it may replace the version in service."""

import pytest

from tests.api.loans import (
    FAST_PARAMS,
    generate_applicants,
    generate_loans,
    post_learn,
    train_loan_model,
)

WEIGHTED = FAST_PARAMS | {"class_weights": {"no": 5}}
POLICY = {"threshold": 0.3}


def retrain_model(api, name, **fields):
    job = api.train(name, generate_loans(), **{"target": "repaid"} | fields)
    return api.expect_success(api.get(f"/v1/models/{name}/versions/{job['version']}"))


def predict_served(api, name):
    return api.predict(name, generate_applicants())


def get_production(api, name):
    return api.get(f"/v1/models/{name}").json()["aliases"].get("production")


def test_parameters_are_inherited_with_the_policy(api, name):
    train_loan_model(api, name, params=WEIGHTED, policy=POLICY)
    before = predict_served(api, name)
    version = retrain_model(api, name)
    assert (version["spec"]["params"], predict_served(api, name)) == (WEIGHTED, before)
    assert "class_weights" in " ".join(version["notes"])
    assert retrain_model(api, name, params=FAST_PARAMS)["spec"]["params"] == WEIGHTED
    assert get_production(api, name) is None

    # The policy's threshold was chosen for weighted probabilities.
    retrain_model(api, name, params=FAST_PARAMS | {"class_weights": None})
    assert (get_production(api, name), predict_served(api, name)) == (3, before)


def test_the_algorithm_is_inherited_unless_the_request_rules_it_out(api, name):
    train_loan_model(api, name, algorithm="delta", params={"epochs": 3})
    version = retrain_model(api, name)
    assert (version["algorithm"], version["spec"]["params"]) == ("delta", {"epochs": 3})
    assert retrain_model(api, name, params={})["spec"]["params"] == {}
    assert retrain_model(api, name, params=FAST_PARAMS)["algorithm"] == "mlp"


def test_a_warm_starts_parameters_are_not_inherited(api, name):
    train_loan_model(api, name, params=WEIGHTED)
    retrain_model(api, name, params={"epochs": 0}, **{"from": 1})
    assert retrain_model(api, name)["spec"]["params"] == WEIGHTED


def test_retraining_inherits_from_the_version_in_service(api, name):
    train_loan_model(api, name, policy=POLICY)
    train_loan_model(api, name, policy={"threshold": 0.9}, ignore=["age"], params=WEIGHTED)
    api.expect_success(api.put(f"/v1/models/{name}/aliases/production", json={"version": 1}))
    version = retrain_model(api, name)
    assert version["policy"]["threshold"] == POLICY["threshold"]
    assert (version["spec"]["ignore"], version["spec"]["params"]) == ([], FAST_PARAMS)


def test_a_removed_policy_does_not_return(api, name):
    train_loan_model(api, name, policy=POLICY)
    assert retrain_model(api, name, policy=None)["policy"] is None
    assert retrain_model(api, name, **{"from": 1})["policy"] is None
    assert "decision" not in predict_served(api, name)[0]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"target": "age"}, "predicts 'age'"),
        ({"features": ["salary", "loan"]}, "does not read 'commission'"),
        ({"ignore": []}, "needs 'region'"),
        ({"positive": "yes"}, "no decision policy"),
    ],
)
def test_an_incompatible_version_is_not_served(api, name, fields, expected):
    train_loan_model(api, name, ignore=["region"], policy=POLICY)
    post_learn(api, name, generate_applicants(20))
    before = predict_served(api, name)
    version = retrain_model(api, name, params=FAST_PARAMS, **fields)
    assert (get_production(api, name), predict_served(api, name)) == (2, before)
    assert expected in " ".join(version["notes"])


def test_replace_serves_an_incompatible_version_and_imports_need_it_too(api, name):
    train_loan_model(api, name)
    file = api.get(f"/v1/models/{name}/versions/1/export").content
    retrain_model(api, name, target="age", params=FAST_PARAMS, replace=True)
    assert "values" in predict_served(api, name)[0]
    api.expect_success(api.post(f"/v1/models/{name}/import", content=file))
    assert "values" in predict_served(api, name)[0]


@pytest.mark.parametrize("replace", [False, True])
def test_saving_a_policy_keeps_the_learned_rows_in_service(api, name, replace):
    train_loan_model(api, name)
    post_learn(api, name, generate_applicants(20))
    before = predict_served(api, name)[0]["probabilities"]
    body = {"from": 1, "policy": POLICY} | ({"replace": True} if replace else {})
    version = api.expect_success(api.post(f"/v1/models/{name}/versions", json=body))
    assert (predict_served(api, name)[0]["probabilities"] != before) == replace
    assert ("'production'" in " ".join(version["notes"])) != replace
