"""`prepare` and lists of datasets, through every route that takes rows."""

import io

import numpy as np
import polars as pl
import pytest

from tests.interop.onnx_runtime import assert_onnx_predictions

PARAMS = {"hidden": [8], "epochs": 60, "learning_rate": 0.02}
PREPARE = {
    "filter": "coolant > 80 AND mode = 'closed'",
    "derive": {"advance": "spark - 10", "trim": "short + long"},
    "delay": {"short": 2, "long": 2},
}
SPEC = {"target": "trim", "features": ["load", "advance"], "prepare": PREPARE, "params": PARAMS}
ROW = {"load": 0.5, "spark": 20}


def compute_trim(load, spark):
    return 10 * load + (spark - 20) ** 2 / 20


def generate_log(row_count=400, seed=0):
    """The first quarter is cold, with wrong trims. The trims are logged two rows late."""
    rng = np.random.default_rng(seed)
    load, spark = rng.uniform(0, 1, row_count), rng.uniform(10, 30, row_count)
    is_cold, long = np.arange(row_count) < row_count // 4, rng.normal(size=row_count)
    trim = np.roll(compute_trim(load, spark) + 50 * is_cold, 2)
    columns = {"load": load, "spark": spark, "short": trim - long, "long": long}
    return pl.DataFrame(columns | {"coolant": np.where(is_cold, 40, 90), "mode": "closed"})


def list_codes(predictions):
    return [[warning["code"] for warning in each.get("warnings", [])] for each in predictions]


def post_json(api, path, body, **params):
    return api.expect_success(api.post(path, json=body, params=params))


@pytest.fixture(scope="module")
def job(api):
    return api.train("prepared-engine", generate_log(), **SPEC)


@pytest.fixture
def model_path(api, name):
    api.train(name, generate_log(), **SPEC)
    return f"/v1/models/{name}"


def test_the_job_counts_rows_and_learns_the_aligned_target(job):
    counts = {"rows": 400, "removed_by_delay": 2, "removed_by_filter": 100, "kept": 298}
    assert job["metrics"]["prepare"] == counts
    assert (
        "'prepare' kept 298 of 400 rows: 'delay' removed 2, 'filter' removed 100." in job["notes"]
    )
    assert job["metrics"]["r2"] > 0.95


def test_each_protocol_takes_raw_rows_and_warns_about_excluded_ones(api, job):
    rows = [ROW, ROW | {"coolant": 90}, ROW | {"coolant": "40"}, ROW | {"mode": "open"}]
    predictions = api.predict(job["model"], rows)
    assert predictions[0]["values"]["trim"] == pytest.approx(5, abs=1)
    assert list_codes(predictions) == [[], [], ["excluded_by_filter"], ["excluded_by_filter"]]
    assert predictions == [api.predict(job["model"], [row])[0] for row in rows]
    body = "load,spark,coolant,mode\n.5,20,,\n.5,20,90,\n.5,20,40,\n.5,20,,open\n"
    path, headers = f"/v1/models/{job['model']}/predict", {"Content-Type": "text/csv"}
    assert api.post(path, content=body, headers=headers).json()["predictions"] == predictions
    inputs = [{"name": n, "shape": [1], "datatype": "FP64", "data": [v]} for n, v in ROW.items()]
    outputs = post_json(api, f"/v2/models/{job['model']}/infer", {"inputs": inputs})["outputs"]
    assert outputs[0]["data"] == pytest.approx([predictions[0]["values"]["trim"]])
    response = api.post(path, json={"rows": [ROW | {"coolant": "warm"}]})
    assert (response.status_code, response.json()["errors"][0]["column"]) == (422, "coolant")


def test_optimizing_a_raw_setting_recomputes_the_derived_feature(api, job):
    request = {"points": [{"load": 0.5}], "bounds": {"spark": [10, 30]}}
    request["objective"] = {"minimize": "trim"}
    (point,) = post_json(api, f"/v1/models/{job['model']}/optimize", request)["points"]
    assert point["settings"]["spark"] == pytest.approx(20, abs=2.5)
    request["bounds"] = {"advance": [0, 20]}
    response = api.post(f"/v1/models/{job['model']}/optimize", json=request)
    assert "is derived, as spark - 10" in response.json()["detail"]


