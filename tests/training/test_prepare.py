"""`prepare` and lists of logs, without a server."""

from functools import reduce
from operator import getitem

import msgspec
import numpy as np
import polars as pl
import pytest

from neurode.algorithms import registry
from neurode.analysis.explain import Explainer
from neurode.analysis.summary import Summary
from neurode.data.concatenation import concatenate_logs
from neurode.data.io import read_table
from neurode.data.prepare.decoder import create_decoder
from neurode.errors import InvalidInput
from neurode.registry.model_format import pack_stored, pack_version, unpack_stored
from neurode.registry.transfer.smoke_test import validate_model_file
from neurode.training.cross_validation import CrossValidation
from neurode.training.spec import TrainSpec
from tests.training.tables import build_table, fit_model, plan_training

QUICK_PARAMS = {"hidden": [4], "epochs": 2}


def build_log(row_count=100, start=0, **columns):
    """`x` and `y` are both the row's number, so a test can tell where a value came from."""
    numbers = start + np.arange(row_count) + 0.5
    return build_table(**{"x": numbers, "y": numbers} | columns)


def list_pairs(table, **spec):
    train = plan_training(table, **{"features": ["x"], "validation": 0} | spec).data.train
    return list(zip(train.features[:, 0].tolist(), train.targets[:, 0].tolist(), strict=True))


def decode_rows(model, rows, targets=False):
    return create_decoder(model.schema).decode_rows(msgspec.json.encode(rows), targets=targets)


def build_borrowers(row_count=400):
    rng = np.random.default_rng(0)
    debt, income = rng.integers(10, 90, row_count), rng.integers(50, 200, row_count)
    age, noise = rng.integers(20, 80, row_count), rng.normal(0, 0.05, row_count)
    y = np.where(debt / income + noise > 0.55, "bad", "good")
    return build_table(debt=debt, income=income, age=age, y=y)


def test_delay_comes_before_the_filter_and_each_step_is_counted():
    table = build_log(coolant=np.arange(100) % 10 * 10.0)
    prepare = {"filter": "coolant < 50", "delay": {"y": 7}}
    pairs = list_pairs(table, prepare=prepare)
    assert pairs == [(i + 0.5, i + 7.5) for i in range(93) if i % 10 < 5]
    assert plan_training(table, prepare=prepare).report["prepare"] == {
        "rows": 100,
        "removed_by_delay": 7,
        "removed_by_filter": 45,
        "kept": 48,
    }


@pytest.mark.parametrize(
    ("table", "spec"),
    [
        (build_log(run=["a"] * 50 + ["b"] * 50), {"group": "run"}),
        (build_log(time=np.r_[0:50, 500:550] / 10), {}),
        (concatenate_logs({"a": build_log(50), "b": build_log(50, start=50)}), {}),
    ],
    ids=["group", "pause", "list"],
)
def test_delay_never_crosses_a_boundary(table, spec):
    pairs = list_pairs(table, prepare={"delay": {"y": 2}}, **spec)
    assert pairs == [(i + 0.5, i + 2.5) for i in range(100) if i % 50 < 48]


def test_delay_follows_each_of_two_interleaved_groups():
    table = build_log(engine=["a", "b"] * 50)
    pairs = list_pairs(table, prepare={"delay": {"y": 1}}, group="engine")
    assert pairs == [(i + 0.5, i + 2.5) for i in range(98)]


def test_resampling_averages_each_interval_in_the_unit_of_the_file(tmp_path):
    lines = [f"{100 * i},{i},{2 * i}" for i in range(200) if not 20 <= i < 25]
    (path := tmp_path / "log.csv").write_text("\n".join(["time,x,y", "ms,V,V", *lines]))
    prepare = {"resample": {"column": "time", "seconds": 0.5}, "delay": {"y": 1}}
    means = [5 * (3 if i == 4 else i) + 2 for i in range(40)]  # the gap holds the row before it
    expected = list(zip(means, [2 * mean for mean in means[1:]], strict=False))
    assert list_pairs(read_table(path, "log.csv"), prepare=prepare) == expected


