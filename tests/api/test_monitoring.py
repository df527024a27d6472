"""Approval ratios, outcomes by month and alert gauges."""

from datetime import UTC, datetime

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from neurode.monitoring import production_metrics
from neurode.store import models, tables, versions
from neurode.store.database import Database
from tests.api.loans import assert_problem, generate_applicants, post_learn, train_loan_model
from tests.api.logged_model import NEW_CONNECTION, LoggedModel, build_cases, build_labels
from tests.conftest import DATABASES
from tests.support.waiting import wait_until


@pytest.fixture(params=DATABASES)
def each_server(request):
    return request.getfixturevalue("server" if request.param == "sqlite" else "postgres_server")


@pytest.fixture
def log(each_server, name):
    train_loan_model(each_server.api, name, positive="no", policy={"refer": [0.3, 0.5]})
    return LoggedModel(each_server.api, name)


def test_audit_columns_give_approval_ratios_of_served_decisions(log):
    log.predict(build_cases(3))
    assert log.get("/monitor")["groups"] is None
    log.publish_policy()
    log.api.expect_success(log.configure(audit_columns=["sex", "birth year"], shadow=1))
    rows = [
        row | {"sex": [" F", "M", None][index % 3], "birth year": 1930 + index}
        for index, row in enumerate(build_cases(60))
    ]
    log.predict(rows[:6])  # superseded by the next request
    predictions = log.predict(rows[:30])
    body, headers = pl.DataFrame(rows[30:]).write_csv(), {"content-type": "text/csv"}
    response = log.api.post(f"{log.url}/predict", content=body, headers=headers)
    predictions += log.api.expect_success(response)["predictions"]
    bad_request = {"rows": [rows[0] | {"sex": {"a": 1}}]}
    assert_problem(log.api.post(f"{log.url}/predict", json=bad_request), 422, "bad_cells")
    entry = log.get(f"/predictions/{predictions[0]['id']}")
    assert entry["audit"] == {"sex": "F", "birth year": 1930} and "sex" not in entry["inputs"]

    rates = [sum(p["decision"] == "approve" for p in predictions[i::3]) / 20 for i in range(3)]
    groups = log.get("/monitor")["groups"]
    assert [
        (g["value"], g["rows"], g["approval_rate"], g["approval_ratio"]) for g in groups["sex"]
    ] == [
        ("F", 20, pytest.approx(rates[0]), pytest.approx(rates[0] / max(rates[:2]))),
        ("M", 20, pytest.approx(rates[1]), pytest.approx(rates[1] / max(rates[:2]))),
        (None, 20, pytest.approx(rates[2]), None),
    ]
    assert {g["value"]: g["rows"] for g in groups["birth year"]}["1930 to 1941"] == 12
    log.wait_for_shadow()
    assert log.get("/monitor", version=1)["groups"] == {"sex": [], "birth year": []}


def test_outcomes_are_grouped_by_month_of_prediction(log, each_server, monkeypatch):
    rows = build_cases(400)
    predictions = log.predict(rows)
    [month] = log.get("/monitor")["outcomes_by_month"]
    assert (month["rows"], month["unlabelled"], month["bad_rate"]) == (400, 400, None)
    database = Database(each_server.settings["database_url"])
    is_old = tables.predictions.c.id.in_([each["id"] for each in predictions[:300]])
    with database.write() as connection:
        created_at = datetime(2024, 12, 31, 23, 59, tzinfo=UTC)
        connection.execute(tables.predictions.update().where(is_old).values(created_at=created_at))
    log.api.expect_success(log.post_labels(build_labels(rows[:280] + rows[390:])))
    old, new = log.get("/monitor")["outcomes_by_month"]
    assert (old["month"], old["rows"], old["labelled"], old["unlabelled"]) == (
        "2024-12",
        300,
        280,
        20,
    )
    assert (new["month"], new["labelled"], new["unlabelled"]) == (month["month"], 10, 90)
    assert old["bad_rate"] == pytest.approx(sum(r["repaid"] == "no" for r in rows[:280]) / 280)
    risks = [each["probabilities"]["no"] for each in predictions[:280]]
    assert old["predicted_bad_rate"] == pytest.approx(sum(risks) / 280)

    monkeypatch.setattr(production_metrics, "_MAX_MONTHLY_ROWS", 280)
    with database.read() as connection:
        version = versions.get_version(connection, models.get_model(connection, log.name), 1)
        sampled, whole = production_metrics.compute_monthly_outcomes(connection, version)
    database.close()
    assert (sampled["labelled"], whole) == (280, new) and 90 < sampled["scored_rows"] < 190


def read_gauges(api, name):
    """Return the model's samples, keyed by metric name and then the other labels' values."""
    families = text_string_to_metric_families(api.get("/metrics", headers=NEW_CONNECTION).text)
    samples = (sample for family in families for sample in family.samples)
    return {
        (sample.name.removeprefix("neurode_"), *sample.labels.values()): sample.value
        for sample in samples
        if sample.labels.pop("model", None) == name
    }


def test_every_process_reports_drift_and_the_update_guard(keyed_server, name):
    api, rows = keyed_server.api, generate_applicants(600)
    train_loan_model(api, name, positive="no")
    assert read_gauges(api, name) == {("update_guard_held_rows",): 0}
    for part in (rows[:200], rows[200:400]):
        shifted = {"rows": [row | {"loan": row["loan"] * 2} for row in part]}
        api.expect_success(
            api.post(f"/v1/models/{name}/predict", json=shifted, headers=NEW_CONNECTION)
        )
    swapped = [row | {"repaid": "no" if row["repaid"] == "yes" else "yes"} for row in rows]
    guard = api.expect_success(post_learn(api, name, swapped))["guard"]
    wait_until(lambda: api.get(f"/v1/models/{name}/monitor").json()["drift"]["rows"] == 400)
    loan = api.get(f"/v1/models/{name}/monitor").json()["drift"]["features"]["loan"]
    expected = {
        ("drift_detected", "1"): 1,
        ("drift_psi", "loan", "feature", "1"): loan["psi"],
        ("drift_psi_threshold", "loan", "feature", "1"): loan["alarm_at"],
        ("update_guard_held_rows",): guard["held_rows"],
        ("update_guard_holding", guard["reason"]): 1,
    }
    assert guard["held_rows"]
    for _ in range(4):
        assert expected.items() <= read_gauges(api, name).items()
    api.expect_success(api.delete(f"/v1/models/{name}/live/held"))
    assert read_gauges(api, name)["update_guard_held_rows",] == 0
