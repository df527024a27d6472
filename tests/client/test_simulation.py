"""Simulation through the API, the client and the command line."""

import io

import numpy as np
import polars as pl
import pytest

from neurode.errors import NeurodeError
from tests.training.tables import SINGLE_NETWORK_PARAMS
from tests.training.test_closed_loop import RESPONSE, SETTING

LOG = pl.DataFrame({"run": np.repeat(["=a", "b"], 150), "setting": SETTING, "y": RESPONSE})


@pytest.fixture(scope="module")
def model(client):
    fields = {"target": "y", "params": SINGLE_NETWORK_PARAMS, "refit": False}
    window = {"lags": 2, "series": "run", "target_lags": True}
    return client.train("simulated", LOG, window=window, **fields)["model"]


def test_json_csv_and_the_command_agree(api, client, run_cli, model):
    result = client.simulate(model, LOG, keep=["y"])
    frame, metrics = result["predictions"], result["metrics"]
    errors = frame.filter(~pl.col("initial")).select(pl.col("predicted_y") - pl.col("y")).to_numpy()
    assert (metrics["rows"], metrics["traces"]["b"]["rows"]) == (296, 148)
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert metrics["r2"] > 0.7

    headers = {"content-type": "text/csv"}
    url = f"/v1/models/{model}/simulate?format=csv"
    response = api.post(url, content=LOG.write_csv(), headers=headers)
    assert response.headers["content-type"].startswith("text/csv")
    from_api = pl.read_csv(io.BytesIO(response.content))
    assert from_api.columns == ["run", "y", "row", "predicted_y", "initial", "warnings"]
    assert from_api["run"][0] == "'=a"
    LOG.write_csv("log.csv")
    assert f"{metrics['rmse']:.4g}" in run_cli(f"simulate {model} log.csv --out out.csv").output
    for other in (from_api, pl.read_csv("out.csv")):
        assert other["predicted_y"].to_numpy() == pytest.approx(frame["predicted_y"].to_numpy())


def test_rows_need_only_the_inputs(client, model):
    rows = [{"setting": setting, "lap": lap} for lap in (1, 2) for setting in (0.0, 0.5, 99.0)]
    result = client.simulate(model, rows, group="lap")
    values = [each["values"]["y"] for each in result["predictions"]]
    assert (values[:3], result["metrics"]) == (values[3:], None)
    assert values[1] > values[0]
    assert result["predictions"][2]["warnings"][0]["column"] == "setting"


def test_a_prepared_model_takes_the_raw_log(client, name):
    rows = pl.DataFrame({"a": SETTING + 5, "b": np.full(300, 5.0), "raw": np.roll(RESPONSE, 1)})
    log = rows[np.arange(600) // 2].with_columns(time=np.arange(600) / 2, coolant=np.arange(600))
    prepare = {
        "resample": {"column": "time", "seconds": 1},
        "derive": {"setting": "a - b", "y": "2 * raw"},
        "delay": {"raw": 1},
        "filter": "coolant > 20",
    }
    fields = {"target": "y", "features": ["setting"], "params": SINGLE_NETWORK_PARAMS}
    client.train(name, log, prepare=prepare, window={"lags": 2, "target_lags": True}, **fields)
    result = client.simulate(name, log)
    frame = result["predictions"]
    assert frame["row"].to_list() == list(range(1, 600, 2))
    assert frame["predicted_y"][:2].to_list() == pytest.approx(2 * RESPONSE[:2])
    assert result["metrics"]["r2"] > 0.7
    assert "filter" in frame["warnings"][0]
    assert client.simulate(name, log.select("time", "a", "b"))["metrics"] is None


def test_invalid_requests_name_the_cause(client, model, shared_model):
    for name, rows, group, message in [
        (shared_model, LOG, None, "needs a window model"),
        (model, LOG.drop("setting"), None, "'setting'"),
        (model, LOG, "lap", "'lap'"),
        (model, [{"setting": "high"}], None, "'high'"),
        (model, [], None, "no rows"),
    ]:
        with pytest.raises(NeurodeError, match=message):
            client.simulate(name, rows, group=group)
