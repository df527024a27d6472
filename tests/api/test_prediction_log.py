import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import polars as pl
import pytest

from tests.api.loans import (
    FAST_PARAMS,
    assert_problem,
    generate_applicants,
    generate_loans,
    post_learn,
    train_loan_model,
)
from tests.api.logged_model import NEW_CONNECTION, LoggedModel, build_cases, build_labels
from tests.support.waiting import wait_until


@pytest.fixture
def log(each_api, name):
    train_loan_model(each_api, name, positive="no")
    return LoggedModel(each_api, name)


def test_entry_stores_inputs_and_prediction(log):
    log.publish_policy()
    inputs = {
        "salary": 21000.5,
        "commission": None,
        "age": 41,
        "loan": 480000,
        "region": "Atlantis",
    }
    row = inputs | {"reference": 17, "surname": "not a column of the model"}
    [prediction] = log.predict([row])
    [explained] = log.predict([row], explain=True, record=False)
    assert "id" not in explained
    assert "reasons" not in prediction
    [entry] = log.list_entries()
    assert entry == log.get(f"/predictions/{prediction.pop('id')}")
    assert (entry["inputs"], entry["reference"], entry["version"]) == (inputs, "17", 2)
    assert explained["reasons"]
    assert entry["answer"] == prediction | {"reasons": explained["reasons"]}
    assert entry["answer"]["decision"] in ("approve", "refer", "decline")

    assert not log.api.expect_success(log.api.patch(log.url, json={"log_predictions": False}))[
        "log_predictions"
    ]
    assert "id" not in log.predict([row])[0]
    assert len(log.list_entries()) == 1
    assert_problem(log.api.delete(log.url), 409, "in_use")


def test_csv_values_are_logged_as_parsed(api, name):
    days = [date(2024, 1, 1) + timedelta(day) for day in range(300)]
    table = generate_loans().with_columns(applied=pl.Series(days))
    api.train(
        name, table, target="repaid", params=FAST_PARAMS, features=["salary", "applied", "region"]
    )
    log = LoggedModel(api, name, reference_column="Case no")
    body = "Case no;salary;applied;region\n007;1,234;31/01/2024;ZONE_2\n;2,5;Feb 1, 2024;\n"
    api.expect_success(
        api.post(f"{log.url}/predict", content=body, headers={"content-type": "text/csv"})
    )
    assert [(entry["reference"], *entry["inputs"].values()) for entry in log.list_entries()] == [
        ("007", 1234, "2024-01-31", "ZONE_2"),
        (None, 2.5, "2024-02-01", None),
    ]


def test_large_batch_computes_deferred_reasons_on_read(log):
    rows = build_cases(60)
    predictions = log.predict(rows)
    expected = log.predict(rows[:8], explain=True, record=False)
    assert any(each["reasons"] for each in expected)
    for prediction, each in zip(predictions, expected, strict=False):
        assert log.get(f"/predictions/{prediction['id']}")["answer"]["reasons"] == each["reasons"]
    assert log.list_entries(reference="c0")[0]["answer"]["reasons"] == expected[0]["reasons"]
    assert "reasons" not in log.list_entries()[-1]["answer"]
    assert all("reasons" in entry["answer"] for entry in log.list_entries(reasons=True))


def test_reasons_are_those_of_the_online_weights_that_decided(log):
    log.api.expect_success(log.configure(tracking="on"))
    rows, expected = build_cases(60), {}
    flipped = [row | {"repaid": "no" if row["repaid"] == "yes" else "yes"} for row in rows]
    for taught in (rows, flipped):
        log.api.expect_success(post_learn(log.api, log.name, taught))
        explained = log.predict(rows[:3], explain=True, record=False)
        # The first rows are explained at once, and the later ones from a snapshot.
        for request in (rows[:3], rows, rows[:3]):
            pairs = zip(log.predict(request), explained, strict=False)
            expected |= {prediction["id"]: each["reasons"] for prediction, each in pairs}
    log.api.expect_success(log.api.delete(f"{log.url}/live"))
    log.api.expect_success(log.api.delete(f"{log.url}/predictions?reference=c59"))
    stored = log.list_entries(limit=200, reasons=False)
    assert sum("reasons" in entry["answer"] for entry in stored) == 6
    assert len({str(reasons) for reasons in expected.values()}) > 3
    assert {
        each: log.get(f"/predictions/{each}")["answer"]["reasons"] for each in expected
    } == expected


