"""Derived features in an exported graph."""

import itertools
import json

import numpy as np

from neurode.algorithms.base import PredictOptions
from neurode.analysis.export import to_onnx
from neurode.data.prepare.decoder import create_decoder
from tests.interop.onnx_runtime import assert_onnx_predictions
from tests.support.expressions import EXPRESSIONS
from tests.training.tables import build_table, fit_model

PARAMS = {"hidden": [8], "epochs": 1}


def assert_export_matches(model, rows):
    decoded = create_decoder(model.schema).decode_rows(json.dumps(rows).encode(), targets=False)
    assert_onnx_predictions(to_onnx(model), rows, model.predict(decoded, PredictOptions()))


def test_every_operator_is_translated():
    numbers = [-3.0, 0.0, 2.0, 7.0, None]
    rows = list(itertools.product(numbers, numbers, ["D", "N", "it's", None]))
    a, b, gear = map(list, zip(*rows, strict=True))
    table = build_table(a=a, b=b, gear=gear, y=np.random.default_rng(0).normal(size=len(rows)))
    derive = {f"derived{index}": text for index, text in enumerate(EXPRESSIONS)}
    model = fit_model(table, prepare={"derive": derive}, params=PARAMS).model
    assert model.schema.inner.feature_names == ["a", "b", "gear", *derive]
    others = [{"a": 1.5, "b": -0.5, "gear": gear} for gear in ("R", "unheard of")]
    assert_export_matches(model, table.frame.drop("y").to_dicts() + others)


def test_a_window_derives_each_of_its_rows():
    x, y = np.random.default_rng(0).normal(size=(2, 100)).astype(np.float32).astype(float)
    spec = {"prepare": {"derive": {"square": "x * x"}}, "window": {"lags": 2}, "params": PARAMS}
    model = fit_model(build_table(x=x, y=y), forward_fill=["x"], **spec).model
    assert_export_matches(model, [{"x": value} for value in [*x[:3], None, *x[3:6]]])


def test_a_decimal_input_on_a_threshold_compares_as_in_the_service():
    x = np.tile([0.8, 0.7, 0.3, -14.7, 0.01, 0, 123456.7, 1 / 3], 8)
    derive = {f"above{index}": f"SIGN(x - {value})" for index, value in enumerate(x[:7])}
    derive["fraction"] = "FLOOR(x * 10) % 2"
    table = build_table(x=x, y=np.random.default_rng(0).normal(size=len(x)))
    model = fit_model(table, prepare={"derive": derive}, params=PARAMS).model
    assert_export_matches(model, [{"x": value} for value in x[:8].tolist()])
