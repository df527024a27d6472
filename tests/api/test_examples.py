import io

import numpy as np
import polars as pl
import pytest

from examples import engine, mortgage
from neurode.client import Client
from tests.api.loans import assert_problem


def test_the_mortgage_example_goes_from_an_oversampled_tape_to_a_monitored_model(server, tmp_path):
    with Client(server.url) as client:
        result = mortgage.run_example(client, tmp_path)
        served_version = client.version(mortgage.MODEL)["version"]
    validation, approval, monitoring = (result[k] for k in ("validation", "approval", "monitoring"))
    population_rate = validation["population_default_rate"]
    assert validation["tape_default_rate"] > 5 * population_rate
    assert validation["mean_predicted_risk"] == pytest.approx(population_rate, rel=0.1)
    assert "'recoveries'" in validation["leakage_warnings"][0]
    assert 0.75 < validation["auc"] < 0.9

    assert served_version == approval["version"] < result["challenger"]
    assert approval["first_notice"] in [(code, message) for code, message, _ in mortgage.REASONS]
    assert "model risk committee" in (tmp_path / "mortgage-report.html").read_text()
    assert monitoring["drift"] == "stable" and min(monitoring["approval_ratios"].values()) > 0.9
    assert 0 < sum(month["unlabelled"] for month in monitoring["months"]) < 400
    assert (
        min(monitoring["swap_sets"].values()) > 0 and sum(monitoring["swap_sets"].values()) == 2000
    )
    assert monitoring["challenger_auc"]["difference"] > 0


@pytest.fixture(scope="module")
def engine_result(api):
    return engine.run_example(api)


def test_the_engine_example_gives_a_full_map_near_the_true_best(engine_result):
    assert engine_result["metrics"]["r2"] > 0.98
    spark = pl.read_csv(io.StringIO(engine_result["map"]))[:, 1:].to_numpy().T
    assert max(np.abs(np.diff(spark, axis=axis)).max() for axis in (0, 1)) <= 4 + 1e-9
    points = engine_result["solution"]["points"]
    assert points[4]["filled"]["spark"] == {"value": pytest.approx(spark[0, 4]), "source": "smooth"}
    assert "KENNFELD mixture 5 5" in engine_result["dcm"]

    speed, load = (each.ravel() for each in np.meshgrid(*engine.GRID.values(), indexing="ij"))
    mixture = np.array([(point["settings"] or {"mixture": 1})["mixture"] for point in points])
    weights = np.ravel(engine.CYCLE_SECONDS) / np.sum(engine.CYCLE_SECONDS)
    actual = engine.simulate_engine(speed, load, spark.ravel(), mixture)
    assert weights @ actual["NOx"] <= 3.5
    # For any price of NOx, the Lagrangian's minimum is a lower bound on the fuel.
    settings = np.meshgrid(np.linspace(0, 40, 81), np.linspace(0.9, 1.1, 41))
    grid = engine.simulate_engine(speed, load, *(each.reshape(-1, 1) for each in settings))
    bounds = [(grid["fuel"] + price * (grid["NOx"] - 3.5)).min(axis=0) for price in range(30)]
    assert weights @ actual["fuel"] < 1.01 * (bounds @ weights).max()


def test_the_engine_example_suggests_the_region_that_its_logs_lack(engine_result):
    points = pl.read_csv(io.StringIO(engine_result["suggestions"]))
    assert points.height == 8
    assert points.filter(pl.col("load") > 20 + 90 * pl.col("speed") / 2500).height >= 2


def test_a_map_agrees_with_predict(api, engine_result):
    points = [point for point in engine_result["solution"]["points"] if point["feasible"]]
    rows = [point["point"] | point["settings"] for point in points]
    for point, prediction in zip(points, api.predict("example-engine", rows), strict=True):
        assert prediction == {"values": pytest.approx(point["outputs"], rel=1e-5)}


def test_an_infeasible_map_names_the_limit(api, engine_result):
    request = engine.MAP | {"limits": {"NOx": {"max": -5}}}
    response = api.expect_success(api.post(f"{engine.MODEL}/optimize", json=request))
    assert response["feasible"] == 0
    assert response["points"][-1]["reason"]["limits"][0]["output"] == "NOx"
    assert not response["cycle"]["feasible"]
    invalid_request = engine.MAP | {"objective": {"minimize": "fuell"}}
    assert "'fuel'" in assert_problem(
        api.post(f"{engine.MODEL}/optimize", json=invalid_request), 422
    )


def simulate_drive(steps, seed):
    """`heat` depends on `load` with a lag of two steps."""
    generator = np.random.default_rng(seed)
    load = generator.uniform(0, 100, steps)
    heat = 300 + 2 * np.roll(load, 2) + generator.normal(0, 3, steps)
    gear = generator.choice(["low", "high"], steps)
    return pl.DataFrame({"step": range(steps), "load": load, "gear": gear, "heat": heat})


def test_a_windowed_model_over_http(api, name):
    params = {"hidden": [16], "epochs": 100}
    window = {"order": "step", "lags": 2}
    api.train(name, simulate_drive(1000, 0), target="heat", window=window, params=params)
    test_table = simulate_drive(202, 1)
    rows, heat = test_table.drop("heat").to_dicts(), test_table["heat"].to_numpy()[2:]

    predictions = api.predict(name, rows, interval=0.9)
    assert [prediction["row"] for prediction in predictions] == list(range(2, 202))
    predicted = np.array([prediction["values"]["heat"] for prediction in predictions])
    low, high = np.transpose([prediction["intervals"]["heat"] for prediction in predictions])
    assert np.abs(predicted - heat).mean() < 6
    assert 0.8 < np.mean((low <= heat) & (heat <= high)) < 0.98
    assert_problem(
        api.post(f"/v1/models/{name}/predict", json={"rows": rows[:2]}), 422, "too_few_rows"
    )

    unusual_rows = [row.copy() for row in rows[:12]]
    unusual_rows[3]["gear"], unusual_rows[11]["load"] = "reverse", 900
    newest_first = api.predict(name, unusual_rows[::-1])
    warned = {
        (11 - prediction["row"], warning["code"])
        for prediction in newest_first
        for warning in prediction.get("warnings", [])
    }
    assert warned == {(step, "unseen_category") for step in (3, 4, 5)} | {(11, "outside_range")}

    job = api.run_job(kind="score", model=name, dataset=api.upload(test_table), keep=["step"])
    assert job["metrics"]["mae"] == pytest.approx(np.abs(predicted - heat).mean(), rel=1e-4)
    assert job["metrics"]["mae"] < job["metrics"]["same_as_last_time"]["mae"] / 5
    result = pl.read_csv(api.get(f"/v1/jobs/{job['id']}/result").content).drop_nulls(
        "predicted_heat"
    )
    assert result["step"].to_list() == list(range(2, 202))
    assert result["predicted_heat"].to_numpy() == pytest.approx(predicted, rel=1e-5)