def test_resampling_by_date_keeps_class_labels_whole():
    stamps = pl.datetime_range(
        pl.datetime(2024, 1, 1), pl.datetime(2024, 1, 1, 0, 5), "1s", eager=True
    )
    table = build_log(301, at=stamps, y=np.arange(301) // 7 % 2)
    plan = plan_training(
        table, prepare={"resample": {"column": "at", "seconds": 5}}, features=["x"]
    )
    assert plan.data.schema.classes == ["0", "1"]
    assert plan.report["prepare"]["kept"] == 61


def test_a_slow_channel_is_filled_and_a_code_is_masked_before_the_filter():
    coolant = np.where(np.arange(200) % 5 == 0, np.linspace(40, 100, 200), np.nan)
    table = build_log(200, time=np.arange(200) / 10, coolant=coolant)
    assert len(list_pairs(table, prepare={"filter": "coolant > 70"})) == 100
    table = build_log(coolant=np.where(np.arange(100) < 10, 9999, 90))
    spec = {"prepare": {"filter": "coolant > 70"}, "missing_codes": {"coolant": [9999]}}
    assert len(list_pairs(table, **spec)) == 90


def test_windows_never_span_removed_rows_or_logs():
    logs = {
        name: build_log(start=start, t=np.arange(100), ok=np.arange(100) % 20)
        for name, start in (("a", 0), ("b", 500))
    }
    spec = {"window": {"order": "t", "lags": 3}, "features": ["x"], "validation": 0}
    train = plan_training(concatenate_logs(logs), prepare={"filter": "ok <> 10"}, **spec).data.train
    assert (np.diff(train.features) == -1).all()
    assert len(train) == 2 * (95 - 6 * 3)


def test_a_derived_target_is_not_predicted_from_its_parts():
    short, long, rpm = np.random.default_rng(0).normal(size=(3, 100))
    derive = {"trim": "short + long", "size": "ABS(short)", "half": "trim / 2", "fast": "rpm > 0"}
    table, prepare = build_table(short=short, long=long, rpm=rpm), {"derive": derive}
    plan = plan_training(table, target="trim", prepare=prepare, validation=0)
    assert plan.data.schema.inner.feature_names == ["rpm", "fast"]
    assert plan.data.train.targets[:, 0] == pytest.approx(short + long)
    with pytest.raises(InvalidInput, match="made from the target 'trim'"):
        plan_training(table, target="trim", prepare=prepare, features=["half"])


def test_a_delayed_derived_target_is_what_the_filter_reads():
    prepare = {"derive": {"z": "2 * y"}, "delay": {"z": 1}, "filter": "z > 101"}
    assert list_pairs(build_log(), target="z", prepare=prepare)[0] == (50.5, 103)


def test_a_column_made_from_an_audit_column_is_never_a_feature():
    prepare = {"derive": {"senior": "age >= 62"}}
    plan = plan_training(build_borrowers(), prepare=prepare, audit=["age"])
    assert plan.data.schema.feature_names == ["debt", "income"]
    plan = plan_training(build_borrowers(), prepare=prepare, audit=["senior"], ignore=["age"])
    assert plan.audit.columns == ["senior"]


def test_a_ratio_is_stored_and_explained_by_its_raw_columns():
    prepare = {"derive": {"dti": "debt / income"}}
    trained = fit_model(
        build_borrowers(), prepare=prepare, features=["dti"], monotone={"dti": "increasing"}
    )
    model = registry.load_model(registry.save_model(trained.model))
    assert trained.metrics["auc"] > 0.95
    rows = [{"debt": 80, "income": 100}, {"debt": 40, "income": 50}, {"debt": 10, "income": 0}]
    risks = model.compute_outputs(batch := decode_rows(model, rows))[:, 0]
    assert risks[0] == risks[1] > 0.9
    assert np.isfinite(risks[2])
    summary = Summary.fit(model, trained.train, trained.held_out, trained.held_out_outputs)
    explanation = Explainer(model, summary).explain(batch)[0]
    assert explanation["baseline"] + sum(explanation["contributions"].values()) == pytest.approx(
        risks[0]
    )
    assert explanation["reasons"][0]["message"].startswith("debt is high")


def test_a_raw_constraint_needs_the_derived_features_to_agree():
    spec = {"prepare": {"derive": {"dti": "debt / income"}}}
    plan_training(build_borrowers(), monotone={"income": "decreasing", "dti": "increasing"}, **spec)
    for others in ({}, {"dti": "decreasing"}):
        with pytest.raises(InvalidInput, match="also acts through the derived 'dti'"):
            plan_training(build_borrowers(), monotone={"income": "decreasing"} | others, **spec)


def test_a_filter_on_the_target_leaves_its_other_classes_out():
    table = build_log(120, y=["paid", "lost", "current"] * 40)
    spec = {"prepare": {"filter": "y <> 'Current'"}, "params": QUICK_PARAMS, "features": ["x"]}
    model = fit_model(table, test=table, **spec).model
    assert model.schema.classes == ["lost", "paid"]
    rows = [{"x": 1, "y": "current"}, {"x": 1, "y": "paid"}]
    assert decode_rows(model, rows, targets=True).skip_reasons.tolist() == [1, 0]
    assert decode_rows(model, [*rows, {"x": 1}]).skip_reasons.tolist() == [1, 0, 0]


def test_a_forecast_of_a_derived_target_reads_raw_rows():
    rng = np.random.default_rng(0)
    a, b, u = rng.normal(size=(3, 300)).cumsum(axis=1)
    table = build_table(a=a, b=b, u=u)
    spec = {"window": {"lags": 2, "horizon": 1, "target_lags": True}, "params": QUICK_PARAMS}
    prepare = {"derive": {"y": "a + b", "v": "2 * u"}}
    trained = fit_model(table, prepare=prepare, refit=False, **spec)
    assert trained.model.schema.inner.feature_names == ["u", "v", "y"]
    batch = decode_rows(trained.model, table.frame[:3].to_dicts())
    assert batch.previous_targets[0] == pytest.approx([a[2] + b[2]])
    assert batch.features == pytest.approx(trained.train.features[:1])
    assert "closed_loop" in trained.metrics


def test_a_derived_feature_combines_with_a_trend():
    days = pl.date_range(pl.date(2020, 1, 1), pl.date(2020, 7, 18), eager=True)
    x = np.random.default_rng(0).normal(size=200)
    table = build_table(day=days, x=x, y=np.arange(200) / 10 + x * x)
    model = fit_model(table, prepare={"derive": {"square": "x * x"}}, trend=True).model
    model = registry.load_model(registry.save_model(model))
    rows = decode_rows(model, [{"day": "2021-02-04", "x": 1}])
    assert model.compute_outputs(rows)[0, 0] == pytest.approx(41, abs=2)


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        ({"filter": "x > 97"}, r"kept 3 of 100 rows: 'filter' removed 97.*\(x > 97\)"),
        ({"delay": {"y": 100}}, "kept 0 of 100 rows"),
        ({"delay": {"yy": 1}}, "Did you mean 'y'"),
        ({"derive": {"x": "y + 1"}}, "already a column"),
        ({"derive": {"z": "x + 1"}, "delay": {"z": 1}}, "Only a derived target"),
        ({"resample": {"column": "x", "seconds": 0.3}}, "most rows would be copies"),
    ],
)
def test_invalid_steps_are_rejected(prepare, message):
    with pytest.raises(InvalidInput, match=message):
        plan_training(build_log(), prepare=prepare)


