from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurode.algorithms.base import PredictOptions
from neurode.data.binding import bind_frame
from neurode.data.io import infer_table_from_frame
from neurode.errors import InvalidInput, TooLarge
from neurode.kernels.competitive import CANDIDATE_COUNT, refresh_candidates
from neurode.kernels.rows import generate_permutation
from neurode.limits import get_limits
from neurode.state import pack_state, unpack_state
from neurode.training.plan import make_plan
from neurode.training.run import train_on_table
from neurode.training.spec import TrainSpec
from tests.algorithms.worked import AND, XOR

ALGORITHMS = ["perceptron", "delta", "hebbian", "competitive"]


def fit_model(algorithm, frame, target=None, *, seed=0, parent=None, **params):
    if target is None and algorithm in ("perceptron", "delta"):
        target = "out"
    ignore = ["out"] if target is None and "out" in frame.columns else []
    spec = TrainSpec(algorithm=algorithm, target=target, ignore=ignore, seed=seed, params=params)
    return train_on_table(infer_table_from_frame(frame), spec, parent=parent)


def compute_outputs(model, frame):
    return model.compute_outputs(bind_frame(model.schema, frame, targets=False))


def predict(model, frame):
    return model.predict(bind_frame(model.schema, frame, targets=False), PredictOptions())


def learn_frame(model, frame):
    return model.learn(bind_frame(model.schema, frame, targets=True))


def compute_accuracy(model, frame):
    labels = [prediction["label"] for prediction in predict(model, frame)]
    return np.mean(labels == frame["out"].cast(pl.String).to_numpy())


def make_frame(points):
    return pl.from_numpy(points, [f"x{i}" for i in range(points.shape[1])], orient="row")


