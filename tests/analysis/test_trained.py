"""The analyses, on trained models instead of closed-form ones."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from neurode.analysis.explain import Explainer
from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.analysis.summary import Summary
from neurode.data.binding import invert_differencing
from neurode.data.io import infer_table_from_frame
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

SMALL = {"hidden": [16], "epochs": 60, "learning_rate": 0.01}


def train_and_summarize(**spec):
    rng = np.random.default_rng(0)
    x, kind = rng.random(400), rng.choice(["petrol", "gas"], 400)
    frame = pl.DataFrame(
        {
            "x": x,
            "kind": kind,
            "day": [date(2020, 1, 1) + timedelta(int(n)) for n in rng.integers(300, size=400)],
            "y": (x - np.where(kind == "gas", 0.7, 0.3)) ** 2,
            "price": 100 + rng.normal(size=400).cumsum(),
            "label": np.where(x > 0.7, "bad", "good"),
        }
    )
    result = train_on_table(
        infer_table_from_frame(frame), TrainSpec(features=["x", "kind", "day"], **spec)
    )
    return result, Summary.fit(result.model, result.train, result.held_out, result.held_out_outputs)


@pytest.mark.parametrize(
    "spec",
    [
        {"target": "label", "algorithm": "perceptron"},
        {"target": "label", "params": SMALL},
        {"target": "price", "params": SMALL, "window": {"horizon": 1, "target_lags": True}},
    ],
)
def test_contributions_sum_to_prediction(spec):
    result, summary = train_and_summarize(**spec)
    rows = result.train.take(np.arange(5))
    predictions = invert_differencing(
        result.model.schema, rows, result.model.compute_outputs(rows)
    )[:, 0]
    explanations = Explainer(result.model, summary).explain(rows)
    totals = [item["baseline"] + sum(item["contributions"].values()) for item in explanations]
    assert totals == pytest.approx(predictions, abs=1e-5)
    drift = summary.drift.build_report(
        summary.drift.compute_histograms(rows.features, result.model.compute_outputs(rows))
    )
    json.dumps([summary.metrics, drift], allow_nan=False)


def test_operating_points_accept_categories_and_dates():
    result, summary = train_and_summarize(target="y", params=SMALL, split={"by": "random"})
    request = OptimizeRequest(
        grid={"kind": ["petrol", "gas", "steam"], "day": ["2020-06-01"]},
        bounds={"x": (0, 1)},
        objective={"minimize": "y"},
    )
    petrol, gas, steam = optimize_inputs(result.model, summary, request).points
    assert [petrol.settings["x"], gas.settings["x"]] == pytest.approx([0.3, 0.7], abs=0.12)
    assert steam.reason.code == "outside_data"
