import numpy as np
import polars as pl
import pytest

from neurode.analysis.summary import Summary
from neurode.data.binding import bind_frame
from neurode.data.io import infer_table_from_frame
from neurode.data.weights import sample_population
from neurode.errors import InvalidInput
from neurode.training.cross_validation import CrossValidation
from neurode.training.spec import TrainSpec
from tests.support.tapes import generate_population, sample_tape
from tests.training.tables import (
    SINGLE_NETWORK_PARAMS,
    build_loans,
    build_table,
    fit_model,
    plan_training,
)

POPULATION = generate_population()
IS_BAD = (POPULATION["y"] == "bad").to_numpy()
TAPE = infer_table_from_frame(sample_tape(POPULATION))
WEIGHTS = np.random.default_rng(0).integers(1, 9, 200).astype(float)


def predict_frame(model, frame):
    return model.compute_outputs(bind_frame(model.schema, frame, targets=False))


def summarize(trained):
    return Summary.fit(trained.model, trained.train, trained.held_out, trained.held_out_outputs)


@pytest.fixture(scope="module")
def ensemble():
    return fit_model(TAPE, weight="w", params={"epochs": 12})


@pytest.fixture(scope="module")
def summary(ensemble):
    return summarize(ensemble)


@pytest.mark.parametrize("algorithm", ["mlp", "delta", "perceptron", "neurorule"])
def test_mean_risk_is_the_populations(algorithm):
    params = {"mlp": {"hidden": [8]}, "neurorule": {"linear": False, "hidden": 2}}
    model = fit_model(TAPE, weight="w", algorithm=algorithm, params=params.get(algorithm, {})).model
    risks = predict_frame(model, POPULATION)[:, model.schema.positive_index]
    assert risks.mean() == pytest.approx(IS_BAD.mean(), rel=0.1)
    assert "w" not in model.schema.feature_names


def test_metrics_and_thresholds_are_the_populations(ensemble, summary):
    risks, metrics = predict_frame(ensemble.model, POPULATION)[:, 0], ensemble.metrics
    assert risks.mean() == pytest.approx(IS_BAD.mean(), rel=0.1)
    assert metrics["baseline"]["accuracy"] == pytest.approx(1 - IS_BAD.mean(), abs=0.001)
    for scores in (metrics, metrics["linear"]):
        assert scores["brier"] == pytest.approx(2 * np.mean((risks - IS_BAD) ** 2), rel=0.05)
    assert (metrics["weight"], metrics["rows"], ensemble.notes) == ("w", TAPE.frame.height, [])
    rates = summary.approvals.estimate_rates(0.05, 0.05)
    assert rates["approval_rate"] == pytest.approx(np.mean(risks < 0.05), abs=0.02)
    assert rates["bad_rate"] == pytest.approx(IS_BAD[risks < 0.05].mean(), rel=0.1)
    assert summary.approvals.row_count == TAPE.frame.height


def test_baselines_are_the_populations(ensemble, summary):
    model = ensemble.model
    rows = bind_frame(model.schema, POPULATION, targets=False)
    counts = summary.drift.compute_histograms(rows.features, model.compute_outputs(rows))
    report = summary.drift.build_report(counts)
    assert max(report["features"]["score"]["psi"], report["score"]["probability"]["psi"]) < 0.03
    for inputs in (summary.background.inputs, summary.stream.anchors.features):
        assert inputs[:, 0].mean() == pytest.approx(700, abs=5)  # the tape's is under 690


@pytest.mark.parametrize("params", [{"epochs": 12}, SINGLE_NETWORK_PARAMS, None])
def test_regression_fits_the_weighted_mean_and_intervals_cover_the_population(params):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 8000))
    is_kept = (noise > 1) | (np.arange(8000) % 8 == 0)
    columns = {"x": x, "y": x + noise, "w": np.where(noise > 1, 1, 8)}
    table = build_table(**{name: values[is_kept] for name, values in columns.items()})
    spec = {"params": params} if params else {"algorithm": "delta", "params": {}}
    trained = fit_model(table, weight="w", **spec)
    rows = bind_frame(trained.model.schema, pl.DataFrame({"x": x}), targets=False)
    outputs = trained.model.compute_outputs(rows)
    assert outputs.mean() == pytest.approx(0, abs=0.15)  # the sample's is 0.8
    lower, upper = summarize(trained).compute_bounds(rows, outputs)
    is_covered = (lower[:, 0] <= x + noise) & (x + noise <= upper[:, 0])
    assert is_covered.mean() == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("algorithm", ["mlp", "delta"])
