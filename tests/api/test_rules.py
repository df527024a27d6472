from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from neurode.data.agrawal import generate_applicants
from tests.api.loans import assert_problem
from tests.conftest import DATABASES
from tests.rules.reference import predict_from_json, predict_from_sql, to_json_rows

JOB, DEBT = 'job "title"; --', "debt %"


def generate_cases(rows, seed, jobs=("O'Neil & Co", "Sales", "Law", "Art")):
    generator = np.random.default_rng(seed)
    job, days = generator.choice(jobs, rows), generator.integers(0, 400, rows)
    income, debt = generator.integers(20, 150, rows) * 1000, generator.uniform(0, 60, rows).round(1)
    is_missing = generator.random((2, rows)) < [[0.1], [0.05]]
    reasons = [
        is_missing[0],
        (job == jobs[0]) & ~is_missing[1],
        days < 80,
        income - 2000 * debt < 20_000,
    ]
    return pl.DataFrame(
        {
            "income": income,
            DEBT: pl.Series(debt).set(pl.Series(is_missing[0]), None),
            JOB: pl.Series(job).set(pl.Series(is_missing[1]), None),
            "opened": [date(2023, 1, 1) + timedelta(int(day)) for day in days],
            "verdict": np.select(reasons, ["ask", "won't", "ask", "won't"], "lend"),
        }
    )


def get_rules(api, model, **params):
    return api.get(f"/v1/models/{model}/versions/1/rules", params=params)


@pytest.fixture(scope="module")
def predicted_rows(api):
    """Rows with a job that training never saw, and the service's predictions for them."""
    api.train("verdicts", generate_cases(1200, 0), target="verdict", algorithm="neurorule")
    new = generate_cases(400, 1, ("O'Neil & Co", "Sales", "Farming"))
    frame = pl.concat([generate_cases(1200, 0), new]).drop("verdict")
    return frame, api.predict("verdicts", to_json_rows(frame))


def test_the_json_gives_the_services_label_and_rule_on_every_row(api, predicted_rows):
    frame, predictions = predicted_rows
    rule_set = api.expect_success(get_rules(api, "verdicts"))
    assert [predict_from_json(rule_set, row) for row in to_json_rows(frame)] == [
        (prediction["label"], prediction["rule"]) for prediction in predictions
    ]
    conditions = [condition for rule in rule_set["rules"] for condition in rule["conditions"]]
    assert {condition.get("column", "a sum") for condition in conditions} >= {
        JOB,
        DEBT,
        "opened",
        "a sum",
    }
    assert rule_set["accuracy"] > 0.95
    assert get_rules(api, "verdicts", format="text").text.count("THEN") == len(rule_set["rules"])


@pytest.mark.parametrize("database", DATABASES)
def test_the_sql_gives_the_services_label_on_every_row(api, predicted_rows, database, request):
    url = request.getfixturevalue("postgres_url") if database == "postgres" else None
    frame, predictions = predicted_rows
    expression = get_rules(api, "verdicts", format="sql").text
    assert predict_from_sql(expression, frame, url) == [
        prediction["label"] for prediction in predictions
    ]


def test_a_rule_for_a_rare_class_keeps_its_label_and_gives_its_true_probability(api, name):
    risk, uniform = np.random.default_rng(0).random((2, 2000))
    bad = uniform < np.where(risk > 0.9, 0.3, 0.01)
    frame = pl.DataFrame(
        {"risk": risk, "outcome": np.where(bad, "bad", "good"), "side": risk.round()}
    )
    job = api.train(name, frame, target="outcome", algorithm="neurorule", audit=["side"])
    rule_set, url = api.expect_success(get_rules(api, name)), f"/v1/models/{name}"
    assert job["metrics"]["accuracy"] == pytest.approx(rule_set["accuracy"])
    assert max(group["predicted_positive_rate"] for group in job["metrics"]["groups"]["side"]) > 0

    api.expect_success(api.post(f"{url}/versions", json={"policy": {"threshold": 0.45}}))
    predictions = api.predict(name, frame.to_dicts())
    flagged = np.array([prediction["label"] == "bad" for prediction in predictions])
    assert predict_from_sql(get_rules(api, name, format="sql").text, frame) == [
        a["label"] for a in predictions
    ]
    prediction = predictions[flagged.argmax()]
    assert prediction["probabilities"] == rule_set["rules"][prediction["rule"]]["probabilities"]
    assert prediction["probabilities"]["bad"] == pytest.approx(bad[flagged].mean(), abs=0.04)
    assert prediction["decision"] == "approve"

    scored = api.run_job(kind="score", model=name, dataset=job["dataset"])["metrics"]
    assert scored["classes"]["bad"]["recall"] == pytest.approx(flagged[bad].mean())
    tensor = {"name": "risk", "datatype": "FP64", "shape": [1, 1], "data": [risk[flagged][0]]}
    inferred = api.expect_success(api.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))
    assert inferred["outputs"][0]["data"] == ["bad"]
    api.expect_success(api.patch(url, json={"log_predictions": True}))
    (logged,) = api.predict(name, [{"risk": risk[flagged][0]}])
    api.expect_success(
        api.post(f"{url}/labels", json={"labels": [{"id": logged["id"], "target": "bad"}]})
    )
    assert api.expect_success(api.get(f"{url}/monitor"))["outcomes"]["accuracy"] == 1


def test_a_rules_job_approximates_the_default_ensemble(api, name):
    api.train(name, generate_applicants(300, 1, 0), target="group", params={"epochs": 10})
    assert "rules" in assert_problem(get_rules(api, name), 422)
    job = api.run_job(kind="rules", model=name)
    assert (
        job["metrics"]["fidelity"]
        == api.expect_success(get_rules(api, f"{name}-rules"))["fidelity"]
        > 0.85
    )
    rows = generate_applicants(300, 1, 1).to_dicts()
    source_labels, rule_labels = (
        [p["label"] for p in api.predict(m, rows)] for m in (name, f"{name}-rules")
    )
    assert np.mean(np.array(source_labels) == rule_labels) > 0.85


def test_a_pruned_version_does_not_require_the_dropped_features(api, name):
    params = {"hidden": [4], "activation": "tanh"}
    api.train(name, generate_applicants(1000, 2, 0, noise=0.025), target="group", params=params)
    pruning = api.run_job(kind="prune", model=name)["metrics"]["pruning"]
    assert pruning["after"]["links"] <= pruning["before"]["links"] / 10
    assert {"car", "zipcode", "loan"} <= set(pruning["dropped_features"])
    clean = generate_applicants(300, 2, 1)
    predictions = api.predict(f"{name}-pruned", clean.drop(pruning["dropped_features"]).to_dicts())
    assert (
        np.mean([prediction["label"] for prediction in predictions] == clean["group"].to_numpy())
        > 0.85
    )