def test_concurrent_requests_keep_their_own_entries_and_errors(log):
    rows = build_cases(48)
    requests = [rows[start : start + 2] for start in range(0, 48, 2)]
    requests[5] = [rows[10], rows[11] | {"reference": ["not a scalar"]}]
    with ThreadPoolExecutor(12) as pool:
        responses = list(
            pool.map(lambda each: log.api.post(f"{log.url}/predict", json={"rows": each}), requests)
        )
    assert "Row 1" in assert_problem(responses.pop(5), 422, "bad_cells")
    del rows[10:12]
    predictions = [each for response in responses for each in response.json()["predictions"]]
    entries = {entry["id"]: entry for entry in log.list_entries(reasons=False)}
    assert len(entries) == log.get("/monitor")["traffic"]["rows"] == 46
    for row, prediction in zip(rows, predictions, strict=True):
        entry = entries[prediction.pop("id")]
        assert (entry["reference"], entry["answer"]) == (row["reference"], prediction)
        assert entry["inputs"].items() <= row.items()


def test_entries_are_filtered_paged_and_erased(log):
    rows = build_cases(3)
    ids = [prediction["id"] for prediction in log.predict(rows)]
    log.publish_policy()
    ids += [prediction["id"] for prediction in log.predict(rows)]
    log.api.expect_success(log.post_labels([{"id": ids[1], "target": "no"}]))

    def find_indices(**params):
        return [ids.index(entry["id"]) for entry in log.list_entries(**params)]

    middle = log.list_entries()[3]["created_at"]
    assert find_indices(limit=4, cursor=log.get("/predictions", limit=4)["next"]) == [0, 1]
    assert find_indices(reference="c2") == [2, 5]
    assert find_indices(version=1, labelled=False) == [0, 2]
    assert find_indices(labelled=True) == [1]
    assert (find_indices(before=middle), find_indices(since=middle)) == ([0, 1, 2], [3, 4, 5])

    url = f"{log.url}/predictions"
    for query in ("", "?all=false", "?reference=", "?all=true&reference=c0", "?version=1"):
        assert_problem(log.api.delete(url + query), 422)
    assert log.api.expect_success(log.api.delete(f"{url}?reference=c0")) == {"deleted": 2}
    log.api.expect_success(log.api.delete(f"{url}/{ids[1]}"))
    assert_problem(log.api.get(f"{url}/{ids[1]}"), 404, "prediction_not_found")
    assert find_indices() == [2, 4, 5]
    assert log.api.expect_success(log.api.delete(f"{url}?all=true")) == {"deleted": 3}
    log.api.expect_success(log.api.delete(log.url))


def test_retention_erases_only_expired_entries(log):
    log.predict(build_cases(2))
    kept = log.api.expect_success(log.api.patch(log.url, json={"retention_days": 1}))
    assert kept["log_predictions"]
    time.sleep(1.2)
    assert len(log.list_entries()) == 2
    log.api.expect_success(log.api.patch(log.url, json={"retention_days": 1e-6}))
    wait_until(lambda: not log.list_entries())
    assert (
        log.api.expect_success(log.api.patch(log.url, json={"retention_days": None}))[
            "retention_days"
        ]
        is None
    )


def test_labels_give_production_metrics(log):
    log.publish_policy()
    rows = build_cases(80)
    predictions = log.predict(rows)
    assert log.get("/monitor")["outcomes"] is None
    assert (
        log.api.expect_success(log.post_labels([{"reference": "c0", "target": "YES"}]))["corrected"]
        == 0
    )
    assert log.list_entries()[0]["target"] == "yes"
    assert (
        log.api.expect_success(log.post_labels([{"reference": "c0", "target": "no"}]))["corrected"]
        == 1
    )
    log.api.expect_success(log.post_labels(build_labels(rows[:70])))
    live, pairs = log.get("/monitor")["outcomes"], list(zip(predictions, rows[:70], strict=False))
    assert (live["labelled"], live["rows"]) == (70, 70)
    assert (
        live["accuracy"]
        == sum(predicted["label"] == row["repaid"] for predicted, row in pairs) / 70
    )
    for decision, actual in live["decisions"].items():
        bad = [
            row["repaid"] == "no" for predicted, row in pairs if predicted["decision"] == decision
        ]
        assert actual == {"rows": len(bad), "bad_rate": sum(bad) / len(bad) if bad else None}
    assert log.get("/monitor", version=1)["outcomes"] is None


