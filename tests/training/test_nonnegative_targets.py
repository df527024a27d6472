"""Targets that are never negative: the floor at 0, and the log link."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from neurode.algorithms.mlp.link import OutputLink
from neurode.algorithms.registry import load_model, save_model
from neurode.algorithms.validation import CorruptModelError
from neurode.analysis.export import to_onnx
from neurode.analysis.optimize import OptimizeRequest, optimize_inputs
from neurode.analysis.summary import Summary
from neurode.data.batch import Batch
from neurode.data.binding import invert_differencing
from neurode.errors import InvalidInput
from neurode.learning.reference import Reference
from neurode.learning.state import OnlineState, Update
from tests.interop.onnx_runtime import assert_onnx_predictions
from tests.training.tables import build_table, fit_model, plan_training

ROW_COUNT = 600
RNG = np.random.default_rng(0)
X, Z, NOISE = RNG.normal(size=(3, ROW_COUNT))
LOSS = (X + NOISE / 2 > 0.8) * 100 * np.exp(Z / 3)
TABLE = build_table(x=X, z=Z, y=LOSS, trim=Z + NOISE / 10, run=np.arange(ROW_COUNT) // 5)
FAR_ROWS = Batch(RNG.normal(0, 8, (200, 2)))
PLAIN = {"hidden": [16], "epochs": 40, "learning_rate": 0.005}
JOBS = {
    "ensemble": {"params": {"epochs": 20, "link": "identity"}},
    "log ensemble": {"params": {"epochs": 20, "link": "log"}, "monotone": {"x": "increasing"}},
    "plain": {"params": PLAIN},
    "log plain": {"params": PLAIN | {"link": {"y": "log"}}},
    "delta": {"algorithm": "delta", "params": {}},
    "recurrent": {
        "algorithm": "recurrent",
        "params": {"units": 16, "epochs": 20, "ensemble": False, "learning_rate": 0.02},
        "sequence": {"id": "run", "per": "step"},
    },
}


@cache
def train_job(name):
    result = fit_model(TABLE, target=["y", "trim"], features=["x", "z"], **JOBS[name])
    return result, Summary.fit(result.model, result.train, result.held_out, result.held_out_outputs)


@pytest.mark.parametrize("name", JOBS)
def test_a_zero_inflated_target_is_unbiased_and_never_negative(name):
    result, _ = train_job(name)
    model, train = result.model.copy(), result.train
    assert model.schema.nonnegative == ["y"]
    has_note = any("'y'" in note and "'nonnegative' to false" in note for note in result.notes)
    assert has_note == (name != "log plain")
    mean = model.compute_outputs(train)[:, 0].mean()
    assert mean == pytest.approx(train.targets[:, 0].mean(), rel=0.08)
    far = replace(FAR_ROWS, sequence_offsets=np.arange(0, 201, 5) if name == "recurrent" else None)
    for _ in range(2):
        lowest_loss, lowest_trim = model.compute_outputs(far).min(axis=0)
        assert lowest_loss >= 0 > lowest_trim
        assert model.learn(train)[:, 0].min() >= 0
    assert result.held_out_outputs[:, 0].min() >= 0


@pytest.mark.parametrize("name", ["ensemble", "log ensemble", "delta"])
def test_onnx_and_a_stored_copy_agree(name):
    model = train_job(name)[0].model
    features = np.vstack([np.column_stack([X, Z])[:30], [[-6, 0], [6, 3]]]).astype(np.float32)
    outputs = load_model(save_model(model)).compute_outputs(Batch(features.astype(np.float64)))
    rows = [{"x": x, "z": z} for x, z in features.tolist()]
    assert_onnx_predictions(to_onnx(model), rows, model.format_predictions(outputs))


def test_fine_tuning_keeps_the_mean_of_rare_large_losses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    loss = (rng.random(3000) < 0.06) * rng.lognormal(5, 0.7, 3000)
    result = fit_model(build_table(x=x, y=loss), params=PLAIN | {"epochs": 5})
    model, rows, means = result.model, result.train, []
    for _ in range(10):
        model.fine_tune(rows.take(rng.permutation(len(rows))), rng)
        means.append(model.compute_outputs(rows).mean())
    assert np.mean(means) == pytest.approx(rows.targets.mean(), rel=0.15)


def test_an_optimum_is_not_negative():
    result, summary = train_job("delta")
    request = OptimizeRequest(grid={"z": [0]}, bounds={"x": (-2, 2)}, objective={"minimize": "y"})
    (point,) = optimize_inputs(result.model, summary, request).points
    assert point.outputs["y"] == 0


def test_a_log_link_is_monotone_and_extrapolates_linearly():
    model = train_job("log ensemble")[0].model
    xs = np.linspace(-50, 50, 501)
    losses = model.compute_outputs(Batch(np.column_stack([xs, np.zeros(501)])))[:, 0]
    assert np.diff(losses).min() >= -1e-4
    assert LOSS.mean() < losses[-1] < 20 * LOSS.max()


def test_the_link_is_selected_for_each_target():
    x, z = np.tanh([X, Z])
    targets = {"product": np.exp(2 * x - z), "sum": 3 * np.abs(x) + np.abs(z)}
    result = fit_model(build_table(x=x, z=z, **targets), target=[*targets], params={"epochs": 2})
    assert [note for note in result.notes if "log link for 'product':" in note]


def test_a_link_loss_has_the_residual_as_its_gradient():
    link = OutputLink.create(np.array([-1, -1, -np.inf]), np.array([1.0, 0, 0]), np.ones(3))
    logits, targets = RNG.normal(0, 2, (2, 50, 3))
    above, below = (link.compute_losses(logits + step, targets) for step in (1e-5, -1e-5))
    residuals = link.compute_means(logits) - targets
    np.testing.assert_allclose((above - below) / 2e-5, 2 * residuals, atol=1e-4)


def test_a_forecast_of_differences_is_not_negative():
    stock = np.maximum(np.tile(np.arange(15.0, -5, -1), 10), 0)
    job = {"algorithm": "delta", "params": {}, "window": {"horizon": 1, "lags": 1}}
    result = fit_model(build_table(y=stock), task="regression", **job)
    falling = Batch(np.array([[0.5, 400], [0.5, -400]]), previous_targets=np.full((2, 1), 0.5))
    outputs = result.model.compute_outputs(falling)
    assert invert_differencing(result.model.schema, falling, outputs).min() == 0


@pytest.mark.parametrize(
    ("row_count", "job", "expected"),
    [
        (100, {}, ["y"]),
        (100, {"nonnegative": False}, []),
        (100, {"nonnegative": True}, ["y", "trim"]),
        (100, {"nonnegative": ["trim"]}, ["trim"]),
        (10, {}, []),
        (100, {"algorithm": "delta", "params": {"initial_weights": [0, 0], "shuffle": False}}, []),
    ],
)
def test_the_floor_needs_evidence_and_the_field_overrides_it(row_count, job, expected):
    table = replace(TABLE, frame=TABLE.frame.head(row_count))
    plan = plan_training(table, target=["y", "trim"], features=["x"], **job)
    assert plan.data.schema.nonnegative == expected


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"nonnegative": ["x"]}, "must list targets, got 'x'"),
        ({"params": {"link": {"trim": "log"}}}, "needs a non-negative target"),
        ({"params": {"link": {"loss": "log"}}}, "'loss', which is not a target"),
        ({"params": {"link": "log", "output_coding": "hill"}}, "needs output_coding 'value'"),
    ],
)
def test_an_unsuitable_field_is_refused(job, message):
    with pytest.raises(InvalidInput, match=message):
        fit_model(TABLE, target=["y", "trim"], features=["x"], **job)


def test_negative_values_that_contradict_a_floor_are_refused():
    result, summary = train_job("plain")
    with pytest.raises(InvalidInput, match="contradict for 'y'"):
        fit_model(build_table(x=X, z=Z, y=X, trim=Z), parent=result.model, target=["y", "trim"])
    state = OnlineState(Reference(result.model, summary), result.model)
    assert state.apply(Update(Batch(np.zeros((1, 2)), np.array([[-1.0, 0]])))).state.revision == 1
    with pytest.raises(InvalidInput, match='"nonnegative": false'):
        state.apply(Update(Batch(np.zeros((1, 2)), np.array([[-300.0, 0]]))))


@pytest.mark.parametrize("parameters", [np.ones((3, 1)), np.full((3, 2), 100), np.ones((2, 2))])
def test_a_corrupt_link_is_detected(parameters):
    model = train_job("log plain")[0].model
    transform = replace(model.output_transform, link=OutputLink(parameters.astype(np.float32)))
    with pytest.raises(CorruptModelError, match="link"):
        replace(model, output_transform=transform).validate_state()