def test_logs_may_differ_in_order_type_unit_and_presence(tmp_path):
    (first := tmp_path / "a.csv").write_text("heat,gear,map\n°C,,kPa\n100,1,30\n0,2,40\n")
    (second := tmp_path / "b.csv").write_text("gear,oil,heat\n,psi,°F\nN,5,212\n1,6,32\n")
    table = concatenate_logs({path.stem: read_table(path, path.name) for path in (first, second)})
    assert table.frame.to_dict(as_series=False) == {
        "heat": [100, 0, 100, 0],
        "gear": ["1", "2", "N", "1"],
        "map": [30, 40, None, None],
        "oil": [None, None, 5, 6],
        "(dataset)": ["a", "a", "b", "b"],
    }


def build_logs(count):
    return concatenate_logs({f"log{i}": build_log(50, start=100 * i) for i in range(count)})


def test_each_fold_of_many_logs_holds_whole_logs():
    plan = plan_training(build_logs(7), params={})
    assert plan.measured_on == "out_of_fold"
    logs = plan.data.train.features[:, 0] // 100
    assert len(set(zip(logs, plan.data.folds, strict=True))) == 7


@pytest.mark.parametrize("params", [{}, QUICK_PARAMS])
def test_the_last_of_a_few_logs_is_scored_and_then_learned(params):
    plan = plan_training(build_logs(2), params=params)
    assert (plan.test or plan.data.validation).features[:, 0].tolist() == [
        100.5 + i for i in range(50)
    ]
    assert len(plan.build_refit().data.train) == 100


def test_cross_validation_leaves_each_log_out():
    run = CrossValidation(build_logs(2), TrainSpec(target="y", params=QUICK_PARAMS))
    while not run.is_finished:
        run.run_epoch()
    assert [fold["rows"] for fold in run.evaluate_model().metrics["folds"]] == [50, 50]


def test_learning_a_resampled_log_reports_the_row_that_ends_each_interval():
    table = build_log(time=np.arange(100) / 10)
    spec = {"prepare": {"resample": {"column": "time", "seconds": 0.2}}, "params": QUICK_PARAMS}
    model = fit_model(table, features=["x"], **spec).model
    batch = decode_rows(model, table.frame[:5].to_dicts(), targets=True)
    assert (batch.source_indices.tolist(), batch.targets[:, 0].tolist()) == ([1, 3, 4], [1, 3, 4.5])
    assert len(decode_rows(model, [{"x": 1}] * 5)) == 5


def test_a_category_that_the_filter_removed_is_still_recognized():
    table = build_log(120, gear=["D", "N", "R"] * 40)
    spec = {"prepare": {"filter": "gear <> 'R' AND x > 10"}, "params": QUICK_PARAMS}
    model = fit_model(table, features=["x", "gear"], **spec).model
    rows = [{"x": x, "gear": gear} for x, gear in [(20, "D"), (20, "r"), (20, "P"), (5, "N")]]
    assert decode_rows(model, rows).skip_reasons.tolist() == [0, 1, 0, 1]