def make_logistic_data(rows, width=5, seed=0):
    """Return labels sampled from a logistic model, and the true probabilities."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rows, width))
    probability = 1 / (1 + np.exp(1 - 3 * points.sum(axis=1) / np.sqrt(width)))
    return make_frame(points).with_columns(
        out=(rng.random(rows) < probability).astype(int)
    ), probability


def make_blobs(centres, rows_per_cluster=60, seed=0):
    points = np.repeat(np.array(centres, float), rows_per_cluster, axis=0)
    return make_frame(points + np.random.default_rng(seed).normal(size=points.shape))


@pytest.mark.parametrize("seed", range(5))
def test_the_perceptron_learns_logical_and_with_no_row_on_the_boundary(seed):
    result = fit_model("perceptron", AND, seed=seed)
    assert (result.stop_reason, result.metrics["cycle_error"]) == ("converged", 0)
    assert (compute_outputs(result.model, AND)[range(4), AND["out"]] > 0.55).all()
    assert not any("separable" in note for note in result.notes)


def test_on_xor_the_perceptron_keeps_its_best_weights_and_reports_inseparability():
    result = fit_model("perceptron", XOR)
    assert compute_accuracy(result.model, XOR) == 0.75
    assert result.stop_reason == "max_epochs"
    assert any("may not be linearly separable" in note for note in result.notes)


@pytest.mark.parametrize(("activation", "label"), [("threshold", "0"), ("sign", "1")])
def test_a_zero_logit_fires_only_a_sign_unit(activation, label):
    params = {"initial_weights": [1, 1, -1], "scaling": "none", "activation": activation}
    model = fit_model("perceptron", AND, epochs=0, **params).model
    assert [prediction["label"] for prediction in predict(model, AND)] == ["0", label, label, "1"]


@pytest.mark.parametrize("algorithm", ["perceptron", "delta"])
@pytest.mark.parametrize(("rows", "width"), [(2000, 1), (5000, 100)])
def test_probabilities_are_calibrated_at_any_width(algorithm, rows, width):
    test_frame, probability = make_logistic_data(1000, width, seed=1)
    model = fit_model(algorithm, make_logistic_data(rows, width)[0], epochs=30).model
    assert (
        np.abs(compute_outputs(model, test_frame)[:, 1] - probability).mean() < 0.03 + width / 1500
    )


@pytest.mark.parametrize("algorithm", ["perceptron", "delta"])
def test_several_classes_get_a_unit_each(algorithm):
    labels = np.repeat(["a", "b", "c"], 60)
    frame = make_blobs([[0, 8], [8, 0], [-8, -8]]).with_columns(out=labels)
    model = fit_model(algorithm, frame).model
    assert model.export_weights()["units"] == ["a", "b", "c"]
    assert compute_accuracy(model, frame) == 1


@pytest.mark.parametrize(
    ("activation", "tolerance"), [("identity", 1e-3), ("logistic", 0.15), ("bipolar", 0.15)]
)
def test_delta_predicts_each_target_in_its_original_units(activation, tolerance):
    frame = make_blobs([[0, 0]], 200).with_columns(
        torque=5e6 + 1e5 * pl.col("x0"), co=1e-3 * (pl.col("x1") - pl.col("x0"))
    )
    predictions = predict(
        fit_model("delta", frame, ["torque", "co"], activation=activation).model, frame
    )
    for name in ("torque", "co"):
        values = np.array([prediction["values"][name] for prediction in predictions])
        assert np.abs(values - frame[name].to_numpy()).mean() < tolerance * frame[name].std()


@pytest.mark.parametrize(
    ("algorithm", "params"), [("delta", {"activation": "identity"}), ("hebbian", {})]
)
def test_a_diverging_learning_rate_is_rejected(algorithm, params):
    with pytest.raises(InvalidInput, match="Lower learning_rate"):
        fit_model(algorithm, make_logistic_data(200)[0], learning_rate=50, **params)


@pytest.mark.parametrize("width", [3, 60])
def test_sanger_finds_the_principal_components_in_order(width):
    rng = np.random.default_rng(0)
    points = 50 + rng.normal(size=(500, width)) @ rng.normal(size=(width, width))
    points += rng.normal(size=(500, 2)) * [3, 2] @ rng.normal(size=(2, width))
    variances, directions = np.linalg.eigh(np.corrcoef(points.T))
    result = fit_model("hebbian", make_frame(points))
    cosines = np.abs(result.model.export_weights()["weights"] @ directions[:, :-3:-1])
    np.testing.assert_allclose(cosines, np.eye(2), atol=0.02)
    shares = result.metrics["explained_variance_by_unit"]
    np.testing.assert_allclose(shares, variances[:-3:-1] / width, atol=1e-3)
    predictions = [
        prediction["outputs"] for prediction in predict(result.model, make_frame(points))
    ]
    np.testing.assert_allclose(np.mean(predictions, axis=0), 0, atol=1e-5)


def test_plain_hebbian_growth_stays_finite_and_counts_one_direction_once():
    frame = make_blobs([[0, 0], [9, 9]])
    result = fit_model("hebbian", frame, normalise=False, learning_rate=0.5, epochs=50)
    assert np.isfinite(compute_outputs(result.model, frame)).all()
    assert result.metrics["explained_variance_by_unit"][1] == 0
    assert any("grow without bound" in note for note in result.notes)


def test_clusters_are_reported_in_the_original_units():
    frame = make_blobs([[1000, 0], [2000, 50]]).with_columns(
        kind=np.repeat(["low", "high"], 60),
        day=pl.Series([date(2020, 1, 1)] * 60 + [date(2020, 1, 5)] * 60),
    )
    result = fit_model("competitive", frame, units=2)
    assert result.metrics["cluster_sizes"] == [60, 60]
    first = predict(result.model, frame)[0]["cluster"]
    assert result.metrics["centres"][first] == {
        "x0": pytest.approx(1000, abs=0.5),
        "x1": pytest.approx(0, abs=0.5),
        "kind": "low",
        "day": "2020-01-01T00:00:00",
    }


def test_many_units_find_their_clusters_far_from_the_origin():
    centres = 1e6 + 30 * np.array([[x, y] for x in range(7) for y in range(7)])
    result = fit_model("competitive", make_blobs(centres, 20), units=49, scaling="none")
    assert result.metrics["cluster_sizes"] == [20] * 49
    assert result.metrics["mean_squared_distance"] < 2


def test_close_clusters_are_separated_despite_a_distant_group():
    centres = [[far + 30 * near, 0] for far in (0, 1e6) for near in range(8)]
    result = fit_model("competitive", make_blobs(centres, 20), units=16, scaling="none", epochs=8)
    assert result.metrics["cluster_sizes"] == [20] * 16


@pytest.mark.parametrize("units", [6, 30])
def test_clusters_do_not_collapse_in_high_dimensions(units):
    result = fit_model("competitive", make_blobs([[0] * 150], 300), units=units)
    assert np.median(result.metrics["cluster_sizes"]) > 150 / units


@pytest.mark.parametrize("seed", range(5))
def test_two_units_do_not_share_a_cluster_while_another_has_none(seed):
    result = fit_model(
        "competitive", make_blobs(9 * np.eye(12, 30), 40), units=12, scaling="none", seed=seed
    )
    assert result.metrics["cluster_sizes"] == [40] * 12


def test_candidates_are_the_nearest_units_in_order():
    centres, inputs = np.split(np.random.default_rng(0).random((400, 5), np.float32), [100])
    candidates = np.zeros((300, CANDIDATE_COUNT), np.uint16)
    refresh_candidates(candidates, centres, np.ones(100, np.float32), inputs, np.arange(300))
    distances = np.square(inputs[:, None] - centres).sum(axis=2)
    candidate_distances = np.take_along_axis(distances, candidates, axis=1)
    np.testing.assert_allclose(
        candidate_distances, np.sort(distances)[:, :CANDIDATE_COUNT], rtol=1e-3
    )


@pytest.mark.parametrize(
    ("algorithm", "params"), [("perceptron", {}), ("delta", {}), ("competitive", {"units": 20})]
)
def test_resuming_at_every_epoch_changes_no_loss_and_no_weight(algorithm, params):
    target = None if params else "out"
    spec = TrainSpec(algorithm=algorithm, target=target, params=params | {"epochs": 7})
    plan = make_plan(infer_table_from_frame(make_logistic_data(200)[0]), spec)
    uninterrupted = plan.algorithm.create_trainer(plan.data, plan.params)
    while not uninterrupted.is_finished:
        resumed = plan.algorithm.create_trainer(plan.data, plan.params)
        resumed.restore_state(unpack_state(pack_state(uninterrupted.get_state())))
        assert resumed.run_epoch() == uninterrupted.run_epoch()
        np.testing.assert_array_equal(resumed.weights, uninterrupted.weights)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(-5, 5), min_size=2, max_size=25), st.sampled_from([None, 0.1, 1]))
def test_no_cluster_stays_empty_after_a_distant_initialisation(values, rate):
    frame = pl.DataFrame({"x": [*values, 6]}, schema={"x": pl.Float64})
    initial_weights = [[1e6]] * frame["x"].n_unique()
    result = fit_model(
        "competitive", frame, initial_weights=initial_weights, learning_rate=rate, epochs=1
    )
    assert min(result.metrics["cluster_sizes"]) >= 1


@pytest.mark.parametrize(
    ("algorithm", "params", "message"),
    [
        ("competitive", {"units": 5}, "Set units to 4 or fewer"),
        ("hebbian", {"units": 3}, "Set units to 2 or fewer"),
        ("hebbian", {"activation": "sign"}, "needs normalise set to false"),
        ("perceptron", {"initial_weights": [1, 2]}, "3 numbers: a, b, the bias. Received 1 .* 2"),
        ("delta", {"initial_weights": [[1, 2, 3], [1]]}, "1 list"),
        ("competitive", {"initial_weights": []}, "2 numbers: a, b"),
    ],
)
def test_parameters_incompatible_with_the_table_are_rejected(algorithm, params, message):
    with pytest.raises(InvalidInput, match=message):
        fit_model(algorithm, AND, **params)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_too_many_weights_are_rejected(algorithm, monkeypatch):
    monkeypatch.setattr(get_limits(), "weights", 2)
    with pytest.raises(TooLarge, match="NEURODE_MAX_WEIGHTS"):
        fit_model(algorithm, AND)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("params", "reason"),
    [
        ({"epochs": 2}, "max_epochs"),
        ({"target_error": 100}, "target_error"),
        ({"min_weight_change": 1e6}, "weights_settled"),
        ({"max_seconds": 1e-9}, "max_seconds"),
        ({"min_improvement": 0.9, "patience": 99, "epochs": 99}, "slow_improvement"),
    ],
)
def test_the_shared_stopping_rules_apply(algorithm, params, reason):
    assert fit_model(algorithm, make_logistic_data(200)[0], **params).stop_reason == reason


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_warm_start_begins_at_the_parent_and_does_not_mutate_it(algorithm):
    first, second = make_logistic_data(200)[0], make_logistic_data(200, seed=1)[0]
    parent = fit_model(algorithm, first, epochs=5, scaling="robust").model
    before = parent.export_weights()["weights"]
    unchanged = fit_model(algorithm, second, parent=parent, epochs=0).model
    continued = fit_model(algorithm, second, parent=parent, epochs=5).model
    np.testing.assert_array_equal(unchanged.export_weights()["weights"], before)
    np.testing.assert_array_equal(parent.export_weights()["weights"], before)
    assert not np.array_equal(continued.export_weights()["weights"], before)
    with pytest.raises(InvalidInput, match=r"scaling is fixed .* as 'robust', but is 'minmax'"):
        fit_model(algorithm, second, parent=parent, scaling="minmax")


@pytest.mark.parametrize(
    ("algorithm", "target"), [*((name, None) for name in ALGORITHMS), ("delta", "x4")]
)
def test_one_outlier_barely_changes_a_model(algorithm, target):
    frame = make_logistic_data(500)[0]
    model = fit_model(algorithm, frame, target).model
    before = compute_outputs(model, frame)
    outlier = frame[0].with_columns(x0=1e30, x4=-1e30, out=1 - pl.col("out"))
    learn_frame(model, outlier)
    assert np.abs(compute_outputs(model, frame) - before).mean() < 0.02


@pytest.mark.parametrize("algorithm", ["perceptron", "delta"])
@pytest.mark.parametrize("size", [1, 1e4])
def test_a_previously_constant_column_is_learned_online(algorithm, size):
    model = fit_model(algorithm, make_logistic_data(500)[0].with_columns(late=0.0)).model
    late = np.random.default_rng(2).normal(size=4000)
    stream = make_logistic_data(4000, seed=1)[0].with_columns(late=size * late, out=1 * (late > 0))
    learn_frame(model, stream[:3500])
    assert compute_accuracy(model, stream[3500:]) > 0.9


@pytest.mark.parametrize("algorithm", ["hebbian", "competitive"])
def test_a_previously_constant_column_changes_an_unsupervised_model(algorithm):
    model = fit_model(algorithm, make_blobs([[0, 0]], 300).with_columns(late=0.0), units=2).model
    late = np.random.default_rng(2).choice([-20.0, 20.0], 6000)
    stream = make_blobs([[0, 0]], 6000, seed=1).with_columns(late=late)
    learn_frame(model, stream)
    assert abs(np.corrcoef(compute_outputs(model, stream)[:, 0], late)[0, 1]) > 0.95


def test_an_update_that_overflows_is_rejected():
    frame = pl.DataFrame({"x": [1.0, 2.0, 3.0], "y": [1.0, 3.0, 2.0]})
    model = fit_model("hebbian", frame, learning_rate=1000, epochs=0).model
    with pytest.raises(InvalidInput, match="none was learned"):
        learn_frame(model, pl.concat([frame] * 50))


def test_every_permutation_is_equally_likely():
    orders = [generate_permutation(3, hash((7, epoch))) for epoch in range(3000)]
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(distinct) == [0, 1, 2]).all()
    np.testing.assert_allclose(counts, [500] * 6, atol=75)
