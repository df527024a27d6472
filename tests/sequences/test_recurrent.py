from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples.sequences import generate_engine_runs
from neurode.algorithms.recurrent import spans
from neurode.algorithms.recurrent.network import ForwardPass, Network
from neurode.data.batch import Batch
from neurode.data.binding import bind_frame
from neurode.data.io import infer_table_from_frame
from neurode.errors import InvalidInput, TooLarge
from neurode.training.metrics import evaluate_batch
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec

RUNS, NEW_RUNS = (
    pl.DataFrame(generate_engine_runs(120, 0)),
    pl.DataFrame(generate_engine_runs(45, 1)),
)
OFFSETS = np.array([0, 3, 4, 9])


def train_model(target, per="sequence", frame=RUNS, parent=None, validation=None, **params):
    spec = TrainSpec(
        algorithm="recurrent",
        target=target,
        features=["load", "vibration"],
        sequence={"id": "run", "order": "step", "per": per},
        validation=validation,
        params={"units": 12, "epochs": 30, "ensemble": False} | params,
    )
    return train_on_table(infer_table_from_frame(frame), spec, parent=parent)


def bind_runs(model, frame=NEW_RUNS):
    return bind_frame(model.schema, frame, targets=True)


def evaluate_model(model, frame=NEW_RUNS):
    return evaluate_batch(model, bind_runs(model, frame))


@pytest.fixture(scope="module")
def temperature_model():
    return train_model("temperature", "step", window=20).model


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(("gated", "bidirectional"), [(False, False), (True, True)])
def test_a_stacked_network_with_dropout_matches_finite_differences(pooled, gated, bidirectional):
    network, rng = Network(2, 3, 2, 2, gated, bidirectional, pooled), np.random.default_rng(0)
    weights = rng.uniform(-0.7, 0.7, network.size).astype(np.float32)
    inputs = rng.standard_normal((OFFSETS[-1], 2), np.float32)
    masks = rng.choice(np.float32([0, 1.3, 1.3]), (2, OFFSETS[-1], network.stack[0].output_size))
    forward = ForwardPass(network, weights, inputs, OFFSETS, masks)
    logit_gradient = rng.standard_normal(forward.logits.shape, np.float32)

    def compute_loss(perturbed):
        return np.vdot(
            ForwardPass(network, perturbed, inputs, OFFSETS, masks).logits.astype(float),
            logit_gradient,
        )

    steps = 0.01 * np.eye(network.size, dtype=np.float32)
    expected = [
        (compute_loss(weights + step) - compute_loss(weights - step)) / 0.02 for step in steps
    ]
    np.testing.assert_allclose(forward.backward(logit_gradient), expected, atol=1e-3, rtol=1e-3)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(2, 13), st.booleans())
def test_windows_partition_the_rows_and_stay_in_their_sequence(lengths, window, bidirectional):
    offsets = np.cumsum([0, *lengths])
    sequences = spans.get_sequence_spans(
        Batch(np.empty((offsets[-1], 0)), sequence_offsets=offsets)
    )
    sampled, sampled_outputs = spans.split_random_windows(
        sequences, window, np.random.default_rng(0)
    )
    sliding, sliding_outputs = spans.split_sliding_windows(sequences, window, bidirectional)
    for windows, outputs in [(sampled, sampled_outputs), (sliding, sliding_outputs)]:
        assert spans.expand_spans(outputs)[0].tolist() == list(range(offsets[-1]))
        assert (windows[:, 0] <= outputs[:, 0]).all()
        assert (outputs[:, 1] <= windows[:, 1]).all()
    for start, end in [*sampled, *sliding]:
        assert 0 < end - start <= window
        assert not ((start < offsets) & (offsets < end)).any()


@pytest.mark.parametrize(
    "params", [{}, {"cell": "classic", "units": 32, "epochs": 60}, {"stride": 3}]
)
def test_classification_uses_temporal_patterns(params):
    assert evaluate_model(train_model("fault", **params).model)["accuracy"] > 0.9


