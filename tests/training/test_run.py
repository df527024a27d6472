import json

import numpy as np
import pytest

from neurode.errors import InvalidInput
from neurode.state import pack_state, unpack_state
from neurode.training.cross_validation import CrossValidation
from neurode.training.run import RefittedRun, TrainingRun
from neurode.training.spec import TrainSpec
from tests.training.tables import (
    SINGLE_NETWORK_PARAMS,
    build_loans,
    build_table,
    fit_model,
    plan_training,
)

ROW = np.arange(200)
SHORT_PARAMS = SINGLE_NETWORK_PARAMS | {"epochs": 5}


def run_to_completion(run):
    while not run.is_finished:
        run.run_epoch()
    return run.evaluate_model()


def create_cross_validation(rows, **spec):
    return CrossValidation(
        rows, TrainSpec(**{"target": "y", "params": SINGLE_NETWORK_PARAMS, **spec})
    )


@pytest.mark.parametrize(
    "create_run",
    [
        lambda: TrainingRun(plan_training(build_loans())),
        lambda: RefittedRun(
            plan_training(
                build_loans(), build_loans(50, 1), split={"by": "time"}, params=SHORT_PARAMS
            )
        ),
        lambda: create_cross_validation(build_loans(), folds=2),
    ],
)
def test_resuming_after_every_epoch_changes_nothing(create_run):
    run = create_run()
    while not run.is_finished:
        run.run_epoch()
        saved, run = pack_state(run.get_state()), create_run()
        run.restore_state(unpack_state(saved))
    resumed, uninterrupted = run.evaluate_model(), run_to_completion(create_run())
    assert (resumed.metrics, resumed.notes) == (uninterrupted.metrics, uninterrupted.notes)


def test_metrics_name_their_source():
    trained = fit_model(build_loans())
    metrics = json.loads(json.dumps(trained.metrics, allow_nan=False))
    assert (metrics["measured_on"], metrics["steered"]) == ("validation", True)
    assert (metrics["rows"], metrics["training"]["rows"]) == (40, 160)
    assert metrics["brier"] < metrics["baseline"]["brier"] / 1.5
    np.testing.assert_array_equal(
        trained.held_out_outputs, trained.model.compute_outputs(trained.held_out)
    )