def test_a_score_job_and_a_comparison_prepare_their_log(api, job):
    dataset = api.upload(generate_log(100, seed=1))
    scored = api.run_job(kind="score", model=job["model"], dataset=dataset)
    assert scored["metrics"]["rows"] == 73
    assert scored["metrics"]["r2"] > 0.95
    result = pl.read_csv(io.BytesIO(api.get(f"/v1/jobs/{scored['id']}/result").content))
    assert result.columns[:6] == ["short", "long", "coolant", "mode", "trim", "advance"]
    assert (
        result[:, -1].str.contains("filter").fill_null(False).to_list()
        == [True] * 25 + [False] * 75
    )
    params = {"dataset": dataset, "version": [1, 1]}
    compared = api.expect_success(api.get(f"/v1/models/{job['model']}/compare", params=params))
    assert compared["versions"][0]["metrics"]["rmse"] == scored["metrics"]["rmse"]
    unlabeled = api.upload(generate_log(100)[["load", "spark"]])
    scored = api.run_job(kind="score", model=job["model"], dataset=unlabeled)
    assert (scored["status"], scored["metrics"]) == ("succeeded", None)


def test_learn_prepares_its_rows_like_training(api, model_path):
    rows = generate_log(40, seed=2).to_dicts()
    learned = post_json(api, f"{model_path}/learn", {"rows": rows})
    assert learned["revision"] == 28
    codes = [each[:1] for each in list_codes(learned["predictions"])]
    assert codes[:10] + codes[-2:] == [["excluded_by_filter"]] * 10 + [["no_delayed_value"]] * 2
    assert post_json(api, f"{model_path}/learn", {"rows": rows[:10]})["revision"] == 28
    assert (
        api.post(f"{model_path}/learn", json={"rows": rows[-1:]}).json()["code"] == "too_few_rows"
    )
    response = api.post(f"{model_path}/learn", json={"rows": [ROW] * 5})
    assert (response.status_code, response.json()["code"]) == (422, "missing_column")
    assert "'short'" in response.json()["detail"]


def test_labelled_predictions_retrain_the_model_without_a_second_delay(api, name, model_path):
    api.expect_success(api.patch(model_path, json={"log_predictions": True}))
    log = generate_log(60, seed=3)
    rows = log[["load", "spark"]].to_dicts()
    rows[0] |= {"coolant": 30}
    trims = compute_trim(log["load"], log["spark"]).to_list()
    targets = [{"short": trims[0] - 1, "long": 1}, *trims[1:]]
    ids = [prediction["id"] for prediction in api.predict(name, rows)]
    labels = [{"id": each, "target": target} for each, target in zip(ids, targets, strict=True)]
    assert (
        post_json(api, f"{model_path}/labels", {"labels": labels, "learn": True})["revision"] == 59
    )
    entry = api.get(f"{model_path}/predictions/{ids[0]}").json()
    assert (entry["inputs"], entry["target"]) == (rows[0], pytest.approx(trims[0]))
    base = api.get(f"{model_path}/versions/1").json()["dataset"]
    for params, kept in (({}, 59), ({"after": base}, 298 + 59)):
        dataset = post_json(api, f"{model_path}/predictions/dataset", None, **params)["id"]
        retrained = api.run_job(model=name, dataset=dataset, target="trim")
        assert retrained["metrics"]["prepare"]["kept"] == kept, retrained
        assert retrained["metrics"]["r2"] > 0.7
    mixed = api.post("/v1/jobs", json={"model": name, "dataset": [base, dataset], "target": "trim"})
    assert mixed.json()["code"] == "invalid_prepare"


def test_retraining_inherits_the_steps_or_says_why_not(api, name, model_path):
    request = {"model": name, "target": "trim", "dataset": api.upload(generate_log(seed=4))}
    for changes in ({}, {"from": 1}):
        assert api.run_job(**request | changes)["metrics"]["prepare"]["kept"] == 298
    response = api.post("/v1/jobs", json=request | {"from": 1, "prepare": {"filter": "load > 0"}})
    assert response.json()["code"] == "differs_from_parent"
    request["dataset"] = api.upload(generate_log().drop("coolant"))
    assert "'prepare' from version 3" in api.post("/v1/jobs", json=request).json()["detail"]


