import numpy as np
import pytest

from neurode.algorithms.base import PredictOptions
from neurode.data.binding import bind_frame, bind_table, invert_differencing, restore_request_order
from neurode.errors import InvalidInput
from tests.training.tables import build_table, fit_model, get_feature_names, plan_training

TIME = np.arange(600)
PEDAL, SHOCKS = np.random.default_rng(0).normal(size=(2, 600))
PRICE = 100 + np.cumsum(0.3 + SHOCKS)
ENGINE = build_table(t=TIME, pedal=PEDAL, y=np.roll(PEDAL, 2))


def predict_frame(model, frame):
    rows = bind_frame(model.schema, frame, targets=False)
    return restore_request_order(model.schema, rows, model.predict(rows, PredictOptions()))


def test_window_learns_delayed_effect_without_target_lags():
    trained = fit_model(ENGINE, window={"order": "t", "lags": 3})
    assert trained.metrics["r2"] > 0.95 > 0.1 > fit_model(ENGINE).metrics["r2"]
    assert trained.metrics["same_as_last_time"]["rmse"] > 1
    assert [column.name for column in trained.model.schema.get_columns(False)] == ["pedal", "t"]


def test_each_full_window_is_predicted_in_request_order():
    model = fit_model(ENGINE, window={"order": "t", "lags": 3}).model
    recent = ENGINE.frame.drop("y").tail(5)
    forwards, backwards = predict_frame(model, recent), predict_frame(model, recent.reverse())
    assert [prediction["row"] for prediction in forwards + backwards] == [3, 4, 0, 1]
    assert forwards[1]["values"] == backwards[0]["values"]
    with pytest.raises(InvalidInput, match="needs 4 consecutive rows of a series, and there are 3"):
        predict_frame(model, recent.tail(3))


@pytest.mark.parametrize("horizon", [0, 1, 5])
def test_inputs_contain_no_future_values(horizon):
    window = {"lags": [1, 4], "horizon": horizon, "target_lags": True}
    schema = plan_training(build_table(pedal=PEDAL, y=PRICE), window=window).data.schema
    # With no horizon, the row's own target is the future too.
    changed = build_table(pedal=PEDAL + (TIME > 300), y=PRICE + (300 - (horizon == 0) < TIME))
    before, after = (
        bind_table(schema, rows, targets=True)
        for rows in (build_table(pedal=PEDAL, y=PRICE), changed)
    )
    past = before.source_indices <= 300
    np.testing.assert_array_equal(before.features[past], after.features[past])
    np.testing.assert_array_equal(before.previous_targets[past], after.previous_targets[past])
    assert (before.features[~past] != after.features[~past]).any()
    targets = invert_differencing(schema, before, before.targets)
    np.testing.assert_allclose(targets[:, 0], PRICE[before.source_indices + horizon])


def test_validation_windows_are_later_and_do_not_overlap_training():
    data = plan_training(ENGINE, window={"order": "t", "lags": 3, "horizon": 2}).data
    assert data.train.source_indices.max() + 2 < data.validation.source_indices.min() - 3


def test_nonstationary_series_is_forecast_from_differences():
    prices = build_table(open=PRICE - SHOCKS, y=PRICE)
    trained = fit_model(prices, window={"lags": 2, "horizon": 1})
    assert trained.metrics["rmse"] < 1.1 * trained.metrics["same_as_last_time"]["rmse"]
    (prediction,) = predict_frame(trained.model, prices.frame.tail(3) + 1000)
    assert prediction["values"]["y"] == pytest.approx(PRICE[-1] + 1000, abs=3)


def test_stationary_targets_are_lagged_only_on_request():
    assert get_feature_names(plan_training(ENGINE, window={"order": "t", "horizon": 1})) == [
        "pedal"
    ]
    with_target_lags = plan_training(
        ENGINE, window={"order": "t", "horizon": 1, "target_lags": True}
    )
    assert get_feature_names(with_target_lags) == ["pedal", "y"]


def test_unlabeled_row_still_counts_as_lag():
    rows = build_table(pedal=TIME / 2, y=np.where(TIME % 7, PEDAL, np.nan))
    train = plan_training(rows, window={"lags": 1}).data.train
    assert set(train.features[:, 0] - train.features[:, 1]) == {0.5}
    assert not np.isnan(train.targets).any()


def test_a_loggers_repeated_timestamps_keep_their_row_order():
    repeated, distinct = (
        plan_training(build_table(t=times, pedal=PEDAL, y=PRICE), window={"order": "t"}).data.train
        for times in (TIME // 2, TIME)
    )
    np.testing.assert_array_equal(repeated.features[:100], distinct.features[:100])


@pytest.mark.parametrize(
    "columns", [{"t": TIME % (len(TIME) // 2)}, {"t": TIME // 2, "run": TIME % 2}]
)
def test_series_that_share_their_timestamps_are_rejected(columns):
    with pytest.raises(InvalidInput, match=r"window\.series"):
        plan_training(build_table(**columns, pedal=PEDAL, y=PRICE), window={"order": "t"})


def test_windows_stay_within_series_and_split_at_one_time():
    runs = build_table(run=TIME % 3, t=TIME // 3, pedal=TIME % 3 * 1000 + TIME // 3, y=PEDAL)
    window = {"order": "t", "series": "run", "lags": 2, "horizon": 1}
    data = plan_training(runs, window=window).data
    train, held_out = data.train, data.validation
    assert set(np.diff(train.features).ravel()) == {-1}
    np.testing.assert_array_equal(train.targets[:, 0], PEDAL[train.source_indices + 3])
    assert (train.source_indices // 3).max() + 1 < (held_out.source_indices // 3).min() - 2
    assert set(held_out.source_indices % 3) == {0, 1, 2}
    with pytest.raises(InvalidInput, match="there are 2"):
        bind_frame(data.schema, runs.frame.tail(8), targets=False)
