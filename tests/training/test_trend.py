"""Trends over the date of the rows."""

from dataclasses import replace

import numpy as np
import pytest

from neurode.algorithms.registry import load_model, save_model
from neurode.algorithms.validation import CorruptModelError
from neurode.analysis.export import to_onnx
from neurode.data.binding import bind_table
from neurode.errors import InvalidInput
from tests.interop.onnx_runtime import assert_onnx_predictions
from tests.training.tables import SINGLE_NETWORK_PARAMS, build_table, fit_model, plan_training

DAY = np.arange(1460)
PRICE, NOISE = np.random.default_rng(0).normal(size=(2, 1460))
DATES = np.datetime_as_string(np.datetime64("2021-01-01") + DAY)
GROWTH = 1000 + 0.8 * DAY + 10 * NOISE
BY_DATE = {"by": "time", "column": "date"}


def split_years(**columns):
    """Return three years of rows, and the fourth."""
    table = build_table(date=DATES, **columns)
    return replace(table, frame=table.frame[:1095]), replace(table, frame=table.frame[1095:])


def compute_errors(model, table):
    rows = bind_table(model.schema, table, targets=True)
    return model.compute_outputs(rows) - rows.targets


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"split": BY_DATE},
        {"features": ["date"]},
        {"params": {"epochs": 5}},
        {"algorithm": "delta", "params": {}},
    ],
)
def test_steady_trend_continues(spec):
    past, future = split_years(y=GROWTH)
    trained = fit_model(past, **spec)
    rmse = np.sqrt(np.mean(compute_errors(trained.model, future) ** 2))
    assert rmse < 12 and rmse == pytest.approx(trained.metrics["rmse"], rel=0.2)
    assert "continues past the last row" in " ".join(trained.notes)


def test_trend_is_fitted_jointly_with_the_features():
    past, future = split_years(price=PRICE + DAY / 300, y=GROWTH - 30 * (PRICE + DAY / 300))
    assert (
        abs(compute_errors(fit_model(past, algorithm="delta", params={}).model, future).mean()) < 4
    )


def test_level_shift_holds_and_is_not_extrapolated():
    past, future = split_years(price=PRICE, y=PRICE + 10 * (DAY > 600) + NOISE)
    trained = fit_model(past)
    assert abs(compute_errors(trained.model, future).mean()) < 1
    assert "the last level holds" in " ".join(trained.notes)


def test_falling_trend_stops_at_zero():
    past, future = split_years(y=1200 - DAY + NOISE)
    model = fit_model(past).model
    assert model.compute_outputs(bind_table(model.schema, future, targets=False)).min() == 0


def test_trend_field_overrides_detection():
    past, _ = split_years(price=PRICE, y=GROWTH)
    assert plan_training(past, trend=False).data.schema.trend is None
    past, _ = split_years(price=PRICE, y=NOISE)
    assert plan_training(past).data.schema.feature_names == ["price"]
    assert plan_training(past, trend=True).data.schema.trend.column == "date"
    with pytest.raises(InvalidInput, match="'trend' needs"):
        plan_training(build_table(price=PRICE, y=NOISE), trend=True)


def test_trend_survives_storage_learning_warm_start_and_export():
    past, future = split_years(price=PRICE, y=GROWTH)
    parent = load_model(save_model(fit_model(past, split=BY_DATE).model))
    model = fit_model(past, parent=parent, split=BY_DATE, params={"epochs": 2}).model.copy()
    model.learn(bind_table(model.schema, future, targets=True))
    assert abs(compute_errors(model, future).mean()) < 5
    rows = [{"date": date, "price": 0.5} for date in ("2020-01-01", "2025-06-01", None)]
    table = build_table(**{name: [row[name] for row in rows] for name in rows[0]})
    outputs = model.compute_outputs(bind_table(model.schema, table, targets=False))
    assert_onnx_predictions(to_onnx(model), rows, model.format_predictions(outputs))


def test_malformed_stored_trend_is_rejected():
    params = SINGLE_NETWORK_PARAMS | {"epochs": 1}
    state = save_model(fit_model(split_years(y=GROWTH)[0], params=params).model)
    state["schema"]["trend"]["slopes"] = [[1.0]]
    with pytest.raises(CorruptModelError, match="trend"):
        load_model(state)
