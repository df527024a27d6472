"""Audits, the adverse class, referrals, and retraining on logged outcomes."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from tests.api.loans import assert_problem

PARAMS = {"hidden": [], "epochs": 30, "learning_rate": 0.1}
DATES = [date(2020, 1, 1) + timedelta(day) for day in range(400)]
BY_TIME = {"by": "time", "column": "opened"}
APPLICATION = {"score": 760, "dti": 25}


def generate_applications(count=400, seed=0):
    """Group b has lower scores, so fewer of its applications are approved."""
    rng = np.random.default_rng(seed)
    group = rng.choice(["a", "b"], count)
    score, dti = rng.normal(np.where(group == "a", 720, 670), 40), rng.normal(35, 6, count)
    risk = 1 / (1 + np.exp((score - 645) / 20 - (dti - 35) / 10))
    outcome = np.where(rng.random(count) < risk, "bad", "good")
    return pl.DataFrame({"score": score, "dti": dti, "group": group, "outcome": outcome})


def train_model(api, name, rows=None, **fields):
    request = {"target": "outcome", "audit": ["group"], "params": PARAMS} | fields
    return api.train(name, generate_applications() if rows is None else rows, **request)


def post_policy(api, name, policy=None, **fields):
    body = {"policy": {"threshold": 0.2} | (policy or {}), **fields}
    return api.post(f"/v1/models/{name}/versions", json=body)


def get_rates(report, key="approval_rate"):
    return {entry.get("value", entry.get("group")): entry[key] for entry in report["group"]}


def test_audits_count_rows_without_an_outcome_and_use_the_policy(api, name):
    rows = generate_applications()
    is_funded = pl.col("score") > 640
    censored = rows.with_columns(outcome=pl.when(is_funded).then("outcome"))
    trained = train_model(api, name, censored, positive="bad")["metrics"]
    is_label_good = pl.Series([p["label"] == "good" for p in api.predict(name, rows.to_dicts())])
    by_label = {group: is_label_good.filter(rows["group"] == group).mean() for group in "ab"}
    assert get_rates(trained["groups"]) == pytest.approx(by_label)

    copied = api.expect_success(post_policy(api, name))["metrics"]
    approved = pl.Series([p["decision"] == "approve" for p in api.predict(name, rows.to_dicts())])
    expected = {group: approved.filter(rows["group"] == group).mean() for group in "ab"}
    assert expected["b"] < min(0.8 * expected["a"], by_label["b"] - 0.05)
    scored = [
        api.run_job(kind="score", model=name, dataset=api.upload(table), audit=["group"])["metrics"]
        for table in (censored, censored.drop("outcome"))
    ]
    retrained = train_model(api, name, censored)["metrics"]
    for metrics in (copied, retrained, *scored):
        assert metrics["approvals_by"] == "policy"
        for report in (metrics["groups"], metrics["decisions"]):
            assert get_rates(report) == pytest.approx(expected)
            ratio = get_rates(report, "approval_ratio")["b"]
            assert ratio == pytest.approx(expected["b"] / expected["a"])
            assert sum(get_rates(report, "rows").values()) == len(rows)
    assert sum(get_rates(scored[0]["groups"], "scored_rows").values()) == len(
        rows.filter(is_funded)
    )
    assert get_rates(scored[1]["decisions"], "bad_rate") == {"a": None, "b": None}

    removed = api.expect_success(api.post(f"/v1/models/{name}/versions", json={"policy": None}))
    assert get_rates(removed["metrics"]["groups"]) == pytest.approx(by_label)
    assert "decisions" not in removed["metrics"]


def test_a_policy_is_refused_when_the_adverse_class_is_an_unsupported_guess(api, name):
    balanced = generate_applications().group_by("outcome", maintain_order=True).head(60)
    dataset = train_model(api, name, balanced)["dataset"]
    assert "'positive'" in assert_problem(post_policy(api, name), 422, "positive_needed")
    assert_problem(post_policy(api, name, positive="bad"), 422, "invalid_positive")
    request = {"model": name, "dataset": dataset, "target": "outcome", "policy": {"threshold": 0.5}}
    assert api.run_job(**request)["error"]["code"] == "positive_needed"
    assert api.get(f"/v1/models/{name}").json()["newest"] == 1

    confirmed = api.expect_success(post_policy(api, name, positive="good"))
    assert confirmed["spec"]["positive"] == "good"
    assert api.run_job(**request, positive="bad")["status"] == "succeeded"
    assert api.predict(name, [APPLICATION])[0]["decision"] == "approve"


def test_empty_and_far_out_applications_are_referred(api, name):
    train_model(api, name)
    api.expect_success(post_policy(api, name))
    rows = [APPLICATION, {"score": None, "dti": None}, APPLICATION | {"score": 7600}]
    predictions = api.predict(name, rows)
    assert [each["decision"] for each in predictions] == ["approve", "refer", "refer"]
    assert [each["warnings"][-1]["code"] for each in predictions[1:]] == ["referred"] * 2
    data = [list(row.values()) for row in rows]
    inputs = [{"name": "rows", "datatype": "FP64", "shape": [3, 2], "data": data}]
    outputs = api.expect_success(api.post(f"/v2/models/{name}/infer", json={"inputs": inputs}))
    assert outputs["outputs"][-1]["data"] == ["approve", "refer", "refer"]

    api.expect_success(post_policy(api, name, {"refer_unreliable": False}))
    assert api.predict(name, rows[2:])[0]["decision"] == "approve"


@pytest.mark.parametrize(
    ("times", "split"), [(DATES, BY_TIME), (range(400), BY_TIME), (DATES, None)]
)
def test_the_retraining_loop_works_after_a_split_by_time(api, name, times, split):
    """Without `split`, the date is detected."""
    url = f"/v1/models/{name}"
    history = generate_applications().with_columns(opened=pl.Series(times))
    first = train_model(api, name, history, split=split, refit=False)
    api.expect_success(api.patch(url, json={"log_predictions": True}))
    cases = generate_applications(100, seed=1)
    ids = [prediction["id"] for prediction in api.predict(name, cases.to_dicts())]
    labels = [{"id": i, "target": t} for i, t in zip(ids, cases["outcome"], strict=True)]
    api.expect_success(api.post(f"{url}/labels", json={"labels": labels}))
    for params, row_count in [({"after": first["dataset"]}, 100), ({}, 20)][: 2 if split else 1]:
        dataset = api.expect_success(api.post(f"{url}/predictions/dataset", params=params))
        job = api.run_job(model=name, dataset=dataset["id"], target="outcome")
        assert job["status"] == "succeeded", job["error"]
        # The held-out rows are the latest entries.
        classes = job["metrics"]["classes"]
        expected = dict(cases.tail(row_count)["outcome"].value_counts().rows())
        assert {label: classes[label]["rows"] for label in expected} == expected
