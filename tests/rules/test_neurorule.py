from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from neurode.algorithms.neurorule.extraction import extract_rules
from neurode.algorithms.neurorule.networks import BinaryInputNetwork
from neurode.algorithms.neurorule.thresholds import find_round_numbers
from neurode.data.agrawal import generate_applicants
from neurode.data.binding import bind_table
from neurode.data.io import infer_table_from_frame
from neurode.errors import InvalidInput
from neurode.kernels.boxes import match_box
from neurode.kernels.dense import Network
from neurode.state import pack_state, unpack_state
from neurode.training.plan import make_plan
from neurode.training.run import TrainingRun, train_on_table
from neurode.training.spec import TrainSpec
from tests.rules.reference import predict_from_json, to_json_rows

SPEC = TrainSpec(target="group", algorithm="neurorule")


def train_model(frame, parent=None, **spec):
    frame = pl.DataFrame(frame)
    return train_on_table(
        infer_table_from_frame(frame), SPEC.model_copy(update=spec), parent=parent
    )


def get_conditions(trained):
    rules = trained.model.rule_set.model_dump()["rules"]
    return [condition for rule in rules for condition in rule["conditions"]]


def predict_labels(trained, frame):
    rule_set = trained.model.rule_set.model_dump()
    return np.array(
        [predict_from_json(rule_set, row)[0] for row in to_json_rows(pl.DataFrame(frame))]
    )


def compute_clean_accuracy(trained, function):
    clean = generate_applicants(2000, function, seed=99)
    return np.mean(predict_labels(trained, clean) == clean["group"].to_numpy())


def test_extraction_recovers_rules_from_the_weights():
    """Two hidden units compute (x0 and x1) or x2. No labels are given, and x3 has no link."""
    x = np.array(np.meshgrid(*[[0, 1]] * 4)).reshape(4, -1)
    hidden = np.array([[8, 0], [8, 0], [0, 8], [0, 0]]), np.array([-12, -4])
    output = np.array([[0, 5], [0, 5]]), np.array([0, 5])
    network = Network.from_layers([hidden, output], "tanh", "softmax")
    bits = np.array([[axis, -1 << 2] for axis in range(4)])
    bins = (x + 1).astype(np.uint8)
    rules = extract_rules(BinaryInputNetwork(network, bits), bins, np.array([0.5, 0.5]))
    covered = {tuple(match_box(bins, box)) for box, label in rules if label == 1}
    assert covered == {tuple(x[0] & x[1] > 0), tuple(x[2] > 0)}


def test_phases_run_in_order_and_resume_exactly():
    plan = make_plan(infer_table_from_frame(generate_applicants(300, 7, 0, noise=0.025)), SPEC)
    uninterrupted, resumed, epochs = TrainingRun(plan), TrainingRun(plan), []
    while not uninterrupted.is_finished:
        epochs.append(uninterrupted.run_epoch())
        resumed.run_epoch()
        state, resumed = pack_state(resumed.get_state()), TrainingRun(plan)
        resumed.restore_state(unpack_state(state))
    assert list(dict.fromkeys(epoch.phase for epoch in epochs)) == ["train", "prune", "extract"]
    fractions = [epoch.fraction for epoch in epochs]
    assert (fractions, fractions[-1]) == (sorted(set(fractions)), 1)
    assert pack_state(resumed.evaluate_model().model.get_state()) == pack_state(
        uninterrupted.evaluate_model().model.get_state()
    )


def test_ranges_are_recovered_and_measured_on_held_out_rows():
    trained = train_model(generate_applicants(1000, 2, 0, noise=0.025))
    rule_set, held_out = trained.model.rule_set, trained.held_out
    assert compute_clean_accuracy(trained, 2) > 0.97
    assert len(rule_set.rules) <= 4
    assert {condition["column"] for condition in get_conditions(trained)} <= {
        "age",
        "salary",
        "commission",
    }
    assert all(
        condition["value"] % 500 == 0 or condition["value"] < 100
        for condition in get_conditions(trained)
    )
    assert trained.metrics["links"]["after"] < trained.metrics["links"]["before"] / 10

    predictions = trained.model.predict(held_out, None)
    expected = np.array(trained.model.schema.classes)[held_out.targets[:, 0].astype(int)]
    for index, rule in enumerate(rule_set.rules):
        matched = np.array([prediction["rule"] == index for prediction in predictions])
        assert (rule.support, rule.precision) == (
            matched.sum(),
            np.mean(expected[matched] == rule.label),
        )
    assert rule_set.accuracy == pytest.approx(trained.metrics["accuracy"])
    assert (rule_set.measured_on, trained.metrics["steered"]) == ("held_out", False)


def test_validation_rows_do_not_affect_the_rules():
    plan = make_plan(infer_table_from_frame(generate_applicants(200, 1, 0, noise=0.025)), SPEC)
    held_out = plan.data.validation
    flipped = replace(plan.data, validation=replace(held_out, targets=1 - held_out.targets))
    rule_sets = []
    for data in (plan.data, flipped):
        trainer = plan.algorithm.create_trainer(data, plan.params)
        while not trainer.is_finished:
            trainer.run_epoch()
        rule_sets.append(trainer.get_result().model.rule_set)
    first, second = rule_sets
    assert [rule.conditions for rule in first.rules] == [rule.conditions for rule in second.rules]
    assert first.accuracy + second.accuracy == pytest.approx(1)