def test_exports_read_raw_columns(api, name, job):
    path, rows = f"/v1/models/{job['model']}/versions/1", [ROW, ROW | {"spark": None}]
    predictions = api.predict(job["model"], rows)
    graph = api.get(f"{path}/weights", params={"format": "onnx"}).content
    assert_onnx_predictions(graph, rows, predictions)
    api.expect_success(
        api.post(f"/v1/models/{name}/import", content=api.get(f"{path}/export").content)
    )
    assert api.predict(name, rows) == predictions


def test_a_list_of_logs_is_searched_pruned_and_erased(each_api, name):
    api, logs = each_api, [generate_log(200, seed) for seed in (5, 6)]
    ids = [api.upload(logs[0]), api.upload(logs[1].select(reversed(logs[1].columns)))]
    request = {"model": name, "dataset": ids, **SPEC}
    search = api.run_job(**request, kind="search", budget={"trials": 1})
    assert search["metrics"]["prepare"]["removed_by_delay"] == 4, search
    assert (search["metrics"]["rows"], search["metrics"]["refitted"]) == (148, True)
    assert api.get(f"/v1/models/{name}/versions/1").json()["spec"]["datasets"] == ids
    pruned = api.run_job(kind="prune", model=name, params={"rounds": 2})
    assert pruned["metrics"]["prepare"]["rows"] == 400, pruned
    assert api.predict(pruned["model"], [ROW])[0]["values"]["trim"] == pytest.approx(5, abs=1)
    assert api.post("/v1/jobs", json=request | {"dataset": ids[:1] * 2}).status_code == 422
    assert api.post("/v1/jobs", json=request | {"dataset": [ids[0], "absent"]}).status_code == 404

    endless = {"hidden": [8], "epochs": 10**6, "patience": None}
    running = post_json(api, "/v1/jobs", request | {"kind": "cross_validate", "params": endless})
    assert api.delete(f"/v1/datasets/{ids[1]}").json()["code"] == "in_use"
    api.expect_success(api.post(f"/v1/jobs/{running['id']}/cancel"))
    api.wait_for_job(running["id"])
    api.expect_success(api.delete(f"/v1/datasets/{ids[1]}"))
    assert "prepare" not in api.get(f"/v1/jobs/{running['id']}").json()["request"]


def test_the_report_states_the_steps(api, job):
    response = api.get(f"/v1/models/{job['model']}/versions/1/report")
    assert "advance</td><td><code>spark - 10</code>" in response.text


def test_a_simulation_prepares_its_trace(api, name):
    window = {"lags": 1, "target_lags": True, "order": "time"}
    api.train(name, generate_log().with_row_index("time"), **SPEC, window=window, refit=False)
    rows = generate_log(40, seed=7).with_row_index("time").to_dicts()
    result = post_json(api, f"/v1/models/{name}/simulate", {"rows": rows})
    is_excluded = ["excluded_by_filter" in codes for codes in list_codes(result["predictions"])]
    assert (is_excluded, result["metrics"]["rows"]) == ([True] * 10 + [False] * 30, 37)
    assert [each["row"] for each in api.predict(name, rows[:3])] == [1, 2]
    scored = api.run_job(kind="score", model=name, dataset=api.upload(pl.DataFrame(rows)))
    assert scored["metrics"]["rows"] == 27
    learned = post_json(api, f"/v1/models/{name}/learn", {"rows": rows})
    assert [each["row"] for each in learned["predictions"]] == list(range(11, 38))


def test_rules_name_a_derived_column_and_read_raw_rows(api, name):
    derive = {"advance": "spark - 10", "knock": "CASE WHEN spark > 24 THEN 'yes' ELSE 'no' END"}
    spec = {"target": "knock", "features": ["advance"], "prepare": {"derive": derive}}
    api.train(name, generate_log(200), **spec, params=PARAMS, audit=["mode"])
    model = api.run_job(kind="rules", model=name)["model"]
    rules = api.get(f"/v1/models/{model}/versions/1/rules").json()
    assert rules["derive"] == {"advance": "spark - 10"}
    assert rules["rules"][0]["conditions"][0]["value"] == pytest.approx(14, abs=1)
    assert [each["label"] for each in api.predict(model, [ROW, {"spark": 28}])] == ["no", "yes"]