def test_bad_input_stores_nothing(log):
    [first, second] = build_cases(2)
    for reference in ([1], "x" * 201, "a\0b"):
        rows = {"rows": [first, second | {"reference": reference}]}
        assert "Row 1" in assert_problem(
            log.api.post(f"{log.url}/predict", json=rows), 422, "bad_cells"
        )
    assert log.list_entries() == []
    log.predict([first])
    log.publish_policy()
    log.predict([second])
    valid = {"reference": "c0", "target": "no"}
    for bad, status, code in [
        ({"reference": "nobody", "target": "no"}, 404, "prediction_not_found"),
        ({"id": "c1", "target": "no"}, 404, "prediction_not_found"),
        ({"reference": "c1", "target": "perhaps"}, 422, "unknown_class"),
        ({"reference": "c1", "target": None}, 422, "missing_target"),
        ({"reference": "c1", "target": ["no"]}, 422, "bad_cells"),
        ({"reference": "c0", "target": "yes"}, 422, "conflicting_labels"),
        ({"target": "no"}, 422, "invalid_request"),
    ]:
        for learn in (False, True):
            response = log.post_labels([valid, bad], learn)
            assert_problem(response, status, code)
            assert [cell["row"] for cell in response.json().get("errors", [])] in ([], [1])
    assert log.list_entries(labelled=True) == []
    assert log.get("/live")["revision"] == 0
    for settings in ({"retention_days": 0}, {"reference_column": " "}, {"log_predictions": None}):
        assert_problem(log.api.patch(log.url, json=settings), 422, "invalid_request")
    assert_problem(log.api.get(f"{log.url}/predictions?since=0001-01-01T00:00:00%2B05:00"), 422)


def test_labels_that_cannot_be_learned_are_not_stored(api, name):
    train_loan_model(api, name, features=["salary", "loan"])
    log, rows = LoggedModel(api, name), build_cases(2)
    log.predict(rows)
    train_loan_model(api, name, features=["salary", "loan", "age"])
    assert "'age'" in assert_problem(
        log.post_labels(build_labels(rows), learn=True), 422, "missing_column"
    )
    assert [(entry["target"], entry["learned"]) for entry in log.list_entries()] == [
        (None, False)
    ] * 2


def test_labels_update_the_model_like_learn_and_only_once(log):
    rows, control = build_cases(20), f"{log.name}-control"
    train_loan_model(log.api, control, positive="no")
    log.api.expect_success(log.api.post(f"/v1/models/{control}/learn", json={"rows": rows}))
    predictions = log.predict(rows)
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(
            lambda _: log.post_labels(build_labels(rows + rows), learn=True), range(4)
        )
    assert sorted(log.api.expect_success(response)["learned"] for response in responses) == [
        0,
        0,
        0,
        20,
    ]
    assert log.predict(rows, record=False) == log.api.predict(control, rows)
    log.predict(rows[:1])
    repeated = [*build_labels(rows[:1]), {"id": predictions[1]["id"], "target": rows[1]["repaid"]}]
    assert log.api.expect_success(log.post_labels(repeated, learn=True))["revision"] == 20


