"""Sentinel values, and the gaps of channels that a log samples at a lower rate."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from neurode.data.conforming import TableConformer, conform_table
from neurode.data.missing_codes import detect_missing_codes
from neurode.data.row_decoder import RowDecoder
from neurode.errors import InvalidInput
from neurode.training.spec import TrainSpec, inherit_spec
from tests.training.tables import build_table, plan_training

ROWS = np.arange(400)
RNG = np.random.default_rng(0)
SCORE = RNG.normal(700, 50, 400).clip(300, 850).round()
DTI = RNG.integers(5, 60, 400)
PRESSURE = 60 + 20 * np.sin(ROWS / 30)
IS_RANDOM_GAP = RNG.random(400) < 0.5


def insert_codes(values, *codes):
    return np.concatenate([values, np.repeat(codes, 6)])


def build_log(**columns):
    slow = np.where(ROWS % 4, np.nan, PRESSURE)
    log = {"time": ROWS / 20, "rpm": 3000 + 900 * np.cos(ROWS / 40), "map": slow, "y": PRESSURE}
    return build_table(**{k: v for k, v in (log | columns).items() if v is not None})


def get_schema(table, **spec):
    return plan_training(table, **spec).data.schema


def list_filled(table, **spec):
    return [f.name for f in get_schema(table, **spec).features if f.spelling.forward_fill]


def decode_rows(schema, rows):
    return RowDecoder(schema).decode_rows(json.dumps(rows).encode(), targets=False)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (insert_codes(SCORE, 9999), [9999]),
        (insert_codes(SCORE, 999), [999]),
        (insert_codes(DTI, -999, 998, 999), [-999, 998, 999]),
        (insert_codes(DTI / 10, 999.9), [999.9]),
        (insert_codes(DTI % 5, 99), [99]),
        (insert_codes(SCORE * 100, -9999), [-9999]),
        (insert_codes(DTI + 35, 99), []),
        (insert_codes(DTI * 20, 999), []),
        (insert_codes(DTI * 10 + 9, 999), []),
        (insert_codes(DTI, 500), []),
        (np.append(DTI, 999), []),
    ],
)
def test_only_isolated_repeated_codes_are_detected(values, codes):
    assert detect_missing_codes(pl.Series(values)) == codes


def test_a_code_is_missing_in_features_and_in_a_numeric_target():
    table = build_table(dti=np.where(ROWS % 9, DTI, 999), y=np.where(ROWS % 10, SCORE, -9999))
    plan = plan_training(table, validation=0)
    assert "999 in 'dti' (45 rows), -9999 in 'y' (40 rows)" in " ".join(plan.notes)
    train, schema = plan.data.train, plan.data.schema
    assert (len(train), np.nanmax(train.features), train.targets.min()) == (360, 59, SCORE.min())
    for cell in (999, 999.0, "999", " 999 "):
        assert np.isnan(decode_rows(schema, [{"dti": cell}]).features).all()


def test_a_class_is_never_a_missing_code():
    assert get_schema(build_table(x=DTI, y=ROWS % 2 * 998 + 1)).classes == ["1", "999"]


def test_missing_codes_overrides_detection_and_is_inherited():
    table = build_table(dti=np.where(ROWS % 9, DTI, 999), y=SCORE)
    assert get_schema(table, missing_codes={}).missing_codes == {}
    assert get_schema(table, missing_codes={"dti": [5]}).missing_codes == {"dti": [5]}
    previous = TrainSpec(target="y", missing_codes={}, forward_fill=["dti", "absent"])
    spec, _ = inherit_spec(TrainSpec(target="y"), previous, table.columns)
    assert (spec.missing_codes, spec.forward_fill) == ({}, ["dti"])
    with pytest.raises(InvalidInput, match="Did you mean 'dti'"):
        get_schema(table, missing_codes={"dtii": [999]})


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"time": None},
        {"map": np.where(IS_RANDOM_GAP, np.nan, PRESSURE)},
        {"time": [datetime(2024, 1, 1) + timedelta(seconds=row // 10) for row in range(400)]},
        {"map": [None if row % 4 else f"gear {row // 50}" for row in range(400)]},
    ],
)
def test_a_slow_channel_of_a_log_is_filled(columns):
    assert list_filled(build_log(**columns)) == ["map"]


def test_a_gap_holds_the_previous_value_and_a_target_stays_missing():
    log = build_log(y=np.where(ROWS % 2, np.nan, PRESSURE))
    train = plan_training(log, features=["map"], validation=0).data.train
    np.testing.assert_array_equal(train.features[:, 0], PRESSURE[ROWS[::2] // 4 * 4])
    with pytest.raises(InvalidInput, match="never filled"):
        get_schema(log, forward_fill=["y"])
    assert list_filled(log, forward_fill=[]) == []


@pytest.mark.parametrize("step", [timedelta(days=1), timedelta(seconds=20)])
def test_a_loan_tape_that_is_sorted_by_date_is_not_filled(step):
    tape = build_table(
        applied=[datetime(2020, 1, 1) + row * step for row in range(400)],
        rate=np.where(IS_RANDOM_GAP, np.nan, PRESSURE / 10),
        dti=DTI,
        y=SCORE,
    )
    assert list_filled(tape) == []


def test_predict_reads_a_row_alone_and_warns_of_its_gap():
    schema = get_schema(build_log(), features=["map"])
    batch = decode_rows(schema, [{"time": 0, "map": 50}, {"time": 0.05, "map": None}])
    assert np.isnan(batch.features[1, 0])
    assert "last value" in RowDecoder(schema).find_warnings(batch)[1][0]["message"]


def test_a_window_fills_gaps_within_each_series():
    window = {"order": "time", "series": "run", "lags": 1}
    schema = get_schema(build_log(run=ROWS // 200), features=["map"], window=window)
    cells = [(0, 1, None), (1, 0, None), (0, 0, 50), (1, 1, 70)]
    rows = [dict(zip(("run", "time", "map"), row, strict=True)) for row in cells]
    assert decode_rows(schema, rows).features.tolist() == [[50, 50], [70, 70]]


def test_a_scored_log_is_filled_across_chunks_unless_it_is_shuffled():
    log = build_log()
    schema = get_schema(log)
    conformer = TableConformer(log.columns, schema)
    filled = pl.concat(map(conformer.conform_chunk, log.frame.iter_slices(133)))
    np.testing.assert_array_equal(filled["map"], PRESSURE[ROWS // 4 * 4])
    shuffled = build_table(**log.frame.sample(fraction=1, shuffle=True, seed=0).to_dict())
    assert conform_table(shuffled, schema).frame["map"].null_count() == 300


def test_a_test_dataset_takes_the_training_unit_and_century():
    def build_loans(years, term):
        opened = [f"08/15/{year}" for year in years]
        return build_table(opened=opened, term=[term] * len(years), y=SCORE[: len(years)])

    features = ["opened", "term"]
    train = build_loans(range(30, 99), "36 months")
    plan = plan_training(train, build_loans([31, 32], "5 years"), features=features)
    assert plan.test.features[0].tolist() == [(date(1931, 8, 15) - date(1970, 1, 1)).days, 60]
    with pytest.raises(InvalidInput, match="'term' is in kg"):
        plan_training(train, build_loans([31, 32], "5 kg"), features=features)