@pytest.mark.parametrize("scale", [1e-200, 3, 1e307])
def test_scale_does_not_matter(algorithm, scale):
    spec = {"weight": "w", "algorithm": algorithm} | ({} if algorithm == "mlp" else {"params": {}})
    first, second = (fit_model(build_loans(w=WEIGHTS * s), **spec) for s in (1, scale))
    assert first.held_out_outputs == pytest.approx(second.held_out_outputs, abs=1e-6)
    assert first.metrics["brier"] == pytest.approx(second.metrics["brier"])


def test_a_weight_of_zero_removes_the_row():
    table = build_loans(w=np.where(np.arange(200) < 50, 0, WEIGHTS))
    trained = fit_model(table, weight="w")
    expected = fit_model(infer_table_from_frame(table.frame[50:]), weight="w")
    assert trained.metrics == expected.metrics
    assert "50 rows whose 'w' is 0 were excluded." in trained.notes


def test_balanced_class_weights_balance_the_population():
    params = SINGLE_NETWORK_PARAMS | {"class_weights": "balanced"}
    risks = predict_frame(fit_model(TAPE, weight="w", params=params).model, POPULATION)[:, 0]
    assert risks[IS_BAD].mean() + risks[~IS_BAD].mean() == pytest.approx(1, abs=0.1)


def test_a_window_has_the_weight_of_its_target():
    steps = np.random.default_rng(0).permutation(200)
    table = build_table(t=steps, x=np.sin(steps), y=steps % 7 / 6, w=steps % 7)
    window = {"order": "t", "lags": 2, "horizon": 3, "target_lags": False}
    train = plan_training(table, weight="w", window=window).data.train
    assert train.weights == pytest.approx(train.targets[:, 0])
    assert train.weights.all()


def test_a_test_dataset_is_weighted_if_it_has_the_column():
    table = build_loans(w=WEIGHTS)
    assert plan_training(table, build_loans(seed=1, w=WEIGHTS), weight="w").test.weights is not None
    plan = plan_training(table, build_loans(seed=1), weight="w")
    assert (plan.test.weights, plan.weight) == (None, None)
    assert "its rows count equally" in plan.notes[-1]


def test_cross_validation_is_weighted():
    run = CrossValidation(TAPE, TrainSpec(target="y", weight="w", algorithm="delta", folds=2))
    while not run.is_finished:
        run.run_epoch()
    baseline = run.evaluate_model().metrics["mean"]["baseline"]
    assert baseline["accuracy"] == pytest.approx(1 - IS_BAD.mean(), abs=0.001)


def test_feature_selection_follows_the_heavy_rows():
    first, second = np.random.default_rng(0).normal(size=(2, 600))
    is_heavy = np.arange(600) % 4 == 0
    table = build_table(a=first, b=second, y=np.where(is_heavy, first, second), w=1 + 50 * is_heavy)
    assert plan_training(table, weight="w", select=1).data.schema.feature_names == ["a"]


@pytest.mark.parametrize(
    ("weights", "spec", "message"),
    [
        (np.r_[-1, WEIGHTS[1:]], {}, "In 1 of the rows, 'w' is negative"),
        (np.r_[np.nan, np.nan, WEIGHTS[2:]], {}, "In 2 of the rows, 'w' is missing"),
        (0 * WEIGHTS, {}, "is 0 in every row"),
        (["light", "heavy"] * 100, {}, "must name a column of numbers"),
        (WEIGHTS, {"weight": "x_"}, "'weight' names 'x_', which is not a column"),
        (WEIGHTS, {"features": ["x", "w"]}, "in both 'features' and 'weight'"),
        (WEIGHTS, {"target": "w"}, "in both 'target' and 'weight'"),
        (WEIGHTS, {"algorithm": "hebbian", "target": None, "params": {}}, "needs a supervised"),
    ],
)
def test_invalid_weights_are_rejected(weights, spec, message):
    with pytest.raises(InvalidInput, match=message):
        plan_training(build_loans(w=weights), **{"weight": "w"} | spec)


def test_rows_with_no_target_need_a_weight_only_for_an_audit():
    labels = [None, *build_loans().frame["y"][1:]]
    table = build_loans(y=labels, w=np.r_[np.nan, WEIGHTS[1:]])
    assert plan_training(table, weight="w").data.train.weights.all()
    with pytest.raises(InvalidInput, match="'w' is missing"):
        plan_training(table, weight="w", audit=["z"])


def test_a_population_sample_has_distinct_rows_in_weighted_shares():
    weights = np.repeat([1.0, 4, 10], 1000)
    rows = sample_population(3000, weights, 3000, np.random.default_rng(0))
    assert len(set(rows)) == len(rows)
    assert np.bincount(rows // 1000) == pytest.approx([100, 400, 1000], abs=3)