def test_sequences_with_the_same_id_in_two_logs_stay_apart():
    logs = {n: build_log(80, id=np.arange(80) // 4, y=["up"] * 40 + [n] * 40) for n in "ab"}
    spec = {"algorithm": "recurrent", "sequence": {"id": "id"}, "params": {"epochs": 1}}
    spec |= {"prepare": {"derive": {"root": "SQRT(x)"}}, "features": ["root"], "validation": 0}
    plan = plan_training(concatenate_logs(logs), **spec)
    assert (len(plan.data.train), plan.data.schema.feature_names) == (40, ["x"])


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        (["derive", "dti"], "debt / income", None),
        (["derive", "dti"], "(SELECT 1)", "SELECT is not supported"),
        (["filter"], "RANDOM() > 0", "not an allowed function"),
        (["filter"], "absent > 0", "not a column"),
        (["delay"], {"absent": 1}, "prepare"),
        (["features", 0, "type"], "category", "prepare"),
    ],
)
def test_the_steps_of_an_imported_version_are_validated(packed_ratio_model, path, value, reason):
    state = unpack_stored(packed_ratio_model)
    reduce(getitem, path[:-1], state["model"]["schema"]["prepare"])[path[-1]] = value
    result = validate_model_file(pack_stored(state))
    assert result is None if reason is None else reason in result


@pytest.fixture(scope="module")
def packed_ratio_model():
    spec = {"prepare": {"derive": {"dti": "debt / income"}}, "params": QUICK_PARAMS}
    trained = fit_model(build_borrowers(100), features=["dti"], **spec)
    return pack_version(trained.model, Summary.fit(trained.model, trained.train, None, None))


@pytest.mark.parametrize("effect", [0, 1])
def test_a_note_names_an_unused_channel_that_drifts_with_the_errors(effect):
    x, noise, wander = np.random.default_rng(0).normal(size=(3, 3000))
    heat = np.linspace(0, 3, 3000) + 0.02 * wander
    y = x + effect * heat + 0.05 * noise
    table = build_table(x=x, heat=heat, other_bank=y + 0.01 * wander, y=y)
    notes = fit_model(table, features=["x"], split={"by": "time"}, refit=False).notes
    notes = [note for note in notes if note.startswith("The errors follow")]
    assert [note.startswith("The errors follow a drift in 'heat', which") for note in notes] == [
        True
    ] * effect


@pytest.mark.parametrize(
    "prepare",
    [
        {"filter": "coolant IS NOT NULL AND coolant > 80 AND x < 90"},
        {"filter": "NOT (COALESCE(coolant, 0) <= 80 OR x >= 90)"},
        {"filter": "warm = 1 AND x < 90", "derive": {"warm": "IF(coolant > 80, 1, 0)"}},
    ],
)
def test_an_omitted_filter_column_excludes_no_row(prepare):
    table = build_log(coolant=np.resize([90, 90, 20, np.nan], 100))
    trained = fit_model(table, features=["x"], prepare=prepare, params=QUICK_PARAMS)
    assert trained.metrics["prepare"]["kept"] == 46
    rows = [{"x": 1}, {"x": 95}, {"x": 1, "coolant": 20}, {"x": 1, "coolant": 90}]
    for targets in (False, True):
        batch = decode_rows(trained.model, [row | {"y": 1} for row in rows], targets)
        assert batch.skip_reasons.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("delay", "target_lags", "skipped_count"),
    [({"x": 2}, False, 2), ({"y": 2}, True, 2), ({"y": 2}, False, 0)],
)
def test_a_window_delays_its_inputs_to_predict_as_in_training(delay, target_lags, skipped_count):
    table = build_table(
        **dict(zip("xy", np.random.default_rng(0).normal(size=(2, 100)), strict=True))
    )
    spec = {"window": {"lags": 2, "target_lags": target_lags}, "prepare": {"delay": delay}}
    trained = fit_model(table, params=QUICK_PARAMS, refit=False, **spec)
    batch = decode_rows(trained.model, table.frame[:8].to_dicts())
    assert batch.features[:4] == pytest.approx(trained.train.features[:4])
    assert np.count_nonzero(batch.skip_reasons) == skipped_count


def test_a_window_that_is_shorter_than_its_delay_names_the_delay():
    spec = {"window": {"lags": 1, "target_lags": True}, "prepare": {"delay": {"y": 3}}}
    model = fit_model(build_log(), params=QUICK_PARAMS, refit=False, **spec).model
    with pytest.raises(InvalidInput, match="reads up to 3 rows later"):
        decode_rows(model, [{"x": 1, "y": 1}] * 2)
