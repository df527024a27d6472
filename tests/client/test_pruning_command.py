"""Pruning the default model through the command line."""

import json

import numpy as np
import polars as pl

from tests.interop.onnx_runtime import assert_onnx_predictions


def generate_rows(row_count, seed):
    x, z, noise = np.random.default_rng(seed).uniform(-1, 1, size=(3, row_count))
    return pl.DataFrame({"x": x, "z": z, "y": 5 + x * z - x / 4 + noise / 10})


def test_the_default_model_becomes_one_network_with_its_guarantees(run_cli, client, name, tmp_path):
    fields = {"target": "y", "params": {"epochs": 10}, "monotone": {"x": "increasing"}}
    client.train(name, generate_rows(200, 0), **fields)
    output = run_cli(f"prune {name} --max-weights 250 --into {name}-small").stdout
    version = client.version(f"{name}-small")
    report = version["metrics"]["pruning"]
    assert f"The error is {report['error_ratio']:.2f} times" in output
    assert (version["metrics"]["measured_on"], version["metrics"]["rows"]) == ("validation", 40)
    assert report["after"]["weights"] <= 250 < report["before"]["weights"]

    rows = [{"x": x, "z": -0.9} for x in np.linspace(-1, 1, 20)]
    predictions = client.predict(f"{name}-small", rows, interval=0.8, explain=True)
    assert np.diff([each["values"]["y"] for each in predictions]).min() >= -1e-6
    assert all({"intervals", "contributions"} <= each.keys() for each in predictions)
    graph = client.save_weights(f"{name}-small", tmp_path / "small.onnx", format="onnx")
    assert_onnx_predictions(graph.read_bytes(), rows, predictions)

    generate_rows(70, 1).write_csv("test.csv")
    metrics = json.loads(run_cli(f"prune {name} --test test.csv --json").stdout)["metrics"]
    assert (metrics["measured_on"], metrics["pruning"]["source_metrics"]["rows"]) == ("test", 70)
    assert "refitted" not in metrics
