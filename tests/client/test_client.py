import subprocess
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from neurode.client import Client, JobFailed
from neurode.errors import InvalidInput, NotFound
from tests.api.loans import FAST_PARAMS, LONG_RUNNING_PARAMS, generate_applicants, generate_loans
from tests.conftest import ADMIN_KEY

HEAVY_MODULES = {"numba", "numpy", "polars", "pandas", "fastapi", "sqlalchemy", "pydantic"}


def to_pandas(frame, index=None):
    return pd.DataFrame(frame.to_dict(as_series=False), index=index)


@pytest.mark.parametrize(
    ("module", "forbidden"), [("client", HEAVY_MODULES), ("cli", HEAVY_MODULES | {"httpx", "rich"})]
)
def test_import_loads_no_heavy_modules(server, module, forbidden):
    command = [sys.executable, "-c", f"import sys, neurode.{module}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, env=server.environment, text=True).split()
    assert f"neurode.{module}" in loaded
    assert not forbidden & set(loaded)


def test_every_input_type_matches_http_predictions(api, client, shared_model):
    rows = generate_loans(4, 9)
    expected = api.predict(shared_model, rows.to_dicts())
    version_fields = {"version": 1, "revision": 0}
    assert client.predict(shared_model, rows.to_dicts()) == [
        item | version_fields for item in expected
    ]
    assert client.predict(shared_model, rows.to_dicts()[0])["label"] == expected[0]["label"]
    from_polars = client.predict(shared_model, rows, keep=["age"])
    from_pandas = client.predict(shared_model, to_pandas(rows, ["d", "a", "a", "b"]), keep=["age"])
    assert isinstance(from_polars, pl.DataFrame)
    assert list(from_pandas.index) == ["d", "a", "a", "b"]
    for frame in (from_polars, from_pandas):
        assert list(frame["probability_yes"]) == [item["probabilities"]["yes"] for item in expected]
        assert list(frame["age"]) == list(rows["age"])


@pytest.fixture(scope="module")
def date_model(client):
    """Trained on a file with decimal commas, so that 1.125 sent as text would be 1125."""
    lines = [
        f"{date(2024, 1, 1) + timedelta(i)};{i % 7},25;{'ab'[i % 2]};{i + 9 * (i % 7)},5"
        for i in range(90)
    ]
    text = "\n".join(["when;size;kind;price", *lines])
    dataset = client.upload(pl.read_csv(text.encode(), separator=";"), decimal=",")
    return client.train("client-dated", dataset, target="price", params=FAST_PARAMS)["model"]


def test_dates_and_missing_values_of_every_library(api, client, date_model):
    complete_row = {"when": "2024-02-01T12:00:00", "size": 1.125, "kind": "a"}
    expected = [
        p["values"]["price"]
        for p in api.predict(date_model, [complete_row, dict.fromkeys(complete_row)])
    ]
    noon, zoned = datetime(2024, 2, 1, 12), pd.Timestamp("2024-02-01 13:00", tz="Europe/Paris")
    frames = [
        pd.DataFrame({"when": [noon, pd.NaT], "size": [1.125, np.nan], "kind": ["a", None]}),
        pd.DataFrame(
            {
                "when": [zoned, pd.NaT],
                "size": pd.array([1.125, pd.NA], "Float32"),
                "kind": pd.Categorical(["a", None]),
                "unread": [[1], {"a": 2}],
            }
        ),
        pd.DataFrame({"when": [noon, ""], "size": [Decimal("1.125"), None], "kind": ["a", np.nan]}),
        pl.DataFrame({"when": [noon, None], "size": [1.125, np.nan], "kind": ["a", None]}),
        pl.DataFrame({"when": [noon, None], "size": [Decimal("1.125"), None], "kind": ["a", None]}),
    ]
    for frame in frames:
        assert list(client.predict(date_model, frame)["predicted_price"]) == pytest.approx(expected)
    for when, missing_date in [
        (zoned, pd.NaT),
        (np.datetime64(noon, "ns"), np.datetime64("NaT", "ns")),
    ]:
        rows = [
            {"when": when, "size": np.float32(1.125), "kind": np.str_("a")},
            {"when": missing_date, "size": np.nan, "kind": pd.NA},
        ]
        assert [p["values"]["price"] for p in client.predict(date_model, rows)] == pytest.approx(
            expected
        )


@pytest.mark.parametrize("container", [list, pl.DataFrame, pd.DataFrame])
def test_infinity_is_rejected_not_treated_as_missing(client, shared_model, container):
    rows = [
        row | {"loan": loan}
        for row, loan in zip(generate_applicants(2), [1.5, np.inf], strict=True)
    ]
    with pytest.raises(InvalidInput) as raised:
        client.predict(shared_model, container(rows))
    assert raised.value.code == "bad_cells"
    assert [(cell.row, cell.column) for cell in raised.value.cells] == [(1, "loan")]


def test_intervals_and_explanations_become_columns(client, date_model):
    frame = pl.DataFrame({"when": [date(2024, 2, 1)], "size": [3], "kind": ["b"]})
    (row,) = client.predict(date_model, frame, explain=True, interval=0.8).to_dicts()
    assert row["low_price"] < row["predicted_price"] < row["high_price"]
    terms = [value for name, value in row.items() if name.startswith(("baseline", "contribution"))]
    assert len(terms) == 4
    assert sum(terms) == pytest.approx(row["predicted_price"], rel=1e-4)


def test_window_and_sequence_predictions_align_with_input_rows(client, name):
    series = pd.DataFrame({"t": range(80), "y": np.sin(np.arange(80) / 3)}, range(100, 180))
    window = {"order": "t", "lags": 3, "horizon": 1}
    client.train(name, series, target="y", window=window, params=FAST_PARAMS)
    predictions = client.predict(name, series.iloc[:9][::-1], keep=["t"])
    assert list(predictions.index) == list(predictions["t"] + 100) == [108, 107, 106, 105, 104, 103]

    steps = series.assign(run=[f"r{t // 4}" for t in range(80)], y=np.arange(80) // 4 % 2)
    fields = {"algorithm": "recurrent", "sequence": {"id": "run"}, "params": {"epochs": 1}}
    client.train(f"{name}-runs", steps, target="y", features=["t"], **fields)
    predictions = client.predict(f"{name}-runs", steps.iloc[:10], keep=["run"])
    assert predictions["run"].to_dict() == {100: "r0", 104: "r1", 108: "r2"}


def test_uploads_take_options(client, tmp_path):
    (tmp_path / "odd.csv").write_text("zip,when\n10,01/02/2024\n20,03/04/2024\n")
    dataset = client.upload(tmp_path / "odd.csv", date_order="dmy", types={"zip": "category"})
    assert dataset["name"] == "odd.csv"
    assert [column["type"] for column in dataset["columns"]] == ["category", "date"]


def test_rejected_job_deletes_its_uploads(client, name, tmp_path):
    generate_loans().write_csv(file := tmp_path / f"{name}.csv")
    with pytest.raises(InvalidInput, match="Did you mean 'repaid'"):
        client.train(name, file, target="repayd", test=file)
    assert file.name not in [dataset["name"] for dataset in client.datasets()]


def test_other_job_kinds(client, mutable_model, tmp_path):
    dataset, fields = (
        client.upload(generate_loans(100)),
        {"target": "repaid", "params": FAST_PARAMS},
    )
    assert (
        len(client.cross_validate(mutable_model, dataset, folds=2, **fields)["metrics"]["folds"])
        == 2
    )
    assert (
        len(client.search(mutable_model, dataset, budget={"trials": 1}, **fields)["leaderboard"])
        == 1
    )
    assert client.train(mutable_model, dataset, continue_from=1, **fields)["request"]["from"] == 1
    assert client.prune(mutable_model)["model"] == f"{mutable_model}-pruned"
    assert client.score(mutable_model, dataset, tmp_path / "out.csv")["metrics"]["rows"] == 100
    assert pl.read_csv(tmp_path / "out.csv").height == 100


def test_wait_timeout_does_not_cancel_job(client, name):
    job = client.submit(
        "train", name, generate_loans(), target="repaid", params=LONG_RUNNING_PARAMS, validation=0
    )
    try:
        with pytest.raises(TimeoutError, match=f"neurode jobs cancel {job['id']}"):
            client.wait(job, seconds=0.01)
    finally:
        assert client.cancel(job)["status"] == "cancelled"
    with pytest.raises(JobFailed) as raised:
        client.wait(job)
    assert (raised.value.code, raised.value.job["id"]) == ("cancelled", job["id"])


def test_default_version_is_the_served_version(api, client, mutable_model, tmp_path):
    client.promote(mutable_model, 1)
    assert not client.learn(mutable_model, to_pandas(generate_loans(20))).served
    assert client.freeze(mutable_model)["version"] == 2
    assert (
        client.weights(mutable_model)
        == client.weights(mutable_model, 1)
        != client.weights(mutable_model, 2)
    )
    with pytest.raises(NotFound):
        client.save_weights(mutable_model, tmp_path / "w.json", 9, format="json")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("model", ["", "..", "a/versions", "a?b", "a#b"])
def test_model_name_cannot_change_the_route(client, shared_model, model):
    with pytest.raises((InvalidInput, NotFound)):
        client.model(model.replace("a", shared_model, 1))


def test_predict_adapts_to_request_limit_and_needs_only_predict_scope(keyed_server, name):
    with Client(keyed_server.url, ADMIN_KEY) as admin:
        admin.train(name, generate_loans(), target="repaid", params=FAST_PARAMS)
        assert admin.predict(name, generate_loans(3000)).height == 3000
        with Client(keyed_server.url, admin.create_key("app", ["predict"])["key"]) as app:
            assert app.predict(name, generate_loans(5)).height == 5
