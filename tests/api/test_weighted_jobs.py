"""Sample weights, from a job on a sampled tape to its policy, score jobs and later versions."""

import polars as pl
import pytest

from tests.api.loans import FAST_PARAMS, assert_problem, post_learn
from tests.api.logged_model import LoggedModel
from tests.support.tapes import generate_population, sample_tape

POPULATION = generate_population(10_000)
TAPE = sample_tape(POPULATION)
REQUEST = {"target": "y", "weight": "w", "params": FAST_PARAMS, "policy": {"threshold": 0.05}}


def score_frame(api, name, frame, **fields):
    job = api.run_job(kind="score", model=name, dataset=api.upload(frame), **fields)
    assert job["status"] == "succeeded", job
    return job


def list_rates(metrics, key):
    return [group[key] for group in metrics["groups"]["area"]]


def test_audits_and_score_jobs_estimate_the_population(api, name):
    trained = api.train(name, TAPE, audit=["area"], **REQUEST)["metrics"]
    actual = score_frame(api, name, POPULATION, audit=["area"])["metrics"]
    scored = score_frame(api, name, TAPE, audit=["area"])["metrics"]
    assert (scored["weight"], "weight" in actual) == ("w", False)
    assert scored["brier"] == pytest.approx(actual["brier"], rel=0.1)
    for metrics in (trained, scored):
        assert sum(group["rows"] for group in metrics["decisions"]["area"]) == len(TAPE)
        approval_rates = list_rates(metrics, "approval_rate")
        assert approval_rates == pytest.approx(list_rates(actual, "approval_rate"), abs=0.03)
    positive_rates = list_rates(scored, "positive_rate")
    assert positive_rates == pytest.approx(list_rates(actual, "positive_rate"), rel=0.1)
    unweighted = score_frame(api, name, TAPE, weight=None)["metrics"]
    assert unweighted["brier"] > 3 * actual["brier"]

    job = score_frame(api, name, TAPE.with_columns(w=-pl.col("w")), audit=["area"])
    assert job["metrics"] is None and "'w' is negative" in job["notes"][0]
    request = {"kind": "score", "model": name, "dataset": api.upload(TAPE), "weight": "area"}
    assert_problem(api.post("/v1/jobs", json=request), 422, "invalid_weight")


def test_later_versions_inherit_the_weight(api, name):
    api.train(name, TAPE, **REQUEST)
    assert api.train(name, TAPE, target="y")["metrics"]["weight"] == "w"
    pruned = api.run_job(kind="prune", model=name, params={"rounds": 2})
    assert pruned["metrics"]["weight"] == "w"
    rules = api.run_job(kind="rules", model=name, params={"linear": False, "hidden": 2})
    for job in (pruned, rules):
        deciles = score_frame(api, job["model"], POPULATION)["metrics"]["deciles"]
        predicted, observed = (sum(d[key] for d in deciles) for key in ("predicted", "observed"))
        assert predicted == pytest.approx(observed, rel=0.1)

    # The same tape without its weights would put the policy on risks that are far too high.
    job = api.train(name, TAPE.drop("w"), target="y")
    assert "these rows count equally" in " ".join(job["notes"])
    assert api.get(f"/v1/models/{name}").json()["aliases"] == {"production": 2}


def test_the_weight_may_be_a_derived_column(api, name):
    prepare, tape = {"derive": {"w": "if(y == 'bad', 1, 10)"}}, TAPE.drop("w")
    trained = api.train(name, tape, prepare=prepare, audit=["area"], **REQUEST)
    assert trained["metrics"]["baseline"]["accuracy"] > 0.95
    assert score_frame(api, name, tape)["metrics"]["weight"] == "w"
    assert "weight" not in score_frame(api, name, POPULATION, weight=None)["metrics"]
    assert api.predict(name, POPULATION.drop("y").head(1).to_dicts())[0]["decision"]
    assert api.train(name, tape, target="y")["metrics"]["weight"] == "w"


def test_search_and_online_learning_keep_the_populations_risk(api, name):
    request = REQUEST | {"kind": "search", "budget": {"trials": 1}, "folds": 2}
    job = api.run_job(model=name, dataset=api.upload(TAPE), **request)
    assert job["leaderboard"][0]["metrics"]["accuracy"] > 0.95
    rows = generate_population(1000, seed=1).to_dicts()
    assert api.expect_success(post_learn(api, name, rows))["revision"] == len(rows)
    risks = [each["probabilities"]["bad"] for each in api.predict(name, POPULATION.to_dicts())]
    assert sum(risks) == pytest.approx((POPULATION["y"] == "bad").sum(), rel=0.25)


@pytest.mark.parametrize("is_derived", [False, True])
def test_retraining_on_the_log_keeps_the_weights_and_the_audit(api, name, is_derived):
    prepare = {"derive": {"w": "if(y == 'bad', 1, 10)"}} if is_derived else None
    tape = TAPE.drop("w") if is_derived else TAPE.with_columns(pl.col("w") / 10)
    age = 20 + pl.int_range(pl.len()) % 3
    first = api.train(
        name, tape.with_columns(age=age), prepare=prepare, audit=["area", "age"], **REQUEST
    )
    log = LoggedModel(api, name, audit_columns=["area", "age", "sex"])
    cases = generate_population(500, seed=1).with_row_index("reference")
    log.predict(cases.with_columns(age=age, sex=pl.lit("F")).to_dicts())
    api.expect_success(log.post_labels(cases.select("reference", target="y").to_dicts()))

    for after, weights in ((None, []), (first["dataset"], [TAPE.select("y", "w")])):
        response = api.post(f"{log.url}/predictions/dataset", params=after and {"after": after})
        dataset = api.expect_success(response)
        assert "sex" not in [column["name"] for column in dataset["columns"]]
        job = api.run_job(model=name, dataset=dataset["id"], target="y", validation=0)
        assert job["status"] == "succeeded", job
        rows = pl.concat([*weights, cases.select("y", w=1)])
        good_share = rows.filter(y="good")["w"].sum() / rows["w"].sum()
        assert job["metrics"]["baseline"]["accuracy"] == pytest.approx(good_share)
        groups = job["metrics"]["groups"]
        assert {group["value"] for group in groups["area"]} == {"urban", "rural"}
        assert {group["value"] for group in groups["age"]} == {"20", "21", "22"}
