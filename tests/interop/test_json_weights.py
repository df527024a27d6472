"""Predictions computed from the downloaded weights alone, as docs/interoperability.md describes."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from tests.api.loans import get_weights

ACTIVATIONS = {
    "identity": lambda logits: logits,
    "relu": lambda logits: np.maximum(logits, 0),
    "silu": lambda logits: logits / (1 + np.exp(-logits)),
    "tanh": np.tanh,
    "softmax": lambda logits: np.exp(logits) / np.exp(logits).sum(),
}


def encode_row(encoding, row):
    terms = [encoding[name] for name in ("column", "kind", "centre", "gain", "low", "high", "fill")]
    for column, kind, center, gain, low, high, fill in zip(*terms, strict=True):
        x = row[column]
        if x is None:
            yield fill
            continue
        if categories := encoding["categories"].get(column):
            x = categories.index(x) if x in categories else -1
        elif isinstance(x, str):
            x = (date.fromisoformat(x) - date(1970, 1, 1)).days
        z = np.clip((x - center) * gain, low, high)
        yield {
            "linear": z,
            "soft": 2 * np.arcsinh(z / 2),
            "equals": x == center,
            "missing": 0,
            "wave": np.sin((x - center) * gain),
            "weekday": x // 1 % 7 == center,
            "lookup": kind == "lookup" and encoding["table"][int(center + x)],
        }[kind]


def predict_from_weights(model, row):
    x, total = np.array([*encode_row(model["encoding"], row)], float), 0
    for member in model.get("members", [model]):
        values = x[: len(member["layers"][0]["weights"][0])]
        for layer in member["layers"]:
            logits = layer["weights"] @ values + layer["biases"]
            values = ACTIVATIONS[member["activation"]](logits)
        total += logits * member.get("shares", 1)
    y = ACTIVATIONS[model["output_activation"]](total)
    if model["output_coding"] == "values":
        bounded, curvature = np.minimum(y, model["output_knee"]), model["output_curvature"]
        slope = np.exp(curvature * bounded)
        y = (slope - 1) / curvature + slope * (y - bounded)
        y = model["output_centre"] + model["output_spread"] * y
        y = np.where(np.isin(model["outputs"], model["nonnegative"]), np.maximum(y, 0), y)
    return dict(zip(model["outputs"], y, strict=True))


@pytest.mark.parametrize(
    ("target", "params"),
    [
        ("grade", {"epochs": 3}),
        ("price", {"hidden": [4], "activation": "tanh", "epochs": 3, "link": "log"}),
    ],
)
def test_the_json_weights_give_the_services_predictions(api, name, target, params):
    random = np.random.default_rng(0)
    income = random.lognormal(10, 1, 200)
    frame = pl.DataFrame(
        {
            "income": pl.Series(income).set(pl.Series(income < 8000), None),
            "town": [f"town {i}" for i in random.integers(20, size=200)],
            "day": [
                str(date(2020, 1, 1) + timedelta(int(i))) for i in random.integers(800, size=200)
            ],
            target: np.where(income > 20_000, "high", "low") if target == "grade" else income / 7,
        }
    )
    api.train(name, frame, target=target, params=params, features=frame.columns[:3])
    model, rows = get_weights(api, name, 1), frame.head(12).to_dicts()
    rows += [rows[0] | {"town": "unseen", "income": None}, rows[1] | {"town": None, "income": 1e9}]
    for row, prediction in zip(rows, api.predict(name, rows), strict=True):
        expected = prediction.get("values") or prediction["probabilities"]
        assert predict_from_weights(model, row) == pytest.approx(expected, rel=1e-4, abs=1e-5)
