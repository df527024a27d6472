"""A policy's reason codes, explained score jobs, and protected attributes."""

import polars as pl

from tests.api.loans import assert_problem
from tests.api.test_lending import generate_applications, post_policy, train_model

SCORE = {"code": "R1", "message": "=Low credit score", "columns": ["score", "unused"]}
DEBT = {"code": "R2", "message": "Debt, relative to income", "columns": ["dti"]}
RISKY_APPLICATION = {"score": 620, "dti": 48}


def score_with_reasons(api, name, rows, **fields):
    job = api.run_job(kind="score", model=name, dataset=api.upload(rows), explain=True, **fields)
    return pl.read_csv(api.get(f"/v1/jobs/{job['id']}/result").content, infer_schema=False)


def test_reason_codes_apply_in_predict_the_log_and_score_jobs(api, name):
    train_model(api, name)
    api.expect_success(post_policy(api, name, {"reasons": [SCORE, DEBT]}))
    api.expect_success(api.patch(f"/v1/models/{name}", json={"log_predictions": True}))
    [explained] = api.predict(name, [RISKY_APPLICATION], explain=True)
    assert [(each["code"], each["message"]) for each in explained["reasons"]] == [
        (each["code"], each["message"]) for each in (SCORE, DEBT)
    ]
    for row_count in (1, 51):  # the log defers the reasons of the second request
        entry_id = api.predict(name, [RISKY_APPLICATION] * row_count)[0]["id"]
        entry = api.get(f"/v1/models/{name}/predictions/{entry_id}").json()
        assert entry["answer"]["reasons"] == explained["reasons"]

    rows = generate_applications(130, seed=1)
    scored = score_with_reasons(api, name, rows)
    expected = [each["reasons"] for each in api.predict(name, rows.to_dicts(), explain=True)]
    for rank in range(4):
        codes = [reasons[rank]["code"] if rank < len(reasons) else None for reasons in expected]
        assert scored[f"reason_code_{rank + 1}"].to_list() == codes
    assert set(scored["reason_1"]) == {"'=Low credit score", DEBT["message"], None}
    unmapped = score_with_reasons(api, name, pl.DataFrame([RISKY_APPLICATION]), version=1)
    assert unmapped["reason_1"][0].startswith("score is low: 620")


def test_reason_codes_must_cover_every_feature(api, name):
    train_model(api, name)
    misspelt = DEBT | {"columns": ["DTI"]}
    response = post_policy(api, name, {"reasons": [SCORE, misspelt]})
    assert "'dti'" in assert_problem(response, 422, "reasons_incomplete")
    api.expect_success(post_policy(api, name, {"reasons": [SCORE, DEBT]}))
    assert train_model(api, name)["version"] == 3
    assert api.get(f"/v1/models/{name}/versions/3").json()["policy"]["reasons"][1]["code"] == "R2"

    wider = generate_applications().with_columns(ltv=pl.col("dti").reverse())
    assert any(
        "'ltv'" in note and "policy" in note for note in train_model(api, name, wider)["notes"]
    )
    assert api.get(f"/v1/models/{name}/versions/4").json()["policy"] is None
    assert api.get(f"/v1/models/{name}").json()["aliases"] == {"production": 3}


def test_a_regression_cannot_be_scored_with_reasons(api, name):
    dataset = train_model(api, name, target="dti")["dataset"]
    request = {"kind": "score", "model": name, "dataset": dataset, "explain": True}
    assert_problem(api.post("/v1/jobs", json=request), 422, "explanation_unavailable")


def test_a_policy_must_acknowledge_each_protected_feature(api, name):
    rows, url = generate_applications().rename({"group": "Sex"}), f"/v1/models/{name}"
    dataset = train_model(api, name, rows, audit=[])["dataset"]
    for policy in ({}, {"acknowledge_protected": ["dti"]}):
        assert "'Sex'" in assert_problem(post_policy(api, name, policy), 422, "protected_attribute")
    job = api.run_job(model=name, dataset=dataset, target="outcome", policy={"threshold": 0.2})
    assert job["error"]["code"] == "protected_attribute"
    api.expect_success(post_policy(api, name, {"acknowledge_protected": ["Sex"]}))
    api.expect_success(api.post(f"{url}/versions", json={"from": 2}))
    train_model(api, name, rows, audit=[])
    train_model(api, name, rows.with_columns(race=pl.col("Sex").reverse()), audit=[])
    has_policy = [each["policy"] is not None for each in api.get(f"{url}/versions").json()["items"]]
    assert has_policy == [False, True, True, True, False]
    assert api.get(url).json()["aliases"] == {"production": 4}
