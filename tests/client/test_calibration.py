"""Optimisation and suggestions, through the API, the client and the command line."""

import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from neurode.errors import InvalidInput

MODEL = "client-engine"
MAP = {
    "grid": {"speed": [2000, 3000, 4000], "load": [30, 70]},
    "bounds": {"spark": [5, 35]},
    "objective": {"minimize": "fuel"},
}


@pytest.fixture(scope="module", autouse=True)
def train_engine(client):
    speed, load, spark = np.random.default_rng(0).uniform([1e3, 10, 0], [5e3, 100, 40], (300, 3)).T
    table = pl.DataFrame({"speed": speed, "load": load, "spark": spark})
    table = table.with_columns(fuel=(spark - speed / 150) ** 2 / 10, NOx=spark + load / 10)
    client.train(MODEL, table, target=["fuel", "NOx"], params={"hidden": [16], "epochs": 80})


def read_matrix(text):
    return pl.read_csv(io.StringIO(text))[:, 1:].to_numpy()


def test_every_format_has_the_same_map(client, run_cli):
    request = MAP | {"cycle": {"weights": [3, 1, 2, 1, 1, 1], "limits": {"NOx": {"max": 20}}}}
    result = client.optimize(MODEL, **request)
    assert 19.8 < result["cycle"]["intervals"]["NOx"][1] <= 20
    expected = np.reshape([point["settings"]["spark"] for point in result["points"]], (3, 2)).T
    Path("request.json").write_text(json.dumps(request))
    matrix = run_cli(f"optimize {MODEL} request.json --setting spark").stdout
    assert read_matrix(matrix) == pytest.approx(expected, abs=1e-4)
    run_cli(f"optimize {MODEL} request.json --format dcm --label KFZW -o map.dcm")
    lines = Path("map.dcm").read_text().splitlines()
    assert "KENNFELD KFZW 3 2" in lines
    values = [[*map(float, line.split()[1:])] for line in lines if "WERT" in line]
    assert values == read_matrix(matrix).tolist()


def test_map_of_an_output_matches_predict(client):
    matrix = client.optimize(MODEL, format="map", output="NOx", grid=MAP["grid"] | {"spark": [20]})
    prediction = client.predict(MODEL, {"speed": 4000, "load": 30, "spark": 20})
    assert read_matrix(matrix)[0, 2] == pytest.approx(prediction["values"]["NOx"], rel=1e-5)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"format": "map", "cycle": {"limits": {"NOx": {"max": -9}}}}, "mean of NOx.*the best is"),
        ({"format": "map", "setting": "sprak"}, "Did you mean 'spark'"),
        ({"format": "map", "setting": "NOx"}, "Name it in 'output'"),
        ({"format": "map", "setting": "spark", "output": "NOx"}, "takes one 'setting'"),
        ({"format": "dcm", "label": "a\nEND"}, "label"),
        ({"setting": "spark"}, "need format=map"),
        (
            {"format": "csv", "pareto": {"minimize": "NOx"}, "limits": {"NOx": {"max": -9}}},
            "no front.*the best is",
        ),
    ],
)
def test_invalid_export_is_refused(client, fields, expected):
    with pytest.raises(InvalidInput, match=expected):
        client.optimize(MODEL, **MAP, **fields)


def test_suggestions_are_the_same_from_the_client_and_the_command(client, run_cli):
    fields = {"bounds": {"spark": [5, 35]}, "fixed": {"load": 50}, "limits": {"NOx": {"max": 25}}}
    points = client.suggest(MODEL, 5, **fields)["points"]
    assert all(each["values"]["NOx"] <= 25 for each in client.predict(MODEL, points))
    options = "--count 5 --bounds spark=5:35 --fixed load=50 --limit NOx=:25"
    table = pl.read_csv(run_cli(f"suggest {MODEL} {options}").stdout_bytes)
    assert table.select("speed", "load", "spark").to_dicts() == points
    assert "spark=LOW:HIGH" in run_cli(f"suggest {MODEL} --count 5 --bounds spark=5", 2).output


def test_the_commands_print_what_a_file_cannot_hold(run_cli):
    request = MAP | {"grid": {"speed": [2000, 4000, 9000], "load": [30, 70]}}
    request |= {"base_map": {"spark": 0}, "max_step": {"spark": 1}}
    Path("request.json").write_text(json.dumps(request))
    notes = run_cli(f"optimize {MODEL} request.json --setting spark -o map.csv").stderr
    assert "2 of 6 points have no solution (2 outside_data)" in notes
    assert "'spark' exceeds 'max_step'" in notes
    notes = run_cli(f"suggest {MODEL} --count 3 --bounds spark=60:70").stderr
    assert "3 of the points are outside the training data" in notes