def test_labelled_entries_become_a_trainable_dataset(log):
    rows = build_cases(120)
    assert_problem(log.api.post(f"{log.url}/predictions/dataset"), 422, "no_rows")
    log.predict(rows)
    log.publish_policy()
    log.predict(rows[99:])
    assert log.api.expect_success(log.post_labels(build_labels(rows[:100])))["labelled"] == 101
    dataset = log.api.expect_success(log.api.post(f"{log.url}/predictions/dataset"))["id"]
    assert (
        log.api.expect_success(log.api.get(f"/v1/datasets/{dataset}/rows"))["items"]
        == generate_applicants(120)[:100]
    )

    history = generate_loans(50).with_columns(
        pl.col("repaid").str.to_uppercase(), branch=pl.lit("north")
    )
    after = {"after": log.api.upload(history)}
    dataset = log.api.expect_success(log.api.post(f"{log.url}/predictions/dataset", params=after))[
        "id"
    ]
    assert log.api.expect_success(log.api.get(f"/v1/datasets/{dataset}/rows?limit=200"))[
        "items"
    ] == [
        *(row | {"branch": "north"} for row in generate_loans(50).to_dicts()),
        *(row | {"branch": None} for row in generate_applicants(120)[:100]),
    ]
    job = log.api.run_job(model=log.name, dataset=dataset, target="repaid", params=FAST_PARAMS)
    assert job["status"] == "succeeded", job


def test_several_numeric_targets(api, name):
    train_loan_model(api, name, target=["salary", "loan"])
    log, rows = LoggedModel(api, name), build_cases(3)
    predicted = [prediction["values"] for prediction in log.predict(rows)]
    assert_problem(log.post_labels([{"reference": "c0", "target": 5}]), 422, "missing_target")
    labels = [
        {"reference": f"c{index}", "target": {"loan": values["loan"] + 2, "salary": "1000"}}
        for index, values in enumerate(predicted)
    ]
    assert api.expect_success(log.post_labels(labels, learn=True))["learned"] == 3
    assert log.get("/monitor")["outcomes"]["targets"]["loan"]["mae"] == pytest.approx(2)
    assert log.list_entries()[0]["target"]["salary"] == 1000


def test_the_inference_protocol_is_logged_too(api, name):
    train_loan_model(api, name, features=["salary", "loan"])
    log = LoggedModel(api, name)
    tensor = {"name": "x", "shape": [1, 2], "datatype": "FP64", "data": [50000.5, 90000]}
    response = api.expect_success(api.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}))
    [entry] = log.list_entries()
    assert entry["inputs"] == {"salary": 50000.5, "loan": 90000}
    assert {output["name"]: output["data"] for output in response["outputs"]}["id"] == [entry["id"]]


def test_windowed_model_cannot_be_logged(api, name):
    window = {"target": "loan", "features": ["salary"], "window": {"lags": 1}}
    train_loan_model(api, name, **window)
    url = f"/v1/models/{name}"
    assert_problem(api.patch(url, json={"log_predictions": True}), 422, "log_unsupported")
    assert not api.expect_success(api.get(url))["log_predictions"]


def test_concurrent_processes_and_key_scopes(keyed_server, name):
    admin = keyed_server.api
    train_loan_model(admin, name)
    log, rows = LoggedModel(admin, name), build_cases(12)
    keys = {
        scope: admin.expect_success(
            admin.post("/v1/keys", json={"scopes": [scope], "models": [name]})
        )["key"]
        for scope in ("predict", "learn", "admin")
    }
    time.sleep(0.3)

    def send_request(scope, method, path, **request):
        headers = {"Authorization": f"Bearer {keys[scope]}"} | NEW_CONNECTION
        return admin.request(method, log.url + path, headers=headers, **request)

    def predict(row):
        return admin.expect_success(
            send_request("predict", "POST", "/predict", json={"rows": [row]})
        )["predictions"][0]

    labels = {"labels": build_labels(rows), "learn": True}
    with ThreadPoolExecutor(6) as pool:
        ids = [prediction["id"] for prediction in pool.map(predict, rows)]
        responses = list(
            pool.map(lambda _: send_request("learn", "POST", "/labels", json=labels), range(8))
        )
    assert {entry["id"]: entry["reference"] for entry in log.list_entries()} == {
        each: row["reference"] for each, row in zip(ids, rows, strict=True)
    }
    assert (
        sum(admin.expect_success(response)["learned"] for response in responses)
        == log.get("/live")["revision"]
        == 12
    )
    for scope in ("predict", "learn"):
        assert_problem(send_request(scope, "GET", f"/predictions/{ids[0]}"), 403)
        assert_problem(send_request(scope, "GET", "/predictions"), 403)
    assert_problem(send_request("admin", "POST", "/predictions/dataset"), 403)
