"""Rows that have only some of several numeric targets."""

import json

import numpy as np
import pytest

from neurode.analysis.summary import Summary
from neurode.data.batch import Batch
from neurode.errors import InvalidInput
from neurode.training.metrics import get_primary_error
from tests.training.tables import build_table, fit_model

ROW_COUNT = 300
ROWS = np.arange(ROW_COUNT)
X, Z, NOISE = np.random.default_rng(0).uniform(-1, 1, (3, ROW_COUNT))
FUEL, SOOT = 2 * X + Z + NOISE / 20, 10 + X - Z + NOISE / 20
PLAIN = {"hidden": [16], "epochs": 60, "learning_rate": 0.02}
JOBS = {
    "ensemble": {"params": {"epochs": 20}},
    "plain": {"params": PLAIN},
    "hill": {"params": {"output_coding": "hill", "epochs": 150, "learning_rate": 0.03}},
    "delta": {"algorithm": "delta", "params": {}},
    "window": {"params": PLAIN, "window": {"lags": 1}, "refit": False},
    "recurrent": {
        "algorithm": "recurrent",
        "params": {"units": 16, "epochs": 40, "ensemble": False, "learning_rate": 0.02},
        "sequence": {"id": "run", "per": "step"},
    },
}


def fit_with_gaps(has_fuel, has_soot, test=None, **job):
    fuel, soot = np.where(has_fuel, FUEL, np.nan), np.where(has_soot, SOOT, np.nan)
    table = build_table(x=X, z=Z, run=ROWS // 5, site=ROWS % 2, fuel=fuel, soot=soot)
    return fit_model(table, test, target=["fuel", "soot"], features=["x", "z"], **job)


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_targets_that_never_share_a_row_are_both_learned(job):
    result = fit_with_gaps(ROWS % 4 > 0, ROWS % 4 == 0, **job)
    fuel, soot = result.metrics["targets"].values()
    assert fuel["r2"] > 0.9 and soot["r2"] > 0.8
    assert fuel["rows"] + soot["rows"] == result.metrics["rows"]
    assert result.model.schema.baseline[1] == pytest.approx(10, abs=0.3)
    assert len(result.notes) == 1 and "some lack a target" in result.notes[0]


def test_intervals_and_audits_use_the_rows_that_have_each_target():
    result = fit_with_gaps(True, ROWS % 4 == 0, audit=["site"], params={"epochs": 20})
    summary = Summary.fit(result.model, result.train, result.held_out, result.held_out_outputs)
    json.dumps([result.metrics, summary.metrics], allow_nan=False)
    assert summary.metrics["intervals"]["coverage"] == pytest.approx(
        {"fuel": 0.9, "soot": 0.9}, abs=0.05
    )
    even, odd = (group["targets"]["soot"] for group in result.metrics["groups"]["site"])
    assert (even["rows"], odd["rows"], odd["bias"]) == (75, 0, None)
    assert abs(even["bias"]) < 0.05


def test_a_test_dataset_may_lack_a_target():
    test = build_table(x=X, z=Z, fuel=FUEL, soot=np.full(ROW_COUNT, np.nan))
    metrics = fit_with_gaps(True, True, test).metrics
    assert metrics["targets"]["soot"] == {"rmse": None, "mae": None, "r2": None, "rows": 0}
    assert metrics["rmse"] == metrics["targets"]["fuel"]["rmse"]
    assert get_primary_error(metrics) < 0.2


def test_a_target_that_no_training_row_has_is_refused():
    with pytest.raises(InvalidInput, match="No training row has a value for 'soot'"):
        fit_with_gaps(True, ROWS % 2, split={"column": "site", "test": 1})


@pytest.mark.parametrize("job", ["plain", "delta"])
def test_online_learning_moves_only_the_target_that_a_row_has(job):
    model = fit_with_gaps(True, True, **JOBS[job]).model
    rows = Batch(np.column_stack([X, Z]), np.column_stack([FUEL + 1, np.full(ROW_COUNT, np.nan)]))
    before = model.compute_outputs(rows)
    for _ in range(5):
        model.learn(rows)
    fuel_shift, soot_shift = (model.compute_outputs(rows) - before).mean(axis=0)
    assert fuel_shift > 0.6 and abs(soot_shift) < 0.2
