"""No ordinary sequence of labels damages the served model, and real shifts are followed."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from neurode.learning import buffer
from neurode.learning.report import compute_verdict
from neurode.learning.state import Update
from neurode.state import pack_state, unpack_state
from tests.learning.streams import (
    bind,
    compute_error,
    compute_mean_risk,
    generate_applications,
    generate_regimes,
    generate_test_bed,
    send,
    start_learning,
    start_lender,
    start_tuner,
)

FRESH, MONTH = generate_applications(5000, 1), generate_applications(2000, 2)
GOOD, BAD = MONTH.sort("default").partition_by("default")
HIGH_LOAD = generate_test_bed(1000, 1, (60, 100))
each_algorithm = pytest.mark.parametrize("algorithm", ["mlp", "perceptron", "delta"])


def assert_unharmed(state, algorithm="mlp", tolerance=1.05):
    assert compute_error(state, FRESH) <= tolerance * compute_error(start_lender(algorithm), FRESH)


def swap_labels(frame):
    return frame.with_columns(default=1 - pl.col("default"))


@each_algorithm
def test_the_order_of_a_request_does_not_change_the_weights(algorithm):
    shuffled, ordered = (send(start_lender(algorithm), each) for each in (MONTH, GOOD.vstack(BAD)))
    assert pack_state(ordered.model.get_state()) == pack_state(shuffled.model.get_state())
    assert pack_state(ordered.model.get_state()) != pack_state(
        start_lender(algorithm).model.get_state()
    )
    assert_unharmed(ordered, algorithm)


@each_algorithm
@pytest.mark.parametrize("parts", [(GOOD, BAD), (BAD, GOOD)], ids=["good first", "bad first"])
def test_one_class_is_held_until_the_other_balances_it(algorithm, parts):
    held = send(start_lender(algorithm), parts[0])
    assert (held.held_row_count, held.hold_reason) == (len(parts[0]), "unbalanced_labels")
    assert held.model is start_lender(algorithm).model
    balanced = send(held, parts[1])
    assert balanced.held_row_count == 0 and balanced.model is not held.model
    assert_unharmed(balanced, algorithm)


@pytest.mark.parametrize("seed", range(12))
def test_any_order_and_batching_keeps_the_served_error_bounded(seed):
    rng = np.random.default_rng(seed)
    is_lender = seed % 3 != 0
    start = start_lender() if is_lender else start_tuner()
    generate = generate_applications if is_lender else generate_test_bed
    rows, fresh = bind(start, generate(1500, 100 + seed)), generate(3000, 1)
    # Sort by the label, an input or nothing, in either direction, within a few random blocks.
    keys = [rows.targets[:, 0], rows.targets[:, 0], rows.features[:, 1], rng.random(len(rows))]
    blocks = rng.integers(rng.integers(1, 4), size=len(rows))
    order = np.lexsort((rng.choice([-1, 1]) * keys[rng.integers(4)], blocks))
    cuts = np.unique(rng.integers(1, len(rows), rng.choice([1, 4, 25])))
    state, before = start, compute_error(start, fresh)
    for batch in np.split(order, cuts):
        state = state.apply(Update(rows.take(batch))).state
        assert compute_error(state, fresh) <= 1.15 * before
    assert compute_error(state, fresh) <= 1.05 * before
    assert (state.revision, state.held_row_count) == (len(rows), 0)


@pytest.mark.parametrize("batch_size", [None, 50])
def test_corrections_turn_provisional_labels_into_a_balanced_month(batch_size):
    keys = np.arange(len(MONTH))
    state = send(start_lender(), MONTH.with_columns(default=0), batch_size, keys)
    assert_unharmed(state)
    state = send(state, BAD, batch_size, keys[MONTH["default"].to_numpy() == 1])
    assert (state.held_row_count, len(state.buffer)) == (0, len(MONTH))
    assert compute_mean_risk(state, FRESH) == pytest.approx(FRESH["default"].mean(), rel=0.2)


def test_a_correction_undoes_a_label_that_was_learned():
    right, keys = generate_test_bed(200, 3, (10, 20)), np.arange(200)
    wrong = right.with_columns(pl.col("fuel") * 1.05)
    misled = send(start_tuner(), wrong, keys=keys)
    assert compute_error(misled, right) > 3 * compute_error(start_tuner(), right)
    corrected = send(misled, right, keys=keys)
    assert compute_error(corrected, right) < 1.1 * compute_error(start_tuner(), right)


@each_algorithm
@pytest.mark.parametrize("batch_size", [None, 3])
def test_swapped_labels_are_withheld_and_do_not_block_later_rows(algorithm, batch_size):
    state = send(start_lender(algorithm), swap_labels(MONTH[:300]), batch_size)
    assert state.held_row_count >= 290
    assert_unharmed(state, algorithm)
    later = send(state, MONTH[300:])
    assert later.model is not state.model and later.held_row_count >= 290
    assert_unharmed(later, algorithm)


def test_swapped_labels_are_found_when_the_classes_are_balanced():
    start = start_learning(
        generate_applications(800, 0, 22), target="default", params={"hidden": [8]}
    )
    state = send(start, swap_labels(generate_applications(300, 1, 22)))
    assert (state.hold_reason, state.model) == ("contradictory_labels", start.model)
    accepted, fresh = state.accept_withheld(), swap_labels(generate_applications(1000, 2, 22))
    assert compute_error(accepted, fresh) < 0.6 * compute_error(start, fresh)
    assert send(accepted, fresh, 100).held_row_count == 0


def test_class_weights_do_not_make_sorted_labels_look_wrong():
    params = {"hidden": [16], "class_weights": "balanced"}
    start = start_learning(generate_applications(3000, 0), target="default", params=params)
    state = send(start, BAD.vstack(GOOD), 100)
    assert state.held_row_count == 0
    assert compute_error(state, FRESH) <= 1.05 * compute_error(start, FRESH)


def test_a_sensor_that_is_stuck_near_the_range_is_withheld():
    state = send(start_tuner(), generate_test_bed(20, 3).with_columns(fuel=600.0), batch_size=1)
    assert (state.held_row_count, state.hold_reason) == (20, "contradictory_labels")
    assert compute_error(state, HIGH_LOAD) <= 1.05 * compute_error(start_tuner(), HIGH_LOAD)


@pytest.mark.parametrize("batch_size", [None, 10])
def test_idle_rows_correct_idle_and_leave_high_load(batch_size):
    idle, fresh_idle = (generate_test_bed(600, seed, (10, 17), 1.05) for seed in (3, 4))
    state = send(start_tuner(), idle, batch_size)
    assert compute_error(state, fresh_idle) <= 0.3 * compute_error(start_tuner(), fresh_idle)
    assert compute_error(state, HIGH_LOAD) <= 1.1 * compute_error(start_tuner(), HIGH_LOAD)
    assert compute_verdict(state)["result"] == "better"


def test_a_correction_at_idle_outlives_its_rows_in_the_buffer():
    idle, fresh_idle = (generate_test_bed(600, seed, (10, 17), 1.05) for seed in (3, 4))
    state = send(send(start_tuner(), idle), generate_test_bed(9000, 5, (60, 100)), 1000)
    assert state.buffer.rows.features[:, 1].min() >= 60
    assert compute_error(state, fresh_idle) <= 0.4 * compute_error(start_tuner(), fresh_idle)


def test_accepting_held_rows_keeps_what_was_taught_in_other_regions():
    idle, fresh_idle = (generate_test_bed(600, seed, (10, 17), 1.05) for seed in (3, 4))
    held = send(send(start_tuner(), idle), generate_test_bed(100, 5, (80, 100), 1.4))
    assert held.held_row_count == 100
    error = compute_error(held.accept_withheld(), fresh_idle)
    assert error <= 0.5 * compute_error(start_tuner(), fresh_idle)


def test_the_verdict_shows_harm_outside_the_taught_region():
    idle = generate_test_bed(600, 3, (10, 17), 1.05)
    verdict = compute_verdict(send(start_tuner(), idle, tracking="on"))
    assert verdict["taught_error_ratio"] < 1 < 1.2 < verdict["untaught_error_ratio"]
    assert verdict["result"] == "worse"


@each_algorithm
@pytest.mark.parametrize("batch_size", [None, 50])
def test_a_doubled_default_rate_is_followed(algorithm, batch_size):
    stream, fresh = (generate_applications(4000, seed, 2.4) for seed in (3, 4))
    state = send(start_lender(algorithm), stream, batch_size)
    assert compute_mean_risk(state, fresh) == pytest.approx(fresh["default"].mean(), rel=0.2)


def test_a_row_with_some_of_its_targets_teaches_those():
    start, fresh = start_tuner("fuel", "NOx"), generate_test_bed(1000, 4, fuel_factor=1.03)
    partial = generate_test_bed(1000, 3, fuel_factor=1.03).with_columns(NOx=None)
    state = send(start, partial)
    assert compute_error(state, fresh, 0) < 0.5 * compute_error(start, fresh, 0)
    assert compute_error(state, fresh, 1) < 1.1 * compute_error(start, fresh, 1)


def test_runs_are_tracked_only_as_far_as_the_training_rows_showed_them():
    training, stream = generate_regimes(1000, 0), generate_regimes(2000, 1)
    job = {"target": "up", "params": {"hidden": [8]}}

    def measure_accuracy(state, tracking="auto"):
        rows = bind(state, stream)
        outputs = state.apply(Update(rows, tracking=tracking)).outputs
        return np.mean(outputs.argmax(axis=1) == rows.targets[:, 0])

    in_order, by_target = (start_learning(each, **job) for each in (training, training.sort("up")))
    assert measure_accuracy(in_order) > 0.8 > 0.65 > measure_accuracy(by_target)
    assert measure_accuracy(by_target, "on") > 0.8 > 0.65 > measure_accuracy(in_order, "off")
    after_sorted = send(in_order, stream.sort("up"))
    assert compute_error(after_sorted, stream) <= 1.05 * compute_error(in_order, stream)


@pytest.mark.parametrize("algorithm", ["hebbian", "competitive"])
def test_an_unsupervised_model_does_not_forget_other_regions(algorithm):
    frame = generate_test_bed(1000, 0).with_columns(torque=pl.col("load") * 3 + pl.col("NOx") / 20)
    start = start_learning(frame, algorithm=algorithm)
    idle = pl.concat([frame.filter(pl.col("load") < 20)] * 20)
    before, after = (each.model.evaluate(bind(start, frame)) for each in (start, send(start, idle)))
    if algorithm == "hebbian":
        assert after["explained_variance"] > 0.97 * before["explained_variance"]
    else:
        assert after["mean_squared_distance"] < 1.15 * before["mean_squared_distance"]


def test_a_recurrent_model_is_guarded_too():
    def generate_sequences(count, seed):
        rng = np.random.default_rng(seed)
        labels = np.repeat(rng.integers(2, size=count), 6)
        values = rng.normal(labels, 1.5)
        return pl.DataFrame({"id": np.repeat(np.arange(count), 6), "x": values, "default": labels})

    job = {"algorithm": "recurrent", "sequence": {"id": "id"}, "target": "default"}
    params = {"units": 8, "ensemble": False}
    start = start_learning(generate_sequences(300, 0), **job, params=params)
    stream, fresh = generate_sequences(300, 1), generate_sequences(1000, 2)
    negative, positive = stream.sort("default", maintain_order=True).partition_by("default")
    held = send(start, negative)
    assert held.held_row_count == len(negative)
    balanced = send(held, positive)
    assert balanced.held_row_count == 0 and balanced.model is not start.model
    assert compute_error(balanced, fresh) <= 1.05 * compute_error(start, fresh)


def test_held_rows_take_bounded_memory_and_still_balance(monkeypatch):
    monkeypatch.setattr(buffer, "_MAX_ACCEPTED", 256)
    good, bad = generate_applications(20_000, 3).sort("default").partition_by("default")
    held = send(start_lender(), good, 5000)
    assert len(held.buffer) == 16 * 256
    assert held.held_row_count == pytest.approx(len(good), rel=0.05)
    balanced = send(held, bad)
    assert (balanced.held_row_count, len(balanced.buffer)) == (0, 256)
    assert_unharmed(balanced)


def test_a_restored_state_continues_exactly():
    state = send(send(start_lender(), MONTH[:500], 100), GOOD[:900])
    saved = unpack_state(
        pack_state({"model": state.model.get_state(), "learning": state.get_state()})
    )
    model = type(state.model).load(state.model.schema, saved["model"])
    restored = replace(start_lender(), model=model, revision=state.revision)
    continued = [send(each, BAD, 10) for each in (state, restored.restore_state(saved["learning"]))]
    assert continued[0].model is not state.model
    assert pack_state(continued[0].model.get_state()) == pack_state(continued[1].model.get_state())
