"""Shadow scoring, and comparing a champion with its challenger."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.api.loans import FAST_PARAMS, assert_problem, generate_loans, train_loan_model
from tests.api.logged_model import LoggedModel, build_cases, build_labels

CHALLENGER_COLUMNS = ["salary", "loan", "age", "region"]


@pytest.fixture
def log(each_api, name):
    """Version 1 is served, and version 2, which reads two more columns, shadows it."""
    request = {"positive": "no", "policy": {"threshold": 0.4}}
    train_loan_model(each_api, name, features=["salary", "loan"], **request)
    train_loan_model(each_api, name, features=CHALLENGER_COLUMNS, **request)
    move_alias(each_api, name, "challenger", 2)
    return LoggedModel(each_api, name, shadow="challenger")


def move_alias(api, name, alias, version):
    api.expect_success(api.put(f"/v1/models/{name}/aliases/{alias}", json={"version": version}))


def test_shadow_entries_match_direct_predictions_and_are_not_traffic(log):
    rows = build_cases(6)
    predictions = log.predict(rows[:3])
    body, headers = pl.DataFrame(rows[3:]).write_csv(), {"content-type": "text/csv"}
    response = log.api.post(f"{log.url}/predict", content=body, headers=headers)
    predictions += log.api.expect_success(response)["predictions"]
    ids = [prediction.pop("id") for prediction in predictions]
    assert predictions == log.predict(rows, record=False)
    log.wait_for_shadow()

    served, shadows = (log.list_entries(shadow=flag) for flag in (False, True))
    assert shadows == log.list_entries(version=2)
    assert [entry["shadow_of"] for entry in served + shadows] == [None] * 6 + ids
    assert [each["answer"] for each in shadows] == log.predict(rows, version=2, record=False)
    for row, entry, shadow in zip(rows, served, shadows, strict=True):
        assert list(entry["inputs"]) == ["salary", "loan"]
        assert shadow["inputs"] == {column: row[column] for column in CHALLENGER_COLUMNS}
        assert (shadow["reference"], shadow["created_at"]) == (
            row["reference"],
            entry["created_at"],
        )
    [explained] = log.predict(rows[:1], version=2, explain=True, record=False)
    assert log.get(f"/predictions/{shadows[0]['id']}")["answer"]["reasons"] == explained["reasons"]
    report = log.get("/monitor", version=2)
    assert report["traffic"]["rows"] == 0
    assert report["shadow"] == {"version": 2, "pending": 0, "scored": 6, "failed": 0}


def test_a_row_that_only_the_shadow_cannot_read_fails_only_its_shadow_entry(log):
    rows = build_cases(5)
    del rows[1]["age"]
    rows[2]["age"], rows[3]["age"], rows[4][" age "] = "old", [41], rows[4].pop("age")
    assert len(log.predict(rows)) == 5
    body = '{"rows": [{"salary": 1, "loan": 2, "region": "x", "age": 1e999}]}'
    log.api.expect_success(log.api.post(f"{log.url}/predict", content=body))
    log.wait_for_shadow()
    errors = [entry["error"] for entry in log.list_entries(version=2)]
    codes = [error and error["code"] for error in errors]
    assert codes[:5] == [None, "missing_column", "bad_cells", "bad_cells", None] and codes[5]
    assert len(log.list_entries(failed=True)) == log.get("/monitor")["shadow"]["failed"] == 4
    log.api.expect_success(log.post_labels(build_labels(rows)))
    assert log.get("/monitor", version=2)["outcomes"]["labelled"] == 2
    comparison = log.get("/compare", version=[1, 2])
    assert (comparison["failed"], comparison["comparisons"][0]["rows"]) == (4, 2)


def test_labels_reach_both_entries_and_count_each_case_once(log):
    rows = build_cases(6)
    ids = [prediction["id"] for prediction in log.predict(rows)]
    # These usually arrive before their shadow entries exist.
    early = [{"id": ids[0], "target": rows[0]["repaid"]}, *build_labels(rows[1:2])]
    assert log.api.expect_success(log.post_labels(early, learn=True))["learned"] == 2
    log.wait_for_shadow()
    shadow_ids = [entry["id"] for entry in log.list_entries(version=2)]
    late = [
        {"id": each[i], "target": rows[i]["repaid"]} for each in (ids, shadow_ids) for i in (1, 2)
    ]
    late += [{"id": shadow_ids[3], "target": rows[3]["repaid"]}, *build_labels(rows[:5])]
    response = log.api.expect_success(log.post_labels(late, learn=True))
    assert (response["labelled"], response["learned"], response["revision"]) == (5, 3, 5)
    for version in (1, 2):
        targets = [entry["target"] for entry in log.list_entries(version=version)]
        assert targets == [row["repaid"] for row in rows[:5]] + [None]
    decisions = log.get("/monitor", version=2)["outcomes"]["decisions"]
    assert [each["rows"] for each in decisions.values()] == [0, 0, 0]

    expected = [{key: row[key] for key in [*CHALLENGER_COLUMNS, "repaid"]} for row in rows[:5]]
    for params in ({}, {"version": 2}):
        response = log.api.post(f"{log.url}/predictions/dataset", params=params)
        dataset = log.api.expect_success(response)["id"]
        assert log.api.get(f"/v1/datasets/{dataset}/rows").json()["items"] == expected


def test_erasure_removes_both_entries(log):
    ids = [prediction["id"] for prediction in log.predict(build_cases(5))]
    log.api.expect_success(log.api.delete(f"{log.url}/predictions/{ids[0]}"))  # usually queued
    log.wait_for_shadow()
    shadow_id = log.list_entries(reference="c2", shadow=True)[0]["id"]
    for path in (f"/{ids[1]}", f"/{shadow_id}", "?reference=c3"):
        log.api.expect_success(log.api.delete(f"{log.url}/predictions{path}"))
    assert [entry["reference"] for entry in log.list_entries()] == ["c4", "c4"]


def test_the_shadow_follows_its_alias_and_is_validated(log):
    api, name, [row] = log.api, log.name, build_cases(1)
    assert_problem(api.delete(f"{log.url}/aliases/challenger"), 409, "in_use")
    train_loan_model(api, name, target="age", features=["salary"], policy=None)
    for version in (2, 1, 3):  # another version, the served one, and one with another target
        move_alias(api, name, "challenger", version)
        log.predict([row])
    log.wait_for_shadow()
    shadows = {
        e["version"]: e["error"] and e["error"]["code"] for e in log.list_entries(shadow=True)
    }
    assert shadows == {2: None, 3: "invalid_shadow"}

    for shadow, status in [(3, 422), ("latest", 422), (9, 404), ("nobody", 404), (0, 422)]:
        assert_problem(log.configure(shadow=shadow), status)
    assert_problem(log.configure(shadow=2, log_predictions=False), 422, "invalid_shadow")
    assert log.get("")["shadow"] == "challenger"
    api.expect_success(api.delete(f"{log.url}/predictions?all=true"))
    api.expect_success(log.configure(shadow="2"))
    assert "'shadow'" in assert_problem(api.delete(f"{log.url}/versions/2"), 409, "in_use")
    api.expect_success(log.configure(shadow=None))
    log.predict([row])
    api.expect_success(api.delete(f"{log.url}/versions/2"))


def test_comparing_on_the_log_equals_comparing_on_the_same_rows(log):
    assert_problem(log.api.get(f"{log.url}/compare?version=1&version=2"), 422, "no_rows")
    rows = build_cases(150)
    log.predict(rows[:5])  # superseded by the next request
    old, new = log.predict(rows), log.predict(rows, version=2, record=False)
    log.wait_for_shadow()
    [unlabelled] = log.get("/compare", version=[1, 2])["comparisons"]
    assert unlabelled["differences"]["auc"] is None and unlabelled["differences"]["approval_rate"]
    log.api.expect_success(log.post_labels(build_labels(rows[:120])))
    table = pl.DataFrame(rows[:120] + [row | {"repaid": None} for row in rows[120:]])
    is_bad = [row["repaid"] == "no" for row in rows[:120]]
    aucs = [roc_auc_score(is_bad, [p["probabilities"]["no"] for p in x[:120]]) for x in (old, new)]
    approvals = [[p["decision"] == "approve" for p in each] for each in (old, new)]
    swapped_in = [b and not a for a, b in zip(*approvals, strict=True)]
    assert any(swapped_in)
    for source in ({}, {"dataset": log.api.upload(table)}):
        comparison = log.get("/compare", version=["production", "challenger"], **source)
        [pair] = comparison["comparisons"]
        assert (pair["reference"], pair["version"], pair["rows"], pair["labelled"]) == (
            1,
            2,
            150,
            120,
        )
        assert pair["differences"]["auc"]["difference"] == pytest.approx(aucs[1] - aucs[0])
        assert pair["swap_sets"]["swap_in"]["rows"] == sum(swapped_in)
        for scored, approved in zip(comparison["versions"], approvals, strict=True):
            outcomes = [bad for bad, flag in zip(is_bad, approved, strict=False) if flag]
            assert scored["decisions"]["approval_rate"] == pytest.approx(sum(approved) / 150)
            assert scored["decisions"]["bad_rate"] == pytest.approx(sum(outcomes) / len(outcomes))
    for query in ("version=1&version=1", "version=1&version=2&since=2999-01-01"):
        assert_problem(log.api.get(f"{log.url}/compare?{query}"), 422)


def test_a_comparison_weights_every_version_by_one_column(api, name):
    table = generate_loans().with_columns(w=pl.when(repaid="yes").then(10).otherwise(1))
    request = {"target": "repaid", "positive": "no", "params": FAST_PARAMS}
    api.train(name, table, ignore=["w"], **request)
    api.train(name, table, ignore=[], weight="w", **request)
    url, query = f"/v1/models/{name}/compare", {"version": [1, 2], "dataset": api.upload(table)}
    is_approved = [
        each["label"] == "yes" for each in api.predict(name, table.to_dicts(), version=1)
    ]
    for option, weights in (({}, table["w"]), ({"weight": ""}, None)):
        first, _ = api.expect_success(api.get(url, params=query | option))["versions"]
        expected = np.average(is_approved, weights=weights)
        assert first["decisions"]["approval_rate"] == pytest.approx(expected)
    for column in ("region", "absent"):
        assert_problem(api.get(url, params=query | {"weight": column}), 422)


def test_a_shadow_derives_and_filters_its_own_columns(api, name):
    train_loan_model(api, name, positive="no", features=["salary"])
    prepare = {"derive": {"ratio": "loan / salary"}, "filter": "age < 60"}
    train_loan_model(api, name, features=["ratio", "region"], prepare=prepare)
    log, rows = LoggedModel(api, name, shadow=2), build_cases(12)
    log.predict(rows)
    log.wait_for_shadow()
    expected = log.predict(rows, version=2, explain=True, record=False)
    assert any("warnings" in each for each in expected)
    for entry, each in zip(log.list_entries(shadow=True, reasons=True), expected, strict=True):
        del each["baseline"], each["contributions"]
        assert entry["answer"] == each


def test_a_regression_is_shadowed_through_the_inference_protocol(api, name):
    request = {"target": "age", "params": FAST_PARAMS}
    for features in (["salary", "loan"], ["loan"]):
        api.train(name, generate_loans(), features=features, **request)
    log = LoggedModel(api, name, shadow=2)
    tensor = {"name": "x", "shape": [2, 2], "datatype": "FP64", "data": [5e4, 9e4, 6e4, 2e5]}
    api.expect_success(api.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))
    log.wait_for_shadow()
    shadows = log.list_entries(shadow=True)
    assert [entry["inputs"] for entry in shadows] == [{"loan": 90_000}, {"loan": 200_000}]
    api.expect_success(log.post_labels([{"id": entry["id"], "target": 40} for entry in shadows]))
    comparison = log.get("/compare", version=[1, 2])
    old, new = (each["metrics"]["rmse"] for each in comparison["versions"])
    differences = comparison["comparisons"][0]["differences"]
    assert differences["rmse"]["difference"] == pytest.approx(new - old)
