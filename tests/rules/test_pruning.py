from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from neurode.algorithms.pruning import (
    PruneParams,
    PruneTrainer,
    check_prunable,
    select_pruned_inputs,
)
from neurode.data.agrawal import generate_applicants
from neurode.data.binding import bind_table
from neurode.data.io import infer_table_from_frame
from neurode.errors import InvalidInput
from neurode.state import pack_state, unpack_state
from neurode.training.plan import make_plan
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.mlp.problems import reload_model, run_to_completion


def build_training_data(frame, target, params, **spec):
    table, spec = infer_table_from_frame(frame), TrainSpec(target=target, params=params, **spec)
    return make_plan(table, spec, parent=train_on_table(table, spec).model).data


def count_links(model):
    return sum(np.count_nonzero(layer["weights"]) for layer in model.export_weights()["layers"])


@pytest.fixture(scope="module")
def pruned():
    frame = generate_applicants(1000, 2, 0, noise=0.025)
    data = build_training_data(frame, "group", {"hidden": [4], "activation": "tanh"})
    return data, run_to_completion(PruneTrainer(data, PruneParams()))


def test_pruning_removes_90_percent_of_links_and_the_irrelevant_columns(pruned):
    data, result = pruned
    parent, model, report = data.parent, reload_model(result.model), result.report["pruning"]
    assert (report["before"]["links"], report["after"]["links"]) == (
        count_links(parent),
        count_links(model),
    )
    assert count_links(model) <= count_links(parent) / 10
    assert [feature.name for feature in model.schema.features] == ["salary", "age"]
    assert len(report["dropped_features"]) == 7
    clean = bind_table(
        parent.schema, infer_table_from_frame(generate_applicants(2000, 2, 9)), targets=True
    )
    before, after = (
        np.mean(
            candidate.compute_outputs(
                select_pruned_inputs(clean, parent.schema, candidate.schema)
            ).argmax(axis=1)
            == labels
        )
        for candidate in (parent, model)
        for labels in clean.targets.T
    )
    assert after >= before - 0.01


def test_pruned_links_stay_zero_under_online_learning(pruned):
    data, result = pruned
    model = reload_model(result.model)
    before = model.ensemble.weights.copy()
    model.learn(select_pruned_inputs(data.train, data.schema, model.schema))
    assert not np.array_equal(model.ensemble.weights, before)
    assert (
        count_links(model)
        == count_links(result.model)
        < sum(layer["weights"].size for layer in model.export_weights()["layers"])
    )


def test_pruning_resumes_exactly(pruned):
    data, result = pruned
    trainer = PruneTrainer(data, PruneParams())
    while not trainer.is_finished:
        trainer.run_epoch()
        state, trainer = pack_state(trainer.get_state()), PruneTrainer(data, PruneParams())
        trainer.restore_state(unpack_state(state))
    assert pack_state(trainer.get_result().model.get_state()) == pack_state(
        result.model.get_state()
    )


def test_each_numeric_target_stays_within_the_tolerance_and_monotone_holds():
    a, b, c, *noise = np.random.default_rng(0).normal(size=(5, 600))
    targets = {"y": a + np.sin(3 * a) + 0.1 * noise[0], "z": 1000 * np.abs(b) + 100 * noise[1]}
    frame = pl.DataFrame({"a": a, "c": c, "b": b, **targets})
    params = {"hidden": [16, 8], "epochs": 150}
    data = build_training_data(frame, ["y", "z"], params, monotone={"a": "increasing"})
    result = run_to_completion(PruneTrainer(data, PruneParams(tolerance=0.05)))
    model, report = result.model, result.report["pruning"]
    assert report["dropped_features"] == ["c"]
    assert report["after"]["hidden_units"] < report["before"]["hidden_units"]
    rows = select_pruned_inputs(data.validation, data.schema, model.schema)
    before = np.square(data.parent.compute_outputs(data.validation) - rows.targets).mean(axis=0)
    after = np.square(model.compute_outputs(rows) - rows.targets).mean(axis=0)
    assert (np.sqrt(after / before) <= 1.0501).all()
    higher = replace(rows, features=rows.features + np.array([0.3, 0]))
    assert (model.compute_outputs(higher) >= model.compute_outputs(rows) - 1e-3).all()


def test_pruning_everything_leaves_a_model_that_predicts_the_priors():
    data = build_training_data(
        generate_applicants(100, 1, 0), "group", {"hidden": [3, 3]}, validation=0
    )
    result = run_to_completion(PruneTrainer(data, PruneParams(tolerance=1)))
    rows = select_pruned_inputs(data.train, data.schema, result.model.schema)
    assert result.report["pruning"]["after"]["links"] == 0
    assert np.allclose(
        reload_model(result.model).compute_outputs(rows), data.schema.baseline, atol=0.05
    )
    assert "No rows were held out" in result.notes[0]


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"params": {"hidden": [2]}}, "is one network"), ({"algorithm": "perceptron"}, "'mlp'")],
)
def test_an_unsuitable_model_is_refused_with_the_reason(spec, message):
    model = train_on_table(
        infer_table_from_frame(generate_applicants(60, 1, 0)), TrainSpec(target="group", **spec)
    ).model
    with pytest.raises(InvalidInput, match=message):
        check_prunable(model, PruneParams(max_weights=9))