def test_a_linear_condition_replaces_axis_aligned_rules_unless_disabled():
    frame = generate_applicants(1000, 7, 0, noise=0.025)
    linear, axis_aligned = (
        train_model(frame),
        train_model(frame, params={"linear": False, "max_rules": 3}),
    )
    assert [set(condition["weights"]) for condition in get_conditions(linear)] == [
        {"salary", "commission", "loan"}
    ]
    assert compute_clean_accuracy(linear, 7) > 0.98
    assert not any("weights" in condition for condition in get_conditions(axis_aligned))
    assert len(axis_aligned.model.rule_set.rules) == 3
    assert compute_clean_accuracy(axis_aligned, 7) > 0.88


def test_several_classes_categories_dates_and_missing_values():
    rng = np.random.default_rng(0)
    job, days = rng.choice(list("abcdef"), 600), rng.integers(0, 40, 600)
    is_missing = rng.random(600) < 0.2
    group = np.select([is_missing, np.isin(job, ["b", "e"]), days >= 20], ["w", "x", "y"], "z")
    frame = {
        "debt": pl.Series(np.where(is_missing, np.nan, rng.normal(size=600))).fill_nan(None),
        "job": job,
        "day": [date(2024, 1, 1) + timedelta(int(day)) for day in days],
        "group": group,
    }
    trained = train_model(frame)
    assert (predict_labels(trained, frame) == group).all()
    assert {"column": "debt", "op": "missing"} in get_conditions(trained)
    assert {c["value"] for c in get_conditions(trained) if c["column"] == "day"} == {"2024-01-21"}


def test_a_predictable_rare_class_gets_a_rule_but_noise_does_not():
    rng = np.random.default_rng(0)
    risk, draws = rng.random((2, 2000))
    rare = np.where(draws < np.where(risk > 0.9, 0.3, 0.01), "bad", "good")
    trained = train_model({"risk": risk, "group": rare})
    assert np.mean(predict_labels(trained, {"risk": risk})[rare == "bad"] == "bad") > 0.1
    assert set(predict_labels(trained, {"risk": risk[risk < 0.85]})) == {"good"}
    assert any("given more weight" in note for note in trained.notes)

    noise = train_model({"risk": risk, "group": rng.permutation(rare)})
    assert not noise.model.rule_set.rules
    assert any("always predicting 'good'" in note for note in noise.notes)


def test_upweighting_a_rare_class_has_a_bounded_accuracy_loss():
    flagged, draws = np.random.default_rng(0).random((2, 1000)) < [[0.3], [0.2]]
    frame = {
        "flag": np.where(flagged, "y", "n"),
        "group": np.where(flagged & draws, "bad", "good"),
    }
    assert np.mean(predict_labels(train_model(frame), frame) == frame["group"]) > 0.92


@pytest.mark.parametrize(
    "frame",
    [
        {"p": [0, 0, 1, 1], "q": [0, 1, 0, 1], "group": list("ABBA")},
        {"p": [1e-300, 2e-300, -1e308, 1.7e308], "q": [0.5, 1, 1, 2], "group": list("BBAA")},
        {"p": ["x", "y"], "q": [7, 7], "group": list("AB")},
    ],
)
def test_a_tiny_table_is_learned_exactly(frame):
    trained = train_model(frame)
    assert predict_labels(trained, frame).tolist() == frame["group"]
    assert trained.model.rule_set.measured_on == "training"


def test_a_wide_table_is_reduced_to_its_informative_columns():
    x = np.random.default_rng(0).normal(size=(300, 400))
    frame = {f"x{i}": x[:, i] for i in range(400)}
    trained = train_model(frame | {"group": np.where((x[:, 7] > 0) & (x[:, 350] < 0.5), "A", "B")})
    assert {condition["column"] for condition in get_conditions(trained)} == {"x7", "x350"}


def test_distillation_follows_the_teacher_where_the_labels_disagree():
    mlp = {"algorithm": "mlp", "params": {"hidden": [8], "epochs": 60}}
    parent = train_model(generate_applicants(600, 7, 0), **mlp).model
    other_labels = generate_applicants(300, 1, 1)
    trained = train_model(other_labels, parent)
    rows = bind_table(
        parent.schema, infer_table_from_frame(generate_applicants(1000, 1, 2)), targets=False
    )
    predictions = [
        model.compute_labels(rows, model.compute_outputs(rows)) for model in (parent, trained.model)
    ]
    assert np.mean(predictions[0] == predictions[1]) > 0.9
    assert trained.model.rule_set.fidelity > 0.9 > 0.7 > trained.model.rule_set.accuracy


def test_too_many_classes_are_rejected():
    frame = {"x": np.arange(1000) / 7, "group": [f"c{i % 250}" for i in range(1000)]}
    with pytest.raises(InvalidInput, match="250 classes"):
        train_model(frame, task="classification")


def test_find_round_numbers_returns_the_roundest_in_each_interval():
    low, high = np.array([[39, 40], [0.26, 0.33], [-1, 3], [-74_990, -73_500], [40, 41]], float).T
    assert find_round_numbers(low, high)[0].tolist() == [40, 0.3, 0, -74_000, 41]
