"""The exported graph of a window model predicts as the service does."""

import json

import numpy as np
import pytest
from scipy.signal import lfilter

from neurode.algorithms.base import PredictOptions
from neurode.analysis.export import to_onnx
from neurode.data.binding import restore_request_order
from neurode.data.row_decoder import RowDecoder
from tests.interop.onnx_runtime import assert_onnx_predictions, create_session
from tests.training.tables import build_table, fit_model

STEPS = np.arange(300)
LOAD, NOISE = lfilter([0.3], [1, -0.9], np.random.default_rng(0).normal(size=(2, 300)))
RESPONSE = lfilter([0.3], [1, -0.7], LOAD)
COLUMNS = {
    "time": STEPS / 10,
    "load": LOAD,
    "gear": np.where(NOISE > 0, "high", "low"),
    "coolant": np.where(STEPS % 3 == 1, np.sin(STEPS / 30), np.nan),
    "y": np.maximum(RESPONSE, 0),
    "wear": (LOAD + np.random.default_rng(1).normal(size=300)).cumsum() / 10,
    "state": np.where(RESPONSE > 0, "on", "off"),
}


def train_window_model(target, window, **spec):
    table = build_table(**COLUMNS)
    window = {"lags": [1, 2, 5], **window}
    features = ["load", "gear", "coolant"]
    trained = fit_model(table, target=target, features=features, window=window, refit=False, **spec)
    return trained.model, table.frame.head(40).to_dicts()


@pytest.mark.parametrize(
    ("target", "window", "spec"),
    [
        ("y", {}, {"params": {"epochs": 2}}),
        ("y", {"horizon": 3, "target_lags": False}, {"algorithm": "delta", "params": {}}),
        (["y", "wear"], {"target_lags": True}, {}),
        (["y", "wear"], {"target_lags": True, "horizon": 2, "lags": [2, 4]}, {}),
        ("state", {"target_lags": True}, {}),
    ],
    ids=str,
)
def test_window_models_match_with_gaps_in_the_history(target, window, spec):
    model, rows = train_window_model(target, window, **spec)
    features = {feature.name: feature for feature in model.schema.features}
    assert features["coolant"].spelling.forward_fill
    assert "wear" not in features or features["wear"].drifts
    rows[12] |= dict.fromkeys(["load", "gear"])
    for index in (20, 21, -1):
        rows[index] |= dict.fromkeys(model.schema.targets)
    batch = RowDecoder(model.schema).decode_rows(json.dumps(rows).encode(), targets=False)
    predictions = restore_request_order(model.schema, batch, model.predict(batch, PredictOptions()))
    if model.schema.window.target_lags:
        for each in predictions:
            if "values" in each:
                each["values"] = {f"{name}_": value for name, value in each["values"].items()}
    assert_onnx_predictions(to_onnx(model), rows, predictions)


def test_the_metadata_gives_the_row_count_of_one_prediction():
    session = create_session(to_onnx(train_window_model("y", {"target_lags": True})[0]))
    assert json.loads(session.get_modelmeta().custom_metadata_map["window"]) == {
        "rows": 6,
        "horizon": 0,
    }
    for row_count, output_count in [(6, 1), (5, 0)]:
        feed = {name: np.ones((row_count, 1), np.float32) for name in ("load", "coolant", "y")}
        [output] = session.run(None, feed | {"gear": np.full((row_count, 1), "low", object)})
        assert output.shape == (output_count, 1)
