"""Pruning the default ensemble, which distils it into one network."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from neurode.algorithms.pruning import PruneParams, select_pruned_inputs
from neurode.algorithms.trend import remove_trend
from neurode.data.binding import bind_table
from neurode.errors import InvalidInput
from neurode.state import pack_state, unpack_state
from neurode.training.metrics import evaluate_batch
from neurode.training.pruning import PruningRun
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.training.tables import build_loans, build_table

FEW_ROUNDS = PruneParams(rounds=2)


def build_engine_table(row_count, seed):
    speed, spark, *noise = np.random.default_rng(seed).uniform(-1, 1, size=(4, row_count))
    fuel = 250 + 30 * (spark - speed / 2) ** 2 + 3 * noise[0]
    return build_table(speed=speed, spark=spark, fuel=fuel, nox=np.exp(2 * spark + noise[1] / 5))


def prepare_run(table, prune_params=FEW_ROUNDS, test=None, **spec):
    """Return the trained source, and a function that creates a run which prunes it."""
    spec = TrainSpec(**{"target": "y", "params": {"epochs": 15}, **spec})
    source = train_on_table(table, spec)
    return source, lambda: PruningRun(table, spec, source.model, prune_params, test=test)


def finish_run(run):
    while not run.is_finished:
        run.run_epoch()
    return run.evaluate_model()


def test_the_student_has_under_2_percent_of_the_weights_and_nearly_the_same_error():
    test = build_engine_table(1000, 1)
    params = {"epochs": 60, "link": {"nox": "log"}}
    source, create_run = prepare_run(
        build_engine_table(300, 0), PruneParams(), test, target=["fuel", "nox"], params=params
    )
    pruned = finish_run(create_run())
    report, layers = pruned.metrics["pruning"], pruned.model.export_weights()["layers"]
    stored_count = sum(layer["weights"].size + layer["biases"].size for layer in layers)
    assert stored_count == report["after"]["weights"] < 0.02 * report["before"]["weights"]
    assert sum(np.count_nonzero(layer["weights"]) for layer in layers) == report["after"]["links"]
    before, after = (
        evaluate_batch(model, bind_table(model.schema, test, targets=True))["targets"]
        for model in (source.model, pruned.model)
    )
    ratios = [after[name]["rmse"] / before[name]["rmse"] for name in before]
    assert max(ratios) < 1.25
    assert report["error_ratio"] == pytest.approx(np.mean(ratios))
    assert pruned.model.output_transform.link.log_units == [1]


def test_labels_that_the_source_memorized_do_not_flatter_the_metrics():
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=300) for i in range(4)}
    source, create_run = prepare_run(build_table(**columns, y=rng.normal(size=300)))
    run = create_run()
    held_out = run.plan.test
    for _ in range(40):
        source.model.learn(held_out)
    pruned = finish_run(run)
    rows = select_pruned_inputs(held_out, source.model.schema, pruned.model.schema)
    assert evaluate_batch(pruned.model, rows)["r2"] > 0.15
    assert (pruned.metrics["rows"], pruned.metrics["steered"]) == (60, False)
    assert pruned.metrics["r2"] < 0.05
    assert pruned.metrics["pruning"]["source_metrics"]["r2"] < 0.05


def test_a_classifier_keeps_monotone_constraints_and_resumes_exactly():
    monotone = {"x": "increasing", "z": "increasing"}  # the data decrease in z
    _, create_run = prepare_run(build_loans(), PruneParams(rounds=1), monotone=monotone)
    run, states = create_run(), {}
    while not run.is_finished:
        states[run.run_epoch().phase, len(run.get_state()["stages"])] = pack_state(run.get_state())
    pruned, resumed = run.evaluate_model(), create_run()
    resumed.restore_state(unpack_state(states["shrink", 3]))
    resumed = finish_run(resumed)
    assert pack_state(resumed.model.get_state()) == pack_state(pruned.model.get_state())
    assert resumed.metrics == pruned.metrics
    model, rows = pruned.model, pruned.train
    model.learn(rows)
    risks = model.compute_outputs(rows)[:, model.schema.positive_index]
    for shift in np.eye(len(model.schema.inputs)):
        shifted = model.compute_outputs(replace(rows, features=rows.features + shift))
        assert (shifted[:, model.schema.positive_index] >= risks - 1e-6).all()


def test_a_trend_is_kept_and_is_refitted_without_the_held_out_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    days = [date(2020, 1, 1) + timedelta(day) for day in range(300)]
    source, create_run = prepare_run(build_table(day=days, x=x, y=x + np.arange(300) / 20 + noise))
    run = create_run()
    model, trend = finish_run(run).model, source.model.schema.trend
    assert model.schema.trend == trend
    assert remove_trend(model) is not model
    assert run.plan.data.schema.trend.knots[-1] == trend.knots[-1] - 60


def test_a_window_model_stays_within_max_weights():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    table = build_table(x=x, y=np.convolve(x, [1, 0.7, 0.4])[:300] + noise / 3)
    window = {"lags": 2, "target_lags": True}
    _, create_run = prepare_run(table, PruneParams(max_weights=150, rounds=1), window=window)
    metrics = finish_run(create_run()).metrics
    assert metrics["pruning"]["after"]["weights"] <= 150
    assert metrics["closed_loop"]["r2"] > 0.7


def test_derived_features_a_filter_and_sample_weights_are_kept():
    a, b, unused, noise = np.random.default_rng(0).uniform(1, 3, size=(4, 300))
    table = build_table(unused=unused, b=b, a=a, w=1 + 3 * (a > 2), y=a / b + noise / 10)
    prepare = {"derive": {"ratio": "a / b"}, "filter": "a < 2.9"}
    features = ["unused", "ratio"]
    _, create_run = prepare_run(table, prepare=prepare, features=features, weight="w")
    pruned = finish_run(create_run())
    assert pruned.model.schema.prepare.filter == "a < 2.9"
    assert pruned.metrics["weight"] == "w"
    assert pruned.metrics["pruning"]["error_ratio"] < 1.25
    assert evaluate_batch(pruned.model, pruned.held_out)["r2"] > 0.9


def test_a_size_that_no_network_has_is_refused():
    table = build_loans()
    with pytest.raises(InvalidInput, match="at least 8 for this model, got 7"):
        prepare_run(table, PruneParams(max_weights=7), table)[1]()
