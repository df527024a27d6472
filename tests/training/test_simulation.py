"""A simulation equals what a caller gets who sends back each prediction."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from neurode.data.schema import Window
from neurode.errors import InvalidInput, TooLarge
from neurode.training.simulation import simulate_traces
from tests.training.tables import build_table, fit_model
from tests.training.test_closed_loop import NOISE, RESPONSE, SETTING, simulate_caller

WINDOW = {"lags": [1, 3], "target_lags": True}


@pytest.fixture(scope="module")
def model():
    table, params = build_table(setting=SETTING, y=RESPONSE), {"hidden": [], "learning_rate": 0.01}
    return fit_model(table, window=WINDOW, params=params, refit=False).model


def simulate_columns(model, ordering=None, **columns):
    table = replace(build_table(x=[1.0, 2.0]), frame=pl.DataFrame(columns, nan_to_null=True))
    return simulate_traces(model, table, ordering or Window())


@pytest.mark.parametrize("horizon", [0, 2])
@pytest.mark.parametrize(
    "target",
    [
        RESPONSE,
        (SETTING + NOISE / 3).cumsum(),
        np.where(RESPONSE > 0, "on", "off"),
        1 * (RESPONSE > 0),
    ],
)
def test_only_the_first_measured_rows_are_read(target, horizon):
    table = build_table(setting=SETTING, y=target)
    model = fit_model(table, window=WINDOW | {"horizon": horizon}, refit=False).model
    table, start = replace(table, frame=table.frame.head(25)), 3 + horizon
    simulation = simulate_traces(model, table, Window())
    outputs, classes = simulation.outputs, np.array(model.schema.classes)
    values = classes[outputs.argmax(axis=1)].astype(target.dtype) if len(classes) else outputs[:, 0]
    assert simulation.is_initial[:, 0].tolist() == [True] * start + [False] * (25 - start)
    assert (values[:start] == target[:start]).all()
    if target.dtype.kind != "i":
        expected = simulate_caller(model, table, np.arange(3, 25 - horizon))
        assert values[start:].tolist() == pytest.approx(expected.tolist(), abs=1e-5)
    metrics = simulation.compute_metrics(model.schema, np.arange(25))
    assert metrics["rows"] == 25 - start
    if len(classes):
        assert metrics["accuracy"] == pytest.approx(np.mean((values == target[:25])[start:]))


def test_an_unmeasured_target_starts_at_its_steady_state(model):
    simulation = simulate_columns(model, setting=np.repeat([0.4, -0.4], 40), y=np.full(80, np.nan))
    assert simulation.outputs[:40] == pytest.approx(simulation.outputs[0, 0], abs=1e-4)
    assert simulation.outputs[[0, -1], 0] == pytest.approx([2, -2], abs=0.5)
    assert simulation.compute_metrics(model.schema, np.arange(80)) is None
    assert "steady state" in simulation.notes[0]


def test_shuffled_traces_equal_each_trace_alone(model):
    runs, steps = np.repeat(["a", "b", "c"], [30, 2, 10]), np.arange(42)
    measured = np.where(runs == "c", np.nan, RESPONSE[:42])
    alone = [
        simulate_columns(model, setting=SETTING[:42][runs == run], y=measured[runs == run]).outputs
        for run in "abc"
    ]
    order = np.random.default_rng(0).permutation(42)
    columns = {"setting": SETTING[:42], "y": measured, "run": runs, "step": steps}
    shuffled = {name: values[order] for name, values in columns.items()}
    together = simulate_columns(model, Window(order="step", series="run"), **shuffled)
    assert together.outputs == pytest.approx(np.vstack(alone)[order])


def test_a_model_without_target_lags_predicts_every_row():
    table = build_table(setting=SETTING, y=RESPONSE)
    trained = fit_model(table, window={"lags": 5}, refit=False)
    simulation = simulate_traces(trained.model, table, Window())
    assert not simulation.is_initial.any()
    held_out = simulation.outputs[trained.held_out.source_indices]
    assert held_out == pytest.approx(trained.held_out_outputs)


def test_other_models_and_too_many_rows_are_refused(model):
    table = build_table(setting=SETTING, y=RESPONSE)
    with pytest.raises(InvalidInput, match="reads one row at a time"):
        simulate_traces(fit_model(table).model, table, Window())
    columns = {"setting": np.zeros(1000), "y": np.full(1000, np.nan), "run": np.arange(1000)}
    with pytest.raises(TooLarge, match="504,000 rows, with each trace's warm-up"):
        simulate_columns(model, Window(series="run"), **columns)