def test_an_ensemble_is_scored_out_of_fold():
    random_labels = np.random.default_rng(0).choice(["a", "b"], 120)
    noise = RUNS.with_columns(fault=random_labels[RUNS["run"].str.slice(4).cast(int).to_numpy()])
    trained = train_model("fault", frame=noise, ensemble=True, epochs=12)
    assert len(trained.model.export_weights()["networks"]) == 5
    assert trained.metrics["measured_on"] == "out_of_fold"
    assert trained.metrics["accuracy"] < 0.65


def test_regression_predicts_in_target_units(temperature_model):
    assert evaluate_model(temperature_model)["mae"] < 1


def test_step_predictions_are_causal_unless_bidirectional(temperature_model):
    bidirectional = train_model("temperature", "step", epochs=2, bidirectional=True).model
    run = NEW_RUNS.with_columns(run=pl.lit("one"), step=pl.int_range(pl.len()))
    for model, is_causal in [(temperature_model, True), (bidirectional, False)]:
        prefix, full = (
            model.compute_outputs(bind_runs(model, run.head(rows)))[:31] for rows in (31, 100)
        )
        assert np.allclose(prefix, full, atol=1e-3) == is_causal


def test_training_on_a_single_long_sequence():
    load = np.random.default_rng(0).uniform(0, 1, 3000)
    echo = pl.DataFrame({"run": "one", "step": range(3000), "load": load, "vibration": 0})
    echo = echo.with_columns(echo=pl.col("load").shift(2, fill_value=0.5))
    model = train_model("echo", "step", echo.head(2000), window=32).model
    assert evaluate_model(model, echo.tail(1000))["r2"] > 0.95


def test_regularisation_rises_on_noise_and_falls_on_a_clean_signal():
    noise = RUNS.with_columns(temperature=np.random.default_rng(0).normal(size=RUNS.height))
    subset = noise.filter(pl.col("step") < 3)
    noisy = train_model("temperature", "step", subset, units=48, epochs=60, patience=60)
    assert noisy.metrics["regularization"] > 0.2
    assert train_model("temperature", "step").metrics["regularization"] < 0.05


def test_online_learning_adapts_to_drift(temperature_model):
    drifted, updated = pl.col("temperature") + 8, temperature_model.copy()
    updated.learn(bind_runs(updated, RUNS.with_columns(drifted)))
    assert evaluate_model(temperature_model, NEW_RUNS.with_columns(drifted))["mae"] > 7
    assert evaluate_model(updated, NEW_RUNS.with_columns(drifted))["mae"] < 3


def test_warm_start_uses_the_parent_without_modifying_it(temperature_model):
    before = evaluate_model(temperature_model)
    child = train_model(
        "temperature", "step", parent=temperature_model, epochs=1, ensemble=True
    ).model
    assert evaluate_model(child)["mae"] < 1
    assert evaluate_model(temperature_model) == before
    with pytest.raises(InvalidInput, match=r"'units' must be 12.*got 13"):
        train_model("temperature", "step", parent=temperature_model, units=13)


def test_an_empty_batch_gives_empty_outputs(temperature_model):
    assert temperature_model.compute_outputs(
        bind_runs(temperature_model, NEW_RUNS.head(0))
    ).shape == (0, 1)


def test_invalid_params_and_oversized_inputs_are_rejected():
    with pytest.raises(InvalidInput, match="stride"):
        train_model("temperature", "step", stride=2)
    with pytest.raises(TooLarge, match="weights"):
        train_model("fault", units=2048, layers=8)
    model = train_model("fault", units=512, epochs=0).model
    oversized = replace(
        bind_runs(model), features=np.zeros((60_000, 2)), sequence_offsets=np.array([0, 60_000])
    )
    with pytest.raises(TooLarge, match="shorter sequences"):
        model.compute_outputs(oversized)
