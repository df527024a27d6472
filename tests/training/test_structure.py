"""Detection of logs, repeated identifiers and event dates, and tables that only resemble them."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.signal import lfilter

from neurode.errors import InvalidInput
from neurode.training.cross_validation import CrossValidation
from neurode.training.preparation import prepare_dataset
from neurode.training.spec import TrainSpec, inherit_spec
from tests.training.tables import (
    build_loans,
    build_table,
    fit_model,
    get_feature_names,
    plan_training,
)

ROW = np.arange(1200)
A, B, C, NOISE = np.random.default_rng(0).normal(size=(4, 1200))
UNIFORM = np.random.default_rng(1).random(1200)
RANDOM_SPLIT = {"by": "random"}


def prepare_table(table, **spec):
    return prepare_dataset(table, TrainSpec(**{"target": "y", **spec}))


def build_log(**extra_columns):
    rpm, load, drift = lfilter([0.2], [1, -0.98], [A, B, C])
    columns = {"rpm": rpm, "load": load, "y": rpm * load + drift + NOISE / 5}
    return build_table(**columns | extra_columns)


def build_panel(key, labels):
    """Six monthly rows for each of 200 loans."""
    score, dti = A[ROW // 6], B[ROW // 6]
    target = 1 * (score + C[ROW // 6] > 1)
    return build_table(**{key: labels[ROW // 6]}, score=score, dti=dti, month=ROW % 6, y=target)


def format_dates(days):
    return np.datetime_as_string(np.datetime64("2018-01-01") + np.asarray(days, int))


def sort_table(table, *columns):
    return replace(table, frame=table.frame.sort(columns))


def shuffle_table(table):
    return replace(table, frame=table.frame.sample(fraction=1, shuffle=True, seed=0))


def test_log_gets_blocked_folds_over_every_row_and_loses_its_clock():
    plan = plan_training(build_log(offset=ROW / 20), params={})
    assert plan.data.folds.tolist() == (ROW // 240).tolist()
    assert get_feature_names(plan) == ["rpm", "load"]
    assert "autocorrelation" in plan.notes[0]


def test_single_network_on_a_log_is_refitted_on_every_row():
    trained = fit_model(build_log())
    assert (trained.metrics["rows"], len(trained.train)) == (240, 1200)


def test_random_split_overrides_blocks():
    plan = plan_training(build_log(), params={}, split=RANDOM_SPLIT)
    assert np.mean(np.diff(plan.data.folds) != 0) > 0.5
    assert plan.notes == []


def test_cross_validation_of_a_log_scores_each_block():
    spec = TrainSpec(target="y", params={"hidden": [], "epochs": 1})
    validation = CrossValidation(build_log(), spec)
    while not validation.is_finished:
        validation.run_epoch()
    result = validation.evaluate_model()
    assert [fold["rows"] for fold in result.metrics["folds"]] == [240] * 5
    assert "autocorrelation" in result.notes[0]


DRIFT = lfilter([0.15], [1, -0.99], C)


@pytest.mark.parametrize(
    "columns",
    [
        {"y": A + DRIFT + NOISE},
        {"y": A + ROW / 400 + NOISE},
        {"y": A + DRIFT + NOISE, "year": 2011 + ROW // 300},
        {"y": 1 * (A + 2 * DRIFT + NOISE > 0)},
    ],
    ids=["level", "trend", "sorted year", "classes"],
)
def test_drift_with_independent_features_gets_blocked_folds(columns):
    table = build_table(a=A, b=B, **columns)
    dataset = prepare_table(table)
    assert dataset.splitter.is_blocked
    assert "drifts" in dataset.notes[0]
    assert prepare_table(shuffle_table(table)).spec.split is None


def build_sweep(jitter):
    grid = np.array([*product(range(10), range(8), range(15))], float).T
    speed, load, spark = grid + jitter * np.array([A, B, C])
    return build_table(speed=speed, load=load, spark=spark, y=(spark - speed - load / 2) ** 2)


def build_houses():
    """Coordinates and a price level for each of 150 ZIP codes."""
    zone = (150 * UNIFORM).astype(int)
    columns = {"zip": np.char.add("z", zone.astype(str)), "north": A[zone], "east": B[zone]}
    return build_table(**columns, area=C, y=C + 2 * NOISE[zone] + A / 3)


def build_exact_log():
    rpm = build_log().frame["rpm"].to_numpy()
    return build_log(y=np.log(rpm + 6))


CORRELATED = build_table(a=A, b=A + B / 5, c=A + C / 5, y=np.sin(3 * A) + A + NOISE / 5)
INDEPENDENT_TABLES = {
    "shuffled log": shuffle_table(build_log()),
    "log whose target is a function of a feature": build_exact_log(),
    "sorted by the target": sort_table(CORRELATED, "y"),
    "sorted by a feature": sort_table(CORRELATED, "a"),
    "sorted by two features": sort_table(
        build_table(grade=ROW % 3, a=A, y=np.sin(5 * A) + NOISE / 5), "grade", "a"
    ),
    "sorted by a category and the class": sort_table(
        build_table(grade=ROW % 4, a=A, y=1 * (A + NOISE > 0)), "grade", "y"
    ),
    "sorted by class": sort_table(build_loans(1200), "y"),
    "sweep": build_sweep(0),
    "sweep with measured settings": build_sweep(0.02),
    "ZIP codes": build_houses(),
    "sorted by ZIP code": sort_table(build_houses(), "zip"),
    "numbered products of each division": build_table(
        division=np.char.add("d", (ROW % 60).astype(str)),
        owner=np.char.add("o", (ROW % 6).astype(str)),
        rank=ROW // 60,
        a=A,
        b=B,
        c=C,
        y=A + NOISE,
    ),
    "dealers": build_table(
        outlet=np.char.add("d", (ROW % 150).astype(str)), a=A, y=A + B[ROW % 150]
    ),
}


@pytest.mark.parametrize("case", INDEPENDENT_TABLES)
def test_independent_rows_keep_the_random_split_and_every_feature(case):
    table = INDEPENDENT_TABLES[case]
    dataset = prepare_table(table)
    assert (dataset.spec.split, dataset.spec.group, dataset.notes) == (None, None, [])
    assert len(dataset.features) == len(table.columns) - 1


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize(
    ("key", "labels"),
    [("loan_id", 7 * ROW), ("ref", np.char.add("L", ROW.astype(str))), ("ref", ROW + 5000)],
)
def test_repeated_identifier_is_the_group(key, labels, is_shuffled):
    table = build_panel(key, labels)
    plan = plan_training(shuffle_table(table) if is_shuffled else table, params={})
    assert get_feature_names(plan) == ["score", "dti", "month"]
    assert len(set(zip(plan.data.train.features[:, 0], plan.data.folds, strict=True))) == 200
    assert f"'{key}' is a repeated identifier" in plan.notes[0]


def test_fields_override_the_detected_group():
    table = build_panel("loan_id", np.char.add("L", ROW.astype(str)))
    assert prepare_table(table, ignore=["loan_id"]).spec.group == "loan_id"
    assert prepare_table(table, features=["loan_id", "score"]).spec.group is None
    assert prepare_table(table, group=None).spec.group is None


def build_originations(name="originated", days=1500 * UNIFORM):
    """Recent loans have had less time to default."""
    return build_table(**{name: format_dates(days)}, a=A, y=1 * (A + NOISE > 3 * UNIFORM))


@pytest.mark.parametrize("name", ["originated", "d1"])
def test_event_date_orders_the_split_and_is_not_a_feature(name):
    trained = fit_model(build_originations(name))
    assert trained.model.schema.feature_names == ["a"]
    assert set(trained.held_out.features[:, 0]) <= set(A[np.quantile(UNIFORM, 0.79) < UNIFORM])
    assert len(trained.train) == 1200
    assert f"in the order of '{name}'" in trained.notes[0]


YEAR, MONTH = 2010 + (8 * UNIFORM).astype(int), 1 + ROW % 12


@pytest.mark.parametrize(
    ("name", "values", "is_date"),
    [
        ("d1", 100 * YEAR + MONTH, True),
        ("vintage", YEAR, True),
        ("model_year", YEAR, False),
        ("price", 100 * YEAR + ROW % 100, False),
    ],
)
def test_date_written_as_a_number_is_detected(name, values, is_date):
    dataset = prepare_table(build_table(**{name: values}, a=A, y=1 * (A + NOISE > 3 * UNIFORM)))
    assert (dataset.splitter.is_forward, name not in dataset.features) == (is_date, is_date)


def test_row_without_the_detected_date_is_learned():
    dates = np.where(ROW < 50, None, format_dates(ROW)).tolist()
    plan = plan_training(build_table(date=dates, a=A, y=A + NOISE))
    assert plan.data.train.features[:, 0].tolist() == A[:960].tolist()


@pytest.mark.parametrize("spec", [{"features": ["originated", "a"]}, {"split": RANDOM_SPLIT}])
def test_fields_keep_the_event_date_as_a_feature(spec):
    feature = plan_training(build_originations(), **spec).data.schema.features[0]
    assert (feature.name, feature.timeline) == ("originated", None)


def test_only_the_cycles_of_an_event_date_are_inputs():
    table = build_table(date=format_dates(ROW), a=A, y=1 * (A + 3 * (ROW % 7 == 0) > 1))
    model = fit_model(table).model
    assert "date is a Monday" in model.encoder.names
    assert "date" not in model.encoder.names


def test_date_of_a_lasting_change_in_the_classes_stays_a_feature():
    table = build_table(date=format_dates(ROW), a=A, y=1 * (A + 2 * (ROW > 600) > 1.5))
    dataset = prepare_table(table)
    assert (dataset.features, dataset.timeline) == (["date", "a"], None)
    assert "stays a feature" in dataset.notes[1]


def test_birth_date_stays_a_feature():
    dataset = prepare_table(build_originations("birth_date", -7000 - 18_000 * UNIFORM))
    assert (dataset.features, dataset.spec.split) == (["birth_date", "a"], None)


def test_ambiguous_date_is_refused():
    table = build_originations("d1", -18_000 * UNIFORM)
    with pytest.raises(InvalidInput, match=r"depends on 'd1'.*\"split\".*'features'"):
        prepare_table(table)
    assert prepare_table(table, features=["d1", "a"]).features == ["d1", "a"]


def test_overrides_are_inherited():
    previous = TrainSpec(target="y", split=RANDOM_SPLIT, trend=False)
    spec, _ = inherit_spec(TrainSpec(target="y"), previous, build_log().columns)
    assert (spec.split.by, spec.trend) == ("random", False)
