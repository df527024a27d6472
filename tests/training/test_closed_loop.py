"""The closed-loop error equals that of a caller who sends back each prediction."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from neurode.data.binding import bind_table, invert_differencing
from tests.training.tables import build_table, fit_model

SETTING, NOISE = np.random.default_rng(0).normal(size=(2, 300))
RESPONSE = lfilter([1], [1, -0.8], SETTING + NOISE / 3)


def simulate_caller(model, table, rows):
    """Return the predictions for the windows that end at `rows`, each fed the earlier ones."""
    values, horizon = table.frame["y"].to_list(), model.schema.window.horizon
    for row in rows:
        frame = table.frame.with_columns(y=pl.Series(values))[row - 3 : row + 1]
        batch = bind_table(model.schema, replace(table, frame=frame), targets=False)
        outputs = invert_differencing(model.schema, batch, model.compute_outputs(batch))[0]
        classes = model.schema.classes
        values[row + horizon] = classes[outputs.argmax()] if classes else float(outputs[0])
    return np.array(values)[rows + horizon]


@pytest.mark.parametrize("horizon", [0, 2])
@pytest.mark.parametrize(
    "target", [RESPONSE, (SETTING + NOISE / 3).cumsum(), np.where(RESPONSE > 0, "on", "off")]
)
def test_closed_loop_error_is_reported(target, horizon):
    table = build_table(setting=SETTING, y=target)
    window = {"lags": [1, 3], "horizon": horizon, "target_lags": True}
    trained = fit_model(table, window=window, refit=False)
    rows = trained.held_out.source_indices
    predicted, actual = simulate_caller(trained.model, table, rows), target[rows + horizon]
    reported = trained.metrics["closed_loop"]
    if trained.model.schema.classes:
        assert reported["accuracy"] == pytest.approx(np.mean(predicted == actual))
    else:
        assert reported["rmse"] == pytest.approx(np.sqrt(np.mean((predicted - actual) ** 2)), 1e-4)
    assert "fed its own outputs" in trained.notes[-1]