def test_metrics_include_a_linear_models_scores_on_the_same_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (600, 2))
    y = x[:, 0] + 2 * x[:, 1] ** 2 + rng.normal(0, 0.1, 600)
    train, test = (build_table(x=x[s, 0], z=x[s, 1], y=y[s]) for s in np.s_[:400, 400:])
    metrics, design = fit_model(train, test).metrics, np.c_[x, np.ones(600)]
    residuals = design[400:] @ np.linalg.lstsq(design[:400], y[:400])[0] - y[400:]
    assert metrics["linear"]["rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=0.02)
    assert metrics["rmse"] < metrics["linear"]["rmse"] / 2


def test_the_linear_models_scores_are_out_of_fold_when_the_models_are():
    rng = np.random.default_rng(0)
    noise = {f"x{i}": rng.normal(size=100) for i in range(60)}
    metrics = fit_model(build_table(**noise, y=ROW[:100] % 2), params={"epochs": 2}).metrics
    assert metrics["measured_on"] == "out_of_fold"
    assert metrics["linear"]["auc"] < 0.65  # about 0.9 on its training rows
    assert fit_model(build_loans(), params={"epochs": 2}).metrics["linear"]["auc"] > 0.93


def test_test_rows_do_not_affect_training():
    one, other = (fit_model(build_loans(), test=build_loans(50, seed)) for seed in (1, 2))
    assert pack_state(one.model.get_state()) == pack_state(other.model.get_state())
    assert (one.metrics["measured_on"], one.metrics["steered"]) == ("test", False)


@pytest.mark.parametrize(
    "options",
    [
        {"params": {"epochs": 30}},
        {"params": SINGLE_NETWORK_PARAMS},
        {"algorithm": "delta", "params": {}},
    ],
)
def test_a_split_by_time_measures_on_the_last_rows_and_then_learns_them(options):
    x = np.random.default_rng(0).normal(size=200)
    rows = build_table(x=x, fuel=np.where(ROW < 160, "old", "new"), y=x + 5 * (ROW >= 160))
    spec = {"split": {"by": "time"}, **options}
    refitted, measured = fit_model(rows, **spec), fit_model(rows, refit=False, **spec)
    assert refitted.metrics == measured.metrics | {"refitted": True}
    assert measured.metrics["rmse"] > 4
    np.testing.assert_array_equal(refitted.held_out_outputs, measured.held_out_outputs)
    assert refitted.model.schema.features[1].categories == ["new", "old"]
    residuals = refitted.model.compute_outputs(refitted.train) - refitted.train.targets
    assert np.abs(residuals[160:]).mean() < 1.5


@pytest.mark.parametrize(("test", "learned"), [([], 198), ("test", 178)])
def test_refitting_learns_the_rows_that_a_column_marks_for_validation(test, learned):
    part = np.select([ROW < 150, ROW < 180], ["train", "dev"], "test")
    split = {"column": "part", "validation": "dev", "test": test}
    rows = build_table(x=np.sin(ROW), y=np.cos(ROW), part=part)
    trained = fit_model(rows, window={"lags": 2}, split=split, params=SHORT_PARAMS)
    assert (trained.metrics["refitted"], len(trained.train)) == (True, learned)


def test_refitting_keeps_the_positive_class_that_was_measured():
    rows = build_table(x=ROW % 7 / 2, y=np.where((ROW < 70) | (ROW >= 160), "bad", "good"))
    trained = fit_model(rows, split={"by": "time"})
    assert trained.model.schema.positive == trained.metrics["positive"] == "bad"


@pytest.mark.parametrize(
    ("runs", "measured_on", "rows"),
    [(1, "validation", 40), (2, "validation", 40), (5, "out_of_fold", 200)],
)
def test_a_few_sequences_are_scored_on_steps_that_were_not_learned(runs, measured_on, rows):
    late = np.where(ROW >= 160, "late", "early")
    steps = build_table(run=ROW % runs, x=np.sin(ROW), y=np.cos(ROW), when=late)
    sequence, params = {"id": "run", "per": "step"}, {"units": 4, "epochs": 2}
    trained = fit_model(
        steps, algorithm="recurrent", sequence=sequence, params=params, audit=["when"]
    )
    assert (trained.metrics["measured_on"], trained.metrics["rows"]) == (measured_on, rows)
    groups = {group["value"]: group["rows"] for group in trained.metrics["groups"]["when"]}
    assert groups["late"] == 40
    assert (len(trained.train), len(trained.train.features)) == (runs, 200)


def test_an_audited_column_is_reported_on_but_never_read():
    rows = build_loans()
    trained = fit_model(build_loans(twin=rows.frame["y"]), audit=["twin"])
    rates = {group["value"]: group["positive_rate"] for group in trained.metrics["groups"]["twin"]}
    assert rates == {"good": 0, "bad": 1}
    assert [feature.name for feature in trained.model.schema.features] == ["x", "z"]


def test_continuing_keeps_the_parents_schema_and_starts_from_its_weights():
    parent = fit_model(build_loans()).model
    child = fit_model(
        build_loans(seed=1, extra=ROW % 3), parent=parent, target=None, params={"epochs": 0}
    )
    assert child.model.schema == parent.schema
    np.testing.assert_allclose(
        child.model.compute_outputs(child.train), parent.compute_outputs(child.train), 1e-5
    )


@pytest.mark.parametrize(
    ("rows", "spec", "message"),
    [
        (build_loans(y=["bad", "new"] * 100), {}, "not one of the model's classes"),
        (build_loans(), {"ignore": ["x"]}, "'ignore' would change"),
    ],
)
def test_continuing_cannot_change_inputs_or_outputs(rows, spec, message):
    with pytest.raises(InvalidInput, match=message):
        fit_model(rows, parent=fit_model(build_loans()).model, **spec)


def test_cross_validation_scores_every_row_once():
    run, fractions = create_cross_validation(build_loans(), folds=4), []
    while not run.is_finished:
        fractions.append(run.run_epoch().fraction)
    metrics = run.evaluate_model().metrics
    scores = [fold["auc"] for fold in metrics["folds"]]
    assert [fold["rows"] for fold in metrics["folds"]] == [50] * 4
    assert metrics["mean"]["auc"] == pytest.approx(np.mean(scores))
    assert metrics["spread"]["auc"] == pytest.approx(np.std(scores, ddof=1))
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_cross_validation_in_time_only_looks_forward():
    run = create_cross_validation(build_loans(), folds=3, split={"by": "time"}, validation=0)
    assert [fold["training"]["rows"] for fold in run_to_completion(run).metrics["folds"]] == [
        50,
        100,
        150,
    ]


def test_a_column_can_give_the_folds():
    run = create_cross_validation(build_loans(part=ROW // 150), split={"column": "part"})
    assert [fold["rows"] for fold in run_to_completion(run).metrics["folds"]] == [150, 50]


def test_selecting_within_each_fold_finds_no_skill_in_noise():
    random = np.random.default_rng(0)
    noise = {f"noise{i}": random.normal(size=100) for i in range(300)}
    run = create_cross_validation(
        build_loans(100, y=ROW[:100] % 2, **noise), select=5, algorithm="delta", params={}
    )
    assert run_to_completion(run).metrics["mean"]["auc"] < 0.62


def test_more_folds_than_groups_are_rejected():
    with pytest.raises(InvalidInput, match="Lower 'folds'"):
        create_cross_validation(build_loans(site=ROW % 3), group="site")
